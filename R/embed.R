#' Embed texts
#'
#' Tokenizes the texts, runs them in batches of like length, and pools the tokens of each into
#' one vector.
#'
#' The model's inputs must be among `input_ids`, `attention_mask`, `token_type_ids` and
#' `position_ids`. Its `tokenizer.json` and the settings files named below are found when it is
#' loaded, beside it or one folder up. [onnx_hub()] brings those that exist.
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
#'   one and `pooling` is `NULL`, and else the first.
#' @return A matrix with a row for each text. `NA` gives a row of `NA`. `""` is embedded, as
#'   zeros if the tokenizer adds no special tokens.
#' @seealso `vignette("text-search")`
#' @export
#' @examples
#' model <- onnx_load(onnx_example("text_tiny"))
#' texts <- c("The river rose at night.", "Bread needs a hot oven.", "A river in flood.")
#' round(tcrossprod(onnx_embed(model, texts)), 2)
onnx_embed <- function(model, texts, pooling = NULL, normalize = TRUE, batch_size = 32,
                       max_length = NULL, tokenizer = NULL, parallel = FALSE, output = NULL) {
  check_model(model)
  if (!is.null(pooling)) {
    pooling <- choose_one(pooling, c("mean", "cls", "max", "last"))
  }
  check_flag(normalize)
  check_batch_size(batch_size)
  check_max_length(max_length)
  check_parallel(parallel)
  check_argument(output, is.null(output) || rlang::is_string(output), "the name of an output")

  on_behalf({
    texts <- as_texts(texts)
    tokens <- tokens_for(model, texts, batch_size, max_length, tokenizer)
    output <- output %||% embedding_output(model, pooling)
    if (length(model$outputs$shapes[[output]]) != 2) {
      pooling <- pooling %||% configured_pooling(tokens$settings)
    }
    # With nothing to embed, one token shows how wide an embedding is.
    is_empty <- length(tokens$batches) == 0
    parts <- run_batches(
      model,
      batches = if (is_empty) list(1L) else tokens$batches,
      take = function(rows) if (is_empty) list(tokens$pad) else tokens$ids[rows],
      work = embed_batch,
      how = list(pad = tokens$pad, output = output, pooling = pooling, normalize = normalize),
      parallel = parallel,
      name = "Embedding"
    )
    embeddings <- matrix(NA_real_, length(texts), ncol(parts[[1]]))
    for (index in seq_along(tokens$batches)) {
      embeddings[tokens$batches[[index]], ] <- parts[[index]]
    }
    rownames(embeddings) <- names(texts)
    embeddings
  })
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
  states <- run_rows(model, inputs, how$output)[[1]]
  shape <- dim(states) %||% length(states)
  is_pooled <- length(shape) == 2 && shape[[1]] == length(ids)
  has_tokens <- length(shape) == 3 && all(shape[1:2] == dim(inputs$input_ids))
  if (!is.double(states) || is.data.frame(states) || !(is_pooled || has_tokens)) {
    problem <- sprintf("Output `%s` has shape %s.", how$output, paste(shape, collapse = " x "))
    abort_as("input", c(problem, x = "An embedding needs a vector for each text or each token."))
  }
  pooled <- if (is_pooled) states else pool_tokens(states, lengths(ids), how$pooling)
  pooled[lengths(ids) == 0, ] <- 0
  if (how$normalize) pooled / pmax(sqrt(rowSums(pooled^2)), 1e-12) else pooled
}

# `states` is texts x tokens x features, and the first `counts` tokens of each text are its own.
pool_tokens <- function(states, counts, pooling) {
  shape <- dim(states)
  pool <- function(text) {
    last <- max(counts[[text]], 1)
    own <- function() matrix(states[text, seq_len(last), ], last)
    switch(pooling,
      mean = colMeans(own()),
      max = apply(own(), 2, max),
      cls = states[text, 1, ],
      last = states[text, last, ]
    )
  }
  matrix(vapply(seq_along(counts), pool, numeric(shape[[3]])), shape[[1]], byrow = TRUE)
}
