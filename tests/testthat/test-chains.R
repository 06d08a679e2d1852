# Eight towers of small layers on one input, whose answers are summed.
towers <- withr::with_seed(1, {
  nodes <- list()
  weights <- list()
  for (tower in 1:8) {
    last <- "x"
    for (layer in 1:12) {
      name <- sprintf("t%d_%d", tower, layer)
      weights <- c(weights, list(weight(paste0("w", name), c(64, 64), rnorm(64^2, sd = 1 / 8))))
      product <- node("MatMul", c(last, paste0("w", name)), paste0("p", name))
      nodes <- c(nodes, list(product, node("Tanh", paste0("p", name), name)))
      last <- name
    }
  }
  nodes <- c(nodes, list(node("Sum", sprintf("t%d_12", 1:8), "y")))
  model_bytes(nodes, list(x = tensor_of("float", c(24, 64))), weights = weights)
})

x <- matrix(sin(1:(24 * 64)), 24)

test_that("chains give the answer of one thread", {
  answers <- lapply(c(1, 2, 7), function(n) onnx_run(onnx_load(towers, "cpu", n_threads = n), x))
  expect_identical(answers[[2]], answers[[1]])
  expect_identical(answers[[3]], answers[[1]])
})

test_that("a trace shows chains on their workers, and keeps them in files", {
  model <- onnx_load(towers, "cpu", n_threads = 2)
  # A worker that the system runs late takes no chain, so there are many runs.
  trace <- onnx_profile(model, x, runs = 300)
  leaves <- leaves_of(trace)
  expect_setequal(leaves$worker, c("host", "thread 1"))
  expect_true(all(table(leaves$run[leaves$kind == "compute"]) == nrow(onnx_plan(model))))

  for (own in split(leaves, leaves$worker)) {
    expect_true(all(diff(own$start_us) >= utils::head(own$duration_us, -1)))
  }
  spans <- as.data.frame(trace)
  expect_identical(spans$worker[match(leaves$parent, spans$span)], leaves$worker)

  for (format in c("chrome", "starpu")) {
    path <- file.path(withr::local_tempdir(), "trace")
    trace_write(trace, path, format)
    expect_equal(as.data.frame(trace_read(path)), spans)
  }
})
