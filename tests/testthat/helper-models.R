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

node <- function(op, inputs, outputs) {
  c(fields(1, inputs), fields(2, outputs), field(4, op))
}

# `inputs` is a named list of types. The outputs' types are left open.
model_bytes <- function(nodes, inputs, outputs = "y") {
  ports <- Map(function(name, type) c(field(1, name), field(2, type)), names(inputs), inputs)
  results <- lapply(outputs, field, number = 1)
  graph <- c(fields(1, nodes), field(2, "test"), fields(11, ports), fields(12, results))
  c(field(1, 10), field(7, graph), field(8, field(2, 21)))
}

one_node <- function(op, ..., device = "cpu", input_shapes = NULL) {
  inputs <- list(...)
  bytes <- model_bytes(list(node(op, names(inputs), "y")), inputs)
  onnx_load(bytes, device = device, input_shapes = input_shapes)
}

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
