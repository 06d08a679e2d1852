#' Load an ONNX model
#'
#' Reads the model and its external data, and checks that every operator is supported. The
#' files may change or go afterwards. Kernels are compiled at the first run.
#'
#' @param path A file, or a raw vector with its bytes. External data is found beside the path
#'   as it is given. A location that is absolute or climbs out with `..` is refused.
#' @param device `NULL` takes a real GPU if there is one, and else the CPU. It never takes a
#'   software Vulkan driver. `"vulkan"` takes the best Vulkan device, software included, or
#'   fails. `"vulkan:N"` takes row `N` of [vulkan_devices()]. `"cpu"` needs no Vulkan.
#' @param input_shapes A named list with the shapes of inputs that are passed as plain vectors.
#'   It pins nothing: an array's `dim` wins, and each run may bring another batch size.
#' @param n_threads CPU threads, up to 1024. `NULL` takes all that the process may use.
#' @param dtype `"f16"` allows half-precision storage with float32 sums. No kernel takes up
#'   that offer at present, so both compute in float32.
#' @param optimize `FALSE` runs each node as its own steps, with no fusion and no copy removed.
#' @return A model of class `vulkonnx_model`. It lasts for the R session that loaded it.
#' @seealso [onnx_run()], [onnx_inputs()], [vulkonnx_error]
#' @export
#' @examples
#' onnx_load(onnx_example("bat_tiny"))
onnx_load <- function(path, device = NULL, input_shapes = NULL, n_threads = NULL, dtype = "f32",
                      optimize = TRUE) {
  check_argument(path, is.raw(path) || rlang::is_string(path), "one path or a raw vector")
  if (!is.null(device) && !rlang::is_string(device)) {
    abort_as("device", "`device` must be `NULL`, \"cpu\", \"vulkan\" or \"vulkan:N\".")
  }
  are_shapes <- is.list(input_shapes) && rlang::is_dictionaryish(input_shapes) &&
    all(vapply(input_shapes, are_sizes, logical(1)))
  check_argument(input_shapes, is.null(input_shapes) || are_shapes, "a named list of sizes")
  is_count <- is.null(n_threads) || is_size_between(n_threads, 1, 1024)
  check_argument(n_threads, is_count, "a whole number from 1 to 1024")
  # The last two are ggmlR's other spellings.
  is_dtype <- rlang::is_string(dtype, c("f32", "f16", "fp16", "float16"))
  check_argument(dtype, is_dtype, "\"f32\" or \"f16\"")
  check_argument(optimize, rlang::is_bool(optimize), "`TRUE` or `FALSE`")

  loaded <- from_engine(engine_load(
    source = if (is.raw(path)) path else path_bytes(path),
    is_path = !is.raw(path),
    device = device,
    input_shapes = for_engine(lapply(input_shapes, as.integer)),
    threads = thread_count(n_threads),
    optimize = optimize
  ))
  structure(c(loaded["handle"], loaded$facts), class = "vulkonnx_model")
}

# A file's name is bytes to the system, and need not be text in any encoding.
path_bytes <- function(path) {
  charToRaw(path.expand(if (Encoding(path) == "latin1") enc2utf8(path) else path))
}

# R CMD check allows two cores.
thread_count <- function(n_threads) {
  if (!is.null(n_threads)) {
    as.integer(n_threads)
  } else if (!tolower(Sys.getenv("_R_CHECK_LIMIT_CORES_")) %in% c("", "false")) {
    2L
  }
}

#' Bundled models
#'
#' `"bat_tiny"` is a small network with the blocks of BAT-ResNeXt26ts and seeded weights. Its
#' input `x` is 1 x 3 x 64 x 64, and its output `logits` is 1 x 10.
#'
#' @param name A model's name.
#' @return The model's path, or without a name the names of all models.
#' @export
#' @examples
#' onnx_example()
#' onnx_example("bat_tiny")
onnx_example <- function(name = NULL) {
  folder <- system.file("extdata", package = "vulkonnx")
  known <- sub("[.]onnx$", "", list.files(folder, "[.]onnx$"))
  if (is.null(name)) {
    return(known)
  }
  if (!rlang::is_string(name, known)) {
    hint <- paste("Choose from:", toString(known))
    abort_as("file", "There is no bundled model of that name.", hint)
  }
  file.path(folder, paste0(name, ".onnx"))
}
