# Jobs that go through a model a batch at a time, here or on the workers of a future plan.

check_batch_size <- function(batch_size, call = caller_env()) {
  check_count(batch_size, call)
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

# As `lapply()` over vectors of rows. cli shows the bar only when the work lasts, and has a `name`.
with_progress <- function(batches, f, name) {
  if (length(batches) < 2 || is.null(name)) {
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
# gets only its own share of the data. `work` may give what `start_rows()` does.
run_batches <- function(model, batches, take, work, how, parallel, name) {
  workers <- if (parallel && length(batches) > 1) future::nbrOfWorkers() else 0
  if (workers == 0 || inherits(future::plan(), "sequential")) {
    return(with_overlap(batches, function(rows) work(take(rows), model, how), name))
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
  own <- if (is.null(model$options$n_threads)) with_threads(model, share) else model
  settled(work(data, own, how))
}
