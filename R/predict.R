#' Predict from a data frame, an array, texts or files
#'
#' Runs a model over the rows of `newdata`, a batch at a time, and gives the results the names
#' that tidymodels uses. A model that is fixed at one batch size takes any number of rows.
#'
#' @section Columns:
#' With several inputs, each takes the column of its name. Failing that, it takes the column
#' whose name an exporter would spell that way: `body.mass` for `body_mass`, and `2nd` or `X2nd`
#' for `_2nd`. Other columns are ignored. A missing or ambiguous one is an error.
#'
#' One input that takes a matrix has no names to match. Columns then go by position, and their
#' count must fit. `columns` picks and orders them.
#'
#' A factor goes to a string input as its labels. For a numeric input, a factor, text or a date
#' is an error. `NA` is NaN for a float input, `na_string` for a string input, and an error for
#' any other.
#'
#' @section Texts:
#' A model that has a tokenizer and takes `input_ids` takes a vector of texts, or a data frame with
#' one text column. Two text columns are pairs, as a reranker or an entailment model reads them.
#' `columns` picks and orders them. Texts are cut to the model's length, and those of like length
#' share a batch. A missing text gives a row of `NA`, unless you give `na_string`.
#'
#' @section Classes:
#' The levels are `levels`, else the class labels in the graph, else `id2label` in a
#' `config.json` that lay beside the model or one folder up, else the numbers from 0. A model
#' that gives only labels, and lists none, has those that it gave, in order. The class
#' is the model's own label, or else that of the greatest score. It is `NA` where the scores are
#' NaN. One score for two levels is that of the second.
#'
#' Scores are probabilities if the graph holds them between 0 and 1, as a Sigmoid does through
#' any index, clamp, quantiser or average that follows it. They are logits if they come out of a
#' linear layer. Failing both, a value outside 0 to 1 in any row shows a logit. Where nothing
#' shows it and a row's class depends on it, the call is an error, which `scores` settles.
#'
#' @section Batches:
#' A row's answer does not depend on the other rows. A dynamically quantised model takes its
#' scales from all that it is given, so it runs one row at a time, whatever `batch_size` says.
#'
#' @inheritParams onnx_embed
#' @param object A model from [onnx_load()].
#' @param newdata A data frame, a named list of columns, a matrix, or an array whose first axis
#'   is the rows. A vector is one column. With `preprocess`, it is anything that has rows or
#'   elements.
#' @param type `"class"`, `"prob"`, `"numeric"` or `"raw"`. `NULL` is `"class"` for a model with
#'   labels, and else `"numeric"`.
#' @param batch_size The most rows in one run. `NULL` chooses by the sizes of a row and of the
#'   model, and is 32 for texts or with `preprocess`.
#' @param columns For one input, the names or numbers of its columns, in order. For several, the
#'   names of columns, each named by the input that it is for.
#' @param levels The names of the classes, in the order of the model's scores. If they are the
#'   graph's own labels in another order, they only reorder the result. Otherwise, one of the
#'   graph's text labels may not name another class.
#' @param na_string What a missing string is sent as.
#' @param preprocess A function that turns a batch of `newdata` into the inputs of [onnx_run()],
#'   with a row for each of its rows.
#' @param softmax Whether to turn raw scores into probabilities. Without it, `type = "prob"` on
#'   such scores is an error.
#' @param ... Must be empty.
#' @param scores `"probabilities"` or `"logits"`, to say what the model's scores are. `NULL`
#'   finds out as described under Classes.
#' @return A data frame with a row for each row of `newdata`: the factor `.pred_class` for
#'   `"class"`; `.pred_<level>` for `"prob"`; and `.pred`, or `.pred_1`, `.pred_2` and so on, for
#'   `"numeric"`. `"raw"` gives the named list of [onnx_run()], with the batches joined.
#' @seealso `vignette("tabular")`, `vignette("image-classification")`, `vignette("scaling")`
#' @importFrom stats predict
#' @export
#' @examples
#' model <- onnx_load(onnx_example("iris_forest"))
#' flowers <- iris[c(1, 51, 101), ]
#' predict(model, flowers)
#' predict(model, flowers, type = "prob")
predict.vulkonnx_model <- function(object, newdata, type = NULL, batch_size = NULL, columns = NULL,
                                   levels = NULL, na_string = "", preprocess = NULL,
                                   softmax = FALSE, parallel = FALSE, ..., scores = NULL) {
  check_model(object)
  if (...length() > 0) {
    extra <- Filter(nzchar, ...names())
    what <- if (length(extra) > 0) quoted(extra) else "after `parallel`"
    abort_as("input", sprintf("`predict()` has no argument %s.", what))
  }
  check_given(newdata, "An ONNX model holds no training data.")
  check_batch_size(batch_size %||% 1)
  check_argument(na_string, rlang::is_string(na_string), "one string")
  check_argument(preprocess, is.null(preprocess) || is.function(preprocess), "a function")
  check_parallel(parallel)
  na_text <- if (!missing(na_string)) na_string

  on_behalf({
    how <- prediction_options(type, levels, softmax, scores)
    feed <- if (is.null(preprocess) && are_texts_for(object, newdata, columns)) {
      text_feed(object, newdata, batch_size %||% 32, columns, na_text)
    } else {
      feed_for(object, newdata, batch_size, columns, na_string, preprocess)
    }
    how <- c(how, list(preprocess = preprocess, pad = feed$pad))
    results <- run_batches(
      object, feed$batches, feed$take, predict_batch, how, parallel, "Predicting"
    )
    join_predictions(object, results, feed, how)
  })
}

prediction_options <- function(type, levels, softmax, scores) {
  if (!is.null(type)) {
    type <- choose_one(type, c("class", "prob", "numeric", "raw"))
  }
  are_levels <- is.atomic(levels) && length(levels) > 0 && !anyNA(levels) &&
    !anyDuplicated(as.character(levels))
  check_argument(levels, is.null(levels) || are_levels, "names that differ, with no `NA`")
  check_flag(softmax)
  if (!is.null(scores)) {
    scores <- choose_one(scores, c("probabilities", "logits"))
  }
  levels <- if (!is.null(levels)) as.character(levels)
  list(type = type, levels = levels, softmax = softmax, scores = scores)
}

# The `batches` of rows, a function to `take` the data of one, and the `count` of all rows.
feed_for <- function(model, newdata, batch_size, columns, na_string, preprocess) {
  if (length(model$inputs$shapes) == 0) {
    abort_as("input", "The model has no inputs.", "Run it with `onnx_run(model, list())`.")
  }
  if (!is.null(preprocess)) {
    check_argument(newdata, is.atomic(newdata) || is.list(newdata), "a vector or a data frame")
    check_argument(columns, is.null(columns), "`NULL` with `preprocess`")
    feed <- list(count = NROW(newdata), take = function(rows) take_rows(newdata, rows), size = 32)
  } else {
    feed <- table_feed(model, newdata, columns, na_string)
  }
  fixed <- fixed_rows(model) %||% 1
  size <- batch_size %||% (ceiling(feed$size / fixed) * fixed)
  c(feed, list(batches = cut_into(seq_len(feed$count), size)))
}

predict_batch <- function(data, model, how) {
  inputs <- if (!is.null(how$pad)) {
    token_inputs(model, data, how$pad)
  } else if (!is.null(how$preprocess)) {
    preprocessed(model, data, how$preprocess)
  } else {
    data
  }
  read <- function(outputs) read_outputs(model, outputs, NROW(inputs[[1]]), how)
  start_rows(model, inputs, NULL, read)
}

preprocessed <- function(model, data, preprocess) {
  inputs <- as_inputs(model, preprocess(data))
  counts <- vapply(inputs, NROW, numeric(1))
  if (length(counts) == 0 || any(counts != NROW(data))) {
    problem <- sprintf("`preprocess` was given %d row(s), and gave back", NROW(data))
    given <- if (length(counts) > 0) sprintf("%d for `%s`", counts, names(inputs)) else "nothing"
    hint <- "The first axis of each input must be the rows."
    abort_as("input", paste0(problem, " ", toString(given), "."), hint)
  }
  inputs
}

join_predictions <- function(model, results, feed, how) {
  rows <- unlist(feed$batches)
  if (length(rows) == 0) {
    return(missing_predictions(model, feed$count, how))
  }
  check_score_evidence(lapply(results, attr, "evidence"))
  tell_of_grids(attr(results[[1]], "grids"))
  joined <- in_row_order(bind_outputs(results, lengths(feed$batches)), rows, feed$count)
  if (identical(how$type, "raw")) {
    return(joined)
  }
  # Where the classes are known only from the labels, each batch has seen some of them.
  if (length(unique(lapply(results, function(result) levels(result[[1]])))) > 1) {
    joined[[1]] <- factor(joined[[1]], sort_labels(levels(joined[[1]])))
  }
  list2DF(joined)
}

# The columns that the model would give, with `count` rows of `NA`.
missing_predictions <- function(model, count, how) {
  columns <- read_outputs(model, empty_outputs(model, how$levels), 0, how)
  columns <- lapply(columns, take_rows, rep(NA_integer_, count))
  if (identical(how$type, "raw")) columns else list2DF(columns)
}

# `columns` hold these `rows` of all `count`. A row that was in no batch becomes `NA`.
in_row_order <- function(columns, rows, count) {
  if (!is.unsorted(rows) && length(rows) == count) {
    return(columns)
  }
  places <- match(seq_len(count), rows)
  lapply(columns, function(x) if (NROW(x) == length(rows)) take_rows(x, places) else x)
}
