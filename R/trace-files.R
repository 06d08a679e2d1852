#' Write and read traces
#'
#' `trace_write()` writes JSON that [Perfetto](https://ui.perfetto.dev) opens, with nested slices
#' and an arrow for each dependency, or a folder with StarPU's `tasks.rec` and `comms.rec`. Both
#' carry a version, and read back whole.
#'
#' `trace_read()` tells the format from the content:
#'
#' | file | how it is read |
#' |---|---|
#' | ours | As it was recorded. |
#' | StarPU's records | One run, with a leaf for each task. Give the folder or its `tasks.rec`. |
#' | an onnxruntime profile | A run for each of its runs, with a leaf for each node. |
#' | other JSON in Chrome's format | One run from time 0, with a leaf for each slice. |
#' | a perf log of vulkonnx, ggmlR or llama.cpp | A run for each block, and a leaf for each line. |
#'
#' A node or slice that holds others, such as a Loop, is left out, so that no time counts twice.
#' A perf log has no start times: its lines are laid end to end.
#'
#' Text is UTF-8, or UTF-16 with a byte-order mark. Other output between the lines of a log is
#' passed over. A file that is cut short is read as far as it goes, with a warning of class
#' `vulkonnx_warning_file`, which also names events that are left out. A malformed value is an error
#' that gives its line or its event.
#'
#' @inheritParams trace_critical_path
#' @param path A file, or for StarPU's records a folder. What is there is overwritten.
#' @param format The format to write.
#' @return `trace_write()` returns `path`, invisibly. `trace_read()` returns a [vulkonnx_trace].
#' @export
#' @examples
#' trace <- onnx_profile(onnx_load(onnx_example("bat_tiny")), runif(3 * 64 * 64), runs = 3)
#' file <- trace_write(trace, tempfile(fileext = ".json"))
#' summary(trace_read(file), by = "kind")
trace_write <- function(trace, path, format = c("chrome", "starpu")) {
  check_trace(trace)
  check_given(path)
  check_argument(path, rlang::is_string(path) && nzchar(path), "one path")
  format <- choose_one(format, c("chrome", "starpu"))
  from_engine(engine_write_trace(trace, path_bytes(path), format == "starpu"))
  invisible(path)
}

#' @rdname trace_write
#' @export
trace_read <- function(path) {
  check_given(path)
  check_argument(path, rlang::is_string(path), "one path")
  found <- from_engine(engine_read_trace(path_bytes(path)))
  for (problem in found$warnings) {
    rlang::warn(sprintf("In `%s`, %s.", path, problem), class = "vulkonnx_warning_file")
  }
  new_trace(found$trace)
}
