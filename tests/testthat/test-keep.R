axis_1 <- field(5, c(field(1, "axis"), field(3, 1), field(20, 2)))
appender <- model_bytes(
  list(c(node("Concat", c("past", "new"), "present"), axis_1)),
  inputs = list(past = tensor_of("float", c(2, NA)), new = tensor_of("float", c(2, 1))),
  outputs = list(present = tensor_of("float", c(2, NA)))
)

test_on_both("a kept output goes round, and earlier handles stay whole", function(device) {
  model <- onnx_load(appender, device = device)
  caches <- list(matrix(0, 2, 0))
  for (step in 1:4) {
    inputs <- list(past = caches[[step]], new = c(step, -step))
    caches[[step + 1]] <- onnx_run(model, inputs, keep = "present")$present
  }
  expect_s3_class(caches[[5]], "vulkonnx_tensor")
  expect_identical(dim(caches[[5]]), c(2L, 4L))
  expect_output(print(caches[[5]]), "float32 [2 x 4]", fixed = TRUE)
  expect_identical(as.array(caches[[5]]), rbind(c(1, 2, 3, 4), -c(1, 2, 3, 4)))

  other <- onnx_load(appender, device = "cpu")
  present <- onnx_run(other, list(past = caches[[3]], new = c(7, 8)))$present
  expect_identical(present, rbind(c(1, 2, 7), c(-1, -2, 8)))
})

test_that("a handle that does not fit, or is from another process, is refused", {
  model <- onnx_load(appender, device = "cpu")
  inputs <- list(past = matrix(0, 2, 2), new = c(1, 2))
  kept <- onnx_run(model, inputs, keep = "present")$present
  refusal <- "vulkonnx_error_input"
  expect_error(onnx_run(model, list(past = kept, new = kept)), "2 x 3", class = refusal)
  expect_error(onnx_run(model, inputs, keep = "past"), "not among the outputs", class = refusal)
  expect_error(onnx_run(model, inputs, keep = 1), "names of outputs", class = refusal)
  stale <- unserialize(serialize(kept, NULL))
  expect_error(as.array(stale), "another R process", class = refusal)
  expect_error(onnx_run(model, list(past = stale, new = 1:2)), "`past`", class = refusal)
})

test_that("tuning keeps the answer, and stores its winners", {
  withr::local_envvar(VULKONNX_CACHE_DIR = withr::local_tempdir())
  bytes <- model_bytes(
    list(node("MatMul", c("x", "w"), "y")),
    inputs = list(x = tensor_of("float", c(1, 2))), outputs = list(y = tensor_of("float", c(1, 2))),
    weights = list(weight("w", c(2, 2), 1:4))
  )
  expect_identical(nrow(onnx_tune(onnx_load(bytes, device = "cpu"), c(1, 10))), 0L)
  need_vulkan()
  tuned <- onnx_tune(onnx_load(bytes, device = "vulkan"), c(1, 10))
  expect_match(tuned$label, "^MUL_MAT")
  expect_lte(tuned$winner_us, tuned$rule_us)
  expect_length(list.files(Sys.getenv("VULKONNX_CACHE_DIR"), "^tuned"), 1)

  later <- onnx_load(bytes, device = "vulkan", dtype = "f32")
  expect_identical(onnx_run(later, c(1, 10))$y, rbind(c(31, 42)))
  expect_true(tuned$winner %in% onnx_plan(later)$variant)
  halves <- onnx_load(bytes, device = "vulkan", dtype = "f16")
  expect_identical(onnx_run(halves, c(1, 10))$y, rbind(c(31, 42)))
  expect_match(onnx_plan(halves)$variant, "halves", all = FALSE)
})
