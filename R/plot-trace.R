#' Plot a trace
#'
#' * `"ops"` has a bar for each operator: its median time in a run, with the quartiles.
#' * `"timeline"` shows one run, with a lane for each worker. The black line under a lane marks the
#'   critical path. With over 600 steps in a lane, it stacks their kinds in slices of time.
#' * `"roofline"` has a point for each product and convolution, under the device's measured peaks.
#'   A point under the slope is bound by memory, and one under the flat part by compute.
#'
#' @param x A [vulkonnx_trace].
#' @param type The plot to draw.
#' @param run A run's number, for the timeline. `NULL` takes the run of median wall time. The
#'   other plots show the steady runs of that run's model.
#' @param ... Not used.
#' @return A ggplot object.
#' @export
#' @examplesIf requireNamespace("ggplot2", quietly = TRUE)
#' trace <- onnx_profile(onnx_load(onnx_example("bat_tiny")), runif(3 * 64 * 64))
#' plot(trace)
#' plot(trace, "timeline")
plot.vulkonnx_trace <- function(x, type = c("ops", "timeline", "roofline"), run = NULL, ...) {
  type <- choose_one(type, c("ops", "timeline", "roofline"))
  need_package("ggplot2", "Plotting a trace")
  overview <- overview_of(x)
  run <- choose_run(run, overview)
  runs <- overview$steady[overview$subject[overview$steady] == overview$subject[[run]]]
  plot <- on_behalf(switch(type,
    ops = plot_ops(groups_of(x, "op", runs), length(runs)),
    timeline = plot_timeline(x, overview, run),
    roofline = plot_roofline(groups_of(x, "step", runs), overview$gflops[run], overview$gbps[run])
  ))
  device <- overview$device[[run]]
  plot + ggplot2::labs(subtitle = if (nzchar(device)) shorten(device, 70) else overview$source)
}

plot_ops <- function(groups, runs, most = 15) {
  if (nrow(groups) == 0) {
    abort_as("input", "The trace has no steps to plot.")
  }
  groups <- by_median(groups)
  bars <- groups[rev(seq_len(min(most, nrow(groups)))), ]
  bars$row <- factor(seq_len(nrow(bars)))
  unit <- time_unit(max(bars$q3_us))
  bars[c("median", "q1", "q3")] <- bars[c("median_us", "q1_us", "q3_us")] / unit
  rest <- groups$share[-seq_len(most)]
  caption <- c(
    if (runs > 1) sprintf("Median and quartiles of %d runs.", runs),
    if (length(rest) > 0) sprintf("%d more operators take %s.", length(rest), percent(sum(rest)))
  )
  ggplot2::ggplot(bars, ggplot2::aes(y = .data$row)) +
    ggplot2::geom_col(ggplot2::aes(x = .data$median, fill = .data$kind), orientation = "y") +
    ggplot2::geom_linerange(ggplot2::aes(xmin = .data$q1, xmax = .data$q3)) +
    ggplot2::geom_text(
      ggplot2::aes(x = .data$q3, label = paste0(" ", percent(.data$share))),
      hjust = 0, size = 3
    ) +
    ggplot2::scale_x_continuous(expand = ggplot2::expansion(c(0, 0.1))) +
    ggplot2::scale_y_discrete(labels = shorten(bars$key, 30)) +
    kind_scale(bars$kind) +
    ggplot2::labs(
      title = "Time by operator", x = sprintf("Time in a run (%s)", names(unit)), y = NULL,
      caption = paste(caption, collapse = " ")
    ) +
    plot_theme()
}

plot_roofline <- function(groups, gflops, gbps, most_ops = 5, named = 4) {
  groups <- by_median(groups)
  points <- groups[which(groups$gflops > 0 & groups$gbps > 0), ]
  if (nrow(points) == 0 && is.na(gflops)) {
    hint <- "Use a trace that vulkonnx recorded, or the plot \"ops\"."
    abort_as("input", "A roofline needs FLOPs and bytes, which this trace lacks.", hint)
  }
  points$intensity <- points$gflops / points$gbps
  ops <- utils::head(unique(points$op), most_ops)
  points$op <- factor(match(points$op, ops, most_ops + 1), seq_len(most_ops + 1))
  ridge <- gflops / gbps
  reach <- range(points$intensity, ridge, na.rm = TRUE) * c(1 / 3, 3)
  roof <- data.frame(intensity = c(reach[[1]], ridge, reach[[2]]))
  roof$gflops <- pmin(gflops, roof$intensity * gbps)
  dearest <- utils::head(points, named)
  dearest$rank <- seq_len(nrow(dearest))
  caption <- c(
    sprintf("%d: %s (%s)", dearest$rank, shorten(dearest$key, 60), percent(dearest$share)),
    if (!is.na(ridge)) sprintf("Peaks: %s GFLOP/s and %s GB/s.", figure(gflops), figure(gbps)),
    sprintf("Not drawn: %s of the time, with no multiply-adds.", percent(1 - sum(points$share)))
  )

  ggplot2::ggplot(points, ggplot2::aes(.data$intensity, .data$gflops)) +
    ggplot2::geom_line(data = roof[!is.na(roof$gflops), ], colour = "grey30") +
    ggplot2::geom_point(
      ggplot2::aes(size = .data$share, colour = .data$op),
      alpha = if (nrow(points) > 300) 0.25 else 0.6, stroke = 0
    ) +
    ggplot2::geom_text(ggplot2::aes(label = .data$rank), dearest, size = 3, check_overlap = TRUE) +
    ggplot2::scale_x_log10(labels = figure) +
    ggplot2::scale_y_log10(labels = figure, expand = ggplot2::expansion(0.08)) +
    ggplot2::scale_size(range = c(1.5, 9), limits = c(0, max(points$share, 0.1)), guide = "none") +
    ggplot2::scale_colour_manual(
      values = rlang::set_names(c(kind_colours[seq_len(most_ops)], "grey50"), levels(points$op)),
      labels = function(level) c(shorten(ops, 20), "others")[as.integer(level)],
      guide = ggplot2::guide_legend(override.aes = list(size = 4, alpha = 0.8))
    ) +
    ggplot2::labs(
      title = "Roofline", x = "FLOPs for each byte", y = "GFLOP/s", colour = NULL,
      caption = paste(caption, collapse = "\n")
    ) +
    plot_theme()
}
