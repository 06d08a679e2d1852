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
#' @param pairs The second text of each pair, or one for all. The longer text of a pair is cut
#'   first.
#' @param offsets Whether each text gives a data frame in place of its ids, with a row for each
#'   token: its `id` and `type_id`; the `text` of the pair that it is from, 1 or 2; the number of
#'   its `word` there; and its `start` and `end`, as [substring()] takes them. The last four are
#'   `NA` for a token that the tokenizer adds.
#' @return `onnx_tokenize()` gives a list with an integer vector for each text. Ids count from 0,
#'   as a model takes them. `onnx_detokenize()` gives a character vector. `NA` stays `NA` in both.
#' @seealso [onnx_embed()]
#' @export
#' @examples
#' model <- onnx_load(onnx_example("text_tiny"))
#' ids <- onnx_tokenize(model, c("The river rose.", NA))
#' ids
#' onnx_detokenize(model, ids)
#' onnx_tokenize(model, "Is it hot?", pairs = "Bread needs an oven.", offsets = TRUE)
onnx_tokenize <- function(tokenizer, texts, max_length = NULL, special = TRUE, pairs = NULL,
                          offsets = FALSE) {
  check_max_length(max_length)
  check_flag(special)
  check_flag(offsets)
  on_behalf({
    tokenizer <- as_tokenizer(tokenizer)
    texts <- as_texts(texts)
    if (is.null(pairs) && !offsets) {
      encode_texts(tokenizer, texts, max_length, special)
    } else {
      seconds <- if (!is.null(pairs)) as_partners(pairs, texts)
      tokens <- encode_tokens(tokenizer, texts, seconds, max_length, special)
      tokens <- lapply(rlang::set_names(tokens, names(texts)), `%||%`, no_token)
      lapply(tokens, if (offsets) list2DF else function(columns) columns$id)
    }
  })
}

no_token <- sapply(
  c("id", "type_id", "text", "word", "start", "end"), function(name) NA_integer_,
  simplify = FALSE
)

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

# One text for each of `texts`.
as_partners <- function(partners, texts) {
  if (!(is_text(partners) || is_blank(partners)) || !length(partners) %in% c(1, length(texts))) {
    expected <- sprintf("one text, or one for each of the %d", length(texts))
    abort_argument(deparse1(substitute(partners)), expected, partners, caller_env())
  }
  rep_len(as_texts(partners), length(texts))
}

# For each text or pair, the columns of its tokens, or `NULL` if it has an `NA`.
encode_tokens <- function(tokenizer, texts, pairs = NULL, max_length = NULL, special = TRUE,
                          n_threads = NULL) {
  how <- list(special = special, threads = thread_count(n_threads))
  if (!is.null(max_length)) {
    how$max_length <- as.integer(max_length)
    how$cuts_left <- configured_left_cut(tokenizer$settings)
  }
  known <- unname(which(!is.na(texts) & !is.na(pairs %||% "")))
  encode <- function(rows) {
    from_engine(engine_encode_tokens(tokenizer$handle, texts[rows], pairs[rows], rows, how))
  }
  found <- unlist(with_progress(cut_into(known, 1024), encode, "Tokenizing"), recursive = FALSE)
  replace(vector("list", length(texts)), known, as.list(found))
}
