#' Texts to token ids and back
#'
#' Both follow a `tokenizer.json` of Hugging Face. Nothing is padded, and nothing is cut unless
#' `max_length` says so.
#'
#' @param tokenizer The path of a `tokenizer.json` or of its folder, or a model from
#'   [onnx_load()] that had one beside it or one folder up.
#' @param texts A character vector or a factor, in any encoding that R knows it to have.
#' @param ids A list with a vector of ids for each text, one such vector, or a matrix with a row
#'   for each text.
#' @param max_length The most tokens for a text, special ones included. The end of a longer
#'   text goes, or its start where `truncation_side` in `tokenizer_config.json` says so.
#' @param special Whether special tokens, such as `[CLS]`, are added to the ids or shown in the
#'   texts.
#' @return `onnx_tokenize()` gives a list with an integer vector for each text. Ids count from 0,
#'   as a model takes them. `onnx_detokenize()` gives a character vector. `NA` stays `NA` in both.
#' @seealso [onnx_embed()]
#' @export
#' @examples
#' model <- onnx_load(onnx_example("text_tiny"))
#' ids <- onnx_tokenize(model, c("The river rose.", NA))
#' ids
#' onnx_detokenize(model, ids)
onnx_tokenize <- function(tokenizer, texts, max_length = NULL, special = TRUE) {
  check_max_length(max_length)
  check_flag(special)
  on_behalf(encode_texts(as_tokenizer(tokenizer), as_texts(texts), max_length, special))
}

#' @rdname onnx_tokenize
#' @export
onnx_detokenize <- function(tokenizer, ids, special = FALSE) {
  check_given(ids)
  check_flag(special)
  rows <- if (is.matrix(ids)) asplit(ids, 1) else if (is.list(ids)) ids else list(ids)
  is_missing <- vapply(rows, function(row) is.atomic(row) && isTRUE(is.na(row)), logical(1))
  is_one_text <- function(row) are_sizes(row) && sum(dim(row) > 1) <= 1
  are_ids <- !is.data.frame(ids) && all(vapply(rows[!is_missing], is_one_text, logical(1)))
  check_argument(ids, are_ids, "whole numbers from 0, in a vector, a list or a matrix")
  texts <- rlang::set_names(rep(NA_character_, length(rows)), names(rows))
  handle <- on_behalf(as_tokenizer(tokenizer))$handle
  texts[!is_missing] <- from_engine(
    engine_decode(handle, lapply(rows[!is_missing], as.integer), special)
  )
  texts
}

check_max_length <- function(max_length, call = caller_env()) {
  if (!is.null(max_length)) {
    check_count(max_length, call)
  }
}

as_texts <- function(texts) {
  check_given(texts)
  check_argument(texts, is_text(texts) || is_blank(texts), "a character vector")
  for_engine(rlang::set_names(as.character(texts), names(texts)))
}

encode_texts <- function(tokenizer, texts, max_length, special = TRUE, n_threads = NULL) {
  ids <- rlang::set_names(rep(list(NA_integer_), length(texts)), names(texts))
  batches <- cut_into(which(!is.na(texts)), 4096)
  cuts_left <- if (!is.null(max_length)) configured_left_cut(tokenizer$settings)
  encode <- function(rows) {
    from_engine(engine_encode(
      tokenizer$handle, texts[rows], rows, if (!is.null(max_length)) as.integer(max_length),
      special, thread_count(n_threads), cuts_left
    ))
  }
  ids[!is.na(texts)] <- unlist(with_progress(batches, encode, "Tokenizing"), recursive = FALSE)
  ids
}
