answers <- answers_in("jobs.json")
texts <- answers$texts
pairs <- data.frame(first = texts, second = rev(texts))
judge <- function(device = "cpu") onnx_load(test_path("fixtures", "jobs", "judge"), device)
shares <- function(...) unname(as.matrix(predict(..., type = "prob", softmax = TRUE)))

test_on_both("texts and pairs get transformers' probabilities", function(device) {
  model <- judge(device)
  expect_close(shares(model, texts), answers$single, 1e-5)
  expect_close(shares(model, pairs), answers$paired, 1e-5)
})

test_that("text columns are found, or picked and ordered by `columns`", {
  model <- judge()
  expect_close(shares(model, data.frame(id = 1:6, text = factor(texts))), answers$single, 1e-5)
  three <- cbind(pairs[2:1], note = "x")
  expect_close(shares(model, three, columns = c("first", "second")), answers$paired, 1e-5)
  expect_close(shares(model, three, columns = 2), answers$single, 1e-5)
  expect_refusal(predict(model, three), "input", "was given 3 columns")
  expect_refusal(predict(model, three, columns = "body"), "input", "not a text column")
})

test_that("a missing text gives a row of NA, whatever the type", {
  model <- judge()
  classes <- c("no", "maybe", "yes")
  expected <- factor(classes[c(NA, which.max(answers$single[1, ]))], classes)
  expect_identical(predict(model, c(NA, texts[[1]]))$.pred_class, expected)
  expect_identical(predict(model, c(NA, NA))$.pred_class, expected[c(1, 1)])
  expect_identical(shares(model, NA), matrix(NA_real_, 1, 3))
  pairs$second[[2]] <- NA
  expect_identical(which(is.na(predict(model, pairs, "raw")$logits[, 1])), 2L)
  expect_close(shares(model, pairs)[-2, ], answers$paired[-2, ], 1e-5)
  expect_identical(nrow(predict(model, pairs[0, ])), 0L)
})

test_that("one long text does not pad the short ones", {
  model <- judge()
  work <- function(texts) sum(as.data.frame(trace_record(predict(model, texts)))$flops)
  expect_equal(work(texts[c(6, rep(1, 20))]), work(texts[[6]]) + work(texts[rep(1, 20)]))
})

test_that("pairs have transformers' ids, types and offsets", {
  model <- judge()
  expected <- answers$tokens
  expect_identical(onnx_tokenize(model, texts, 48, pairs = rev(texts)), expected$input_ids)
  found <- onnx_tokenize(model, texts, 48, pairs = rev(texts), offsets = TRUE)
  for (row in seq_along(texts)) {
    offsets <- expected$offset_mapping[[row]]
    offsets[offsets[, 2] == 0, ] <- NA
    expect_identical(found[[row]]$type_id, expected$token_type_ids[[row]])
    expect_identical(cbind(found[[row]]$start - 1L, found[[row]]$end), offsets)
  }
  tokens <- onnx_tokenize(model, c(a = "Tea, Bo", b = NA), pairs = "hot", offsets = TRUE)
  expect_identical(tokens$a$text, c(NA, 1L, 1L, 1L, 1L, NA, 2L, NA))
  expect_identical(tokens$a$word, c(NA, 1L, 2L, 3L, 3L, NA, 1L, NA))
  expect_identical(tokens$b$id, NA_integer_)
  expect_refusal(onnx_tokenize(model, texts, pairs = c("a", "b")), "input", "`pairs` must be one")
  expect_refusal(onnx_tokenize(model, "a", 3, pairs = "b"), "input", "beside the 3 special")
})

test_that("an output that is not a row of scores points to the raw type", {
  detector <- one_node("Identity", x = tensor_of("float", c(NA, 100, 6)))
  boxes <- array(0, c(2, 100, 6))
  for (type in c("class", "prob")) {
    expect_refusal(predict(detector, boxes, type), "input", "100 x 6 numbers for each row")
  }
  boxes[2, 2, 3] <- 1
  said <- capture_messages(columns <- predict(detector, boxes, batch_size = 1))
  expect_length(said, 1)
  expect_match(said, "type = \"raw\"")
  expect_identical(columns$.pred_9, c(0, 1))
  expect_identical(predict(detector, boxes, "raw")$y, boxes)
})
