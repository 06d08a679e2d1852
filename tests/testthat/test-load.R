test_that("a file that is no model is named for what it is", {
  path <- withr::local_tempfile(fileext = ".onnx")
  expect_refusal(onnx_load(path), "file", "cannot read")
  expect_refusal(onnx_load(withr::local_tempdir()), "file", "has no `.onnx` file")
  writeBin(raw(), path)
  expect_refusal(onnx_load(path), "file", "is empty")
  writeBin(readBin(onnx_example("bat_tiny"), "raw", 5000), path)
  expect_refusal(onnx_load(path), "file", "cut short")
  impostors <- list(
    "is not an ONNX model" = charToRaw("height,weight\n"),
    "Git LFS pointer" = charToRaw("version https://git-lfs.github.com/spec/v1\noid sha256:0a\n"),
    "web page" = charToRaw("\n<!DOCTYPE html><title>404</title>"),
    "web page" = charToRaw("\ufeff<html></html>"),
    "JSON" = charToRaw('{"error": "Entry not found"}'),
    "safetensors" = c(as.raw(c(9, rep(0, 7))), charToRaw('{"a": {}}')),
    "GGUF" = charToRaw("GGUF\003"),
    "HDF5" = c(as.raw(0x89), charToRaw("HDF\r\n")),
    "torch.onnx.export()" = as.raw(c(0x50, 0x4b, 3, 4, 0)),
    "pickle" = as.raw(c(0x80, 2, 0x8a, 10))
  )
  for (index in seq_along(impostors)) {
    writeBin(impostors[[index]], path)
    expect_refusal(onnx_load(path), "file", names(impostors)[[index]])
  }
  saveRDS(1, path)
  expect_refusal(onnx_load(path), "file", "readRDS()")
})

test_that("external data comes from beside the model, and may then be overwritten", {
  folder <- withr::local_tempdir()
  path <- write_external_model(folder)
  models <- lapply(c(TRUE, FALSE), function(flag) onnx_load(path, self_contained = flag))
  data <- file.path(folder, "weights.bin")
  writeBin(raw(4), data)
  expect_refusal(onnx_load(path), "file", "`weights.bin`: the file is cut short")
  unlink(data)
  expect_refusal(onnx_load(path), "file", data)
  expect_refusal(onnx_load(readBin(path, "raw", 999)), "file", "from its path")
  writeBin(raw(), path)
  for (model in models) {
    expect_identical(onnx_run(model, c(1, 2))$y, c(3, 10))
  }
  for (location in c("../weights.bin", data)) {
    expect_refusal(onnx_load(write_external_model(folder, location)), "file", "outside")
  }
})

test_that("a path may start with a tilde", {
  skip_on_os("windows")
  home <- withr::local_tempdir()
  write_external_model(file.path(home, "my models"))
  run <- function() vulkonnx::onnx_run(vulkonnx::onnx_load("~/my models/model.onnx"), c(1, 2))$y
  expect_identical(callr::r(run, env = c(callr::rcmd_safe_env(), HOME = home)), c(3, 10))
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
  expect_output(print(onnx_load(onnx_example("iris_forest"))), "5 nodes, 14.5 kB")
  expect_identical(onnx_outputs(onnx_load(onnx_example("bat_tiny"))), list(logits = c(1L, 10L)))
})

test_that("a folder gives its one model, or its encoder with its merged decoder", {
  folder <- withr::local_tempdir()
  write_external_model(file.path(folder, "onnx"))
  file.create(file.path(folder, "onnx", "._model.onnx"))
  expect_identical(onnx_run(onnx_load(folder), c(1, 2))$y, c(3, 10))
  file.create(file.path(folder, "onnx", "model_q4.onnx"))
  expect_refusal(onnx_load(folder), "file", "`onnx/model.onnx`, `onnx/model_q4.onnx`")

  files <- file.path(language_folder("t5"), c("encoder_model.onnx", "decoder_model_merged.onnx"))
  file.copy(files, folder)
  file.create(file.path(folder, c("decoder_model.onnx", "decoder_with_past_model.onnx")))
  for (pair in list(onnx_load(folder), onnx_load(files))) {
    expect_named(onnx_outputs(pair$encoder), "last_hidden_state")
    expect_identical(names(onnx_outputs(pair))[[1]], "logits")
  }
  file.create(file.path(folder, c("encoder_model_q4.onnx", "decoder_model_merged_q4.onnx")))
  expect_refusal(onnx_load(folder), "file", "several models")
  expect_refusal(onnx_load(rev(files)), "input", "`c(encoder, decoder)`")
  expect_refusal(onnx_load(files[c(1, 2, 2)]), "input", "`path` must be")
})

test_that("a decoder's cache prints on one line", {
  printed <- utils::capture.output(language_model("genai"))
  expect_match(printed, "past_key_values.0.key to past_key_values.1.value .4.: ", all = FALSE)
  expect_length(printed, 8)
  expect_lt(length(utils::capture.output(language_model("t5"))), 15)
})
