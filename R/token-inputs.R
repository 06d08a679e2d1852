# Token ids as the inputs of a text model. The names are those that Hugging Face's exporters give.

token_input_names <- c("input_ids", "attention_mask", "token_type_ids", "position_ids")

takes_tokens <- function(model) "input_ids" %in% names(model$inputs$shapes)

# The inputs of a decoder's cache that can be left empty: batch x heads x tokens x features.
cache_shapes <- function(model) {
  shapes <- model$inputs$shapes
  caches <- Filter(function(shape) length(shape) == 4, shapes[grepl("^past", names(shapes))])
  # onnxruntime-genai leaves the features free.
  sized <- lapply(caches, function(shape) {
    c(shape[1:3], if (is.na(shape[[4]])) configured_head_size(model$settings) else shape[[4]])
  })
  Filter(function(shape) identical(is.na(shape[-1]), c(FALSE, TRUE, FALSE)), sized)
}

check_takes_tokens <- function(model) {
  names <- names(model$inputs$shapes)
  hint <- sprintf("It takes %s. Feed such a model with `onnx_run()`.", quoted(names))
  if (!takes_tokens(model)) {
    abort_as("input", "The model is not one for texts: it has no input `input_ids`.", hint)
  }
  others <- setdiff(names, c(token_input_names, names(cache_shapes(model))))
  if (length(others) > 0) {
    abort_as("input", sprintf("Texts give no value for the input `%s`.", others[[1]]), hint)
  }
}

# A batch may have this share of padding, or this many tokens of it, which cost about a run.
padding_share <- 0.05
padding_tokens <- 32

# The `ids` of the texts or pairs, the id to `pad` them with, and `batches`: the places of those
# that go together.
tokens_for <- function(model, texts, batch_size, max_length = NULL,
                       tokenizer = tokenizer_for(model), pairs = NULL) {
  limit <- token_limit(model, tokenizer, max_length)
  texts <- in_model_case(texts, tokenizer$settings)
  threads <- model$options$n_threads
  if (is.null(pairs)) {
    ids <- encode_texts(tokenizer, texts, limit, n_threads = threads)
    rows <- which(!is.na(texts))
  } else {
    pairs <- in_model_case(pairs, tokenizer$settings)
    ids <- lapply(encode_tokens(tokenizer, texts, pairs, limit, n_threads = threads), typed_ids)
    rows <- which(!is.na(texts) & !is.na(pairs))
  }
  batches <- token_batches(model, lengths(ids), rows, batch_size)
  list(ids = unname(ids), pad = pad_id(tokenizer), batches = batches)
}

# The most tokens that the model takes at once, or `NULL`.
token_limit <- function(model, tokenizer, max_length = NULL) {
  settings <- tokenizer$settings
  width <- token_width(model)
  room <- width %||% if (!is.null(max_length)) configured_positions(settings)
  if (isTRUE(max_length > room)) {
    problem <- sprintf("`max_length` is %d, but the model has %d positions.", max_length, room)
    abort_as("input", problem)
  }
  limits <- c(max_length %||% configured_max_length(settings) %||% tokenizer$max_length, width)
  if (length(limits) > 0) min(limits)
}

pad_id <- function(tokenizer) {
  tokenizer$pad_id %||% count_in(tokenizer$settings, "config.json", "pad_token_id") %||% 0L
}

typed_ids <- function(tokens) if (!is.null(tokens)) structure(tokens$id, type_id = tokens$type_id)

# Of the `rows` with these `counts` of tokens, those of like length share a batch. The longest go
# first: a lack of memory then shows at once, and the arena never has to grow.
token_batches <- function(model, counts, rows, batch_size) {
  rows <- unname(rows[order(-counts[rows])])
  if (!is.null(token_width(model))) {
    return(cut_into(rows, batch_size))
  }
  # Padding would change the answer with no mask, and would move a dynamic quantiser's scales.
  may_pad <- "attention_mask" %in% names(model$inputs$shapes) && !fact_of(model, "mixes_rows")
  batches <- list()
  first <- 1
  while (first <= length(rows)) {
    batch <- rows[first:min(first + batch_size - 1, length(rows))]
    batch <- utils::head(batch, texts_that_pad_well(counts[batch], may_pad))
    batches[[length(batches) + 1]] <- batch
    first <- first + length(batch)
  }
  batches
}

# How many of the first texts, with these falling `counts` of tokens, can share a batch.
texts_that_pad_well <- function(counts, may_pad) {
  counts <- as.double(counts)
  padding <- cumsum(counts[[1]] - counts)
  allowed <- if (may_pad) pmax(padding_tokens, padding_share * cumsum(counts)) else 0
  match(TRUE, padding > allowed, nomatch = length(counts) + 1) - 1
}

# The model's own tokenizer, or the one at `path`, whose files come before those beside the model.
tokenizer_for <- function(model, path = NULL) {
  check_takes_tokens(model)
  tokenizer <- as_tokenizer(path %||% model)
  own <- Filter(Negate(is.null), tokenizer$settings)
  tokenizer$settings <- c(own, model$settings[setdiff(names(model$settings), names(own))])
  tokenizer
}

in_model_case <- function(texts, settings) {
  if (flag_in(settings, "sentence_bert_config.json", "do_lower_case")) tolower(texts) else texts
}

# The number of tokens that the model is fixed at, or `NULL`.
token_width <- function(model) {
  width <- model$inputs$shapes[["input_ids"]][2]
  if (!is.null(width) && !is.na(width)) width
}

# Matrices with a row for each text, padded on the right. The ids of a pair carry their `type_id`.
token_inputs <- function(model, ids, pad) {
  counts <- lengths(ids)
  padded <- matrix(as.integer(pad), token_width(model) %||% max(counts, 1), length(ids))
  is_token <- row(padded) <= counts[col(padded)]
  types <- padded * 0L
  types[is_token] <- unlist(lapply(ids, attr, "type_id")) %||% 0L
  padded[is_token] <- unlist(ids)
  padded <- t(padded)
  all <- list(
    input_ids = padded,
    attention_mask = t(is_token) + 0L,
    token_type_ids = t(types),
    position_ids = col(padded) - 1L
  )
  empty <- function(shape) array(0, c(length(ids), shape[[2]], 0, shape[[4]]))
  c(all, lapply(cache_shapes(model), empty))[names(model$inputs$shapes)]
}
