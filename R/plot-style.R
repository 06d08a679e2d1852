# What the plots of traces and of delays share.

# The colours of Okabe and Ito, which people with colour blindness can tell apart.
kind_colours <- c(
  compute = "#56B4E9", copy = "#E69F00", upload = "#009E73", convert = "#CC79A7", plan = "#D55E00",
  download = "#0072B2", wait = "#BBBBBB"
)

kind_scale <- function(kinds) {
  shown <- kind_colours[names(kind_colours) %in% kinds]
  ggplot2::scale_fill_manual(NULL, values = shown, limits = names(shown))
}

# The dearest first, with shares of the medians, so that one slow run changes neither.
by_median <- function(groups) {
  if (any(groups$median_us > 0)) {
    groups$share <- groups$median_us / sum(groups$median_us)
  }
  groups[order(-groups$share), ]
}

# The first worker is at the top.
worker_scale <- function(workers, places = seq_along(workers)) {
  ggplot2::scale_y_reverse(
    breaks = as.vector(places), labels = shorten(workers, 20),
    guide = ggplot2::guide_axis(check.overlap = TRUE)
  )
}

# Once each, with "2-9" before "2-10".
sort_workers <- function(workers) {
  workers <- unique(workers)
  stems <- sub("[0-9]+$", "", workers)
  workers[order(nchar(stems), stems, nchar(workers), workers)]
}

plot_theme <- function() {
  ggplot2::theme_minimal() +
    ggplot2::theme(
      panel.grid.minor = ggplot2::element_blank(),
      plot.caption = ggplot2::element_text(hjust = 0, colour = "grey30")
    )
}

# Its size in microseconds, with its name.
time_unit <- function(longest_us) {
  units <- c(us = 1, ms = 1e3, s = 1e6)
  units[max(1, which(units * 2 <= longest_us))]
}

# On one line. The end of a node's name tells most, so the start goes.
shorten <- function(text, width) {
  text <- encodeString(text)
  excess <- nchar(text) - width
  ifelse(excess > 0, paste0("...", substring(text, excess + 4)), text)
}

figure <- function(x, digits = 3) {
  format(signif(x, digits), big.mark = ",", scientific = FALSE, trim = TRUE, drop0trailing = TRUE)
}

percent <- function(share) {
  ifelse(share > 1e-9 & share < 0.005, "<1%", sprintf("%.0f%%", abs(100 * share)))
}
