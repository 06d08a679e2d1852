#' Run a model
#'
#' @section Values:
#' An array's `dim` is the ONNX shape, so `x[n, c, h, w]` in R is `x[n-1][c-1][h-1][w-1]` in
#' ONNX. A plain vector is row-major data, and takes the input's shape, of which one free axis
#' is inferred. Nothing is recycled or cut.
#'
#' | ONNX | in | out |
#' |---|---|---|
#' | floats | double, integer or logical; `NA` is NaN | double |
#' | integers up to int32 | integer, whole doubles, raw, integer64 | integer (double with -2^31) |
#' | uint32, 64-bit integers | the same | double, or see `int64` |
#' | bool | logical, or 0 and 1 | logical |
#' | string | character or factor | character |
#' | sequence | list | list; a data frame for a sequence of maps |
#' | optional | `NULL` or the value | the same |
#' | map | named vector | named vector |
#'
#' `NA`, a fraction or a value out of range is an error for any type that cannot hold it.
#'
#' @section The perf log:
#' With the environment variable `VULKONNX_PERF_LOGGER` or `GGML_VK_PERF_LOGGER` set to 1, each
#' run prints a line for each kind of step, on R's own output. The same names with
#' `_FREQUENCY` gather that many runs into one block. On Vulkan the times are device
#' timestamps, and each step runs alone, so the total is more than a plain run takes.
#'
#' Shapes list the innermost axis first. `CONT` makes a view dense, `CPY` casts or writes into
#' a part of another tensor, and `DUP` repeats. Their tag is `[contig]` if both sides are
#' dense, `[5d]` if a size beyond the four innermost axes is above 1, and else `[4d]`. In a
#' Vulkan block, a step that left the device ends in `on CPU`.
#'
#' @param model A model from [onnx_load()].
#' @param inputs A named list, or a bare tensor where the model has one input. A list is always
#'   the list of inputs.
#' @param outputs The names of any tensors of the graph. `NULL` gives the graph's outputs.
#' @param layout `"array"` gives tensors of rank 2 or more a `dim`. `"flat"` gives plain
#'   row-major vectors.
#' @param int64 How 64-bit integers return. With `"double"`, a value that would round is an
#'   error. `"integer64"` needs the bit64 package.
#' @param keep The names of outputs that stay where they are computed, and return as
#'   [vulkonnx_tensor] handles.
#' @return A named list.
#' @export
#' @examples
#' model <- onnx_load(onnx_example("bat_tiny"))
#' image <- array(runif(3 * 64 * 64), c(1, 3, 64, 64))
#' onnx_run(model, image)
onnx_run <- function(model, inputs, outputs = NULL, layout = c("array", "flat"),
                     int64 = c("double", "integer64"), keep = NULL) {
  check_model(model)
  if (missing(inputs)) {
    check_given(inputs)
  }
  is_flat <- !missing(layout) && choose_one(layout, c("array", "flat")) == "flat"
  is_exact <- !missing(int64) && wants_integer64(int64)
  if (!is.null(outputs)) {
    check_argument(outputs, is.character(outputs) && !anyNA(outputs), "the names of tensors")
    outputs <- for_engine(outputs)
  }
  if (!is.null(keep)) {
    check_argument(keep, is.character(keep) && !anyNA(keep), "the names of outputs")
    keep <- for_engine(keep)
    sweep_tensors()
  }
  inputs <- as_inputs(model, inputs)
  # Only a model with random operators moves R's generator.
  seed <- if (.subset2(model, "is_random")) sample.int(.Machine$integer.max, 1) else 0L

  # Each call of an R function takes a microsecond, so the usual way through makes few.
  engine <- live_engine(model)
  if (is.null(engine)) {
    engine <- engine_of(model)
  }
  result <- engine_run(engine$handle, inputs, outputs, keep, is_flat, is_exact, seed)
  if (is.object(result)) {
    from_engine(result)
  }
  if (!is.null(attr(result, "log"))) {
    cat(attr(result, "log"))
    attr(result, "log") <- NULL
  }
  result
}

as_inputs <- function(model, inputs, call = caller_env()) {
  expected <- names(.subset2(model, "inputs")$shapes)
  if (!is.list(inputs) && length(expected) == 1) {
    inputs <- `names<-`(list(inputs), expected)
  }
  if (.External(vulkonnx_are_ready, inputs)) {
    return(inputs)
  }
  if (!is.list(inputs) || !rlang::is_named2(inputs)) {
    takes <- if (length(expected) > 0) toString(paste0("`", expected, "`")) else "`list()`"
    hint <- sprintf("The model takes %s.", takes)
    abort_as("input", "`inputs` must be a list with a name for each input.", hint, call)
  }
  for_engine(inputs, call)
}

# The engine reads UTF-8 text, and knows no factors.
for_engine <- function(value, call = caller_env()) {
  if (is.factor(value)) {
    value <- structure(as.character(value), dim = dim(value), names = names(value))
  }
  if (is.character(value)) {
    is_valid <- validEnc(value) & Encoding(value) != "bytes"
    if (!all(is_valid)) {
      problem <- sprintf("Text %d is not valid in its encoding.", which.min(is_valid))
      abort_as("input", problem, "Convert it with `iconv()`.", call)
    }
    value <- enc2utf8(value)
  } else if (is.list(value)) {
    value[] <- lapply(value, for_engine, call)
  }
  if (!is.null(names(value))) {
    names(value) <- for_engine(names(value), call)
  }
  value
}

# src/vectors.c calls it with the error that R raised.
abort_allocation <- function(error) {
  problem <- sprintf("R cannot hold an input or an output: %s.", conditionMessage(error))
  abort_as("limit", problem, "Use a smaller batch.", call = NULL)
}
