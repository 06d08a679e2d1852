# Batches that overlap: while a GPU computes one, R reads the one before and prepares the next.

# `read(run_rows(model, inputs, outputs))`, or on a GPU a pending value that `settled()` makes so.
start_rows <- function(model, inputs, outputs, read) {
  engine <- engine_of(model)
  if (is.na(engine$gpu) || !runs_at_once(model, inputs) || engine_is_timing()) {
    return(read(run_rows(model, inputs, outputs)))
  }
  inputs <- as_inputs(model, inputs)
  seed <- if (model$is_random) sample.int(.Machine$integer.max, 1) else 0L
  started <- from_engine(engine_start(engine$handle, inputs, for_engine(outputs), seed))
  finish <- function() read(from_engine(engine_finish(engine$handle, started)))
  structure(finish, class = "vulkonnx_pending")
}

settled <- function(value) {
  if (inherits(value, "vulkonnx_pending")) value() else value
}

# As `with_progress()`, where `f` may give a pending value. Each is settled once the next has begun.
with_overlap <- function(batches, f, name) {
  state <- new.env()
  begin <- function(rows) {
    earlier <- state$latest
    state$latest <- f(rows)
    settled(earlier)
  }
  earlier <- with_progress(batches, begin, name)
  c(earlier, list(settled(state$latest)))[-1]
}
