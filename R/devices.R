#' Vulkan devices
#'
#' Neither function raises an error, with or without Vulkan on the machine.
#'
#' @return `vulkan_available()` says whether `device = "vulkan"` would work in [onnx_load()].
#'
#'   `vulkan_devices()` gives a data frame with a row for each device: `index`, `name`, `type`
#'   (`"discrete"`, `"integrated"`, `"virtual"`, `"software"` or `"other"`), `driver`, `memory`
#'   and `free_memory` in bytes, and `api_version`.
#' @seealso [vulkan_status()] for why no GPU is found.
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

#' Which device models take, and why
#'
#' Says what `device = NULL` means in [onnx_load()] on this machine. Where that is the CPU, it
#' gives the cause, and what to install or change on this system to use a GPU.
#'
#' A discrete GPU is always taken. Any other is first timed against the CPU on a matrix product,
#' and is taken if it leads by a fifth. That happens once for each driver, and the times are kept
#' beside the choices of [onnx_tune()].
#'
#' If the machine has a GPU that fails to open, the first model that takes the CPU instead says so,
#' in a message of class `vulkonnx_gpu_failure`.
#'
#' @return A list that prints as a short report: `gpu`, the name of the GPU or `NA`; `threads`, the
#'   CPU's default; `cause` and `advice`, which are `NA` where a GPU is taken; and `devices`, from
#'   [vulkan_devices()].
#' @export
#' @examples
#' vulkan_status()
vulkan_status <- function() {
  threads <- thread_count(NULL) %||% engine_cores()
  choice <- from_engine(engine_default_device(threads))
  status <- list(
    gpu = choice$gpu %||% NA_character_,
    threads = threads,
    cause = choice$cause %||% NA_character_,
    advice = choice$advice %||% NA_character_,
    devices = vulkan_devices()
  )
  structure(status, class = "vulkonnx_status")
}

#' @export
print.vulkonnx_status <- function(x, ...) {
  if (is.na(x$gpu)) {
    taken <- sprintf("Models run on the CPU, with %d thread(s), since %s.", x$threads, x$cause)
    writeLines(strwrap(c(taken, x$advice)))
  } else {
    writeLines(sprintf("Models run on %s.", x$gpu))
  }
  writeLines(sprintf("  vulkan:%d  %s (%s)", x$devices$index, x$devices$name, x$devices$type))
  invisible(x)
}

# Once for each failure. `failure` is `NULL`, or has a `cause` and `advice`.
tell_gpu_failure <- function(failure) {
  if (!is.null(failure) && !identical(failure, process$gpu_failure)) {
    process$gpu_failure <- failure
    text <- c(sprintf("Using the CPU, since %s.", failure$cause), i = failure$advice)
    rlang::inform(text, class = "vulkonnx_gpu_failure")
  }
}
