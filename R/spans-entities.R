# Entities, from a token classifier's scores.

find_entities <- function(model, tokenizer, texts, read) {
  how <- list(find = entities_in, outputs = names(model$outputs$shapes)[[1]])
  how$labels <- entity_labels(model)
  how$labels_count <- length(how$labels)
  how$meaning <- sprintf("a score for each token and each of %d labels", how$labels_count)
  limit <- token_limit(model, tokenizer)
  overlap <- min(most_shared_tokens, limit %/% 4)
  tokens <- encode_tokens(tokenizer, texts, n_threads = model$options$n_threads)
  found <- read(cut_into_windows(tokens, 1L, limit, overlap), how)
  span_frame(lapply(found, without_overlaps), texts)
}

entity_labels <- function(model) {
  shapes <- model$outputs$shapes
  if (all(answer_outputs %in% names(shapes))) {
    abort_as("input", "The model answers questions, and finds no entities.", "Give a `question`.")
  }
  if (length(shapes[[1]]) %in% 1:2) {
    problem <- sprintf("Output `%s` is for each text, not for each token.", names(shapes)[[1]])
    abort_as("input", problem, "Use `predict()` for a classifier of texts.")
  }
  configured_levels(model$settings) %||% abort_as(
    "input", "The model is not a token classifier: no `config.json` near it has `id2label`."
  )
}

# A window may start inside a word, whose label the window before it has given.
entities_in <- function(window, logits, how) {
  places <- which(window$text == 1L)
  is_first <- window$opens_word[places]
  words <- lapply(word_bounds(window, places), `[`, is_first)
  logits <- logits[places[is_first], , drop = FALSE]
  best <- max.col(logits, ties.method = "first")
  # The softmax of each word's best label.
  scores <- 1 / rowSums(exp(logits - logits[cbind(seq_along(best), best)]))

  labels <- sub("^[BI]-", "", how$labels)[best]
  label_before <- c("", labels)[seq_along(labels)]
  opens <- startsWith(how$labels, "B-")[best] | labels != label_before
  entity <- cumsum(opens)
  entities <- list(
    label = labels[opens],
    start = words$start[opens],
    end = words$end[!duplicated(entity, fromLast = TRUE)],
    score = c(rowsum(scores, entity)) / tabulate(entity, sum(opens))
  )
  lapply(entities, `[`, entities$label != "O")
}

# Of those that overlap, the longest stays, and then the surest.
without_overlaps <- function(entities) {
  size <- entities$end - entities$start
  is_better <- function(this, other) {
    is_surer <- entities$score[[this]] > entities$score[[other]]
    size[[this]] > size[[other]] || size[[this]] == size[[other]] && is_surer
  }
  kept <- integer()
  for (this in order(entities$start)) {
    last <- kept[length(kept)]
    if (length(kept) == 0 || entities$start[[this]] > entities$end[[last]]) {
      kept[[length(kept) + 1]] <- this
    } else if (is_better(this, last)) {
      kept[[length(kept)]] <- this
    }
  }
  lapply(entities, `[`, kept)
}
