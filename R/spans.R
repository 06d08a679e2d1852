#' Find names or answers in texts
#'
#' Finds entities with a token classifier, or with `question` the best answer in each text. The
#' rules are those of the pipelines of transformers.
#'
#' @section Entities:
#' A word takes the label of its first token, where words are as the tokenizer splits them.
#' Neighbouring words of one label join, unless the later one's starts with `B-`. The label `O` is
#' left out. The labels are `id2label` in the `config.json` near the model, and an entity's score
#' is the mean probability of its words.
#'
#' @section Answers:
#' An answer has up to 15 tokens, and is widened to whole words. Its score is the probability of
#' its start times that of its end, summed over the likely places with the same text. There is
#' always a best answer, so look at the score.
#'
#' @section Long texts:
#' A text that the model cannot take at once is read in windows that share up to 128 tokens. A
#' window with a question has at most 384. Of entities that overlap, the longest stays.
#'
#' @inheritParams onnx_embed
#' @param question One question, or one for each text.
#' @param batch_size The most windows in one run.
#' @return A data frame with a row for each span: the `row` of its text in `texts`, its `label`,
#'   its `text`, its `start` and `end` as [substring()] takes them, and its `score`. With
#'   `question` there is one row for each text, whose label is `"answer"`. It has `NA` where the
#'   text is empty, or where the text or the question is `NA`.
#' @export
#' @examples
#' texts <- c("Ada had tea at Quito.", "In New York, Bo Li left the barn.")
#' onnx_spans(onnx_load(onnx_example("names_tiny")), texts)
#' onnx_spans(onnx_load(onnx_example("answers_tiny")), texts, question = "Where?")
onnx_spans <- function(model, texts, question = NULL, batch_size = 32, parallel = FALSE) {
  check_model(model)
  check_batch_size(batch_size)
  check_parallel(parallel)
  on_behalf({
    texts <- unname(as_texts(texts))
    tokenizer <- tokenizer_for(model)
    read <- function(windows, how) {
      read_windows(model, windows, c(how, pad = pad_id(tokenizer)), batch_size, parallel)
    }
    if (is.null(question)) {
      find_entities(model, tokenizer, texts, read)
    } else {
      find_answers(model, tokenizer, texts, as_partners(question, texts), read)
    }
  })
}

most_shared_tokens <- 128

# The windows of all texts in one list, each with the `row` of its text. They share `overlap` tokens
# of the text numbered `text`, and each has all the other tokens.
cut_into_windows <- function(all_tokens, text, limit, overlap) {
  rows <- seq_along(all_tokens)
  windows <- Map(windows_of_text, all_tokens, rows, MoreArgs = list(text, limit, overlap))
  as.list(unlist(windows, recursive = FALSE))
}

windows_of_text <- function(tokens, row, text, limit, overlap) {
  own <- which(tokens$text == text)
  others <- which(!tokens$text %in% text)
  if (length(own) == 0) {
    return(list())
  }
  tokens$opens_word <- replace(logical(length(tokens$id)), own, !duplicated(tokens$word[own]))
  room <- min(limit - length(others), length(own))
  step <- max(room - overlap, 1)
  count <- 1 + ceiling((length(own) - room) / step)
  lapply(seq(1, by = step, length.out = count), function(first) {
    last <- min(first + room - 1, length(own))
    places <- sort(c(others, own[first:last]))
    c(lapply(tokens, `[`, places), row = row)
  })
}

# For each text that has windows, the `how$find(window, logits, how)` of them all, column by column.
read_windows <- function(model, windows, how, batch_size, parallel) {
  counts <- vapply(windows, function(window) length(window$id), integer(1))
  batches <- token_batches(model, counts, seq_along(windows), batch_size)
  take <- function(rows) windows[rows]
  found <- run_batches(model, batches, take, read_batch, how, parallel, "Reading")
  found <- unlist(found, recursive = FALSE)[order(as.integer(unlist(batches)))]
  lapply(split(as.list(found), vapply(windows, `[[`, integer(1), "row")), join_columns)
}

read_batch <- function(windows, model, how) {
  inputs <- token_inputs(model, lapply(windows, typed_ids), how$pad)
  outputs <- run_rows(model, inputs, how$outputs)
  for (name in names(outputs)) {
    check_logits(outputs[[name]], name, c(dim(inputs$input_ids), how$labels_count), how$meaning)
  }
  lapply(seq_along(windows), function(row) {
    how$find(windows[[row]], window_logits(outputs, row, length(windows[[row]]$id)), how)
  })
}

check_logits <- function(logits, name, shape, meaning) {
  if (!identical(shape_of(logits), shape)) {
    problem <- "Output `%s` has shape %s, which is not %s."
    abort_as("input", sprintf(problem, name, show_dim(shape_of(logits)), meaning))
  }
  if (!all(is.finite(logits))) {
    abort_as("model", sprintf("Output `%s` is NaN or infinite.", name), "Try a float32 export.")
  }
}

# A row for each of a window's tokens, without the padding, and the outputs' scores side by side.
window_logits <- function(outputs, row, tokens) {
  own <- function(output) matrix(take_rows(output, row), ncol(output))[seq_len(tokens), ]
  matrix(unlist(lapply(outputs, own)), tokens)
}

join_columns <- function(parts) {
  column <- function(name) unlist(lapply(parts, `[[`, name), use.names = FALSE)
  lapply(rlang::set_names(names(parts[[1]])), column)
}

# `found` has the columns `label`, `start`, `end` and `score` for each text, named by its row.
span_frame <- function(found, texts) {
  none <- list(label = character(), start = integer(), end = integer(), score = numeric())
  spans <- join_columns(c(list(none), found))
  rows <- rep(as.integer(names(found)), vapply(found, function(x) length(x$start), integer(1)))
  # Some tokenizers count the space before a word as part of it.
  text <- substr(texts[rows], spans$start, spans$end)
  trimmed <- sub("^\\s+(?=\\S)", "", text, perl = TRUE)
  list2DF(list(
    row = rows, label = spans$label, text = trimmed,
    start = spans$start + nchar(text) - nchar(trimmed), end = spans$end, score = spans$score
  ))
}

# For each token of a window's text, the first and the last character of its word.
word_bounds <- function(window, places) {
  words <- window$word[places]
  list(
    start = window$start[places][match(words, words)],
    end = rev(window$end[places])[match(words, rev(words))]
  )
}
