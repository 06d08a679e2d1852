test_that("batches that overlap on Vulkan keep their order", {
  need_vulkan()
  weights <- matrix(sin(1:12), 4)
  rows <- matrix(cos(1:92), 23)
  found <- predict(linear(weights, device = "vulkan"), rows, type = "raw", batch_size = 4)
  expect_close(found[[1]], rows %*% weights, 1e-5)

  texts <- c("a cat", NA, "the dog sat on the mat", "", "cats and dogs", "one", "two birds")
  embed <- function(device, size) {
    onnx_embed(onnx_load(onnx_example("text_tiny"), device = device), texts, batch_size = size)
  }
  expect_equal(embed("vulkan", 2), embed("cpu", 32), tolerance = 1e-4)
})

test_that("a model runs again after an error left a batch under way", {
  need_vulkan()
  model <- linear(diag(2), device = "vulkan")
  pairs <- function(x) if (5 %in% x) stop("no fives") else cbind(x, -x)
  run <- function(x) predict(model, x, type = "raw", batch_size = 2, preprocess = pairs)[[1]]
  expect_error(run(1:8), "no fives")
  expect_close(run(6:11), cbind(6:11, -(6:11)), 1e-6)
})

test_that("the precision that was used is reported", {
  need_vulkan()
  used <- function(device, dtype) {
    onnx_device_info(onnx_load(onnx_example("bat_tiny"), device = device, dtype = dtype))$dtype
  }
  expect_identical(c(used("vulkan", "f16"), used("vulkan", "f32")), c("f16", "f32"))
  expect_identical(used("cpu", "f16"), "f32")
})
