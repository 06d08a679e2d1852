# What the files beside a model say about it, in the layout of Hugging Face.

generation_entries <- c(
  "bos_token_id", "eos_token_id", "decoder_start_token_id", "forced_bos_token_id",
  "suppress_tokens", "bad_words_ids", "begin_suppress_tokens", "is_multilingual", "lang_to_id",
  "task_to_id", "no_timestamps_token_id", "max_initial_timestamp_index"
)
special_token_entries <- paste0(c("bos", "eos", "unk", "sep", "pad", "cls", "mask"), "_token")

template_file <- "chat_template.jinja"

# Those that src/rust/generate reads.
generation_files <- c(
  "config.json", "generation_config.json", "genai_config.json", "tokenizer_config.json",
  "special_tokens_map.json", template_file
)

# The entries that are used, by file. A model keeps nothing else of these files, since a
# `config.json` one folder up may be somebody's private one.
setting_names <- list(
  "config.json" = c(
    "id2label", "max_position_embeddings", "n_positions", "pad_token_id", "head_dim",
    "num_key_value_heads", "num_mel_bins", "max_source_positions", "max_target_positions",
    generation_entries
  ),
  "generation_config.json" = generation_entries,
  "genai_config.json" = "model",
  "tokenizer_config.json" = c(
    "model_max_length", "truncation_side", "chat_template", "clean_up_tokenization_spaces",
    special_token_entries
  ),
  "special_tokens_map.json" = special_token_entries,
  "config_sentence_transformers.json" = c("prompts", "default_prompt_name", "truncate_dim"),
  "sentence_bert_config.json" = c("max_seq_length", "do_lower_case"),
  "1_Pooling/config.json" = c(
    "pooling_mode", "pooling_mode_cls_token", "pooling_mode_mean_tokens",
    "pooling_mode_max_tokens", "pooling_mode_lasttoken", "pooling_mode_mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens", "include_prompt"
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
    tryCatch(read_json_object(file, entries), error = function(cause) {
      sprintf("`%s` is not a JSON object in UTF-8: %s.", file, first_sentence(cause))
    })
  }
  settings <- Map(read, names(setting_names), setting_names)
  modules <- read_modules(path)
  # `modules.json` says where the pooling's file is, and that there must be one.
  pooling <- if (is.list(modules)) Find(function(module) module$kind == "Pooling", modules)
  if (!is.null(pooling)) {
    settings[["1_Pooling/config.json"]] <- pooling$config
  }
  settings[[template_file]] <- read_template(path)
  c(settings, list("modules.json" = modules))
}

read_template <- function(path) {
  file <- find_nearby(path, template_file)
  if (is.null(file)) {
    return(NULL)
  }
  bytes <- read_bytes(file)
  text <- if (!any(bytes == 0)) iconv(list(bytes), "UTF-8", "UTF-8")
  if (rlang::is_string(text)) list(text = text) else sprintf("`%s` is not text in UTF-8.", file)
}

read_json_object <- function(file, entries = names(all)) {
  all <- suppressWarnings(jsonlite::read_json(file))
  stopifnot("it holds another value" = !is.null(names(all)))
  all[intersect(entries, names(all))]
}

first_sentence <- function(error) sub("[.]?\n.*", "", conditionMessage(error))

mend_hint <- "Mend or remove the file, and load the model again."

settings_in <- function(settings, file, hint = mend_hint) {
  found <- settings[[file]]
  if (is.character(found)) {
    abort_as("file", found, hint)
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

configured_head_size <- function(settings) {
  genai <- unlist(settings_in(settings, "genai_config.json"))
  size <- strtoi(genai[names(genai) == "model.decoder.head_size"], 10)
  if (is_size_between(size, 1, Inf)) size else count_in(settings, "config.json", "head_dim")
}

configured_max_length <- function(settings) {
  limits <- c(
    count_in(settings, "tokenizer_config.json", "model_max_length"),
    configured_positions(settings)
  )
  count_in(settings, "sentence_bert_config.json", "max_seq_length") %||%
    if (length(limits) > 0) min(limits)
}

# `NULL` leaves it to `tokenizer.json`.
configured_left_cut <- function(settings) {
  side <- settings_in(settings, "tokenizer_config.json")[["truncation_side"]]
  if (!is.null(side) && !rlang::is_string(side, c("left", "right"))) {
    problem <- "`truncation_side` in `tokenizer_config.json` is not \"left\" or \"right\"."
    abort_as("file", problem, mend_hint)
  }
  if (!is.null(side)) side == "left"
}

# The prompt of that name, or else the default one, or else "".
configured_prompt <- function(settings, name) {
  file <- "config_sentence_transformers.json"
  entries <- settings_in(settings, file)
  prompts <- Filter(rlang::is_string, as.list(entries[["prompts"]]))
  wanted <- name %||% entries[["default_prompt_name"]]
  if (is.null(wanted)) {
    return("")
  }
  if (!rlang::is_string(wanted, as.character(names(prompts)))) {
    hint <- if (length(prompts) > 0) sprintf("It has %s.", quoted(names(prompts)))
    problem <- sprintf("`%s` has no prompt `%s`.", file, toString(wanted))
    abort_as(if (is.null(name)) "file" else "input", problem, c(hint, "Give one in `prompt`."))
  }
  prompts[[wanted]]
}

configured_pooling <- function(settings) {
  file <- "1_Pooling/config.json"
  entries <- settings_in(settings, file, c(mend_hint, "Or choose a way with `pooling`."))
  if (is.null(entries)) {
    return("mean")
  }
  flags <- grep("^pooling_mode_", names(entries), value = TRUE)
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
