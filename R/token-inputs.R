# Token ids as the inputs of a text model. The names are those that Hugging Face's exporters give.

token_input_names <- c("input_ids", "attention_mask", "token_type_ids", "position_ids")

takes_tokens <- function(model) "input_ids" %in% names(model$inputs$shapes)

check_takes_tokens <- function(model) {
  names <- names(model$inputs$shapes)
  hint <- sprintf("It takes %s. Feed such a model with `onnx_run()`.", quoted(names))
  if (!takes_tokens(model)) {
    abort_as("input", "The model is not one for texts: it has no input `input_ids`.", hint)
  }
  others <- setdiff(names, token_input_names)
  if (length(others) > 0) {
    abort_as("input", sprintf("Texts give no value for the input `%s`.", others[[1]]), hint)
  }
}

# The texts' `ids`, the id to `pad` them with, and `batches`: the places of the texts that go
# together. Texts of like length share a batch, so that little is padding.
tokens_for <- function(model, texts, batch_size, max_length = NULL, tokenizer = NULL) {
  check_takes_tokens(model)
  tokenizer <- as_tokenizer(tokenizer %||% model)
  settings <- merged_settings(model, tokenizer)
  width <- token_width(model)
  room <- width %||% if (!is.null(max_length)) configured_positions(settings)
  if (isTRUE(max_length > room)) {
    problem <- sprintf("`max_length` is %d, but the model has %d positions.", max_length, room)
    abort_as("input", problem)
  }
  limits <- c(max_length %||% configured_max_length(settings) %||% tokenizer$max_length, width)
  if (flag_in(settings, "sentence_bert_config.json", "do_lower_case")) {
    texts <- tolower(texts)
  }
  limit <- if (length(limits) > 0) min(limits)
  ids <- encode_texts(tokenizer, texts, limit, n_threads = model$options$n_threads)

  # The longest go first: a lack of memory then shows at once, and the arena never has to grow.
  rows <- which(!is.na(texts))
  rows <- rows[order(-lengths(ids)[rows])]
  # With no mask, padding would change the answer.
  may_pad <- "attention_mask" %in% names(model$inputs$shapes) || !is.null(width)
  groups <- if (may_pad) list(rows) else split(rows, -lengths(ids)[rows])
  list(
    ids = unname(ids),
    pad = tokenizer$pad_id %||% count_in(settings, "config.json", "pad_token_id") %||% 0L,
    batches = unlist(lapply(unname(groups), cut_into, batch_size), recursive = FALSE),
    settings = settings
  )
}

# The files beside a tokenizer come before those beside the model.
merged_settings <- function(model, tokenizer) {
  files <- rlang::set_names(names(setting_names))
  lapply(files, function(file) tokenizer$settings[[file]] %||% model$settings[[file]])
}

# The number of tokens that the model is fixed at, or `NULL`.
token_width <- function(model) {
  width <- model$inputs$shapes[["input_ids"]][2]
  if (!is.null(width) && !is.na(width)) width
}

# Matrices with a row for each text, padded on the right.
token_inputs <- function(model, ids, pad) {
  counts <- lengths(ids)
  padded <- matrix(as.integer(pad), token_width(model) %||% max(counts, 1), length(ids))
  is_token <- row(padded) <= counts[col(padded)]
  padded[is_token] <- unlist(ids)
  padded <- t(padded)
  all <- list(
    input_ids = padded,
    attention_mask = t(is_token) + 0L,
    token_type_ids = padded * 0L,
    position_ids = col(padded) - 1L
  )
  all[names(model$inputs$shapes)]
}
