#' @keywords internal
#' @useDynLib vulkonnx, .registration = TRUE
#' @importFrom rlang .data caller_env wref_value %||%
"_PACKAGE"

# R CMD check allows no files outside the temporary folder.
kernel_folder <- function() {
  is_checked <- nzchar(Sys.getenv("_R_CHECK_PACKAGE_NAME_"))
  if (is_checked) file.path(tempdir(), "kernels") else tools::R_user_dir("vulkonnx", "cache")
}

.onLoad <- function(libname, pkgname) {
  engine_set_cache_folder(path_bytes(kernel_folder()))
  # MoltenVK would print a page about the device, where this leaves only its errors.
  if (Sys.info()[["sysname"]] == "Darwin" && !nzchar(Sys.getenv("MVK_CONFIG_LOG_LEVEL"))) {
    Sys.setenv(MVK_CONFIG_LOG_LEVEL = "1")
  }
}
