#' Coming from ggmlR
#'
#' A ggmlR script that loads an ONNX model and passes it plain vectors runs with only its
#' `library()` line changed. These functions are for such scripts. They count devices from 0,
#' where [vulkan_devices()] counts from 1.
#'
#' @section Differences:
#' * ggmlR ignores `dim` and reads an array's data as row-major. Here `dim` is the ONNX shape,
#'   and indices mean the same in R as in ONNX. Plain vectors are row-major in both.
#' * ggmlR returns row-major data. `onnx_run(layout = "flat")` gives that order.
#' * A free axis is `NA` in [onnx_inputs()], not -1, and `input_shapes` pins nothing.
#' * An operator that is not supported is an error at loading, and is never skipped.
#' * Integers, bools and strings keep their types.
#'
#' @param device A device's number, from 0.
#' @return `ggml_vulkan_device_memory()` gives `list(free, total)` in bytes.
#'   `ggml_vulkan_list_devices()` gives a list for each device, with `index`, `name`,
#'   `free_memory` and `total_memory`. `ggml_vulkan_status()` prints them, or why there are
#'   none. The others give a logical, a count and a name.
#' @name ggmlR
#' @examples
#' ggml_vulkan_status()
#' if (ggml_vulkan_available()) ggml_vulkan_device_description(0)
NULL

#' @rdname ggmlR
#' @export
ggml_vulkan_available <- function() {
  vulkan_available()
}

#' @rdname ggmlR
#' @export
ggml_vulkan_device_count <- function() {
  nrow(vulkan_devices())
}

#' @rdname ggmlR
#' @export
ggml_vulkan_device_description <- function(device = 0L) {
  ggml_device(device)$name
}

#' @rdname ggmlR
#' @export
ggml_vulkan_device_memory <- function(device = 0L) {
  found <- ggml_device(device)
  list(free = found$free_memory, total = found$total_memory)
}

#' @rdname ggmlR
#' @export
ggml_vulkan_list_devices <- function() {
  devices <- vulkan_devices()
  Map(
    list,
    index = devices$index - 1L,
    name = devices$name,
    free_memory = devices$free_memory,
    total_memory = devices$memory
  )
}

#' @rdname ggmlR
#' @export
ggml_vulkan_status <- function() {
  devices <- vulkan_devices()
  writeLines(engine_vulkan_problem() %||% c(
    sprintf("Vulkan is available, with %d device(s).", nrow(devices)),
    sprintf(
      "  [%d] %s: %.2f of %.2f GB free",
      devices$index - 1L, devices$name, devices$free_memory / 1e9, devices$memory / 1e9
    )
  ))
}

ggml_device <- function(device, call = caller_env()) {
  check_argument(device, is_size_between(device, 0, Inf), "a whole number from 0", call)
  devices <- ggml_vulkan_list_devices()
  if (device >= length(devices)) {
    hint <- sprintf("There are %d, counted from 0.", length(devices))
    abort_as("device", sprintf("There is no Vulkan device %d.", device), hint, call)
  }
  devices[[device + 1]]
}
