# Texts and pairs of texts as the rows of `predict()`.

are_texts_for <- function(model, newdata, columns) {
  if (!takes_tokens(model)) {
    return(FALSE)
  }
  if (is.data.frame(newdata)) {
    # A table may instead hold the model's inputs themselves.
    return(!"input_ids" %in% c(names(newdata), names(columns)) && any(are_text_columns(newdata)))
  }
  (is_text(newdata) || is_blank(newdata)) && is.null(dim(newdata))
}

are_text_columns <- function(table) {
  vapply(table, function(column) (is_text(column) || is_blank(column)) && is.null(dim(column)), NA)
}

# As `feed_for()`, whose batches leave out the rows with a missing text. `na_string` may be `NULL`.
text_feed <- function(model, newdata, batch_size, columns, na_string) {
  texts <- lapply(text_columns(newdata, columns), as_texts)
  if (!is.null(na_string)) {
    texts <- lapply(texts, function(column) replace(column, is.na(column), for_engine(na_string)))
  }
  tokens <- tokens_for(model, texts[[1]], batch_size, pairs = if (length(texts) == 2) texts[[2]])
  take <- function(rows) tokens$ids[rows]
  list(count = length(texts[[1]]), take = take, batches = tokens$batches, pad = tokens$pad)
}

# A list of one column, or of two for pairs.
text_columns <- function(newdata, columns) {
  if (!is.data.frame(newdata)) {
    check_argument(columns, is.null(columns), "`NULL` for texts")
    return(list(newdata))
  }
  candidates <- which(are_text_columns(newdata))
  hint <- sprintf("Name one or two of %s in `columns`.", quoted(names(candidates)))
  chosen <- if (is.character(columns)) match(columns, names(newdata)) else columns %||% candidates
  if (!is.numeric(chosen) || !all(chosen %in% candidates)) {
    abort_as("input", "`columns` names something that is not a text column of `newdata`.", hint)
  }
  if (!length(chosen) %in% 1:2) {
    problem <- "The model takes a text or a pair, but was given %d columns."
    abort_as("input", sprintf(problem, length(chosen)), hint)
  }
  lapply(unname(chosen), function(column) newdata[[column]])
}
