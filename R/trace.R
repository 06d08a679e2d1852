#' Traces
#'
#' A trace holds nested spans: a run, its chains (steps that follow one another on one worker),
#' and their leaves. It is plain data, and later versions of vulkonnx read one that [saveRDS()]
#' has kept. `print()` gives the wall time, where it went, the dearest steps and what to try.
#'
#' | kind of leaf | what it is |
#' |---|---|
#' | `convert` | R's values become tensors, or the reverse. |
#' | `plan` | Finding the plan, compiling for a new shape, or reading a value that sets a shape. |
#' | `upload`, `download` | A tensor's trip to or from the device, in a span on each worker. |
#' | `compute` | A step of the model. |
#' | `copy` | A step that only moves data. |
#' | `wait` | The host waits, and no device or thread runs a step. |
#'
#' @section Bounds:
#' A step is bound by `"compute"`, `"memory"` or `"overhead"`, whichever would take longest at
#' the device's peaks. These are measured with the engine's own kernels: a large matrix
#' product, a pass over 32 MiB or more, and a step with nothing to do. They are set against the
#' work that was really done, which is less than `flops` with Winograd's algorithm. A step can
#' exceed a peak where its data stays in a cache, where it multiplies integers, or where it leaves
#' out zeros.
#'
#' @section Workers:
#' A step that all of a CPU's threads share is one span of the worker `"host"`. Chains of steps that
#' are too short for that run side by side, on `"host"`, `"thread 1"`, `"thread 2"` and so on.
#'
#' @section Fused steps:
#' A fused step is named after the node that costs its time, such as the product among a product,
#' a bias and an activation. One that was recognised in small nodes has the operator that they make
#' up, such as `LayerNormalization`. One of element-wise nodes lists them, as in `Erf+Div+Add+Mul`.
#'
#' @section Text generation:
#' For a decoder with a cache, `print()` parts the runs that read a prompt from those that add a
#' token. It gives the tokens a second of each, and the most that the memory's bandwidth allows.
#'
#' @param x,object A trace from [onnx_profile()], [trace_record()] or [trace_read()].
#' @param by What makes a row: the operator that leads a step, its first node, or its kind.
#' @param runs The numbers of the runs to count. `NULL` leaves out runs that failed, a decoder's
#'   prompts, and a model's first run if it compiled, as far as other runs are left.
#' @param row.names,optional,... Not used.
#' @return `as.data.frame()` gives a row for each span:
#'
#'   * `run`, `span`, `parent` (a `span`, or `NA` for a run) and `kind`.
#'   * `name` and `op` of the node that leads the step, and `nodes`, a list of all that were fused
#'     into it. What belongs to no node has a name in brackets, and its kind as `op`.
#'   * `worker`, `start_us` and `duration_us`. The host and the device share one timeline.
#'   * `flops`, twice the multiply-adds of the direct algorithm, and the `bytes` read and written.
#'     They are 0 for runs and chains, and `NA` where a file does not say.
#'   * `label`, its line in the perf log, and `calls`, which is above 1 only in a log that was read.
#'   * `warm_up` and `error`, of its run, and a decoder's `stage`: `"prompt"` or `"token"`.
#'
#'   `summary()` counts leaves only, and gives the dearest group first:
#'
#'   * `calls` and `total_us`, over all the runs, and its `share` of the time of all leaves.
#'   * `median_us` of its time in a run, with the quartiles `q1_us` and `q3_us`.
#'   * The median `gflops` and `gbps`, what it is `bound` by, and its share `of_peak`.
#'   * With `by = "node"`, also `kind`, `op` and `nodes`.
#'
#'   Its attribute `schedule` has the median `wall_us`; `coverage`, the share of it in which a leaf
#'   ran; `overlap`, how many then ran at once; `device_steps_us`, the sum of the device's steps;
#'   and `plain_wall_us` and `plain_device_us`, of the runs in which no step was timed. It prints
#'   what stands out in these.
#' @name vulkonnx_trace
#' @examples
#' model <- onnx_load(onnx_example("bat_tiny"))
#' trace <- onnx_profile(model, runif(3 * 64 * 64))
#' head(summary(trace))
#' head(as.data.frame(trace)[c("span", "parent", "kind", "op", "duration_us")])
NULL

new_trace <- function(tables) structure(tables, class = "vulkonnx_trace")

check_trace <- function(trace, call = caller_env()) {
  name <- deparse1(substitute(trace))
  check_given(trace, name = name, call = call)
  if (!inherits(trace, "vulkonnx_trace")) {
    expected <- "a trace from `onnx_profile()`, `trace_record()` or `trace_read()`"
    abort_argument(name, expected, trace, call)
  }
}

# The engine checks the trace's tables here, so R may index them afterwards.
overview_of <- function(trace, call = caller_env()) from_engine(engine_overview(trace), call)

check_runs <- function(runs, overview, call = caller_env()) {
  count <- length(overview$subject)
  if (!are_sizes(runs) || length(runs) == 0 || any(runs < 1 | runs > count)) {
    expected <- sprintf("among the trace's %d run(s)", count)
    abort_argument(deparse1(substitute(runs)), expected, runs, call)
  }
  unique(as.integer(runs))
}

choose_run <- function(run, overview, call = caller_env()) {
  if (is.na(overview$typical)) {
    abort_as("input", "The trace has no runs.", "Run a model inside `trace_record()`.", call)
  }
  check_argument(run, length(run) <= 1, "one number", call)
  if (is.null(run)) overview$typical else check_runs(run, overview, call)
}

#' @rdname vulkonnx_trace
#' @export
print.vulkonnx_trace <- function(x, ...) {
  lines <- from_engine(engine_report(x))
  writeLines(c(paste("<vulkonnx_trace>", lines[[1]]), lines[-1]))
  invisible(x)
}

#' @rdname vulkonnx_trace
#' @export
as.data.frame.vulkonnx_trace <- function(x, row.names = NULL, # nolint: object_name_linter.
                                         optional = FALSE, ...) {
  span_table(x, overview_of(x), seq_along(x$spans$run))
}

span_table <- function(trace, overview, rows) {
  force(overview)
  spans <- lapply(trace$spans, `[`, rows)
  steps <- lapply(trace$steps, `[`, spans$step)
  list2DF(c(
    list(run = spans$run, span = rows, parent = spans$parent),
    steps[c("kind", "name", "op", "nodes")],
    list(worker = overview$workers[spans$worker]),
    spans[c("start_us", "duration_us", "flops", "bytes")],
    list(label = steps$label, calls = spans$calls),
    lapply(overview[c("warm_up", "error", "stage")], `[`, spans$run)
  ))
}

#' @rdname vulkonnx_trace
#' @export
summary.vulkonnx_trace <- function(object, by = c("op", "node", "kind"), runs = NULL, ...) {
  by <- choose_one(by, c("op", "node", "kind"))
  overview <- overview_of(object)
  runs <- if (is.null(runs)) overview$steady else check_runs(runs, overview)
  found <- from_engine(engine_summary(object, by, runs))
  columns <- found$columns
  columns[c("real_gflops", "is_integer")] <- NULL
  if (by != "node") {
    columns[c("kind", "op", "nodes")] <- NULL
  }
  names(columns)[[1]] <- by
  structure(
    list2DF(columns),
    schedule = unlist(found$schedule), notes = found$notes,
    class = c("vulkonnx_summary", "data.frame")
  )
}

#' @export
print.vulkonnx_summary <- function(x, digits = 3, ...) {
  print.data.frame(x, digits = digits, ...)
  writeLines(strwrap(attr(x, "notes")))
  invisible(x)
}

# The leaves in groups, with all the columns that the engine gives.
groups_of <- function(trace, by, runs, call = caller_env()) {
  list2DF(from_engine(engine_summary(trace, by, runs), call)$columns)
}
