saved <- function(model) {
  file <- withr::local_tempfile(.local_envir = parent.frame())
  saveRDS(model, file)
  file
}

test_that("a new R session reads a whole model, after its files are gone", {
  folder <- withr::local_tempdir()
  text <- local_example("text_tiny")
  models <- list(
    external = onnx_load(write_external_model(folder)),
    raw = one_node("Neg", x = tensor_of("float")),
    text = onnx_load(text, device = "cpu"),
    table = onnx_load(onnx_example("iris_forest"))
  )
  unlink(c(folder, dirname(text)), recursive = TRUE)
  file <- saved(models)
  use <- function(models) {
    list(
      # Nothing has named the package yet.
      predict(models$table, datasets::iris),
      vulkonnx::onnx_run(models$external, c(1, 2))$y,
      vulkonnx::onnx_run(models$raw, 2)$y,
      vulkonnx::onnx_embed(models$text, "the river")
    )
  }
  environment(use) <- globalenv()
  found <- callr::r(args = list(file, use), function(file, use) {
    models <- readRDS(file)
    list(printed = utils::capture.output(models$raw), used = use(models))
  })
  expect_match(found$printed, "once it is first used here", all = FALSE)
  expect_identical(found$used, use(models))
  expect_identical(found$used[2:3], list(c(3, 10), -2))
})

test_that("a model saved in format 1 still opens", {
  models <- readRDS(test_path("fixtures", "saved-models-1.rds"))
  expect_identical(models$external$format, 1L)
  expect_identical(onnx_run(models$external, c(1, 2))$y, c(3, 10))
  expect_identical(onnx_tokenize(models$external, "The river")[[1]], c(2L, 138L, 126L, 3L))
  flowers <- iris[c(1, 51, 101), ]
  expect_identical(predict(models$table, flowers)$.pred_class, flowers$Species)
  # It can be saved again once it has run.
  expect_identical(readRDS(saved(models))$external$anchor$files$weights.bin, float_bytes(c(3, 5)))
})

test_that("a model saved in format 2 still opens", {
  models <- readRDS(test_path("fixtures", "saved-models-2.rds"))
  expect_identical(models$pair$format, 2L)
  expect_identical(onnx_run(models$external, c(1, 2))$y, c(3, 10))
  expect_identical(onnx_generate(models$pair, "Is a comet alive?"), "No.")
})

test_that("a language model is saved whole, or as the paths of all its files", {
  for (name in c("genai", "t5")) {
    folder <- withr::local_tempdir()
    file.copy(list.files(language_folder(name), full.names = TRUE), folder)
    ask <- function(file) vulkonnx::onnx_generate(readRDS(file), "Is a comet alive?")
    linked <- saved(onnx_load(folder, "cpu", self_contained = FALSE))
    expect_identical(callr::r(ask, list(linked)), "No.")
    whole <- saved(onnx_load(folder, "cpu"))
    unlink(folder, recursive = TRUE)
    expect_identical(callr::r(ask, list(whole)), "No.")
  }
})

test_that("a model in a later format is refused", {
  model <- one_node("Neg", x = tensor_of("float"))
  model$format <- model$format + 1L
  expect_refusal(onnx_run(model, 1), "model", "Update vulkonnx")
  expect_refusal(print(model), "model", "Update vulkonnx")
})

test_that("a model that is not self-contained needs its files as they were", {
  path <- local_example("text_tiny")
  expect_lt(length(serialize(onnx_load(path, self_contained = FALSE), NULL)), file.size(path) / 10)

  folder <- withr::local_tempdir()
  read_back <- function() {
    file <- saved(onnx_load(write_external_model(folder), self_contained = FALSE))
    gc()
    readRDS(file)
  }
  expect_identical(onnx_run(read_back(), c(1, 2))$y, c(3, 10))
  model <- read_back()
  writeBin(float_bytes(c(3, 6)), file.path(folder, "weights.bin"))
  expect_refusal(onnx_run(model, c(1, 2)), "file", "weights.bin` has changed")
  unlink(file.path(folder, "model.onnx"))
  expect_refusal(onnx_run(model, c(1, 2)), "file", "model.onnx` cannot be read")
})

test_that("bfloat16 is used where it is allowed and gains, also after saving", {
  path <- onnx_example("bat_tiny")
  x <- sin(seq_len(3 * 64 * 64))
  exact <- onnx_run(onnx_load(path, device = "cpu"), x)[[1]]

  withr::local_envvar(VULKONNX_SIMD = "baseline")
  plain <- onnx_load(path, device = "cpu", dtype = "bf16")
  expect_equal(onnx_run(plain, x)[[1]], exact, tolerance = 1e-4)
  expect_identical(onnx_device_info(plain)$dtype, "f32")

  withr::local_envvar(VULKONNX_SIMD = "amx-stand-in")
  file <- saved(onnx_load(path, device = "cpu", dtype = "bf16"))
  found <- callr::r(args = list(file, x), function(file, x) {
    model <- readRDS(file)
    list(y = vulkonnx::onnx_run(model, x)[[1]], dtype = vulkonnx::onnx_device_info(model)$dtype)
  })
  expect_identical(found$dtype, "bf16")
  expect_equal(found$y, exact, tolerance = 3e-2)
})
