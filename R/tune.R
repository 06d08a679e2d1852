#' Find the fastest kernels for a model on its GPU
#'
#' Each matrix product and convolution has several Vulkan kernels, and a rule picks one. This runs
#' the model with up to 24 of them, and remembers the fastest for each size of product. Any model
#' that is loaded later on the same device and driver uses them, in this process or another.
#'
#' The winners and the compiled pipelines are kept in `tools::R_user_dir("vulkonnx", "cache")`, or
#' in the folder that the environment variable `VULKONNX_CACHE_DIR` names. Deleting it does no harm.
#' Files of other versions of vulkonnx, and those unused for 90 days, go when a new one is written.
#'
#' @inheritParams onnx_run
#' @param inputs Inputs of the shapes to tune for, as for [onnx_run()].
#' @return A data frame with a row for each size of product, and none on the CPU:
#'   * `label`, its line in the perf log, and `steps`, how many of the model's steps have it;
#'   * `rule` and `rule_us`, the variant that the rule picks and the microseconds that it takes;
#'   * `winner` and `winner_us`, the same for the one that is used from now on.
#' @export
#' @examples
#' model <- onnx_load(onnx_example("bat_tiny"))
#' tuned <- onnx_tune(model, runif(3 * 64 * 64))
#' sum(tuned$steps * (tuned$rule_us - tuned$winner_us))
onnx_tune <- function(model, inputs) {
  check_model(model)
  check_given(inputs)
  inputs <- as_inputs(model, inputs)
  found <- from_engine(engine_tune(engine_of(model)$handle, inputs))
  if (!found$is_stored) {
    rlang::warn(class = "vulkonnx_warning_file", c(
      "The tuned choices could not be stored, so only this model has them.",
      i = "Set `VULKONNX_CACHE_DIR` to a folder that can be written."
    ))
  }
  list2DF(found$columns)
}
