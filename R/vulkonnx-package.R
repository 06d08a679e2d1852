#' @keywords internal
#' @useDynLib vulkonnx, .registration = TRUE
#' @importFrom rlang .data caller_env wref_value %||%
"_PACKAGE"
