answers <- answers_in("jobs.json")
texts <- answers$texts
example_model <- function(name, device = "cpu") onnx_load(onnx_example(name), device)

expect_spans <- function(found, expected) {
  testthat::expect_named(found, c("row", "label", "text", "start", "end", "score"))
  places <- c("row", "label", "start", "end")
  testthat::expect_identical(found[places], expected[places])
  testthat::expect_identical(found$text, substring(texts[found$row], found$start, found$end))
  testthat::expect_lt(max(abs(found$score - expected$score)), 1e-4)
}

test_on_both("entities are those of transformers, also across windows", function(device) {
  expect_spans(onnx_spans(example_model("names_tiny", device), texts), answers$entities)
})

test_on_both("answers are those of transformers, also across windows", function(device) {
  found <- onnx_spans(example_model("answers_tiny", device), texts, rep(c("Who?", "Where?"), 3))
  expect_spans(found, answers$answers)
})

test_that("missing and empty texts have no entities, and answers of NA", {
  odd <- c(NA, "", texts[[1]], " ")
  tagger <- example_model("names_tiny")
  expect_identical(onnx_spans(tagger, odd)$row, c(3L, 3L))
  expect_identical(onnx_spans(tagger, character()), onnx_spans(tagger, odd)[0, ])
  reader <- example_model("answers_tiny")
  expect_identical(onnx_spans(reader, odd, "Who?")$text, c(NA, NA, "Ada", NA))
  expect_identical(onnx_spans(reader, texts[1:2], NA)$row, 1:2)
  latin <- iconv("Zo\u00eb had tea at Fiji.", "UTF-8", "latin1")
  expect_identical(onnx_spans(tagger, latin)$text, c("Zo\u00eb", "Fiji"))
})

test_that("a model of the wrong kind is refused with the cause", {
  tagger <- example_model("names_tiny")
  reader <- example_model("answers_tiny")
  judge <- onnx_load(test_path("fixtures", "jobs", "judge"))
  expect_refusal(onnx_spans(reader, "a"), "input", "Give a `question`")
  expect_refusal(onnx_spans(tagger, "a", "Who?"), "input", "answers no questions")
  expect_refusal(onnx_spans(judge, "a"), "input", "not for each token")
  expect_refusal(onnx_spans(example_model("text_tiny"), "a"), "input", "not a token classifier")
  expect_refusal(onnx_spans(example_model("bat_tiny"), "a"), "input", "no input `input_ids`")
  expect_refusal(onnx_spans(reader, "a", strrep("tea ", 30)), "input", "Question 1 has 33 tokens")
  expect_refusal(predict(tagger, "a"), "input", "onnx_spans()")
  expect_refusal(predict(reader, "a"), "input", "onnx_spans()")
})
