#' Load an ONNX model
#'
#' Reads the model and its external data, and checks that every operator is supported. The
#' files may change or go afterwards. Kernels are compiled at the first run.
#'
#' @section Saving and sending:
#' A model is an ordinary R value. It survives [saveRDS()], and travels to the workers of
#' future, mirai and parallel, also to those that cannot see its files. It carries its weights,
#' its external data and its tokenizer, and loads itself again at its first use in a process,
#' on the device that `device` means there. A process keeps the last eight models that reached
#' it, so a worker loads each once. Later versions of vulkonnx read what this one saves.
#'
#' Until it is saved or sent, the model's copy of its files lies under [tempdir()], and takes
#' no memory. With `self_contained = FALSE` there is no copy: the model keeps the path and a hash
#' of each file, and refuses to load again if they have changed.
#'
#' @section Folders and pairs:
#' A folder gives its one `.onnx` file, or its `encoder_model.onnx` with its
#' `decoder_model_merged.onnx`. Any other choice is an error that lists the files. A folder with
#' no model is looked into at `onnx`.
#'
#' An encoder and a decoder make one model for [onnx_generate()] or [onnx_transcribe()], which is
#' saved and sent whole. To the other functions it is the decoder, and `model$encoder` is the
#' encoder.
#'
#' @param path A file, a raw vector with its bytes, a folder, or the files `c(encoder, decoder)`.
#'   External data is found beside the path as it is given. A location that is absolute or climbs
#'   out with `..` is refused.
#' @param device `NULL` takes a real GPU if there is one, and else the CPU. It never takes a
#'   software Vulkan driver, or an integrated GPU that is slower than the CPU, and
#'   [vulkan_status()] says why it takes none. `"vulkan"` takes the best Vulkan device, software
#'   included, or fails. `"vulkan:N"` takes row `N` of [vulkan_devices()]. `"cpu"` needs no Vulkan.
#' @param input_shapes A named list with the shapes of inputs that are passed as plain vectors.
#'   It pins nothing: an array's `dim` wins, and each run may bring another batch size.
#' @param n_threads CPU threads, up to 1024. `NULL` takes one for each physical core that the
#'   process may use, within a container's quota, and leaves out efficiency cores.
#' @param dtype `"f16"` lets a GPU hold weights and activations in half precision, and multiply
#'   them in its matrix units. A float16 model does so unasked. If a value is too large for that,
#'   the model goes back to float32 activations.
#'   `"bf16"` lets a CPU with AMX, or an AMD one with AVX-512 bf16, round
#'   the operands of products, convolutions and attention to bfloat16. Sums stay float32. A device
#'   that gains nothing computes in float32, and [onnx_device_info()] says which was used.
#' @param optimize `FALSE` runs each node as its own steps, with no fusion and no copy removed.
#' @param self_contained `FALSE` makes a model that is small to save and send, but that needs
#'   its files at the same path wherever it goes.
#' @return A model of class `vulkonnx_model`.
#' @seealso [onnx_run()], [predict.vulkonnx_model()], [onnx_generate()], [vulkonnx_error]
#' @export
#' @examples
#' model <- onnx_load(onnx_example("bat_tiny"))
#' file <- tempfile(fileext = ".rds")
#' saveRDS(model, file)
#' readRDS(file)
onnx_load <- function(path, device = NULL, input_shapes = NULL, n_threads = NULL, dtype = "f32",
                      optimize = TRUE, self_contained = TRUE) {
  check_given(path)
  are_paths <- is.character(path) && length(path) %in% 1:2 && !anyNA(path)
  check_argument(path, is.raw(path) || are_paths, "one path, two, or a raw vector")
  check_device(device)
  are_shapes <- is.list(input_shapes) && rlang::is_dictionaryish(input_shapes) &&
    all(vapply(input_shapes, are_sizes, logical(1)))
  check_argument(input_shapes, is.null(input_shapes) || are_shapes, "a named list of sizes")
  check_threads(n_threads)
  # The last two are ggmlR's other spellings.
  is_dtype <- rlang::is_string(dtype, c("f32", "bf16", "f16", "fp16", "float16"))
  check_argument(dtype, is_dtype, "\"f32\", \"f16\" or \"bf16\"")
  check_flag(optimize)
  check_flag(self_contained)
  check_argument(path, self_contained || !is.raw(path), "a file with `self_contained = FALSE`")

  options <- list(
    device = device,
    input_shapes = for_engine(lapply(input_shapes, as.integer)),
    n_threads = n_threads,
    dtype = if (dtype %in% c("f32", "bf16")) dtype else "f16",
    optimize = optimize
  )
  if (is.raw(path)) {
    return(new_model(start_engine(list(path), options), options))
  }
  on_behalf(load_files(model_files(path), options, self_contained))
}

model_files <- function(path) {
  if (length(path) == 1 && dir.exists(path)) {
    return(paste(path, from_engine(engine_model_files(path_bytes(path))), sep = "/"))
  }
  path
}

# The last file is the model, and one before it is its encoder.
load_files <- function(files, options, self_contained) {
  load <- function(file, options, ...) {
    engine <- start_engine(file, options, keeps_files = self_contained)
    links <- if (!self_contained) link_files(file, names(engine$files)[-1])
    new_model(engine, options, links, ...)
  }
  file <- files[[length(files)]]
  model <- load(file, options, find_tokenizer(file, self_contained), read_settings(file))
  if (length(files) == 2) {
    if (!"encoder_hidden_states" %in% names(model$inputs$shapes)) {
      problem <- "`path` must be one model, or `c(encoder, decoder)`."
      abort_as("input", problem, sprintf("`%s` takes no `encoder_hidden_states`.", file))
    }
    model$encoder <- load(files[[1]], replace(options, "input_shapes", list(list())))
  }
  model
}

# A file's name is bytes to the system, and need not be text in any encoding.
path_bytes <- function(path) {
  charToRaw(path.expand(if (Encoding(path) == "latin1") enc2utf8(path) else path))
}
