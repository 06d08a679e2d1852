test_on_both("an array's indices mean the same in R and in ONNX", function(device) {
  a <- matrix(as.double(1:6), 2)
  b <- matrix(as.double(1:12), 3)
  matrices <- tensor_of("float", c(NA, NA))
  model <- one_node("MatMul", a = matrices, b = matrices, device = device)
  expect_identical(onnx_run(model, list(b = b, a = a))$y, a %*% b)
  expect_identical(onnx_run(model, list(a = a, b = b), layout = "flat")$y, c(t(a %*% b)))
})

test_that("arrays of awkward shapes keep their order", {
  shapes <- list(
    c(2, 3, 4), c(1, 17, 1, 33), c(70, 3, 130), c(40000, 2), c(0, 3),
    c(21, 45, 67), c(3, 5, 2, 7, 9, 4)
  )
  for (shape in shapes) {
    x <- array(as.double(seq_len(prod(shape))), shape)
    type <- tensor_of("float", rep(NA, length(shape)))
    expect_identical(round_trip(x, type), x)
    expect_identical(round_trip(x, type, layout = "flat"), c(aperm(x)))
  }
})

test_that("a plain vector is row-major, and one free axis is inferred", {
  expect_identical(round_trip(1:6, tensor_of("int32", c(NA, 3))), matrix(1:6, 2, byrow = TRUE))
  expect_identical(round_trip(2.5, tensor_of("float", NULL)), 2.5)
  expect_refusal(round_trip(1:7, tensor_of("int32", c(NA, 3))), "input", "has 7 values")
  expect_refusal(round_trip(1:3, tensor_of("int32", c(2, 3))), "input", "2 x 3 needs 6")
  expect_refusal(round_trip(1:6, tensor_of("int32", c(NA, NA))), "input", "2 free axes")
})

test_that("input_shapes shapes plain vectors, and pins nothing", {
  model <- one_node("Identity", x = tensor_of("int32", c(NA, NA)), input_shapes = list(x = c(2, 3)))
  expect_identical(dim(onnx_run(model, 1:6)$y), 2:3)
  expect_identical(dim(onnx_run(model, 1:12)$y), 4:3)
  expect_identical(dim(onnx_run(model, matrix(1:6, 6))$y), c(6L, 1L))
})

test_that("floats take doubles, integers and logicals, and NA is NaN", {
  for (type in c("float", "double", "float16")) {
    expect_identical(is.na(round_trip(c(1, NA), tensor_of(type))), c(FALSE, TRUE))
    expect_identical(round_trip(c(3L, NA), tensor_of(type)), c(3, NaN))
    expect_identical(round_trip(c(TRUE, NA), tensor_of(type)), c(1, NaN))
  }
  expect_identical(round_trip(0.1, tensor_of("double")), 0.1)
  expect_identical(round_trip(2049, tensor_of("float16")), 2048)
  expect_refusal(round_trip("1", tensor_of("float")), "input", "the model expects float32")
  expect_refusal(round_trip(factor(1), tensor_of("float")), "input", "a factor")
  expect_refusal(round_trip(1i, tensor_of("float")), "input", "is complex")
  expect_refusal(round_trip(NULL, tensor_of("float")), "input", "is NULL")
  expect_refusal(round_trip(mean, tensor_of("float")), "input", "is not a vector")
})

test_that("integers are exact or refused", {
  expect_identical(round_trip(as.raw(c(0, 255)), tensor_of("uint8")), c(0L, 255L))
  expect_identical(round_trip(c(-128, 127), tensor_of("int8")), c(-128L, 127L))
  expect_identical(round_trip(c(1, -2^31), tensor_of("int32")), c(1, -2^31))
  expect_identical(round_trip(2^32 - 1, tensor_of("uint32")), 2^32 - 1)
  expect_identical(round_trip(c(7, 2^60), tensor_of("int64")), c(7, 2^60))
  expect_identical(round_trip(2^63, tensor_of("uint64")), 2^63)
  expect_refusal(round_trip(c(1L, NA), tensor_of("int64")), "input", "has NA at position 2")
  expect_refusal(round_trip(1.5, tensor_of("int32")), "input", "has 1.5")
  expect_refusal(round_trip(256, tensor_of("uint8")), "input", "from 0 to 255")
  expect_refusal(round_trip(-1L, tensor_of("uint64")), "input", "has -1")
  expect_refusal(round_trip(2^63, tensor_of("int64")), "input", "int64 holds")
  expect_refusal(round_trip(Inf, tensor_of("int64")), "input", "int64 holds")
})

test_on_both("int64 past 53 bits stays exact", function(device) {
  skip_if_not_installed("bit64")
  model <- one_node("Add", a = tensor_of("int64"), b = tensor_of("int64"), device = device)
  inputs <- list(a = bit64::as.integer64("9007199254740993"), b = 2L)
  total <- onnx_run(model, inputs, int64 = "integer64")$y
  expect_identical(as.character(total), "9007199254740995")
  expect_refusal(onnx_run(model, inputs), "limit", "int64 = \"integer64\"")
})

test_that("bools and strings keep their types", {
  expect_identical(round_trip(c(TRUE, FALSE), tensor_of("bool")), c(TRUE, FALSE))
  expect_refusal(round_trip(NA, tensor_of("bool")), "input", "has NA")
  expect_refusal(round_trip(2, tensor_of("bool")), "input", "has 2")
  words <- matrix(c("a", "", "100%s", "\u00e9", "NA", "\u4e16\n"), 2)
  expect_identical(round_trip(words, tensor_of("string", c(2, 3))), words)
  expect_identical(round_trip(iconv("\u00e9", "UTF-8", "latin1"), tensor_of("string")), "\u00e9")
  expect_identical(round_trip(factor(c("b", "a")), tensor_of("string")), c("b", "a"))
  expect_refusal(round_trip(c("a", NA), tensor_of("string")), "input", "NA at position 2")
  expect_refusal(round_trip("caf\xe9", tensor_of("string")), "input", "not valid")
  expect_refusal(round_trip(1, tensor_of("string")), "input", "expects string")
})

test_that("sequences, optionals and maps are lists, NULL and named vectors", {
  numbers <- tensor_of("float")
  expect_identical(round_trip(list(1, c(2, 3)), sequence_of(numbers)), list(1, c(2, 3)))
  expect_identical(round_trip(list(), sequence_of(numbers)), list())
  expect_refusal(round_trip(1, sequence_of(numbers)), "input", "expects a list")
  expect_null(round_trip(NULL, optional_of(numbers)))
  expect_identical(round_trip(4, optional_of(numbers)), 4)
  expect_identical(round_trip(c(a = 1, b = 2), map_of("string", numbers)), c(a = 1, b = 2))
  expect_identical(round_trip(c("7" = 1), map_of("int64", numbers)), c("7" = 1))
  expect_refusal(round_trip(c(a = 1), map_of("int64", numbers)), "input", "the name `a`")
  maps <- list(c(a = 1, b = 2), c(a = 3, b = 4))
  table <- round_trip(maps, sequence_of(map_of("string", numbers)))
  expect_identical(table, data.frame(a = c(1, 3), b = c(2, 4)))
})
