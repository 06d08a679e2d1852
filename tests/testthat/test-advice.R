# No test here depends on the clock: each gives the spans of a real trace times of its own.

# The trace in which each leaf takes the microseconds that `time` gives for its row.
retimed <- function(trace, time, pause = 0) {
  spans <- as.data.frame(trace)
  own <- ifelse(spans$kind %in% c("run", "chain"), 0, time(spans))
  walls <- stats::ave(own, spans$run, FUN = sum)
  trace$spans$duration_us <- ifelse(spans$kind == "run", walls, own)
  trace$about <- gsub("\"pause_us\":[0-9.e]+", paste0("\"pause_us\":", pause), trace$about)
  trace
}

taking <- function(micros, condition) {
  condition <- rlang::enquo(condition)
  function(spans) micros * rlang::eval_tidy(condition, spans)
}

expect_first_advice <- function(trace, cause, saving_us) {
  advice <- trace_advice(trace)[1, ]
  testthat::expect_identical(advice$cause, cause)
  testthat::expect_equal(advice$saving_us, saving_us)
}

# The report is wrapped.
report_of <- function(trace) gsub(" +", " ", paste(capture.output(trace), collapse = " "))

text_inputs <- function(counts) {
  mask <- outer(counts, seq_len(max(counts)), ">=") + 0L
  list(input_ids = 5L * mask, attention_mask = mask, token_type_ids = 0L * mask)
}

in_conversion <- taking(100, name == "(inputs)")
in_compiling <- function(spans) {
  is_compile <- spans$name == "(compile)"
  1000 * is_compile / pmax(stats::ave(is_compile + 0, spans$run, FUN = sum), 1)
}

test_that("padding costs its share of a run", {
  model <- onnx_load(onnx_example("text_tiny"), "cpu")
  trace <- retimed(onnx_profile(model, text_inputs(c(20, 2, 2, 6)), runs = 2), in_conversion)
  expect_first_advice(trace, "padding", 200 * 50 / 80)
  expect_match(report_of(trace), "What to try [*] Padding is 62% of the tokens")
})

test_that("calls of one row cost the time between them, unless that is the caller's work", {
  model <- linear(diag(2))
  onnx_run(model, c(1, 2))
  trace <- trace_record(for (row in 1:10) onnx_run(model, c(1, row)))
  converting <- taking(10, kind == "convert")
  expect_first_advice(retimed(trace, converting, pause = 300), "one row", 9 * 300 + 10 * 20)
  expect_first_advice(retimed(trace, converting, pause = 1e6), "one row", 10 * 20)
  fixed <- linear(diag(2), rows = 1)
  trace <- trace_record(for (row in 1:10) onnx_run(fixed, c(1, row)))
  expect_identical(nrow(trace_advice(retimed(trace, converting, pause = 300))), 0L)
})

test_that("compiling is put down to new shapes, to loading again, or to the first run", {
  model <- linear(diag(2))
  trace <- trace_record(for (rows in 2:5) onnx_run(model, matrix(1, rows, 2)))
  expect_first_advice(retimed(trace, in_compiling), "shapes", 3000)
  trace <- trace_record(for (run in 1:4) onnx_run(linear(diag(2)), diag(2)))
  expect_first_advice(retimed(trace, in_compiling), "loading", 3000)
  trace <- trace_record(onnx_run(linear(diag(2)), diag(2)))
  expect_first_advice(retimed(trace, in_compiling), "first run", 1000)
  expect_match(report_of(onnx_profile(linear(diag(2)), diag(2))), "after a first run of")
})

test_that("outputs that come back through R are noticed, and kept ones are not", {
  circle <- function(keep) {
    x <- odd_input
    flip <- one_node("Neg", x = tensor_of("float", c(32, 32)))
    retimed(trace_record(for (run in 1:5) x <- onnx_run(flip, x, keep = keep)$y), in_conversion)
  }
  expect_first_advice(circle(NULL), "keep", 400)
  expect_identical(nrow(trace_advice(circle("y"))), 0L)
})

test_that("a step that left the device is charged with the transfers round it", {
  need_vulkan()
  nodes <- list(node("Neg", "x", "a"), node("Unique", "a", "b"), node("Tanh", "b", "y"))
  inputs <- list(x = tensor_of("float", 9))
  model <- onnx_load(model_bytes(nodes, inputs), "vulkan")
  trace <- onnx_profile(model, 1:9, runs = 1)
  # Its data comes down, and goes up again with the places to keep. The other transfers would stay.
  time <- taking(100, op == "Unique" | kind %in% c("upload", "download") & worker == "host")
  trace <- retimed(trace, time)
  expect_first_advice(trace, "host", 100 + 3 * 100)
  expect_match(report_of(trace), "Unique fell back to the host")
})

test_that("a fused step is named for its work, not for a small node in it", {
  ops_of <- function(nodes) {
    inputs <- list(x = tensor_of("float", c(32, 32)))
    model <- onnx_load(model_bytes(nodes, inputs, weights = list(weight("two", 1, 2))), "cpu")
    trace <- onnx_profile(model, odd_input, runs = 1)
    subset(leaves_of(trace), kind == "compute")$op
  }
  gelu <- list(
    node("Div", c("x", "two"), "a"), node("Erf", "a", "b"), node("Mul", c("x", "b"), "y")
  )
  expect_identical(ops_of(gelu), "Erf+Div+Mul")
  attention <- list(
    node("MatMul", c("x", "x"), "a"), node("Div", c("a", "two"), "b"), node("Softmax", "b", "c"),
    node("MatMul", c("c", "x"), "y")
  )
  expect_identical(ops_of(attention), "Attention")
  bert <- onnx_load(onnx_example("text_tiny"), "cpu")
  expect_false("Div" %in% summary(onnx_profile(bert, text_inputs(9), runs = 1))$op)
})

test_that("more threads than cores cost what a probe of both counts shows", {
  model <- onnx_load(onnx_example("bat_tiny"), "cpu", n_threads = engine_cores() + 1)
  trace <- retimed(onnx_profile(model, bat_input, runs = 1), taking(10, kind == "compute"))
  trace$about <- sub("\"slowdown\":[0-9.e]+", "\"slowdown\":4", trace$about)
  expect_first_advice(trace, "threads", 0.75 * sum(leaves_of(trace)$duration_us))
})

test_that("generation is parted into the prompt and the tokens, however many those are", {
  model <- language_model("genai")
  generate <- function() onnx_generate(model, "The river", max_tokens = 9, chat = FALSE)
  trace <- retimed(trace_record(generate()), taking(1000, name == "(inputs)"))
  expect_identical(subset(as.data.frame(trace), kind == "run")$stage, c("prompt", rep("token", 8)))
  prompt <- length(onnx_tokenize(model, "The river")[[1]])
  expect_match(report_of(trace), sprintf("Prompt %d tokens in 1.00 ms", prompt))
  expect_match(report_of(trace), "Tokens 8 tokens in 8.00 ms, 1000 a second. .* memory allows")
  few <- trace_record(generate(), max_steps = nrow(leaves_of(trace)) %/% 2)
  expect_identical(unique(as.data.frame(few)$stage), c("prompt", "token"))
})
