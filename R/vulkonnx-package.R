#' @keywords internal
#' @useDynLib vulkonnx, .registration = TRUE
#' @importFrom rlang caller_env %||%
"_PACKAGE"
