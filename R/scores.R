# Whether a classifier's scores are probabilities or logits, and the shares of the classes.

# How far from 1 the sum of a row of probabilities may be. Float16 rounds by 1e-3.
probability_slack <- 5e-3

scores_hint <- "Say what it is with `scores = \"probabilities\"` or `scores = \"logits\"`."

# "probabilities", "logits", "neither" or "unknown": the caller's word, else the graph's.
score_kind <- function(model, output, how) {
  kind <- how$scores %||% fact_of(model, "scores")[[output]]
  if (how$softmax && kind != "probabilities") "logits" else kind
}

# Whether each row's one score speaks for the second of two classes.
favours_second <- function(answer) {
  if (answer$kind == "neither") {
    problem <- "Output `%s` never changes its sign, but is not held between 0 and 1."
    hint <- c(scores_hint, "If it is neither, use `type = \"numeric\"`.")
    abort_as("input", sprintf(problem, answer$name), hint)
  }
  answer$scores[, 1] > if (answer$kind == "probabilities") 0.5 else 0
}

# What a batch shows of a score that was read as a logit for want of the graph's word. No batch
# decides alone, or the answer would depend on the size of the batches.
score_evidence <- function(answer) {
  if (answer$kind == "unknown" && is.null(answer$label) && ncol(answer$scores) == 1) {
    scores <- stats::na.omit(answer$scores[, 1])
    list(
      name = answer$name,
      is_logit = any(scores < -probability_slack | scores > 1 + probability_slack),
      matters = any(scores > 0 & scores <= 0.5)
    )
  }
}

check_score_evidence <- function(evidence) {
  shows <- function(what) any(unlist(lapply(evidence, `[[`, what)))
  if (shows("matters") && !shows("is_logit")) {
    problem <- "Neither the graph nor the values show if output `%s` is a probability or a logit."
    abort_as("input", sprintf(problem, evidence[[1]]$name), scores_hint)
  }
}

# One score for two classes is that of the second.
scores_by_class <- function(answer, count) {
  scores <- answer$scores
  if (is.null(scores) || !(ncol(scores) == count || ncol(scores) == 1 && count == 2)) {
    problem <- sprintf("Output `%s` does not give a score for each class.", answer$name)
    abort_as("input", problem, "Use `type = \"class\"` or `\"raw\"`.")
  }
  check_one_axis(answer)
  if (ncol(scores) == count) {
    return(scores)
  }
  cbind(if (answer$kind == "probabilities") 1 - scores else 0 * scores, scores)
}

probabilities <- function(answer, count, how) {
  scores <- scores_by_class(answer, count)
  if (answer$kind == "probabilities") {
    return(scores)
  }
  # A network's logits may add up to 1 by chance, so the caller's word counts for more there.
  is_called_logits <- identical(how$scores, "logits") || how$softmax && is.null(answer$classes)
  if (!is_called_logits && ncol(answer$scores) == count && are_shares(scores)) {
    return(scores)
  }
  if (!how$softmax && is.null(how$scores)) {
    abort_raw_scores(answer)
  }
  greatest <- scores[cbind(seq_len(nrow(scores)), max.col(scores, ties.method = "first"))]
  shares <- exp(scores - greatest)
  shares / rowSums(shares)
}

abort_raw_scores <- function(answer) {
  hint <- "If they are logits, use `softmax = TRUE`."
  if (answer$kind == "unknown") {
    problem <- "Output `%s` holds raw scores, which the graph does not show to be probabilities."
    hint <- c(hint, "If they are probabilities, use `scores = \"probabilities\"`.")
  } else {
    problem <- "Output `%s` holds raw scores, not probabilities."
  }
  abort_as("input", sprintf(problem, answer$name), hint)
}

are_shares <- function(scores) {
  all(scores > -probability_slack, abs(rowSums(scores) - 1) < probability_slack, na.rm = TRUE)
}

# The graph's word needs no check, but the caller's does.
check_called_probabilities <- function(answer, how) {
  if (identical(how$scores, "probabilities")) {
    strays <- which(answer$scores < -probability_slack | answer$scores > 1 + probability_slack)
    if (length(strays) > 0) {
      problem <- "Output `%s` holds %g, which is not a probability."
      abort_as("input", sprintf(problem, answer$name, answer$scores[[strays[[1]]]]))
    }
  }
}
