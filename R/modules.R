# The modules that sentence-transformers runs after a model's graph, as `modules.json` lists them.

# The `kind` and the `path` of each.
list_modules <- function(file) {
  entries <- suppressWarnings(jsonlite::read_json(file))
  lapply(entries, function(entry) {
    is_module <- is.list(entry) && rlang::is_string(entry$type) && rlang::is_string(entry$path)
    stopifnot("an entry lacks its `type` or `path`" = is_module)
    stopifnot("a `path` leaves the folder" = entry$path == "" || is_inner_path(entry$path))
    list(kind = sub("^sentence_transformers[.](.*[.])?", "", entry$type), path = entry$path)
  })
}

# The names of a module's files, from the folder of `modules.json`.
module_files <- function(module) {
  has_weights <- module$kind %in% c("Dense", "LayerNorm")
  names <- c(config = "config.json", weights = "model.safetensors")
  names <- names[c(has_weights || module$kind == "Pooling", has_weights)]
  rlang::set_names(sprintf("%s/%s", module$path, names), names(names))
}

# The modules with their `config` and `weights`, or the problem in reading them, or `NULL`.
read_modules <- function(path) {
  listing <- find_nearby(path, "modules.json")
  if (is.null(listing)) {
    return(NULL)
  }
  modules <- read_or_explain(listing, list_modules)
  if (is.character(modules)) {
    return(modules)
  }
  readers <- list(config = read_json_object, weights = read_safetensors)
  lapply(modules, function(module) {
    files <- module_files(module)
    read <- function(file, reader) read_or_explain(paste(dirname(listing), file, sep = "/"), reader)
    c(module, Map(read, files, readers[names(files)]))
  })
}

read_or_explain <- function(file, read) {
  if (!is_readable(file)) {
    return(sprintf("`modules.json` needs `%s`, which is missing.", file))
  }
  tryCatch(read(file), error = function(cause) {
    sprintf("Cannot read `%s`: %s.", file, first_sentence(cause))
  })
}

without_modules_hint <- "To embed without the modules, name a tensor of the graph in `output`."

# Those that follow the pooling. A last Normalize is left to `normalize`.
modules_after_pooling <- function(settings) {
  modules <- settings_in(settings, "modules.json")
  kinds <- vapply(modules, `[[`, "", "kind")
  is_later <- seq_along(kinds) > match("Pooling", kinds, nomatch = 1)
  is_known <- ifelse(
    is_later, kinds %in% c("Dense", "Dropout", "LayerNorm", "Normalize"),
    kinds %in% c("Transformer", "Pooling")
  )
  if (!all(is_known)) {
    problem <- "`modules.json` lists a `%s` module at a place where vulkonnx cannot run it."
    abort_as("unsupported", sprintf(problem, kinds[!is_known][[1]]), without_modules_hint)
  }
  is_last_normalize <- kinds == "Normalize" & seq_along(kinds) == length(kinds)
  lapply(modules[is_later & kinds != "Dropout" & !is_last_normalize], checked_module)
}

activations <- list(
  Identity = function(x) x,
  Tanh = function(x) tanh(x),
  ReLU = function(x) pmax(x, 0),
  Sigmoid = function(x) stats::plogis(x),
  GELU = function(x) x * stats::pnorm(x),
  SiLU = function(x) x * stats::plogis(x)
)

checked_module <- function(module) {
  problem <- Find(is.character, list(module$config, module$weights))
  if (!is.null(problem)) {
    hint <- "Weights must be in safetensors: sentence-transformers' `save()` writes them so."
    abort_as("file", problem, c(hint, without_modules_hint))
  }
  refuse <- function(what) {
    problem <- sprintf("The module `%s` uses `%s`, which is not supported.", module$path, what)
    abort_as("unsupported", problem, without_modules_hint)
  }
  ports <- unlist(module$config[c("module_input_name", "module_output_name")])
  if (any(ports != "sentence_embedding")) {
    refuse(setdiff(ports, "sentence_embedding")[[1]])
  }
  activation <- toString(module$config[["activation_function"]] %||% "torch.nn.Tanh")
  module$activation <- sub("^torch[.]nn[.](.*[.])?", "", activation)
  if (!module$activation %in% names(activations)) {
    refuse(activation)
  }
  module
}

# `x` has a row for each text.
apply_module <- function(x, module) {
  switch(module$kind,
    Dense = apply_dense(x, module),
    LayerNorm = apply_layer_norm(x, module),
    Normalize = unit_rows(x)
  )
}

unit_rows <- function(x) x / pmax(sqrt(rowSums(x^2)), 1e-12)

# A matrix with `width` columns, or a vector of that length.
module_weight <- function(module, name, width) {
  weight <- module$weights[[name]]
  if (!identical(ncol(weight) %||% length(weight), width)) {
    problem <- "The module `%s` has no weight `%s` for embeddings of %d numbers."
    abort_as("file", sprintf(problem, module$path, name, width), without_modules_hint)
  }
  weight
}

apply_dense <- function(x, module) {
  y <- tcrossprod(x, module_weight(module, "linear.weight", ncol(x)))
  if (!isFALSE(module$config[["bias"]])) {
    y <- sweep(y, 2, module_weight(module, "linear.bias", ncol(y)), "+")
  }
  y[] <- activations[[module$activation]](y)
  if (!isTRUE(module$config[["use_residual"]])) {
    return(y)
  }
  if (ncol(x) != ncol(y)) {
    x <- tcrossprod(x, module_weight(module, "residual.weight", ncol(x)))
  }
  y + x
}

apply_layer_norm <- function(x, module) {
  centred <- x - rowMeans(x)
  y <- centred / sqrt(rowMeans(centred^2) + 1e-5)
  y <- sweep(y, 2, module_weight(module, "norm.weight", ncol(x)), "*")
  sweep(y, 2, module_weight(module, "norm.bias", ncol(x)), "+")
}
