# Jobs that go through a model a batch at a time, here or on the workers of a future plan.

check_batch_size <- function(batch_size, call = caller_env()) {
  is_count <- is_size_between(batch_size, 1, .Machine$integer.max)
  check_argument(batch_size, is_count, "a whole number from 1", call)
}

check_parallel <- function(parallel, call = caller_env()) {
  check_flag(parallel, call)
  if (parallel) {
    need_package("future.apply", "`parallel = TRUE`", call)
  }
}

cut_into <- function(x, size) {
  firsts <- seq(1, by = size, length.out = ceiling(length(x) / size))
  lapply(firsts, function(first) x[first:min(first + size - 1, length(x))])
}

# As `lapply()` over vectors of rows. cli shows the bar only when the work lasts.
with_progress <- function(batches, f, name) {
  if (length(batches) < 2) {
    return(lapply(batches, f))
  }
  bar <- cli::cli_progress_bar(name, total = sum(lengths(batches)))
  lapply(batches, function(rows) {
    result <- f(rows)
    cli::cli_progress_update(length(rows), id = bar)
    result
  })
}

# `work(take(rows), model, how)` for the rows of each batch. `take` runs here, so that a worker
# gets only its own share of the data.
run_batches <- function(model, batches, take, work, how, parallel, name) {
  workers <- if (parallel && length(batches) > 1) future::nbrOfWorkers() else 0
  if (workers == 0 || inherits(future::plan(), "sequential")) {
    return(with_progress(batches, function(rows) work(take(rows), model, how), name))
  }
  # future guards against sending large objects by accident. These are sent on purpose.
  rlang::local_options(future.globals.maxSize = getOption("future.globals.maxSize", Inf))
  needs <- future::getGlobalsAndPackages(how$preprocess, environment(how$preprocess %||% work))
  future.apply::future_lapply(
    lapply(batches, take), work_on_share,
    work = work, model = model, how = how, workers = min(workers, length(batches)),
    future.globals = as.list(needs$globals),
    future.packages = needs$packages,
    future.seed = model$is_random || !is.null(how$preprocess),
    # Batches come in order of their cost, so they are dealt out like cards.
    future.scheduling = structure(TRUE, ordering = order((seq_along(batches) - 1) %% workers))
  )
}

work_on_share <- function(data, work, model, how, workers) {
  cores <- thread_count(NULL) %||% engine_cores()
  share <- model$options$n_threads %||% max(cores %/% workers, 1)
  # `preprocess` may start threads too.
  process$threads <- share
  on.exit(process$threads <- NULL)
  work(data, if (is.null(model$options$n_threads)) with_threads(model, share) else model, how)
}

# The number of rows that the model is fixed at, or `NULL`.
fixed_rows <- function(model) {
  rows <- unlist(lapply(model$inputs$shapes, `[`, 1))
  if (any(!is.na(rows) & rows > 0)) max(rows, na.rm = TRUE)
}

# As `onnx_run()` for inputs whose first axis is the rows, however many the model is fixed at.
run_rows <- function(model, inputs, outputs = NULL) {
  count <- NROW(inputs[[1]])
  size <- fixed_rows(model) %||% count
  if (size == count && size > 1) {
    return(onnx_run(model, inputs, outputs))
  }
  run <- function(rows) {
    filled <- rows[pmin(seq_len(size), length(rows))]
    results <- onnx_run(model, lapply(inputs, take_rows, filled), outputs)
    lapply(results, function(result) {
      if (NROW(result) == size) take_rows(result, seq_along(rows)) else result
    })
  }
  batches <- cut_into(seq_len(count), size)
  bind_outputs(lapply(batches, run), lengths(batches))
}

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
    shapes <- unique(lapply(parts, function(part) dim(part)[-1]))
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
