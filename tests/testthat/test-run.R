# From onnxruntime, as tools/fixtures/bat_tiny.py prints them.
bat_logits <- c(
  -0.6732283, 0.3483829, 0.1370180, 1.0927024, -0.6418343,
  -0.1496309, 0.7439457, 1.0205399, -0.4851803, -1.4026574
)

test_on_both("bat_tiny gives onnxruntime's answer", function(device) {
  for (optimize in c(TRUE, FALSE)) {
    model <- onnx_load(onnx_example("bat_tiny"), device = device, optimize = optimize)
    expected <- list(logits = matrix(bat_logits, 1))
    expect_equal(onnx_run(model, bat_input), expected, tolerance = 1e-4)
    image <- aperm(array(bat_input, c(64, 64, 3, 1)))
    expect_equal(onnx_run(model, list(x = image)), expected, tolerance = 1e-4)
  }
})

test_on_both("any tensor can be an output, and each run may bring a new size", function(device) {
  nodes <- list(node("Neg", "x", "inner"), node("Relu", "inner", "y"))
  model <- onnx_load(model_bytes(nodes, list(x = tensor_of("float"))), device = device)
  for (size in c(3, 1000, 0, 3)) {
    x <- seq_len(size) - 2
    expect_equal(onnx_run(model, x, outputs = c("y", "inner")), list(y = pmax(-x, 0), inner = -x))
  }
  expect_refusal(onnx_run(model, 1, outputs = "absent"), "input", "no tensor `absent`")
})

test_that("inputs with wrong names or shapes are refused, and the model still runs", {
  model <- one_node("Add", a = tensor_of("float"), b = tensor_of("float"))
  expect_refusal(onnx_run(model, list(a = 1)), "input", "input `b` is missing")
  expect_refusal(onnx_run(model, list(a = 1, b = 1, c = 1)), "input", "no input `c`")
  expect_refusal(onnx_run(model, list(a = 1, a = 1, b = 1)), "input", "`a` is given twice")
  expect_refusal(onnx_run(model, list(1, 2)), "input", "The model takes `a`, `b`")
  expect_refusal(onnx_run(model, 1), "input", "a name for each input")
  expect_refusal(onnx_run(model, list(a = 1:2, b = 1:3)), "input", "`n` is 2 in `a` and 3 in `b`")
  expect_refusal(onnx_run(model, list(a = 1, b = 1), layout = "wide"), "input", "`layout` must")
  expect_identical(onnx_run(model, list(a = 1, b = 2)), list(y = 3))

  bat <- onnx_load(onnx_example("bat_tiny"), device = "cpu")
  expect_refusal(onnx_run(bat, array(0, c(1, 64, 64, 3))), "input", "channels seem to come last")
  expect_refusal(onnx_run(bat, array(0, c(3, 64, 64))), "input", "expects 1 x 3 x 64 x 64")
})

test_that("a run leaves R's random numbers alone", {
  model <- one_node("Relu", x = tensor_of("float"))
  withr::local_seed(1)
  before <- .Random.seed
  onnx_run(model, 1)
  expect_identical(.Random.seed, before)
})

test_on_both("random operators follow set.seed()", function(device) {
  model <- one_node("RandomNormalLike", x = tensor_of("float"), device = device)
  draw <- function(seed) withr::with_seed(seed, onnx_run(model, double(2000))$y)
  expect_identical(draw(1), draw(1))
  expect_lt(abs(cor(draw(1), draw(2))), 0.1)
  expect_gt(ks.test(draw(1), "pnorm")$p.value, 0.001)
})

test_on_both("the plan counts work, and follows the latest run", function(device) {
  model <- one_node(
    "MatMul",
    a = tensor_of("float", c(NA, 3)), b = tensor_of("float", c(3, 5)), device = device
  )
  product <- function(plan) plan[plan$kind == "compute", ]
  expect_identical(product(onnx_plan(model))$shape, list(c(1L, 5L)))
  onnx_run(model, list(a = 1:12, b = 1:15))
  expect_identical(product(onnx_plan(model, list(a = 1:6, b = 1:15)))$flops, 2 * 2 * 3 * 5)
  step <- product(onnx_plan(model))
  expect_identical(step$flops, 2 * 4 * 3 * 5)
  expect_identical(step$bytes, 4 * (12 + 15 + 20))
  expect_identical(step$nodes, list("y"))
  expect_identical(step$device, device)
  expect_identical(onnx_device_info(model)$cpu_ops, as.integer(device == "cpu"))
})

test_that("work that leaves the GPU is reported", {
  need_vulkan()
  bat <- onnx_device_info(onnx_load(onnx_example("bat_tiny"), device = "vulkan"))
  expect_identical(c(bat$cpu_ops, bat$n_splits, bat$n_backends), c(0L, 1L, 1L))

  model <- one_node("Exp", x = tensor_of("double"), device = "vulkan")
  expect_equal(onnx_run(model, 1)$y, exp(1), tolerance = 1e-15)
  expect_identical(onnx_device_info(model)$cpu_only_ops, c(Exp = 1L))
})

test_that("an argument that is left out is named", {
  expect_refusal(onnx_load(), "input", "`path` is missing")
  expect_refusal(onnx_run(), "input", "`model` is missing")
  expect_refusal(onnx_run(linear(diag(2))), "input", "`inputs` is missing")
})
