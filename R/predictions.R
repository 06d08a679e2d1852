# A model's outputs for a batch as the columns of a prediction.

read_outputs <- function(model, outputs, count, how) {
  if (identical(how$type, "raw")) {
    return(outputs)
  }
  answer <- sort_outputs(model, outputs, count, how)
  check_one_answer_a_text(answer, how)
  has_labels <- !is.null(how$levels %||% answer$classes %||% answer$label)
  configured <- if (is.null(how$levels) && !identical(how$type, "numeric")) {
    fitting_levels(answer, model$settings)
  }
  type <- how$type %||% if (has_labels || !is.null(configured)) "class" else "numeric"
  if (type == "numeric") {
    return(numeric_columns(answer, how$softmax))
  }
  class_columns(answer, type, how$levels %||% configured, how)
}

# `given` has the names of the classes that come from outside the graph.
class_columns <- function(answer, type, given, how) {
  if (type == "prob" && is.character(answer$label) && is.null(given %||% answer$classes)) {
    hint <- "Name them with `levels`, in the order of its scores."
    abort_as("input", "The model does not list its classes.", hint)
  }
  if (is.null(answer$label)) {
    check_one_axis(answer)
  }
  classes <- answer$classes %||% numbered_classes(answer, given)
  names <- class_names(classes, given, !is.null(answer$classes))
  levels <- how$levels %||% names
  check_called_probabilities(answer, how)
  if (type == "class") {
    codes <- match(names, levels)[class_places(answer, classes)]
    columns <- list2DF(list(.pred_class = structure(codes, levels = levels, class = "factor")))
    return(structure(columns, evidence = score_evidence(answer)))
  }
  shares <- probabilities(answer, length(classes), how)
  as_columns(shares[, match(levels, names), drop = FALSE], paste0(".pred_", levels))
}

# Columns for each token would depend on how a batch was padded.
check_one_answer_a_text <- function(answer, how) {
  is_reader <- all(answer_outputs %in% names(answer$numbers))
  if (!is.null(how$pad) && (answer$name %in% names(answer$grids) || is_reader)) {
    problem <- sprintf("Output `%s` is for each token, not for each text.", answer$name)
    abort_as("input", problem, "Use `onnx_spans()`, `onnx_embed()` or `onnx_run()`.")
  }
}

# The model's `label` for each row, its `scores` with their output's `name`, all its `numbers`,
# the shapes of those that are `grids` for a row, the `classes` that the graph lists, and the `kind`
# of the scores.
sort_outputs <- function(model, outputs, count, how) {
  roles <- output_roles(outputs, model$outputs$kinds, count)
  is_score <- roles$is_score
  label <- Position(isTRUE, roles$is_label)
  score <- Position(isTRUE, is_score)
  numbers <- lapply(outputs[is_score], row_major_matrix)
  list(
    label = if (!is.na(label)) as.vector(outputs[[label]]),
    scores = if (!is.na(score)) numbers[[1]],
    name = names(outputs)[[if (is.na(score)) label else score]],
    numbers = numbers,
    grids = Filter(function(shape) sum(shape > 1) > 1, lapply(outputs[is_score], row_shape)),
    classes = Find(Negate(is.null), model$outputs$classes[stats::na.omit(c(score, label))]),
    kind = if (is.na(score)) "unknown" else score_kind(model, score, how)
  )
}

# For each output, whether it `is_label`, one value a row that is no float, or `is_score`.
output_roles <- function(outputs, kinds, count) {
  each <- function(test) vapply(outputs, test, logical(1))
  has_rows <- each(function(x) NROW(x) == count && !rlang::is_bare_list(x))
  if (!has_rows[[1]]) {
    abort_rowless(names(outputs)[[1]])
  }
  is_table <- each(is.data.frame)
  is_float <- each(is.double) & kinds %in% c("float", "unknown")
  is_single <- each(function(x) row_length(x) == 1)
  is_label <- has_rows & !is_float & !is_table & is_single
  is_score <- has_rows & !is_label & (is_table | each(is.numeric))
  if (!any(is_label | is_score)) {
    problem <- sprintf("Output `%s` is neither a label nor numbers.", names(outputs)[[1]])
    abort_as("input", problem, "Use `type = \"raw\"`.")
  }
  list(is_label = is_label, is_score = is_score)
}

row_major_matrix <- function(x) {
  shape <- c(NROW(x), row_length(x))
  if (is.data.frame(x)) {
    x <- unlist(x, use.names = FALSE)
  } else if (length(dim(x)) > 2) {
    x <- aperm(x, c(1, length(dim(x)):2))
  }
  structure(as.double(x), dim = shape)
}

as_columns <- function(matrix, names) {
  list2DF(rlang::set_names(lapply(seq_along(names), function(column) matrix[, column]), names))
}

numeric_columns <- function(answer, softmax) {
  if (!is.null(answer$classes) || is.character(answer$label)) {
    hint <- "Use `type = \"class\"`, `\"prob\"` or `\"raw\"`."
    abort_as("input", "The model is a classifier, and gives no numeric prediction.", hint)
  }
  if (softmax) {
    abort_as("input", "`softmax = TRUE` is for classes.", "Use it with `type = \"prob\"`.")
  }
  values <- do.call(cbind, unname(answer$numbers)) %||% cbind(as.double(answer$label))
  names <- if (ncol(values) == 1) ".pred" else paste0(".pred_", seq_len(ncol(values)))
  structure(as_columns(values, names), grids = answer$grids)
}

# The place of each row's class among `classes`.
class_places <- function(answer, classes) {
  scores <- answer$scores
  if (!is.null(answer$label)) {
    known <- if (is.numeric(answer$label)) label_numbers(classes) else classes
    places <- match(answer$label, known)
    if (anyNA(places)) {
      stray <- answer$label[[which.max(is.na(places))]]
      problem <- sprintf("The model gave the label `%s`, which is none of its classes.", stray)
      abort_as("input", problem, "Use `type = \"raw\"`.")
    }
    return(if (anyNA(scores)) replace(places, rowSums(is.na(scores)) > 0, NA) else places)
  }
  if (ncol(scores) == 1) {
    return(1L + favours_second(answer))
  }
  max.col(scores, ties.method = "first")
}

# A detector gives a row of scores for each box, and a segmenter for each pixel.
describe_grid <- function(grids) {
  problem <- "Output `%s` gives %s numbers for each row, which is not a row of scores."
  sprintf(problem, names(grids)[[1]], show_dim(grids[[1]]))
}

raw_hint <- "Use `type = \"raw\"` to get the arrays."

check_one_axis <- function(answer) {
  if (answer$name %in% names(answer$grids)) {
    abort_as("input", describe_grid(answer$grids[answer$name]), raw_hint)
  }
}

# A column for each number is still right, and a forecaster's user may want that.
tell_of_grids <- function(grids) {
  if (length(grids) > 0) {
    rlang::inform(c(describe_grid(grids), i = raw_hint), class = "vulkonnx_message")
  }
}

# What the model would give for no rows, by what it declares. Many graphs cannot run on none.
empty_outputs <- function(model, levels) {
  empty <- function(shape, kind, classes) {
    if (kind == "nested" && !is.null(classes)) {
      return(as_columns(matrix(0, 0, length(classes)), classes))
    }
    values <- switch(kind, text = character(), logical = logical(), numeric())
    if (length(shape) == 1 || is.null(shape) && kind != "float") {
      return(values)
    }
    inner <- shape[-1] %||% NA
    free <- if (kind == "float") max(length(classes %||% levels), 1) else 1
    array(values, c(0, replace(inner, is.na(inner), free)))
  }
  outputs <- model$outputs
  Map(empty, outputs$shapes, outputs$kinds, outputs$classes)
}
