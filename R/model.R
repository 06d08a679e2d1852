# A model is plain data, so that it can be saved and sent. The engine that runs it belongs to one
# process, which finds it by the model's id, or else starts one from the model's files.

# Raise it when a saved model's fields change, and keep reading the older forms. Format 2 added
# `encoder`, the facts `scores` and `mixes_rows`, and the settings for modules and generation.
model_format <- 2L

# Models that were loaded elsewhere stay loaded here, up to this many, after their last copy has
# gone. A worker gets a new copy with each task.
max_guests <- 8

# R's collector cannot see an engine's memory, so it is called after this much has been loaded.
# An engine is taken to have arenas and plans of `engine_bytes`, beside its weights.
sweep_bytes <- 256e6
engine_bytes <- 4e6

process <- new.env(parent = emptyenv())
process$engines <- list()
process$guests <- list()
process$unswept <- 0

new_model <- function(engine, options, links = NULL, tokenizer = NULL, settings = NULL) {
  own <- list(
    format = model_format,
    id = rlang::hash(list(Sys.time(), Sys.getpid(), Sys.info(), tempfile())),
    anchor = new_anchor(if (is.null(links)) engine$files),
    options = options,
    links = links,
    tokenizer = tokenizer,
    settings = settings
  )
  model <- structure(c(own, engine$facts), class = "vulkonnx_model")
  keep_engine(model, engine)
  model
}

# It holds the bytes of the model's files, and the engine lives as long as it does. Its parent makes
# R load the package when it reads the model.
new_anchor <- function(files) list2env(list(files = files), parent = topenv())

# A list with the engine's `handle`, the name of its `gpu` or `NA`, and its `threads`.
engine_of <- function(model, call = caller_env()) {
  engine <- live_engine(model)
  if (is.null(engine)) restart_engine(model, call) else engine
}

# A model that an earlier version saved lacks the newer facts, which its engine then gives.
fact_of <- function(model, name) model[[name]] %||% engine_of(model)$facts[[name]]

restart_engine <- function(model, call) {
  anchor <- model$anchor
  source <- anchor$files %||% follow_links(model$links, call)
  engine <- start_engine(source, model$options, keeps_files = is.list(source), call = call)
  if (is.list(source)) {
    # The same bytes, which now take no memory.
    anchor$files <- engine$files
  }
  process$guests <- utils::head(c(anchor, process$guests), max_guests)
  keep_engine(model, engine)
}

live_engine <- function(model) {
  reference <- process$engines[[.subset2(model, "id")]]
  engine <- if (!is.null(reference)) wref_value(reference)
  # A Vulkan device does not survive a fork.
  if (!is.null(engine) && (is.na(engine$gpu) || engine$pid == Sys.getpid())) engine
}

# `source` is a path, or a list of the files' bytes.
start_engine <- function(source, options, keeps_files = TRUE, call = caller_env()) {
  if (process$unswept > sweep_bytes) {
    gc()
    process$unswept <- 0
  }
  engine <- from_engine(call = call, engine_load(
    source = if (is.list(source)) source else path_bytes(source),
    copies = if (keeps_files) path_bytes(tempdir(check = TRUE)),
    device = options$device,
    input_shapes = options$input_shapes,
    threads = thread_count(options$n_threads),
    optimize = options$optimize,
    dtype = options$dtype
  ))
  tell_gpu_failure(engine$gpu_failure)
  # Trees and lookup tables are attributes, which only the size of the file counts.
  file_bytes <- if (is.list(source)) length(source[[1]]) else file.size(source)
  engine$facts$bytes <- max(engine$facts$weight_bytes, file_bytes, na.rm = TRUE)
  process$unswept <- process$unswept + engine_bytes + 2 * engine$facts$bytes
  engine
}

keep_engine <- function(model, engine) {
  engine <- c(engine[c("handle", "gpu", "threads", "facts")], pid = Sys.getpid())
  process$engines <- Filter(function(kept) !is.null(rlang::wref_key(kept)), process$engines)
  process$engines[[model$id]] <- rlang::new_weakref(model$anchor, engine)
  engine
}

# The same model with an engine of its own.
with_threads <- function(model, n_threads) {
  model$options$n_threads <- n_threads
  model$id <- paste(model$id, n_threads)
  model$anchor <- new_anchor(model$anchor$files)
  if (!is.null(model$encoder)) {
    model$encoder <- with_threads(model$encoder, n_threads)
  }
  model
}

check_format <- function(model, call = caller_env()) {
  if (!isTRUE(match(.subset2(model, "format"), seq_len(model_format), 0) > 0)) {
    hint <- "Update vulkonnx, or load the ONNX file again with `onnx_load()`."
    abort_as("model", "This model was saved in a form that this vulkonnx cannot read.", hint, call)
  }
}

# The hash of a file, and of those at `locations` beside it, named by their whole paths. The file
# itself may be a symlink, whose target has no external data beside it.
link_files <- function(path, locations = character()) {
  paths <- paste(normalizePath(dirname(path)), c(basename(path), locations), sep = "/")
  rlang::set_names(rlang::hash_file(paths), paths)
}

# The path of the first file, once all are known to be as they were.
follow_links <- function(links, call = caller_env()) {
  hint <- "Load the model again. With `self_contained = TRUE` it carries its files with it."
  for (path in names(links)) {
    if (!is_readable(path)) {
      abort_as("file", sprintf("The model's file `%s` cannot be read here.", path), hint, call)
    }
    if (rlang::hash_file(path) != links[[path]]) {
      abort_as("file", sprintf("The model's file `%s` has changed.", path), hint, call)
    }
  }
  names(links)[[1]]
}

is_readable <- function(path) {
  file.access(path, 4) == 0 & !dir.exists(path)
}
