#' Record where the time goes
#'
#' `onnx_profile()` runs a model several times. `trace_record()` watches the runs of any code,
#' also those inside [predict()][predict.vulkonnx_model] and [onnx_embed()], but not those in
#' other processes. Print the trace to see why a model is slow, and what to try.
#'
#' Timing changes no output. On the CPU it reads the clock once for each step. On Vulkan the
#' times are the device's own, and a timed step runs alone. `onnx_profile()` therefore follows
#' each such run with a plain one under a single timer, and the trace says how much the two differ.
#'
#' The first trace of a device in a process also measures that device's peaks, which takes
#' about a second.
#'
#' @section In a server:
#' With a small `sample`, `trace_record()` can stay around the code that serves requests. A run
#' that is passed over reads no clock, and the oldest runs make room for new ones. Call
#' `trace_last()` from a handler for the runs so far.
#'
#' @section Errors:
#' An error in a run goes on to the caller. The run keeps the spans that it had, and
#' `trace_last()` gives them.
#'
#' @inheritParams onnx_run
#' @param runs The number of runs to keep.
#' @param warmup The number of runs before those. They are left out, but the report gives the time
#'   of a first run that compiled.
#' @param ... Passed to [onnx_run()].
#' @param expr Code that runs models. Its value is not kept, but its assignments are.
#' @param sample The share of runs to time, above 0 and at most 1. It takes the first run, and
#'   then one at a random place in each stretch of `1 / sample`. R's generator is not used.
#' @param max_steps The most leaf spans to keep. Whole runs are dropped, but never the latest.
#' @return A [vulkonnx_trace]. `trace_last()` gives that of the recording in progress, or else of
#'   the one that ended last.
#' @seealso `vignette("profiling")`, [trace_advice()], [plot.vulkonnx_trace()], [trace_compare()],
#'   [trace_write()]
#' @export
#' @examples
#' model <- onnx_load(onnx_example("bat_tiny"))
#' image <- array(runif(3 * 64 * 64), c(1, 3, 64, 64))
#' onnx_profile(model, image)
#'
#' trace <- trace_record(for (i in 1:20) onnx_run(model, image), sample = 0.25)
#' summary(trace, by = "kind")
onnx_profile <- function(model, inputs, runs = 10, warmup = 2, ...) {
  check_model(model)
  check_given(inputs)
  check_count(runs)
  check_argument(warmup, is_size_between(warmup, 0, Inf), "a whole number from 0")
  # Runs that make the arguments are no part of the profile.
  list(inputs, ...)
  from_engine(engine_begin_repeats(as.integer(warmup), as.integer(runs)))
  on.exit(engine_end_recording())
  on_behalf(while (engine_wants_repeat()) onnx_run(model, inputs, ...))
  trace_last()
}

#' @rdname onnx_profile
#' @export
trace_record <- function(expr, sample = 1, max_steps = 1e5) {
  check_given(expr)
  is_share <- is.numeric(sample) && length(sample) == 1 && isTRUE(sample > 0 && sample <= 1)
  check_argument(sample, is_share, "a number above 0 and at most 1")
  check_count(max_steps)
  from_engine(engine_begin_sampling(as.double(sample), as.integer(max_steps)))
  on.exit(engine_end_recording())
  force(expr)
  trace_last()
}

#' @rdname onnx_profile
#' @export
trace_last <- function() {
  new_trace(from_engine(engine_recorded()))
}
