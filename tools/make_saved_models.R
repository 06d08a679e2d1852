# Saves models in the installed package's format, for every later version to open. Run it from the
# root once for each new format, and keep the older files.

library(vulkonnx)
source("tests/testthat/helper-models.R")
fixtures <- normalizePath("tests/testthat/fixtures")
invisible(file.copy(file.path(fixtures, "language", "t5"), tempdir(), recursive = TRUE))
# A model remembers the name of its tokenizer's file, so the paths are relative.
setwd(tempdir())
invisible(file.copy(file.path(dirname(onnx_example("text_tiny")), "tokenizer.json"), "."))
models <- list(
  external = onnx_load(write_external_model(".")),
  table = onnx_load(onnx_example("iris_forest")),
  pair = onnx_load("t5")
)
saveRDS(models, file.path(fixtures, sprintf("saved-models-%d.rds", models$table$format)))
