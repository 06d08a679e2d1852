#' Plot a trace
#'
#' * `"ops"` has a bar for each operator: its median time in a run, with the quartiles.
#' * `"timeline"` shows one run, with a lane for each worker. The black line under a lane marks the
#'   critical path. With over 600 steps in a lane, it stacks their kinds in slices of time.
#' * `"roofline"` has a point for each product and convolution, under the device's measured peaks.
#'   A point under the slope is bound by memory, and one under the flat part by compute. The
#'   dashed slope is for data that stays in a cache. Points show the work that was really done.
#'   Products of integers are triangles, and the flat part, which is for floats, does not bind
#'   them.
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
    roofline = plot_roofline(groups_of(x, "step", runs), peaks_of(overview, run))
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
