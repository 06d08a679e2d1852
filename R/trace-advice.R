#' What would make the traced code faster
#'
#' The advice that printing a trace ends with, as a table. Each row names a cause and the time that
#' mending it would save. What would save under a tenth of the time has no row.
#'
#' | `cause` | what was found | the saving |
#' |---|---|---|
#' | `"padding"` | Zeros in `attention_mask`. | Their share of each run. |
#' | `"one row"` | Eight or more calls of one row. | R, conversion, and reading weights again. |
#' | `"keep"` | Outputs that return as inputs. | Their conversion, and a cache's copies and plans. |
#' | `"shapes"`, `"loading"` | Planning after the first run. | That planning. |
#' | `"first run"` | A first run that compiles. | The compiling. |
#' | `"threads"` | More threads than cores. | By a product that is timed with both counts. |
#' | `"host"` | A step that left the GPU. | Its time, and the transfers round it. |
#' | `"optimiser"` | `optimize = FALSE`. | The copies and element-wise steps. |
#' | `"copies"`, `"conversion"`, `"transfers"` | Time in moving data. | At most all of it. |
#' | `"step"` | Like steps that take over 40%. | That of giving them half the data. |
#'
#' What keeps the answers comes before what changes them. The time between runs counts where its
#' median is under 5 ms. That time and `"keep"` show only with `sample = 1` in [trace_record()].
#'
#' @inheritParams trace_critical_path
#' @return A data frame of `cause`, `saving_us`, the `total_us` of that model's runs, and `text`.
#'   Each model's most promising advice comes first.
#' @export
#' @examples
#' model <- onnx_load(onnx_example("iris_forest"))
#' trace <- trace_record(for (row in 1:50) predict(model, iris[row, ]))
#' trace_advice(trace)
trace_advice <- function(trace) {
  check_trace(trace)
  list2DF(from_engine(engine_advice(trace)))
}
