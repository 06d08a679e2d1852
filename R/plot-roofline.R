peaks_of <- function(overview, run) lapply(overview[c("gflops", "gbps", "cache_gbps")], `[`, run)

plot_roofline <- function(groups, peaks, most_ops = 5, named = 4) {
  groups <- by_median(groups)
  groups$gflops <- groups$real_gflops
  points <- groups[which(groups$gflops > 0 & groups$gbps > 0), ]
  if (nrow(points) == 0 && is.na(peaks$gflops)) {
    hint <- "Use a trace that vulkonnx recorded, or the plot \"ops\"."
    abort_as("input", "A roofline needs FLOPs and bytes, which this trace lacks.", hint)
  }
  points$intensity <- points$gflops / points$gbps
  ops <- utils::head(unique(points$op), most_ops)
  points$op <- factor(match(points$op, ops, most_ops + 1), seq_len(most_ops + 1))
  peaks <- raised_to(peaks, points)
  reach <- range(points$intensity, peaks$gflops / peaks$gbps, na.rm = TRUE) * c(1 / 3, 3)
  roof <- roof_line(peaks$gflops, peaks$gbps, reach)
  dearest <- with_tags(utils::head(points, named), range(points$gflops, roof$gflops))
  cache_roof <- roof_line(peaks$gflops, peaks$cache_gbps, reach)

  ggplot2::ggplot(points, ggplot2::aes(.data$intensity, .data$gflops)) +
    ggplot2::geom_line(data = roof, colour = "grey30") +
    point_layers(points, ops, most_ops) +
    ggplot2::geom_line(data = cache_roof, colour = "grey30", linetype = 2) +
    tag_layers(dearest) +
    ggplot2::scale_x_log10(labels = figure) +
    ggplot2::scale_y_log10(labels = figure, expand = ggplot2::expansion(0.08)) +
    ggplot2::labs(
      title = "Roofline", x = "FLOPs for each byte", y = "GFLOP/s", colour = NULL,
      caption = roofline_caption(points, dearest, peaks)
    ) +
    plot_theme()
}

# A point's size is its share of the time. The `ops` have a colour each, and the rest are grey.
point_layers <- function(points, ops, most_ops) {
  list(
    ggplot2::geom_point(
      ggplot2::aes(size = .data$share, colour = .data$op, shape = .data$is_integer),
      alpha = if (nrow(points) > 300) 0.25 else 0.6, stroke = 0
    ),
    ggplot2::scale_size(range = c(1.5, 9), limits = c(0, max(points$share, 0.1)), guide = "none"),
    ggplot2::scale_shape_manual(values = c("FALSE" = 16, "TRUE" = 17), guide = "none"),
    ggplot2::scale_colour_manual(
      values = rlang::set_names(c(kind_colours[seq_len(most_ops)], "grey50"), levels(points$op)),
      labels = function(level) c(shorten(ops, 20), "others")[as.integer(level)],
      guide = ggplot2::guide_legend(override.aes = list(size = 4, alpha = 0.8))
    )
  )
}

tag_layers <- function(points) {
  tag <- ggplot2::aes(.data$tag_x, .data$tag_y, label = .data$rank)
  to_tag <- ggplot2::aes(xend = .data$tag_x, yend = .data$tag_y)
  list(
    ggplot2::geom_segment(to_tag, points, linewidth = 0.2),
    ggplot2::geom_label(tag, points, size = 3)
  )
}

# The peaks are the best that was measured, and the model's own steps are measurements too.
raised_to <- function(peaks, points) {
  peaks$gflops <- max(peaks$gflops, points$gflops[!points$is_integer])
  peaks$cache_gbps <- if (isTRUE(peaks$cache_gbps > 0)) max(peaks$cache_gbps, points$gbps) else NA
  peaks
}

# No rows where a peak is not known.
roof_line <- function(gflops, gbps, reach) {
  intensity <- c(reach[[1]], max(gflops / gbps, reach[[1]]), reach[[2]])
  stats::na.omit(data.frame(intensity, gflops = pmin(gflops, intensity * gbps)))
}

# The dearest points lie close together, so their numbers go down a column beside them.
with_tags <- function(points, heights) {
  points$rank <- seq_len(nrow(points))
  gap <- max(heights[[2]] / heights[[1]], 2)^0.1
  points$tag_x <- points$intensity * 1.6
  points$tag_y <- points$gflops
  above <- Inf
  for (point in order(-points$gflops)) {
    above <- min(points$gflops[[point]], above) / gap
    points$tag_y[[point]] <- above
  }
  points
}

roofline_caption <- function(points, dearest, peaks) {
  cached <- peaks$cache_gbps
  caches <- if (is.na(cached)) "" else sprintf(" (%s in a cache)", figure(cached))
  lines <- c(
    sprintf("%d: %s (%s)", dearest$rank, shorten(dearest$key, 60), percent(dearest$share)),
    if (!is.na(peaks$gflops)) {
      sprintf("Peaks: %s GFLOP/s and %s GB/s%s.", figure(peaks$gflops), figure(peaks$gbps), caches)
    },
    if (any(points$is_integer)) "Triangles multiply integers, and may pass the peak for floats.",
    sprintf("Not drawn: %s of the time, with no multiply-adds.", percent(1 - sum(points$share)))
  )
  paste(lines, collapse = "\n")
}
