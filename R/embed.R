#' Embed texts
#'
#' Tokenizes the texts, runs them in batches of like length, and pools the tokens of each into
#' one vector.
#'
#' The model's inputs must be among `input_ids`, `attention_mask`, `token_type_ids` and
#' `position_ids`, and a decoder's `past_key_values`, which stay empty. Its `tokenizer.json` and
#' the settings files named below are found when it is loaded, beside it or one folder up.
#' [onnx_hub()] brings those that exist.
#'
#' The Dense, LayerNorm and Normalize modules that `modules.json` lists after the pooling are
#' applied, and then `truncate_dim` of `config_sentence_transformers.json`. Any other module is
#' an error. An output named `sentence_embedding` has been through the modules already, and
#' `normalize` stands for a last Normalize.
#'
#' A text's embedding does not depend on the other texts. A dynamically quantised model takes its
#' scales from all that it is given, so it runs one text at a time, whatever `batch_size` says.
#'
#' @inheritParams onnx_run
#' @inheritParams onnx_tokenize
#' @param pooling `"mean"` and `"max"` go over a text's tokens, special ones included. `"cls"`
#'   takes the first token and `"last"` the last. `NULL` follows `1_Pooling/config.json`, and is
#'   else `"mean"`. An output of rank 2 is pooled already.
#' @param normalize Whether each row is scaled to length 1, so that a product of rows is their
#'   cosine.
#' @param batch_size The most texts in one run.
#' @param max_length The most tokens of a text, beyond which it is cut. `NULL` follows
#'   `sentence_bert_config.json`, else `tokenizer_config.json` and the positions in
#'   `config.json`, else `tokenizer.json`.
#' @param tokenizer The path of a `tokenizer.json`, in place of the model's own.
#' @param parallel Whether batches go to the workers of your [future::plan()]. It needs the
#'   future.apply package. Unless the model was loaded with `n_threads`, each worker takes its
#'   machine's cores divided by the number of workers.
#' @param output The name of the output to use. `NULL` takes `sentence_embedding` if there is
#'   one and `pooling` is `NULL`, and else the first. An output that is named here goes through
#'   no module.
#' @param prompt A text to put before each text. `""` is none. `NULL` takes the one that
#'   `prompt_name` names.
#' @param prompt_name One of the `prompts` in `config_sentence_transformers.json`, such as
#'   `"query"`. `NULL` takes its `default_prompt_name`, if it has one.
#' @return A matrix with a row for each text. `NA` gives a row of `NA`. `""` is embedded, as
#'   zeros if the tokenizer adds no special tokens.
#' @seealso `vignette("text-search")`
#' @export
#' @examples
#' model <- onnx_load(onnx_example("text_tiny"))
#' texts <- c("The river rose at night.", "Bread needs a hot oven.", "A river in flood.")
#' round(tcrossprod(onnx_embed(model, texts)), 2)
onnx_embed <- function(model, texts, pooling = NULL, normalize = TRUE, batch_size = 32,
                       max_length = NULL, tokenizer = NULL, parallel = FALSE, output = NULL,
                       prompt = NULL, prompt_name = NULL) {
  check_model(model)
  if (!is.null(pooling)) {
    pooling <- choose_one(pooling, c("mean", "cls", "max", "last"))
  }
  check_flag(normalize)
  check_batch_size(batch_size)
  check_max_length(max_length)
  check_parallel(parallel)
  check_argument(output, is.null(output) || rlang::is_string(output), "the name of an output")
  check_argument(prompt, is.null(prompt) || rlang::is_string(prompt), "one string")
  is_name <- rlang::is_string(prompt_name) && is.null(prompt)
  check_argument(prompt_name, is.null(prompt_name) || is_name, "one name, with no `prompt`")

  on_behalf({
    texts <- as_texts(texts)
    tokenizer <- tokenizer_for(model, tokenizer)
    prompt <- for_engine(prompt %||% configured_prompt(tokenizer$settings, prompt_name))
    if (prompt != "") {
      texts[!is.na(texts)] <- paste0(prompt, texts[!is.na(texts)])
    }
    tokens <- tokens_for(model, texts, batch_size, max_length, tokenizer)
    how <- embedding_steps(model, tokenizer, output, pooling, prompt)
    how <- c(how, list(pad = tokens$pad, normalize = normalize))
    embeddings <- embed_tokens(model, tokens, length(texts), how, parallel)
    rownames(embeddings) <- names(texts)
    embeddings
  })
}

# A matrix of `count` rows, which are `NA` where they are in no batch.
embed_tokens <- function(model, tokens, count, how, parallel) {
  if (length(tokens$batches) == 0) {
    # With nothing to embed, one token shows how wide an embedding is.
    sample <- settled(embed_batch(list(tokens$pad), model, how))
    return(matrix(NA_real_, count, ncol(sample)))
  }
  take <- function(rows) tokens$ids[rows]
  parts <- run_batches(model, tokens$batches, take, embed_batch, how, parallel, "Embedding")
  embeddings <- matrix(NA_real_, count, ncol(parts[[1]]))
  for (index in seq_along(parts)) {
    embeddings[tokens$batches[[index]], ] <- parts[[index]]
  }
  embeddings
}

# The `output` to read, its `pooling`, the tokens that the pooling `skips`, the `modules` after it
# and the `width` to cut the result to.
embedding_steps <- function(model, tokenizer, output, pooling, prompt) {
  settings <- tokenizer$settings
  name <- output %||% embedding_output(model, pooling)
  is_pooled <- length(model$outputs$shapes[[name]]) == 2
  is_finished <- !is.null(output) || name == "sentence_embedding"
  modules <- if (!is_finished) modules_after_pooling(settings)
  skips <- unpooled_tokens(tokenizer, prompt)
  if (is_pooled && (length(modules) > 0 || skips > 0 && is.null(output))) {
    what <- if (skips > 0) "leaves the prompt out" else "has been through `modules.json`"
    problem <- sprintf("Output `%s` is pooled already, and nothing shows that it %s.", name, what)
    abort_as("unsupported", problem, "To take it as it is, name it in `output`.")
  }
  file <- "config_sentence_transformers.json"
  list(
    output = name,
    pooling = if (!is_pooled) pooling %||% configured_pooling(settings),
    skips = skips,
    modules = modules,
    width = if (is.null(output)) count_in(settings, file, "truncate_dim")
  )
}

# The count of a text's first tokens that are its prompt's, where the pooling leaves those out.
unpooled_tokens <- function(tokenizer, prompt) {
  settings <- tokenizer$settings
  if (prompt == "" || !isFALSE(settings_in(settings, "1_Pooling/config.json")$include_prompt)) {
    return(0)
  }
  ids <- encode_texts(tokenizer, in_model_case(prompt, settings), NULL)[[1]]
  last <- list(utils::tail(ids, 1))
  ends_in_special <- from_engine(engine_decode(tokenizer$handle, last, FALSE)) == "" &&
    from_engine(engine_decode(tokenizer$handle, last, TRUE)) != ""
  length(ids) - ends_in_special
}

embedding_output <- function(model, pooling) {
  names <- names(model$outputs$shapes)
  if (is.null(pooling) && "sentence_embedding" %in% names) {
    return("sentence_embedding")
  }
  if (names[[1]] == "logits") {
    hint <- "Use `predict()` for a classifier, or name the tensor to embed with in `output`."
    abort_as("input", "The model gives `logits`, which are scores and not embeddings.", hint)
  }
  names[[1]]
}

embed_batch <- function(ids, model, how) {
  inputs <- token_inputs(model, ids, how$pad)
  read <- function(outputs) embeddings_of(outputs[[1]], ids, inputs, how)
  start_rows(model, inputs, how$output, read)
}

embeddings_of <- function(states, ids, inputs, how) {
  check_states(states, dim(inputs$input_ids), how$output)
  counts <- lengths(ids)
  if (length(dim(states)) == 2) {
    pooled <- states
    pooled[counts == 0, ] <- 0
  } else {
    pooled <- pool_tokens(states, counts, how$pooling, how$skips)
    pooled[counts <= how$skips, ] <- 0
  }
  embeddings <- Reduce(apply_module, how$modules, pooled)
  embeddings <- embeddings[, seq_len(min(ncol(embeddings), how$width)), drop = FALSE]
  if (how$normalize) unit_rows(embeddings) else embeddings
}

# `ids_shape` is texts x tokens.
check_states <- function(states, ids_shape, name) {
  shape <- shape_of(states)
  is_pooled <- length(shape) == 2 && shape[[1]] == ids_shape[[1]]
  has_tokens <- length(shape) == 3 && all(shape[1:2] == ids_shape)
  if (!is.double(states) || is.data.frame(states) || !(is_pooled || has_tokens)) {
    problem <- sprintf("Output `%s` has shape %s.", name, show_dim(shape))
    abort_as("input", c(problem, x = "An embedding needs a vector for each text or each token."))
  }
}

# `states` is texts x tokens x features, and the first `counts` tokens of each text are its own.
pool_tokens <- function(states, counts, pooling, skips) {
  shape <- dim(states)
  pool <- function(text) {
    last <- max(counts[[text]], 1)
    first <- min(skips + 1, last)
    own <- function() matrix(states[text, first:last, ], ncol = shape[[3]])
    switch(pooling,
      mean = colMeans(own()),
      max = apply(own(), 2, max),
      cls = states[text, first, ],
      last = states[text, last, ]
    )
  }
  matrix(vapply(seq_along(counts), pool, numeric(shape[[3]])), shape[[1]], byrow = TRUE)
}
