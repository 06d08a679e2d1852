# Inputs and outputs whose first axis is the rows: running them, cutting them and joining them.

# The number of rows that the model is fixed at, or `NULL`.
fixed_rows <- function(model) {
  rows <- unlist(lapply(model$inputs$shapes, `[`, 1))
  if (any(!is.na(rows) & rows > 0)) max(rows, na.rm = TRUE)
}

# Whether the model takes all these rows in one run.
runs_at_once <- function(model, inputs) {
  count <- NROW(inputs[[1]])
  count > 1 && (fixed_rows(model) %||% count) == count && !fact_of(model, "mixes_rows")
}

# As `onnx_run()` for inputs whose first axis is the rows, however many the model is fixed at.
# Where rows would move each other's answers, each runs alone or with copies of itself.
run_rows <- function(model, inputs, outputs = NULL) {
  if (runs_at_once(model, inputs)) {
    return(onnx_run(model, inputs, outputs))
  }
  count <- NROW(inputs[[1]])
  is_alone <- fact_of(model, "mixes_rows")
  size <- fixed_rows(model) %||% if (is_alone) 1 else count
  run <- function(rows) {
    filled <- rows[pmin(seq_len(size), length(rows))]
    results <- onnx_run(model, lapply(inputs, take_rows, filled), outputs)
    lapply(results, function(result) {
      if (NROW(result) == size) take_rows(result, seq_along(rows)) else result
    })
  }
  batches <- cut_into(seq_len(count), if (is_alone) 1 else size)
  bind_outputs(lapply(batches, run), lengths(batches))
}

shape_of <- function(x) dim(x) %||% length(x)

row_shape <- function(x) dim(x)[-1]

row_length <- function(x) prod(row_shape(x))

take_rows <- function(x, rows) {
  if (length(dim(x)) < 2) {
    return(x[rows])
  }
  rlang::inject(x[rows, !!!rep(list(rlang::missing_arg()), length(dim(x)) - 1), drop = FALSE])
}

# The outputs of batches of `counts` rows as those of one. An output with no axis for the rows,
# such as a list of classes, is given once.
bind_outputs <- function(results, counts) {
  bind <- function(name) {
    parts <- lapply(results, `[[`, name)
    shapes <- unique(lapply(parts, row_shape))
    if (all(vapply(parts, NROW, numeric(1)) == counts) && length(shapes) == 1) {
      bind_rows(parts)
    } else if (length(unique(parts)) == 1) {
      parts[[1]]
    } else {
      abort_rowless(name)
    }
  }
  lapply(rlang::set_names(names(results[[1]])), bind)
}

abort_rowless <- function(name) {
  problem <- sprintf("Output `%s` does not have one row, of one size, for each row of data.", name)
  abort_as("input", problem, "Run such a model with `onnx_run()`.")
}

bind_rows <- function(parts) {
  first <- parts[[1]]
  if (length(parts) == 1) {
    first
  } else if (is.data.frame(first)) {
    column <- function(index) bind_rows(lapply(parts, .subset2, index))
    list2DF(rlang::set_names(lapply(seq_along(first), column), names(first)))
  } else if (length(dim(first)) < 2) {
    do.call(c, parts)
  } else {
    rows <- do.call(rbind, lapply(parts, function(part) matrix(part, nrow(part))))
    array(rows, c(nrow(rows), dim(first)[-1]))
  }
}
