# What the files beside a model say about it, in the layout of Hugging Face.

# The entries that are used, by file. A model keeps nothing else of these files, since a
# `config.json` one folder up may be somebody's private one.
setting_names <- list(
  "config.json" = c("id2label", "max_position_embeddings", "n_positions", "pad_token_id"),
  "tokenizer_config.json" = "model_max_length",
  "sentence_bert_config.json" = c("max_seq_length", "do_lower_case"),
  "1_Pooling/config.json" = c(
    "pooling_mode", "pooling_mode_cls_token", "pooling_mode_mean_tokens",
    "pooling_mode_max_tokens", "pooling_mode_lasttoken", "pooling_mode_mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens"
  )
)

# The file beside `path`, else the one a folder up, else `NULL`. `paste()` takes a path that is
# not valid text, which `file.path()` refuses.
find_nearby <- function(path, name) {
  places <- paste(dirname(path), c(name, paste0("../", name)), sep = "/")
  Find(is_readable, places)
}

# A file that cannot be read gives its problem, which is an error only for a job that needs it.
read_settings <- function(path) {
  read <- function(name, entries) {
    file <- find_nearby(path, name)
    if (is.null(file)) {
      return(NULL)
    }
    all <- tryCatch(suppressWarnings(jsonlite::read_json(file)), error = identity)
    if (inherits(all, "error") || is.null(names(all))) {
      cause <- if (inherits(all, "error")) conditionMessage(all) else "it holds another value"
      return(sprintf("`%s` is not a JSON object in UTF-8: %s.", file, sub("[.]?\n.*", "", cause)))
    }
    all[intersect(entries, names(all))]
  }
  Map(read, names(setting_names), setting_names)
}

mend_hint <- "Mend or remove the file, and load the model again."

settings_in <- function(settings, file) {
  found <- settings[[file]]
  if (is.character(found)) {
    abort_as("file", found, mend_hint)
  }
  found
}

# A whole number, or `NULL`. These files say "no limit" with 1e30, and "none" with -1.
count_in <- function(settings, file, entry) {
  value <- settings_in(settings, file)[[entry]]
  if (!is.null(value) && !(is.numeric(value) && value == trunc(value))) {
    abort_as("file", sprintf("`%s` in `%s` is not a whole number.", entry, file), mend_hint)
  }
  if (is_size_between(value, 0, Inf)) as.integer(value)
}

flag_in <- function(settings, file, entry) {
  value <- settings_in(settings, file)[[entry]] %||% FALSE
  if (!rlang::is_bool(value)) {
    abort_as("file", sprintf("`%s` in `%s` is not `true` or `false`.", entry, file), mend_hint)
  }
  value
}

# The names of the classes in the order of their numbers, or `NULL`.
configured_levels <- function(settings) {
  labels <- settings_in(settings, "config.json")[["id2label"]]
  if (length(labels) == 0) {
    return(NULL)
  }
  if (!is.null(names(labels))) {
    labels <- labels[as.character(seq_along(labels) - 1L)]
  }
  if (!all(lengths(labels) == 1)) {
    problem <- "`id2label` in `config.json` does not give a name for each number from 0."
    abort_as("file", problem, "Name the classes with `levels`.")
  }
  # ImageNet has a crane that is a bird and a crane that lifts.
  make.unique(as.character(unlist(labels)))
}

configured_positions <- function(settings) {
  count_in(settings, "config.json", "max_position_embeddings") %||%
    count_in(settings, "config.json", "n_positions")
}

configured_max_length <- function(settings) {
  limits <- c(
    count_in(settings, "tokenizer_config.json", "model_max_length"),
    configured_positions(settings)
  )
  count_in(settings, "sentence_bert_config.json", "max_seq_length") %||%
    if (length(limits) > 0) min(limits)
}

configured_pooling <- function(settings) {
  file <- "1_Pooling/config.json"
  entries <- settings_in(settings, file)
  if (is.null(entries)) {
    return("mean")
  }
  flags <- setdiff(names(entries), "pooling_mode")
  flags <- Filter(function(entry) flag_in(settings, file, entry), flags)
  asked <- c(unlist(entries[["pooling_mode"]]), sub("pooling_mode_", "", flags))
  known <- c(cls = "cls", mean = "mean", max = "max", lasttoken = "last")
  pooling <- unique(known[sub("_tokens?$", "", asked)])
  if (length(pooling) != 1 || is.na(pooling)) {
    shown <- if (length(asked) > 0) paste(asked, collapse = " and ") else "nothing"
    problem <- sprintf("`%s` asks for pooling by %s.", file, shown)
    abort_as("unsupported", problem, "Choose one way with `pooling`.")
  }
  pooling
}
