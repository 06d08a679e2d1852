test_that("a file that is no model is named for what it is", {
  path <- withr::local_tempfile(fileext = ".onnx")
  expect_refusal(onnx_load(path), "file", "cannot read")
  expect_refusal(onnx_load(tempdir()), "file", "inside the folder")
  writeBin(raw(), path)
  expect_refusal(onnx_load(path), "file", "is empty")
  writeBin(readBin(onnx_example("bat_tiny"), "raw", 5000), path)
  expect_refusal(onnx_load(path), "file", "cut short")
  writeLines("height,weight", path)
  expect_refusal(onnx_load(path), "file", "is not an ONNX model")
})

test_that("any path works, and the file may go after loading", {
  skip_if_not(l10n_info()[["UTF-8"]])
  path <- file.path(withr::local_tempdir(), "my m\u00f6del 100%s {x}.onnx")
  writeBin(model_bytes(list(node("Neg", "x", "y")), list(x = tensor_of("float"))), path)
  model <- onnx_load(path, device = "cpu")
  unlink(path)
  expect_identical(onnx_run(model, 2), list(y = -2))
  expect_refusal(onnx_load(path), "file", basename(path))
})

test_that("all unsupported operators are named at once", {
  nodes <- list(node("Frob", "x", "a"), node("Twiddle", "a", "y"))
  bytes <- model_bytes(nodes, list(x = tensor_of("float")))
  expect_refusal(onnx_load(bytes), "unsupported", "`Frob` of ai.onnx, operator `Twiddle`")
})

test_that("arguments are checked", {
  path <- onnx_example("bat_tiny")
  expect_refusal(onnx_load(c(path, path)), "input", "`path` must be")
  expect_refusal(onnx_load(path, device = "cuda"), "device", "`cuda` is not a device")
  expect_refusal(onnx_load(path, device = "vulkan:99"), "device", "Vulkan")
  expect_refusal(onnx_load(path, n_threads = 0), "input", "`n_threads` must be")
  expect_refusal(onnx_load(path, dtype = "f8"), "input", "`dtype` must be")
  expect_refusal(onnx_load(path, optimize = NA), "input", "`optimize` must be")
  expect_refusal(onnx_load(path, input_shapes = list(1)), "input", "`input_shapes` must be")
  expect_refusal(onnx_load(path, input_shapes = list(z = 1)), "input", "no input `z`")
  expect_refusal(onnx_load(path, input_shapes = list(x = 1:2)), "input", "has shape 1 x 2")
  expect_refusal(onnx_example("absent"), "file", "bat_tiny")
  expect_refusal(onnx_inputs(path), "input", "`model` must be")
})

test_that("a model describes itself", {
  model <- one_node("Relu", x = tensor_of("float", c(NA, 3)))
  expect_identical(onnx_inputs(model), list(x = c(NA, 3L)))
  expect_identical(onnx_summary(model), list(
    ir_version = 10L, opset_version = 21L, producer = "", graph_name = "test", n_nodes = 1L,
    n_initializers = 0L, ops = "Relu"
  ))
  expect_output(print(model), "input   x: float32 [n x 3]", fixed = TRUE)
  expect_identical(onnx_outputs(onnx_load(onnx_example("bat_tiny"))), list(logits = c(1L, 10L)))
})

test_that("a model that was serialised says so, and does not crash", {
  model <- unserialize(serialize(one_node("Relu", x = tensor_of("float")), NULL))
  expect_refusal(onnx_run(model, 1), "model", "another R session")
})
