# One run, with a lane for each worker. Only steps that are wide enough get an edge or a name.
plot_timeline <- function(trace, overview, run, most_boxes = 600) {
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
  leaves$top <- leaves$lane - 0.4
  leaves$bottom <- leaves$lane + 0.3
  is_crowded <- max(tabulate(leaves$lane)) > most_boxes
  boxes <- if (is_crowded) time_slices(leaves, wall / unit) else leaves
  leaves$width <- leaves$duration_us / wall
  leaves$text <- shorten(leaves$op, 16)
  # A letter takes about this share of the axis, when it is upright and when it is turned.
  is_named <- leaves$width > 0.014 * nchar(leaves$text, "width")
  is_turned <- !is_named & leaves$width > 0.02 & length(workers) <= 3
  leaves$angle <- ifelse(is_turned, 90, 0)

  path <- if (overview$has_dependencies) from_engine(engine_critical_path(trace, run))
  box <- ggplot2::aes(xmin = .data$from, xmax = .data$to, ymin = .data$top, ymax = .data$bottom)
  paint <- ggplot2::aes(fill = .data$kind, colour = ggplot2::after_scale(.data$fill))
  underline <- ggplot2::aes(.data$from, .data$lane + 0.4, xend = .data$to, yend = .data$lane + 0.4)
  caption <- c(
    if (is_crowded) "The steps are too many to draw. Heights are shares of each slice of time.",
    if (overview$has_dependencies) "The black line is the critical path."
  )
  is_wide <- leaves$width > 0.005
  ggplot2::ggplot(leaves) +
    # With an edge in its own colour, a step shows though it is narrower than a pixel.
    ggplot2::geom_rect(utils::modifyList(box, paint), boxes, linewidth = 0.1) +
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
      caption = paste(caption, collapse = "\n")
    ) +
    plot_theme()
}

# Boxes that stack the kinds of step, by their shares of each slice of a lane.
time_slices <- function(leaves, end, slices = 150) {
  edges <- seq(0, end, length.out = slices + 1)
  # At each edge, the sum of the times that have passed since these moments.
  since <- function(moments) {
    moments <- sort(moments)
    passed <- findInterval(edges, moments)
    passed * edges - c(0, cumsum(moments))[passed + 1]
  }
  share_of <- function(steps) {
    share <- diff(since(steps$from) - since(steps$to)) / diff(edges)
    place <- as.list(steps[1, c("lane", "kind", "top", "bottom")])
    data.frame(place, slice = seq_len(slices), share)
  }
  boxes <- do.call(rbind, lapply(split(leaves, leaves[c("lane", "kind")], drop = TRUE), share_of))
  boxes <- boxes[boxes$share > 1e-6, ]
  within_slice <- function(f) stats::ave(boxes$share, boxes$lane, boxes$slice, FUN = f)
  # Steps that overlap fill a slice, and no more.
  height <- (boxes$bottom - boxes$top) / pmax(1, within_slice(sum))
  boxes$top <- boxes$bottom - height * within_slice(cumsum)
  boxes$bottom <- boxes$top + height * boxes$share
  cbind(boxes, from = edges[boxes$slice], to = edges[boxes$slice + 1])
}
