#' The critical path of a run
#'
#' The longest sequence of spans in which each needs the one before. No number of workers makes
#' a run shorter than it. It needs a trace that says which steps need which: ours, or StarPU's.
#'
#' @param trace A [vulkonnx_trace].
#' @param run A run's number. `NULL` takes the run of median wall time.
#' @return The rows of `as.data.frame(trace)` that lie on the path, in order.
#' @export
#' @examples
#' trace <- onnx_profile(onnx_load(onnx_example("bat_tiny")), runif(3 * 64 * 64))
#' path <- trace_critical_path(trace)
#' head(path[c("name", "duration_us")])
#' sum(path$duration_us)
trace_critical_path <- function(trace, run = NULL) {
  check_trace(trace)
  overview <- overview_of(trace)
  run <- choose_run(run, overview)
  rows <- from_engine(engine_critical_path(trace, run))
  span_table(trace, overview, rows)
}

#' Compare two traces by node
#'
#' Nodes match by name. Those that either trace fused into one step share a row, so the traces
#' may come from different devices or settings.
#'
#' @param before,after Two of [vulkonnx_trace].
#' @return A data frame with the largest change first:
#'
#'   * `node` and `op` of the row's dearest step, and `nodes`, a list of all its nodes.
#'   * `before_us` and `after_us`, its median time in a run, which is 0 where it did not run.
#'   * `change_us`, which is negative for a gain, and the `ratio` of after to before.
#'   * `spread_us`, the larger of the two ranges between quartiles. A smaller change may be noise.
#' @export
#' @examples
#' path <- onnx_example("bat_tiny")
#' image <- runif(3 * 64 * 64)
#' before <- onnx_profile(onnx_load(path, optimize = FALSE), image)
#' after <- onnx_profile(onnx_load(path), image)
#' head(trace_compare(before, after)[c("op", "before_us", "after_us", "ratio")])
trace_compare <- function(before, after) {
  check_trace(before)
  check_trace(after)
  columns <- from_engine(engine_compare(before, after))
  list2DF(columns)
}

#' The copies of a trace, by path and shape
#'
#' @inheritParams trace_critical_path
#' @return A data frame with a row for each sort of copy, the dearest first:
#'
#'   * `op`, `path` (`"contig"`, `"4d"` or `"5d"`), and the shapes `src` and `dst`, innermost axis
#'     first. These are the parts of its `label` in the perf log, which [onnx_run()] explains, and
#'     are `NA` where the label has none.
#'   * `calls`, `total_us`, `median_us`, `share`, `gbps` and `nodes`, as in
#'     [summary()][vulkonnx_trace].
#' @export
#' @examples
#' model <- onnx_load(onnx_example("bat_tiny"), optimize = FALSE)
#' copies <- trace_copies(onnx_profile(model, runif(3 * 64 * 64)))
#' head(copies[c("op", "path", "src", "calls", "total_us")])
#' tapply(copies$share, copies$path, sum)
trace_copies <- function(trace) {
  check_trace(trace)
  runs <- overview_of(trace)$steady
  groups <- groups_of(trace, "label", runs)
  copies <- groups[groups$kind == "copy", ]
  part <- function(pattern) utils::strcapture(pattern, copies$key, data.frame(part = ""))$part
  list2DF(c(
    list(
      op = part("^([^ (]*)"),
      path = part("\\[(contig|4d|5d)\\]"),
      src = part("src\\(([0-9,]*)\\)"),
      dst = part("dst\\(([0-9,]*)\\)")
    ),
    copies[c("calls", "total_us", "median_us", "share", "gbps")],
    list(label = copies$key, nodes = copies$nodes)
  ))
}

#' How long transferred data waits for its first use
#'
#' A `"recv"` delay lasts from a transfer's arrival to the earliest task on the receiving rank
#' that starts at or after it and uses its data. A `"send"` delay is the same from its departure,
#' on the sending rank. A transfer that no task uses has no row. In our own traces the host is
#' rank 0 and the device is rank 1, so a model on the CPU has no transfers.
#'
#' `plot()` draws three panels: each worker's waits on a time axis, a bar for each transfer, and
#' a histogram on a log scale. It needs ggplot2 and patchwork.
#'
#' @inheritParams trace_critical_path
#' @param direction Which end of each transfer to look at.
#' @param x The result of `trace_delays()`.
#' @param ... Not used.
#' @return A data frame with a row for each transfer: its `time_ms`, the `delay_ms`, the task's
#'   `worker` as `"<rank>-<id>"`, the data's `handle`, the name of the `task`, the `bytes` sent, and
#'   the `direction`. `plot()` returns a patchwork of ggplot objects.
#' @export
#' @examples
#' device <- if (vulkan_available()) "vulkan" else "cpu"
#' model <- onnx_load(onnx_example("iris_forest"), device = device)
#' trace_delays(trace_record(predict(model, iris)))
trace_delays <- function(trace, direction = c("recv", "send")) {
  check_trace(trace)
  direction <- choose_one(direction, c("recv", "send"))
  found <- from_engine(engine_delays(trace, direction == "send"))
  delays <- list2DF(found$columns)
  delays$worker <- found$workers[delays$worker]
  delays$handle <- trace$handles[delays$handle]
  delays$task <- trace$steps$name[delays$task]
  delays$direction <- rep(direction, nrow(delays))
  structure(delays, class = c("vulkonnx_delays", "data.frame"))
}
