# Writes models with the kinds of shader that no bundled model has.
#   Rscript tools/platforms/metal_models.R FOLDER

source("tests/testthat/helper-models.R")
folder <- commandArgs(trailingOnly = TRUE)[[1]]

# Dot products of bytes.
zero_bytes <- c(fields(1, c(384, 384)), field(2, type_codes[["int8"]]), field(9, raw(384 * 384)))
product <- model_bytes(
  list(node("MatMulInteger", c("x", "w"), "y")), list(x = tensor_of("uint8", c(128, 384))),
  weights = list(c(zero_bytes, field(8, "w")))
)
writeBin(product, file.path(folder, "product.onnx"))

# An array of structs in threadgroup memory.
greatest <- model_bytes(
  list(node("ArgMax", "x", "y", axis = 1)), list(x = tensor_of("float", c(4, 1000)))
)
writeBin(greatest, file.path(folder, "greatest.onnx"))
