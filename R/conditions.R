#' Errors
#'
#' Every error is a condition of class `vulkonnx_error` and of one class below. Its message
#' names the cause and, where there is one, the way out.
#'
#' | class | cause |
#' |---|---|
#' | `vulkonnx_error_file` | A file or a download is missing, damaged or of the wrong kind. |
#' | `vulkonnx_error_model` | The graph breaks the ONNX specification. |
#' | `vulkonnx_error_unsupported` | The model needs an operator or opset that vulkonnx lacks. |
#' | `vulkonnx_error_input` | An argument or input has the wrong name, type, shape or value. |
#' | `vulkonnx_error_device` | The device is unknown or absent, or has failed. |
#' | `vulkonnx_error_limit` | A size or a value is past a stated limit. |
#'
#' @name vulkonnx_error
#' @examples
#' tryCatch(onnx_load("no-such-file.onnx"), vulkonnx_error_file = conditionMessage)
NULL

abort_as <- function(kind, message, hint = character(), call = caller_env()) {
  classes <- c(paste0("vulkonnx_error_", kind), "vulkonnx_error")
  hint <- rlang::set_names(hint, rep("i", length(hint)))
  rlang::abort(c(message, hint), class = classes, call = call)
}

# The value of `code`, whose errors name the caller and not the helper that raised them.
on_behalf <- function(code, call = caller_env()) {
  force(call)
  withCallingHandlers(code, vulkonnx_error = function(error) {
    error$call <- rlang::error_call(call)
    stop(error)
  })
}

# For a message, which a table of a thousand columns must not flood.
quoted <- function(names) {
  shown <- encodeString(utils::head(names, 20), quote = "`")
  toString(c(shown, if (length(names) > 20) sprintf("and %d more", length(names) - 20)))
}

show_dim <- function(sizes) paste(sprintf("%.0f", sizes), collapse = " x ")

# The engine returns its errors as values, since raising one there would skip its clean-up.
from_engine <- function(result, call = caller_env()) {
  if (inherits(result, "vulkonnx_failure")) {
    if (result$kind == "interrupt") {
      .External(vulkonnx_resume_interrupt)
    }
    abort_as(result$kind, paste0(result$message, "."), result$hint, call)
  }
  result
}
