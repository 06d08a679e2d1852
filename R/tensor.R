#' Outputs that stay where they were computed
#'
#' The outputs that `keep` names in [onnx_run()] return as handles. A later run of any model takes
#' one as an input, and on the same device it never crosses the bus. That is how a decoder's
#' cache goes round, and it then grows in place. A handle never changes, and lasts for the R
#' process that made it.
#'
#' @param x A `vulkonnx_tensor`.
#' @param int64 As for [onnx_run()].
#' @param ... Not used.
#' @return `as.array()` gives what [onnx_run()] would have given without `keep`.
#' @name vulkonnx_tensor
#' @examples
#' model <- onnx_load(onnx_example("bat_tiny"))
#' logits <- onnx_run(model, runif(3 * 64 * 64), keep = "logits")$logits
#' logits
#' as.array(logits)
NULL

#' @rdname vulkonnx_tensor
#' @export
as.array.vulkonnx_tensor <- function(x, int64 = c("double", "integer64"), ...) {
  from_engine(engine_read_tensor(x, wants_integer64(int64)))
}

#' @rdname vulkonnx_tensor
#' @export
dim.vulkonnx_tensor <- function(x) attr(x, "shape")

#' @export
print.vulkonnx_tensor <- function(x, ...) {
  shape <- show_dim(dim(x))
  writeLines(sprintf("<vulkonnx_tensor> %s [%s] in %s", attr(x, "type"), shape, attr(x, "place")))
  invisible(x)
}

wants_integer64 <- function(int64, call = caller_env()) {
  is_wanted <- choose_one(int64, c("double", "integer64"), call) == "integer64"
  if (is_wanted) {
    need_package("bit64", "`int64 = \"integer64\"`", call)
  }
  is_wanted
}

# R's collector cannot see the memory behind a handle. Most are dropped young, so a quick
# collection finds them, and one in `full_every` looks for the others.
sweep_tensors <- function(full_every = 16) {
  if (engine_tensors_need_sweeping()) {
    process$tensor_sweeps <- (process$tensor_sweeps %||% 0) + 1
    gc(full = process$tensor_sweeps %% full_every == 0)
  }
}
