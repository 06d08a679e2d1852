# What a classifier's classes are, and what they are called.

# Those of `config.json`, if the graph only numbers its classes and has as many.
fitting_levels <- function(answer, settings) {
  if (is.null(answer$classes) && (is.null(answer$label) || is.numeric(answer$label))) {
    levels <- configured_levels(settings)
    if (length(levels) > 1 && length(levels) == (ncol(answer$scores) %||% length(levels))) levels
  }
}

# The classes of a graph that lists none.
numbered_classes <- function(answer, levels) {
  if (is.logical(answer$label)) {
    return(c("FALSE", "TRUE"))
  }
  if (is.character(answer$label)) {
    return(levels %||% sort_labels(answer$label))
  }
  width <- ncol(answer$scores) %||% 0
  count <- class_count(answer, width, levels)
  if (count == 0) {
    # As for a detector of outliers, which says -1 or 1.
    return(sort_labels(format(answer$label, scientific = FALSE, trim = TRUE)))
  }
  if (width == 1 && is.null(levels) && answer$kind != "probabilities") {
    hint <- "Use `type = \"numeric\"`. If it is a logit, name the two classes in `levels`."
    problem <- sprintf("Output `%s` is one number for a row, with no classes.", answer$name)
    abort_as("input", problem, hint)
  }
  as.character(seq_len(count) - 1L)
}

# One score with no label stands for two classes. It is 0 where nothing tells.
class_count <- function(answer, width, levels) {
  if (width > 1) {
    width
  } else if (is.null(answer$label)) {
    2
  } else {
    length(levels)
  }
}

label_numbers <- function(labels) suppressWarnings(as.numeric(labels))

# Once each, with "9" before "10".
sort_labels <- function(labels) {
  labels <- unique(labels)
  labels[order(label_numbers(labels), labels)]
}

# The name of each class, in the model's order.
class_names <- function(classes, levels, are_own) {
  if (is.null(levels) || are_own && setequal(levels, classes)) {
    return(classes)
  }
  if (length(levels) != length(classes)) {
    problem <- "`levels` has %d name(s), but the model has %d classes."
    abort_as("input", sprintf(problem, length(levels), length(classes)))
  }
  # One slip in a new order would otherwise swap classes. Numbers may be counted from elsewhere.
  moved <- levels[levels != classes & levels %in% classes & is.na(label_numbers(levels))]
  if (are_own && length(moved) > 0) {
    problem <- sprintf("`levels` gives the name `%s` to another of the model's classes.", moved[1])
    abort_as("input", problem, sprintf("To reorder them, give exactly %s.", quoted(classes)))
  }
  levels
}
