# Answers, from the scores of each token as a start and as an end.

answer_outputs <- c("start_logits", "end_logits")

# The sizes that such models are trained with, and the places of a window that are weighed.
question_window <- 384L
longest_answer <- 15
candidates_a_window <- 12

find_answers <- function(model, tokenizer, texts, questions, read) {
  if (!all(answer_outputs %in% names(model$outputs$shapes))) {
    problem <- sprintf("The model answers no questions: it lacks %s.", quoted(answer_outputs))
    abort_as("input", problem, "Leave out `question` to find entities with a token classifier.")
  }
  limit <- min(token_limit(model, tokenizer), question_window)
  overlap <- min(most_shared_tokens, limit %/% 2)
  check_questions(tokenizer, questions, limit - overlap)
  tokens <- encode_tokens(tokenizer, questions, texts, n_threads = model$options$n_threads)
  how <- list(find = candidate_answers, outputs = answer_outputs, meaning = "a score a token")
  candidates <- read(cut_into_windows(tokens, 2L, limit, overlap), how)
  found <- Map(best_answer, candidates, texts[as.integer(names(candidates))])
  answers <- span_frame(found, texts)
  answers <- list2DF(lapply(answers, `[`, match(seq_along(texts), answers$row)))
  answers$row <- seq_along(texts)
  answers
}

# Each window must have `room` for the question and for some text that is new.
check_questions <- function(tokenizer, questions, room) {
  distinct <- unique(questions[!is.na(questions)])
  tokens <- encode_tokens(tokenizer, distinct, character(length(distinct)))
  counts <- vapply(tokens, function(own) length(own$id), integer(1))
  if (any(counts >= room)) {
    problem <- "Question %d has %d tokens, and a window has room for %d."
    number <- match(distinct[[which.max(counts)]], questions)
    abort_as("input", sprintf(problem, number, max(counts), room - 1L), "Shorten it.")
  }
}

candidate_answers <- function(window, logits, how) {
  places <- which(window$text == 2L)
  # The first token stands for "no answer", and takes its share of the probability.
  rivals <- c(places, if (is.na(window$text[[1]])) 1L)
  shares <- function(logits) proportions(exp(logits[rivals] - max(logits[rivals])))
  first <- rep(seq_along(places), each = longest_answer)
  last <- first + seq_len(longest_answer) - 1L
  fits <- which(last <= length(places))
  scores <- shares(logits[, 1])[first] * shares(logits[, 2])[last]
  best <- utils::head(fits[order(-scores[fits])], candidates_a_window)
  words <- word_bounds(window, places)
  list(start = words$start[first[best]], end = words$end[last[best]], score = scores[best])
}

best_answer <- function(candidates, text) {
  answers <- tolower(substr(rep(text, length(candidates$start)), candidates$start, candidates$end))
  firsts <- match(answers, answers)
  totals <- c(rowsum(candidates$score, firsts))
  best <- sort(unique(firsts))[which.max(totals)]
  list(
    label = rep("answer", length(best)), start = candidates$start[best], end = candidates$end[best],
    score = totals[which.max(totals)]
  )
}
