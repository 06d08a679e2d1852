#' Vulkan devices
#'
#' Neither function raises an error, with or without Vulkan on the machine.
#'
#' @return `vulkan_available()` says whether `device = "vulkan"` would work in [onnx_load()].
#'
#'   `vulkan_devices()` gives a data frame with a row for each device: `index`, `name`, `type`
#'   (`"discrete"`, `"integrated"`, `"virtual"`, `"software"` or `"other"`), `driver`, `memory`
#'   and `free_memory` in bytes, and `api_version`.
#' @export
#' @examples
#' vulkan_available()
#' vulkan_devices()
vulkan_available <- function() {
  is.null(engine_vulkan_problem())
}

#' @rdname vulkan_available
#' @export
vulkan_devices <- function() {
  devices <- list2DF(engine_devices())
  names(devices)[names(devices) == "kind"] <- "type"
  devices
}
