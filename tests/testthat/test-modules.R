texts <- answers_in("text.json")$texts
answers <- answers_in("sentence.json")

embed_in <- function(folder, ...) {
  onnx_embed(onnx_load(file.path(folder, "model.onnx"), device = "cpu"), texts, ...)
}

test_that("modules, prompts and the side of a cut are those of sentence-transformers", {
  folder <- local_pipeline()
  expect_close(embed_in(folder, normalize = FALSE), answers$default, 1e-4)
  expect_close(embed_in(folder), answers$default / sqrt(rowSums(answers$default^2)), 1e-4)
  found <- embed_in(folder, normalize = FALSE, prompt_name = "document", batch_size = 5)
  expect_close(found, answers$document, 1e-4)
  expect_close(embed_in(folder, normalize = FALSE, prompt = "See "), answers$document, 1e-4)
  expect_close(embed_in(folder, normalize = FALSE, prompt = ""), answers$none, 1e-4)
  expect_refusal(embed_in(folder, prompt_name = "other"), "input", "`query`")

  model <- onnx_load(file.path(folder, "model.onnx"))
  unlink(folder, recursive = TRUE)
  expect_identical(is.na(onnx_embed(model, c(NA, "a"))), matrix(c(TRUE, FALSE), 2, 6))
})

test_that("a module that cannot be applied is an error, which `output` gets round", {
  changes <- list(
    list("modules.json", "layer_norm.LayerNorm", "lstm.LSTM", "unsupported", "`LSTM` module"),
    list("modules.json", "2_Dense", "../2_Dense", "file", "leaves the folder"),
    list("modules.json", "2_Dense", "2_Gone", "file", "2_Gone/config.json`, which is missing"),
    list("modules.json", "2_Dense", "4_Dense", "file", "for embeddings of 64 numbers"),
    list("2_Dense/config.json", "Tanh", "Mish", "unsupported", "Mish"),
    list("2_Dense/config.json", "sentence_", "token_", "unsupported", "`token_embedding`")
  )
  for (change in changes) {
    folder <- local_pipeline()
    file <- file.path(folder, change[[1]])
    writeLines(sub(change[[2]], change[[3]], readLines(file, warn = FALSE), fixed = TRUE), file)
    expect_refusal(embed_in(folder), change[[4]], change[[5]])
    expect_identical(ncol(embed_in(folder, output = "last_hidden_state")), 64L)
  }
  folder <- local_pipeline()
  weights <- file.path(folder, "2_Dense", "model.safetensors")
  for (size in c(1000, 20, 0)) {
    writeBin(readBin(weights, "raw", size), weights)
    expect_refusal(embed_in(folder), "file", "cut short")
  }
})

test_that("16-bit weights are those that IEEE 754 and bfloat16 define", {
  bytes <- function(...) writeBin(as.integer(c(...)), raw(), size = 2, endian = "little")
  found <- decode_floats(bytes(0x3c00, 0xc100, 0x0001, 0x7bff, 0xfc00), "F16")
  expect_identical(found, c(1, -2.5, 2^-24, 65504, -Inf))
  expect_identical(decode_floats(bytes(0x3f80, 0xc020), "BF16"), c(1, -2.5))
})
