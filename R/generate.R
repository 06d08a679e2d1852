#' Generate text
#'
#' Answers each prompt with a language model: a decoder with a cache, as optimum and
#' onnxruntime-genai export it, or an encoder with its merged decoder, such as Flan-T5.
#'
#' An answer ends at one of the model's end tokens, after `max_tokens`, at the end of the model's
#' context, or before a string of `stop`. A prompt that leaves no room in the context is an error.
#' Prompts of like length share a batch, and an answer does not depend on the rest of its batch,
#' but for the rounding of sums.
#'
#' @section The model's files:
#' [onnx_load()] reads these beside the model or one folder up, and [onnx_hub()] brings them.
#'
#' | what | from |
#' |---|---|
#' | tokens | `tokenizer.json` |
#' | the chat template | `chat_template.jinja`, else `tokenizer_config.json` |
#' | end tokens | `generation_config.json`, else `genai_config.json`, else `config.json` |
#' | the context | `genai_config.json`, else the positions in `config.json` |
#'
#' Where none names an end token, it is the tokenizer's, or else any special token. A forced first
#' token and suppressed tokens are followed. The files' preferences for sampling, beams and
#' penalties are not.
#'
#' @section Chats:
#' The template is rendered as transformers renders it, with today's date in UTC. A prompt is
#' never read as a template. As in transformers, the spelling of a special token in a prompt,
#' such as `<|im_end|>`, becomes that token, so take those out of text that you do not trust.
#'
#' @section Choices:
#' Each choice is scored by the probability of all its tokens. In a chat or behind an encoder, an
#' end token must follow. Otherwise it continues the prompt, with or without a space, and the
#' text may go on in any way but that of a longer choice.
#'
#' @inheritParams onnx_embed
#' @param prompts A character vector, or one conversation as a data frame of `role` and `content`.
#' @param system A system message to put before each prompt.
#' @param max_tokens The most tokens of an answer.
#' @param temperature 0 takes the likeliest token each time. Above 0, tokens are drawn, more
#'   evenly the higher it is. The draws follow [set.seed()].
#' @param top_p Tokens are drawn from the fewest likeliest whose probabilities reach this.
#' @param stop Strings that end an answer, and are no part of it.
#' @param choices Texts to choose the answer from. `max_tokens`, `temperature`, `top_p` and `stop`
#'   then have no effect.
#' @param stream A function that is given each new piece of text, in whole characters, such as
#'   [cat()]. The pieces join to the result, so the prompts then run one after another.
#' @param chat Whether prompts go through the model's chat template. `NULL` applies it if there is
#'   one.
#' @param batch_size The most prompts in one run. `NULL` is 16, and fewer if they are long.
#' @return A character vector with the new text for each prompt, and `NA` for `NA`. With
#'   `choices`, a factor of those levels.
#' @seealso `vignette("text-generation")`
#' @export
#' @examples
#' model <- onnx_load(onnx_example("chat_tiny"))
#' onnx_generate(model, c("Tell me of the river.", "Tell me of the bats."))
#' onnx_generate(model, "Tell me of bread.", stop = ",", stream = cat)
#' onnx_generate(model, "Is a comet alive?", choices = c("Yes.", "No."))
onnx_generate <- function(model, prompts, system = NULL, max_tokens = 256, temperature = 0,
                          top_p = 1, stop = NULL, choices = NULL, stream = NULL, chat = NULL,
                          batch_size = NULL, parallel = FALSE) {
  check_model(model)
  check_given(prompts)
  check_batch_size(batch_size %||% 1)
  check_parallel(parallel)
  check_argument(stream, is.null(stream) || is.function(stream), "a function")
  check_argument(stream, is.null(stream) || !parallel, "`NULL` with `parallel = TRUE`")

  on_behalf({
    how <- c(sampling_options(max_tokens, temperature, top_p), ending_options(stop, choices))
    parts <- generation_parts(model)
    how$chat <- uses_chat(model, parts, prompts, system, chat)
    how$batch_size <- if (!is.null(batch_size)) as.integer(batch_size)
    how$stream <- stream
    prompts <- as_prompts(prompts, system, how$chat)
    answers <- answer_prompts(model, parts, prompts, how, parallel)
    names(answers) <- names(prompts)
    if (is.null(choices)) answers else factor(answers, how$choices)
  })
}

sampling_options <- function(max_tokens, temperature, top_p) {
  is_number <- function(x) is.numeric(x) && length(x) == 1 && is.finite(x)
  check_count(max_tokens)
  check_argument(temperature, is_number(temperature) && temperature >= 0, "a number from 0")
  check_argument(top_p, is_number(top_p) && top_p > 0 && top_p <= 1, "above 0 and at most 1")
  lapply(list(max_tokens = max_tokens, temperature = temperature, top_p = top_p), as.double)
}

ending_options <- function(stop, choices) {
  are_texts <- function(x) is_text(x) && !anyNA(x) && all(x != "")
  check_argument(stop, is.null(stop) || are_texts(stop), "strings that are not empty or `NA`")
  are_choices <- are_texts(choices) && length(choices) > 0 && !anyDuplicated(choices)
  check_argument(choices, is.null(choices) || are_choices, "strings that differ, and are not empty")
  list(stop = for_engine(unname(stop)), choices = for_engine(unname(choices)))
}

# What the functions of the engine take in place of a model. It fails if that cannot generate.
generation_parts <- function(model) {
  check_takes_ids(model)
  files <- rlang::set_names(generation_files)
  settings <- lapply(files, settings_in, settings = model$settings)
  list(
    encoder = if (!is.null(model$encoder)) engine_of(model$encoder)$handle,
    decoder = engine_of(model)$handle,
    tokenizer = as_tokenizer(model)$handle,
    settings = c(jsonlite::toJSON(settings, auto_unbox = TRUE, null = "null", digits = NA))
  )
}

check_takes_ids <- function(model) {
  if (!takes_tokens(model)) {
    problem <- "The model is not a text decoder: it has no input `input_ids`."
    abort_as("input", problem, sprintf("It takes %s.", quoted(names(model$inputs$shapes))))
  }
}

# `prompts` has `NULL` for each that is missing.
answer_prompts <- function(model, parts, prompts, how, parallel) {
  places <- which(lengths(prompts) > 0)
  ids <- from_engine(engine_prompt_tokens(parts, prompts[places], places))
  seeds <- sampling_seeds(length(prompts), how)[places]
  take <- function(rows) list(ids = ids[rows], seeds = seeds[rows])
  answer_here <- function(rows) answer_batch(take(rows), parts, how)
  if (is.null(how$stream)) {
    batches <- from_engine(engine_prompt_batches(parts, lengths(ids), how))
    results <- if (parallel) {
      run_batches(model, batches, take, generate_batch, how, parallel, "Generating")
    } else {
      with_progress(batches, answer_here, "Generating")
    }
  } else {
    batches <- as.list(seq_along(ids))
    results <- lapply(batches, answer_here)
  }
  replace(rep(NA_character_, length(prompts)), places[unlist(batches)], unlist(results))
}

# Only sampling moves R's generator.
sampling_seeds <- function(count, how) {
  samples <- how$temperature > 0 && is.null(how$choices)
  if (samples) sample.int(.Machine$integer.max, count, replace = TRUE) else integer(count)
}

generate_batch <- function(batch, model, how) answer_batch(batch, generation_parts(model), how)

answer_batch <- function(batch, parts, how) {
  if (!is.null(how$choices)) {
    return(choose_answers(batch, parts, how))
  }
  running <- from_engine(engine_begin_generation(parts, batch$ids, batch$seeds, how))
  on.exit(engine_end_generation(running))
  if (is.null(how$stream)) {
    from_engine(engine_continue_generation(parts, running, TRUE))
  } else {
    stream_answer(parts, running, how$stream)
  }
}

choose_answers <- function(batch, parts, how) {
  answers <- how$choices[from_engine(engine_choose(parts, batch$ids, how))]
  if (!is.null(how$stream)) {
    how$stream(answers)
  }
  answers
}

stream_answer <- function(parts, running, stream) {
  pieces <- character()
  repeat {
    piece <- from_engine(engine_continue_generation(parts, running, FALSE))
    if (is.null(piece)) {
      return(paste(pieces, collapse = ""))
    }
    if (piece != "") {
      pieces[[length(pieces) + 1]] <- piece
      stream(piece)
    }
  }
}
