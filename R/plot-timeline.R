# One run, with a lane for each worker. Only steps that are wide enough get an edge or a name, so
# that thousands of them still show their kinds.
plot_timeline <- function(trace, overview, run) {
  spans <- span_table(trace, overview, which(trace$spans$run == run))
  leaves <- spans[!spans$kind %in% c("run", "chain"), ]
  if (nrow(leaves) == 0) {
    abort_as("input", "The run has no steps to plot.")
  }
  origin <- min(spans$start_us)
  wall <- max(spans$start_us + spans$duration_us - origin, 1e-3)
  unit <- time_unit(wall)
  workers <- sort_workers(leaves$worker)
  leaves$lane <- match(leaves$worker, workers)
  leaves$from <- (leaves$start_us - origin) / unit
  leaves$to <- leaves$from + leaves$duration_us / unit
  leaves$width <- leaves$duration_us / wall
  leaves$text <- shorten(leaves$op, 16)
  # A letter takes about this share of the axis, when it is upright and when it is turned.
  is_named <- leaves$width > 0.014 * nchar(leaves$text, "width")
  is_turned <- !is_named & leaves$width > 0.02 & length(workers) <= 3
  leaves$angle <- ifelse(is_turned, 90, 0)

  has_path <- overview$source %in% c("vulkonnx", "StarPU records")
  path <- if (has_path) from_engine(engine_critical_path(trace, run))
  box <- ggplot2::aes(
    xmin = .data$from, xmax = .data$to, ymin = .data$lane - 0.4, ymax = .data$lane + 0.3
  )
  paint <- ggplot2::aes(fill = .data$kind, colour = ggplot2::after_scale(.data$fill))
  underline <- ggplot2::aes(.data$from, .data$lane + 0.4, xend = .data$to, yend = .data$lane + 0.4)
  is_wide <- leaves$width > 0.005
  ggplot2::ggplot(leaves) +
    # With an edge in its own colour, a step shows though it is narrower than a pixel.
    ggplot2::geom_rect(utils::modifyList(box, paint), linewidth = 0.1) +
    ggplot2::geom_rect(box, leaves[is_wide, ], fill = NA, colour = "white", linewidth = 0.15) +
    ggplot2::geom_segment(underline, leaves[leaves$span %in% path, ], lineend = "square") +
    ggplot2::geom_text(
      ggplot2::aes(
        (.data$from + .data$to) / 2, .data$lane - 0.05,
        label = .data$text, angle = .data$angle
      ),
      leaves[is_named | is_turned, ],
      size = 2.6, check_overlap = TRUE
    ) +
    ggplot2::scale_x_continuous(expand = ggplot2::expansion(0.01)) +
    worker_scale(workers) +
    kind_scale(leaves$kind) +
    ggplot2::labs(
      title = sprintf("Run %d: %s steps", run, figure(sum(leaves$calls), 15)),
      x = sprintf("Time (%s)", names(unit)), y = NULL,
      caption = if (has_path) "The black line is the critical path."
    ) +
    plot_theme()
}
