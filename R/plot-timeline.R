# One run, with a lane for each worker.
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
  leaves <- with_boxes(leaves, workers, origin, unit)
  leaves$width <- leaves$duration_us / wall
  is_crowded <- max(tabulate(leaves$lane)) > most_boxes
  path <- if (overview$has_dependencies) from_engine(engine_critical_path(trace, run))
  caption <- c(
    if (is_crowded) "The steps are too many to draw. Heights are shares of each slice of time.",
    if (overview$has_dependencies) "The black line is the critical path."
  )
  ggplot2::ggplot(leaves) +
    box_layers(if (is_crowded) time_slices(leaves, wall / unit) else leaves, leaves) +
    underline_layer(leaves[leaves$span %in% path, ]) +
    name_layer(leaves, may_turn = length(workers) <= 3) +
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

# The sides of each step's box, in the plot's units.
with_boxes <- function(leaves, workers, origin, unit) {
  leaves$lane <- match(leaves$worker, workers)
  leaves$from <- (leaves$start_us - origin) / unit
  leaves$to <- leaves$from + leaves$duration_us / unit
  leaves$top <- leaves$lane - 0.4
  leaves$bottom <- leaves$lane + 0.3
  leaves
}

# The `boxes` in colour, and a white edge around each of the `leaves` that is wide enough for one.
box_layers <- function(boxes, leaves) {
  box <- ggplot2::aes(xmin = .data$from, xmax = .data$to, ymin = .data$top, ymax = .data$bottom)
  # With an edge in its own colour, a step shows though it is narrower than a pixel.
  paint <- ggplot2::aes(fill = .data$kind, colour = ggplot2::after_scale(.data$fill))
  wide <- leaves[leaves$width > 0.005, ]
  list(
    ggplot2::geom_rect(utils::modifyList(box, paint), boxes, linewidth = 0.1),
    ggplot2::geom_rect(box, wide, fill = NA, colour = "white", linewidth = 0.15)
  )
}

underline_layer <- function(leaves) {
  line <- ggplot2::aes(.data$from, .data$lane + 0.4, xend = .data$to, yend = .data$lane + 0.4)
  ggplot2::geom_segment(line, leaves, lineend = "square")
}

# The operator's name, in each box that has room for it.
name_layer <- function(leaves, may_turn) {
  leaves$text <- shorten(leaves$op, 16)
  # A letter takes about this share of the axis, when it is upright and when it is turned.
  is_upright <- leaves$width > 0.014 * nchar(leaves$text, "width")
  is_turned <- may_turn & !is_upright & leaves$width > 0.02
  leaves$angle <- ifelse(is_turned, 90, 0)
  place <- ggplot2::aes(
    (.data$from + .data$to) / 2, .data$lane - 0.05,
    label = .data$text, angle = .data$angle
  )
  ggplot2::geom_text(place, leaves[is_upright | is_turned, ], size = 2.6, check_overlap = TRUE)
}

# Boxes that stack the kinds of step, by their shares of each slice of a lane.
time_slices <- function(leaves, end, slices = 150) {
  edges <- seq(0, end, length.out = slices + 1)
  groups <- split(leaves, leaves[c("lane", "kind")], drop = TRUE)
  boxes <- do.call(rbind, lapply(groups, shares_of_slices, edges))
  boxes <- stack_shares(boxes[boxes$share > 1e-6, ])
  cbind(boxes, from = edges[boxes$slice], to = edges[boxes$slice + 1])
}

# The share of each slice that steps of one lane and kind fill.
shares_of_slices <- function(steps, edges) {
  busy <- total_time_since(steps$from, edges) - total_time_since(steps$to, edges)
  share <- diff(busy) / diff(edges)
  place <- as.list(steps[1, c("lane", "kind", "top", "bottom")])
  data.frame(place, slice = seq_along(share), share)
}

# At each edge, the sum of the times that have passed since these moments.
total_time_since <- function(moments, edges) {
  moments <- sort(moments)
  passed <- findInterval(edges, moments)
  passed * edges - c(0, cumsum(moments))[passed + 1]
}

stack_shares <- function(boxes) {
  within_slice <- function(f) stats::ave(boxes$share, boxes$lane, boxes$slice, FUN = f)
  # Steps that overlap fill a slice, and no more.
  height <- (boxes$bottom - boxes$top) / pmax(1, within_slice(sum))
  boxes$top <- boxes$bottom - height * within_slice(cumsum)
  boxes$bottom <- boxes$top + height * boxes$share
  boxes
}
