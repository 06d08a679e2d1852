# Just enough protobuf to write small ONNX models. The numbers are the fields of onnx.proto.

varint <- function(x) {
  if (x < 128) as.raw(x) else c(as.raw(x %% 128 + 128), varint(x %/% 128))
}

field <- function(number, value) {
  if (is.numeric(value)) {
    return(c(varint(number * 8), varint(value)))
  }
  bytes <- if (is.character(value)) charToRaw(enc2utf8(value)) else value
  c(varint(number * 8 + 2), varint(length(bytes)), bytes)
}

fields <- function(number, values) {
  unlist(lapply(unname(values), field, number = number))
}

type_codes <- c(
  float = 1, uint8 = 2, int8 = 3, int32 = 6, int64 = 7, string = 8, bool = 9, float16 = 10,
  double = 11, uint32 = 12, uint64 = 13
)

# `NA` is a free axis.
tensor_of <- function(type, shape = NA) {
  dims <- lapply(shape, function(size) if (is.na(size)) field(2, "n") else field(1, size))
  field(1, c(field(1, type_codes[[type]]), field(2, c(raw(), fields(1, dims)))))
}

sequence_of <- function(type) field(4, field(1, type))

optional_of <- function(type) field(9, field(1, type))

map_of <- function(key, value) field(5, c(field(1, type_codes[[key]]), field(2, value)))

# `...` has attributes, each a string or a whole number from 0.
node <- function(op, inputs, outputs, ...) {
  attribute <- function(name, value) {
    is_text <- is.character(value)
    c(field(1, name), field(if (is_text) 4 else 3, value), field(20, if (is_text) 3 else 2))
  }
  attributes <- Map(attribute, names(list(...)), list(...))
  c(fields(1, inputs), fields(2, outputs), field(4, op), fields(5, attributes))
}

contrib_node <- function(...) c(node(...), field(7, "com.microsoft"))

float_bytes <- function(values) writeBin(as.double(values), raw(), size = 4, endian = "little")

# A float32 weight with its row-major `values`, or with the `location` of a file that has them.
weight <- function(name, shape, values = NULL, location = NULL) {
  data <- if (is.null(location)) {
    field(9, float_bytes(values))
  } else {
    c(field(13, c(field(1, "location"), field(2, location))), field(14, 1))
  }
  c(fields(1, shape), field(2, 1), field(8, name), data)
}

# `inputs` is a named list of types. So is `outputs`, or just names, whose types are left open.
model_bytes <- function(nodes, inputs, outputs = "y", weights = list()) {
  port <- function(name, type) c(field(1, name), field(2, type))
  ports <- function(types) Map(port, names(types), types)
  results <- if (is.list(outputs)) ports(outputs) else lapply(outputs, field, number = 1)
  graph <- c(
    fields(1, nodes), field(2, "test"), fields(5, weights), fields(11, ports(inputs)),
    fields(12, results)
  )
  contrib <- c(field(1, "com.microsoft"), field(2, 1))
  c(field(1, 10), field(7, graph), field(8, field(2, 21)), field(8, contrib))
}

# Writes a model that multiplies two numbers by 3 and 5, which lie in `location`.
write_external_model <- function(folder, location = "weights.bin") {
  dir.create(folder, showWarnings = FALSE, recursive = TRUE)
  bytes <- model_bytes(
    list(node("Mul", c("x", "w"), "y")), list(x = tensor_of("float", 2)),
    weights = list(weight("w", 2, location = location))
  )
  writeBin(bytes, file.path(folder, "model.onnx"))
  writeBin(float_bytes(c(3, 5)), file.path(folder, "weights.bin"))
  file.path(folder, "model.onnx")
}

# The path of a bundled model in a copy of its folder, which lasts as long as the caller.
local_example <- function(name, env = parent.frame()) {
  folder <- withr::local_tempdir(.local_envir = env)
  file.copy(dirname(onnx_example(name)), folder, recursive = TRUE, copy.mode = FALSE)
  file.path(folder, name, "model.onnx")
}

# What other runtimes and libraries gave, as the scripts in tools/fixtures record it.
answers_in <- function(...) jsonlite::fromJSON(testthat::test_path("fixtures", ...))

expect_close <- function(actual, expected, within) {
  testthat::expect_identical(length(actual), length(expected))
  testthat::expect_lt(max(abs(actual - expected)), within)
}

one_node <- function(op, ..., device = "cpu", input_shapes = NULL) {
  inputs <- list(...)
  bytes <- model_bytes(list(node(op, names(inputs), "y")), inputs)
  onnx_load(bytes, device = device, input_shapes = input_shapes)
}

# y = x %*% w, for a matrix `w`.
linear <- function(w, rows = NA, then = "Identity", device = "cpu") {
  onnx_load(device = device, model_bytes(
    list(node("MatMul", c("x", "w"), "product"), node(then, "product", "y")),
    inputs = list(x = tensor_of("float", c(rows, nrow(w)))),
    outputs = list(y = tensor_of("float", c(rows, ncol(w)))),
    weights = list(weight("w", dim(w), t(w)))
  ))
}

# Squares a matrix 400 times: most of a teraflop at 1024 x 1024, and nothing at 1 x 1.
slow_model <- function(device) {
  square <- function(step) node("MatMul", rep(paste0("x", step - 1), 2), paste0("x", step))
  bytes <- model_bytes(lapply(1:400, square), list(x0 = tensor_of("float", c(NA, NA))), "x400")
  onnx_load(bytes, device = device)
}

named_node <- function(name, ...) c(node(...), field(3, name))

odd_names <- c(
  " say \"hi\": 100%41\\n", "two\nlines\r\n\nJobId: 7", "\u0441\u043b\u043e\u0439 \u5c64 \u00e9 "
)

# x is 32 x 32. Two products of it, each behind a softmax, join in a third.
odd_model <- function(device = "cpu") {
  nodes <- list(
    named_node(odd_names[[1]], "Softmax", "x", "a"),
    named_node(odd_names[[2]], "MatMul", c("a", "x"), "b"),
    named_node(odd_names[[3]], "LogSoftmax", "x", "c"),
    node("MatMul", c("b", "c"), "d"),
    named_node("NA", "Relu", "d", "y")
  )
  onnx_load(model_bytes(nodes, list(x = tensor_of("float", c(32, 32)))), device = device)
}

odd_input <- matrix(sin(1:1024), 32)

# What a value becomes on its way into a model and out again.
round_trip <- function(value, type, ...) {
  onnx_run(one_node("Identity", x = type), list(x = value), ...)$y
}

# tools/test sets the variable, so that Vulkan is never skipped there.
need_vulkan <- function() {
  if (Sys.getenv("VULKONNX_REQUIRE_VULKAN") != "1") {
    testthat::skip_if_not(vulkan_available(), "no Vulkan device")
  }
}

test_on_both <- function(description, body) {
  for (device in c("cpu", "vulkan")) {
    testthat::test_that(paste(description, "on", device), {
      if (device == "vulkan") need_vulkan()
      body(device)
    })
  }
}

expect_refusal <- function(code, kind, words) {
  error <- testthat::expect_error(code, class = paste0("vulkonnx_error_", kind))
  testthat::expect_s3_class(error, "vulkonnx_error")
  testthat::expect_match(conditionMessage(error), words, fixed = TRUE)
}

bat_input <- sin(seq_len(3 * 64 * 64))

# text_tiny, with the files that sentence-transformers saved beside it. It gives their folder.
local_pipeline <- function(env = parent.frame()) {
  folder <- dirname(local_example("text_tiny", env))
  files <- list.files(testthat::test_path("fixtures", "sentence"), full.names = TRUE)
  file.copy(files, folder, recursive = TRUE, copy.mode = FALSE)
  folder
}

# The logit `s` equals the one input, `p` is its probability, and `nodes` make `y` of them.
scorer <- function(nodes) {
  constants <- c(zero = 0, half = 0.5, one = 1, step = 1 / 255, hundred = 100)
  weights <- c(
    Map(weight, names(constants), 1, constants),
    list(weight("w", c(1, 1), 1), weight("shares", c(2, 1), c(0.25, 0.75)))
  )
  nodes <- c(list(node("MatMul", c("x", "w"), "s"), node("Sigmoid", "s", "p")), nodes)
  inputs <- list(x = tensor_of("float", c(NA, 1)))
  onnx_load(model_bytes(nodes, inputs, weights = weights), device = "cpu")
}

# The same Llama from onnxruntime-genai's builder or from optimum, or optimum's T5.
language_folder <- function(name) {
  if (name == "genai") {
    return(dirname(onnx_example("chat_tiny")))
  }
  testthat::test_path("fixtures", "language", name)
}

language_model <- function(name, device = "cpu", ...) onnx_load(language_folder(name), device, ...)

# That model, with the `files` beside it given other text, or removed for `NULL`.
altered_language_model <- function(name, files) {
  folder <- withr::local_tempdir()
  file.copy(list.files(language_folder(name), full.names = TRUE), folder, copy.mode = FALSE)
  unlink(file.path(folder, names(files)))
  for (file in names(Filter(Negate(is.null), files))) {
    writeBin(charToRaw(files[[file]]), file.path(folder, file))
  }
  onnx_load(folder, "cpu")
}
