#' @keywords internal
#' @useDynLib vulkonnx, .registration = TRUE
#' @importFrom rlang caller_env wref_value %||%
"_PACKAGE"
