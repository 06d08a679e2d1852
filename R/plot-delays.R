#' @rdname trace_delays
#' @export
plot.vulkonnx_delays <- function(x, ...) {
  need_package("ggplot2", "Plotting delays")
  need_package("patchwork", "Plotting delays")
  has_columns <- is.numeric(x[["time_ms"]]) && is.numeric(x[["delay_ms"]]) &&
    is.character(x[["worker"]]) && !anyNA(x[c("time_ms", "delay_ms", "worker")])
  check_argument(x, has_columns, "delays with a `time_ms`, a `delay_ms` and a `worker` in each row")
  if (nrow(x) == 0) {
    hint <- "A model on the CPU has no transfers, and what is sent is often not used again there."
    abort_as("input", "There are no delays to plot.", hint)
  }
  directions <- toString(unique(x[["direction"]]))
  event <- switch(directions, recv = "arrival", send = "sending", "transfer")
  workers <- sort_workers(x$worker)
  waits <- wait_table(x, workers)
  panels <- patchwork::wrap_plots(
    waits_by_worker(waits, workers), waits_by_transfer(waits, workers), delay_histogram(x$delay_ms),
    design = "AAC\nBBC"
  )
  panels + patchwork::plot_annotation(
    title = sprintf("Time from the %s of data to its first use", event),
    subtitle = sprintf(
      "%s transfers, with a median of %s ms", figure(nrow(x), 15), figure(stats::median(x$delay_ms))
    )
  )
}

# A row for each transfer, in the order of their workers.
wait_table <- function(delays, workers) {
  waits <- data.frame(
    lane = match(delays$worker, workers),
    from = delays$time_ms,
    to = delays$time_ms + delays$delay_ms
  )
  # A wait that is short beside the whole trace would not show at all.
  waits$to <- pmax(waits$to, waits$from + diff(range(waits$from, waits$to)) / 300)
  waits <- waits[order(waits$lane, waits$from), ]
  waits$row <- seq_len(nrow(waits))
  waits
}

wait_bars <- function(waits, y, half_height, ...) {
  ggplot2::ggplot(waits) +
    ggplot2::geom_rect(
      ggplot2::aes(
        xmin = .data$from, xmax = .data$to,
        ymin = .data[[y]] - half_height, ymax = .data[[y]] + half_height
      ),
      fill = kind_colours[["download"]], ...
    ) +
    plot_theme()
}

# The more waits lie over one another, the paler each one is.
waits_by_worker <- function(waits, workers) {
  lengths <- tapply(waits$to - waits$from, waits$lane, sum)
  depth <- max(lengths) / diff(range(waits$from, waits$to))
  wait_bars(waits, "lane", 0.4, alpha = max(0.02, min(0.4, 1 / depth, na.rm = TRUE))) +
    worker_scale(workers) +
    ggplot2::labs(x = NULL, y = "Worker (rank-id)")
}

waits_by_transfer <- function(waits, workers) {
  middles <- tapply(waits$row, waits$lane, mean)
  wait_bars(waits, "row", 0.4, colour = kind_colours[["download"]], linewidth = 0.2) +
    worker_scale(workers, middles) +
    ggplot2::labs(x = "Time (ms)", y = "Transfers, by worker")
}

# A log scale has no place for 0.
delay_histogram <- function(delay_ms) {
  waits <- data.frame(delay_ms = delay_ms[delay_ms > 0])
  zeros <- length(delay_ms) - nrow(waits)
  ggplot2::ggplot(waits, ggplot2::aes(.data$delay_ms)) +
    ggplot2::geom_histogram(
      bins = min(40, 5 + ceiling(sqrt(nrow(waits)))),
      fill = kind_colours[["download"]], colour = "white", linewidth = 0.2
    ) +
    ggplot2::scale_x_log10(labels = as.character, n.breaks = 4) +
    ggplot2::scale_y_continuous(breaks = function(limits) unique(round(pretty(limits)))) +
    ggplot2::labs(
      x = "Delay (ms)", y = "Transfers",
      caption = if (zeros > 0) sprintf("%d with no delay", zeros)
    ) +
    plot_theme()
}
