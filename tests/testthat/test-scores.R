logits <- c(-3, -0.1, 0.1, 3)
levels <- c("no", "yes")
classes <- factor(c("no", "no", "yes", "yes"))

test_that("a probability stays one through the steps that follow it", {
  tails <- list(
    indexed = list(node("Cast", "zero", "i", to = 7), node("Gather", c("p", "i"), "y", axis = 1)),
    clamped = list(node("Clip", c("p", "step", "one"), "y")),
    quantised = list(
      node("QuantizeLinear", c("p", "step"), "q"), node("DequantizeLinear", c("q", "step"), "y")
    ),
    fused = list(contrib_node("FusedGemm", c("x", "w"), "y", activation = "Sigmoid")),
    averaged = list(node("Add", c("p", "p"), "two"), node("Mul", c("two", "half"), "y")),
    weighted = list(
      node("Concat", c("p", "p"), "two", axis = 1), node("MatMul", c("two", "shares"), "y")
    ),
    complement = list(
      node("Neg", "s", "n"), node("Sigmoid", "n", "q"), node("Sub", c("one", "q"), "y")
    ),
    spelled = list(
      node("Neg", "s", "n"), node("Exp", "n", "e"), node("Add", c("e", "one"), "d"),
      node("Div", c("one", "d"), "y")
    )
  )
  for (name in names(tails)) {
    model <- scorer(tails[[name]])
    expect_identical(predict(model, logits, levels = levels)$.pred_class, classes, label = name)
    expect_close(predict(model, logits, "prob", levels = levels)$.pred_yes, plogis(logits), 1 / 255)
  }
})

test_that("a logit out of a linear layer needs no other row to show it", {
  tails <- list(
    list(node("Add", c("s", "zero"), "y")),
    list(node("Sub", c("p", "half"), "hidden"), node("MatMul", c("hidden", "w"), "y"))
  )
  for (tail in tails) {
    expect_identical(predict(scorer(tail), 0.1, levels = levels)$.pred_class, classes[3])
  }
})

test_that("a score that the graph does not explain is shown by any row, or by the caller", {
  model <- one_node("Identity", x = tensor_of("float", c(NA, 1)))
  classify <- function(x, ...) predict(model, x, levels = levels, ...)$.pred_class
  expect_identical(classify(logits, batch_size = 1), classes)
  expect_identical(classify(c(0, 0.9)), classes[2:3])
  expect_refusal(classify(plogis(logits)), "input", "`scores = \"probabilities\"`")
  expect_identical(classify(plogis(logits), scores = "probabilities"), classes)
  expect_identical(classify(0.1, scores = "logits"), classes[3])
  expect_identical(classify(0.1, softmax = TRUE), classes[3])
  expect_refusal(classify(logits, scores = "probabilities"), "input", "-3, which is not a prob")
  share <- function(...) predict(model, 0.25, "prob", levels = levels, ...)$.pred_yes
  expect_refusal(share(), "input", "`scores = \"probabilities\"`")
  expect_identical(share(scores = "probabilities"), 0.25)
  expect_equal(share(scores = "logits"), plogis(0.25))
})

test_that("a percentage or a log-probability is not read as a logit", {
  for (last in list(node("Mul", c("p", "hundred"), "y"), node("Log", "p", "y"))) {
    expect_refusal(predict(scorer(list(last)), logits, levels = levels), "input", "its sign")
  }
})

test_that("no row moves another through a dynamic quantiser", {
  rounded <- function(from, to) {
    list(
      node("DynamicQuantizeLinear", from, c("codes", "scale", "point")),
      node("DequantizeLinear", c("codes", "scale", "point"), to)
    )
  }
  # Each row of positive numbers is rounded to 255ths of its own greatest.
  in_steps <- function(row) round(row / max(row) * 255) * max(row) / 255
  x <- rbind(c(0.3, 1.1), c(700, 2000), c(5, 0.7))
  for (rows in c(NA, 2)) {
    model <- onnx_load(model_bytes(rounded("x", "y"), list(x = tensor_of("float", c(rows, 2)))))
    expect_close(as.matrix(predict(model, x)), t(apply(x, 1, in_steps)), 1e-3)
  }

  path <- local_example("text_tiny")
  # The padding would have the greatest value.
  nodes <- c(
    list(node("Cast", "input_ids", "ids", to = 1), node("Sub", c("w", "ids"), "x")),
    rounded("x", "y"),
    list(node("Cast", "last", "axis", to = 7), node("Unsqueeze", c("y", "axis"), "states"))
  )
  tokens <- tensor_of("int64", c(NA, NA))
  inputs <- list(input_ids = tokens, attention_mask = tokens)
  weights <- list(weight("w", 1, 201), weight("last", 1, 2))
  writeBin(model_bytes(nodes, inputs, "states", weights), path)
  text <- answers_in("text.json")
  expected <- vapply(text$ids[1:3], function(ids) mean(in_steps(201 - ids)), 1)
  expect_close(onnx_embed(onnx_load(path), text$texts[1:3], normalize = FALSE), expected, 1e-3)
})
