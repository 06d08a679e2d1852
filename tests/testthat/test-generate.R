answers <- answers_in("language.json")
prompts <- answers$prompts
chat <- language_model("genai")

generate <- function(model, prompts, ...) onnx_generate(model, prompts, max_tokens = 30, ...)
answers_of <- function(name) answers[[if (name == "t5") "t5" else "llama"]]

test_that("greedy text is that of transformers, alone and in a batch", {
  for (name in c("genai", "llama", "t5")) {
    model <- language_model(name)
    for (size in list(1, 4, NULL)) {
      expect_identical(generate(model, prompts, batch_size = size), answers_of(name)$greedy)
    }
  }
})

test_that("greedy text on Vulkan is that of transformers", {
  need_vulkan()
  for (name in c("genai", "llama", "t5")) {
    found <- generate(language_model(name, "vulkan"), prompts[c(2, 6)], stop = " a ")
    expect_identical(found, c("Bread needs", answers_of(name)$greedy[[6]]))
  }
})

test_that("a system message, a conversation and plain text are read as transformers reads them", {
  for (model in list(chat, language_model("llama"))) {
    expect_identical(generate(model, prompts, system = "Be brief."), answers$llama$brief)
    expect_identical(generate(model, answers$conversation), answers$llama$reply)
    later <- as.data.frame(lapply(answers$conversation[-1, ], factor))
    expect_identical(generate(model, later, system = "Be brief."), answers$llama$reply)
    found <- generate(model, c("The river", "Bread", ""), chat = FALSE)
    expect_identical(found, answers$llama$plain)
  }
})

test_that("templates render as in transformers", {
  turns <- list(as.list(answers$conversation))
  for (index in seq_along(answers$templates$source)) {
    files <- list("chat_template.jinja" = answers$templates$source[[index]])
    parts <- generation_parts(altered_language_model("genai", files))
    found <- onnx_detokenize(chat, from_engine(engine_prompt_tokens(parts, turns, 1L)))
    expect_identical(found, answers$templates$rendered[[index]])
  }
})

test_that("the template and the end token are found in each place that exporters put them", {
  template <- readChar(file.path(language_folder("genai"), "chat_template.jinja"), 1e4)
  config <- function(template) {
    entries <- list(chat_template = template, bos_token = list(content = "<s>"), eos_token = "</s>")
    c(jsonlite::toJSON(entries, auto_unbox = TRUE))
  }
  named <- list(list(name = "tools", template = "x"), list(name = "default", template = template))
  forms <- list(
    list("chat_template.jinja" = paste0("\ufeff", gsub("\n", "\r\n", template))),
    list("chat_template.jinja" = NULL, "tokenizer_config.json" = config(template)),
    list("chat_template.jinja" = NULL, "tokenizer_config.json" = config(named)),
    list("tokenizer_config.json" = NULL),
    list("generation_config.json" = '{"eos_token_id": [999, 1]}'),
    list("generation_config.json" = NULL, "config.json" = NULL)
  )
  for (files in forms) {
    found <- generate(altered_language_model("llama", files), prompts[1:2])
    expect_identical(found, answers$llama$greedy[1:2])
  }
})

test_that("missing prompts, names and no prompts keep their meaning", {
  given <- c(a = NA, b = prompts[[6]], c = NA, d = prompts[[7]])
  expect_identical(generate(chat, given), c(a = NA, b = "No.", c = NA, d = "Yes."))
  expect_identical(generate(chat, factor(prompts[7:6])), c("Yes.", "No."))
  expect_identical(generate(chat, NA), NA_character_)
  expect_identical(generate(chat, character()), character())
  expect_identical(generate(chat, NA, choices = "a"), factor(NA, "a"))
})

test_that("an answer ends at a stop string, at `max_tokens` or at the end of the context", {
  whole <- answers$llama$greedy[[1]]
  ends <- c("ht, an" = "The river rose at nig", "The" = "", "island.!" = whole)
  for (stop in names(ends)) {
    expect_identical(generate(chat, prompts[[1]], stop = stop), ends[[stop]])
  }
  expect_identical(generate(chat, prompts[[1]], stop = c("rose", "river r")), "The ")
  ids <- onnx_tokenize(chat, whole, special = FALSE)[[1]]
  expect_identical(onnx_generate(chat, prompts[[1]], NULL, 3), onnx_detokenize(chat, ids[1:3]))

  # "The river" has `used` tokens, and "Bread" must not lose room by sharing its batch.
  texts <- c("The river rose at night", "Bread")
  used <- lengths(onnx_tokenize(chat, texts))
  files <- list("config.json" = sprintf('{"max_position_embeddings": %d}', used[[1]] + 2))
  found <- generate(altered_language_model("llama", files), texts, chat = FALSE)
  room <- used[[1]] + 2 - used
  expected <- Map(onnx_generate, list(chat), texts, max_tokens = room, chat = FALSE)
  expect_identical(found, unlist(expected))
})

test_that("a stream's pieces are whole characters, and join to the result", {
  for (name in c("genai", "t5")) {
    pieces <- character()
    model <- language_model(name)
    collect <- function(piece) {
      # The model is free between two pieces.
      stopifnot(length(pieces) != 2 || generate(model, prompts[[6]]) == "No.")
      pieces <<- c(pieces, piece)
    }
    found <- generate(model, prompts[c(8, 1)], stop = "night, and", stream = collect)
    expect_identical(found, c(answers_of(name)$greedy[[8]], "The river rose at "))
    expect_identical(paste(pieces, collapse = ""), paste(found, collapse = ""))
    expect_gt(length(pieces), 4)
    expect_false(any(grepl("\ufffd|^$", pieces)))
  }
  expect_error(generate(chat, prompts[[1]], stream = function(piece) stop("enough")), "enough")
  expect_identical(generate(chat, prompts[[6]]), "No.")
})

test_that("the choice is the answer that transformers finds likeliest", {
  for (name in c("genai", "llama", "t5")) {
    for (size in list(1, NULL)) {
      found <- generate(language_model(name), prompts, choices = answers$choices, batch_size = size)
      expect_identical(found, factor(answers_of(name)$chosen, answers$choices))
    }
  }
  choices <- c("rose", "needs a cold", "rose at night", "needs a hot")
  found <- generate(chat, c("The river", "Bread"), choices = choices, chat = FALSE)
  expect_identical(found, factor(choices[3:4], choices))
  expect_refusal(generate(language_model("t5"), "a", choices = c("%", "#")), "input", "alike")
})

test_that("samples follow set.seed() in any batch, and transformers' probabilities", {
  draw <- function(seed, count, ...) {
    withr::local_seed(seed)
    onnx_generate(chat, rep("The", count), chat = FALSE, temperature = 2, ...)
  }
  expect_identical(draw(1, 5, max_tokens = 8), draw(1, 5, max_tokens = 8, batch_size = 2))
  expect_identical(draw(1, 5, max_tokens = 8)[[1]], draw(1, 1, max_tokens = 8))
  expect_false(identical(draw(1, 5, max_tokens = 8), draw(2, 5, max_tokens = 8)))

  shares <- unlist(answers$llama$nucleus)
  drawn <- draw(1, 4000, max_tokens = 1, top_p = 0.8, batch_size = 1000)
  expect_setequal(drawn, names(shares))
  # Four standard errors.
  expect_close(vapply(names(shares), function(text) mean(drawn == text), 1), shares, 0.032)

  before <- withr::with_seed(1, stats::runif(1))
  expect_identical(withr::with_seed(1, c(list(generate(chat, "a")), stats::runif(1))[[2]]), before)
})

test_that("a prompt, an argument or a model that does not suit is named", {
  refused <- function(words, ...) expect_refusal(onnx_generate(chat, ...), "input", words)
  long <- strrep(" river", 95)
  words <- "prompt 2: its 96 tokens leave no room in the model's context of 96"
  refused(words, c("a", long), chat = FALSE)
  refused("at least", strrep(long, 2000))
  refused("no room for a choice of 95", "a", choices = long)
  refused("Unknown role: judge", data.frame(role = "judge", content = "a"))
  refused("no text column `content`", data.frame(role = "user", text = "a"))
  refused("`content` is `NA` in row 2", data.frame(role = "user", content = c("a", NA)))
  refused("system message already", answers$conversation, system = "a")
  refused("`chat` must be", "a", system = "a", chat = FALSE)
  refused("`prompts` must be", 1:3)
  arguments <- list(
    max_tokens = 0, temperature = -1, top_p = 0, stop = "", choices = c("a", "a"), stream = 1,
    chat = NA, system = c("a", "b"), batch_size = 0
  )
  for (name in names(arguments)) {
    do.call(refused, c(sprintf("`%s` must be", name), "a", arguments[name]))
  }

  unfit <- function(model, kind, words, ...) expect_refusal(generate(model, "a", ...), kind, words)
  unfit(onnx_load(onnx_example("bat_tiny")), "input", "not a text decoder")
  unfit(onnx_load(onnx_example("text_tiny")), "input", "not a text decoder")
  half <- onnx_load(file.path(language_folder("t5"), "decoder_model_merged.onnx"))
  unfit(half, "input", "needs its encoder")
  unfit(language_model("t5"), "input", "no chat template", chat = TRUE)
  endless <- "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
  faults <- list(
    "is faulty" = list("chat_template.jinja" = "{% if"),
    "is faulty" = list("chat_template.jinja" = endless),
    "gives no text" = list("chat_template.jinja" = ""),
    "not text in UTF-8" = list("chat_template.jinja" = "caf\xe9"),
    "head size" = list("genai_config.json" = NULL),
    "`eos_token_id` in" = list("generation_config.json" = '{"eos_token_id": "</s>"}'),
    "not a JSON object" = list("tokenizer_config.json" = "{")
  )
  for (index in seq_along(faults)) {
    unfit(altered_language_model("genai", faults[[index]]), "file", names(faults)[[index]])
  }
})

test_that("a suppressed token is never written, and a forced one is read first", {
  yes <- onnx_tokenize(chat, "Yes.", special = FALSE)[[1]][[1]]
  files <- list("generation_config.json" = sprintf('{"bad_words_ids": [[%d]]}', yes))
  expect_false(startsWith(generate(altered_language_model("genai", files), prompts[[7]]), "Y"))

  pair <- language_model("t5")
  ids <- onnx_tokenize(pair, answers$t5$greedy[[2]])[[1]]
  files <- list("generation_config.json" = sprintf('{"forced_bos_token_id": %d}', ids[[1]]))
  found <- generate(altered_language_model("t5", files), prompts[[2]])
  expect_identical(found, onnx_detokenize(pair, ids[-1]))
})

test_that("a model that was saved without its template is not taken to have none", {
  old <- replace(chat, "format", 1L)
  expect_refusal(generate(old, "a"), "model", "Load it again")
  expect_identical(generate(old, "The river", chat = FALSE), answers$llama$plain[[1]])
})

test_that("each step of generation is a run of a trace", {
  trace <- trace_record(onnx_generate(chat, prompts[[1]], max_tokens = 3))
  expect_identical(sum(as.data.frame(trace)$kind == "run"), 3L)
})
