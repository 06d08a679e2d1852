test_that("an argument that is left out is named in a classed error", {
  model <- onnx_load(onnx_example("text_tiny"), device = "cpu")
  trace <- trace_record(NULL)
  x <- array(1, c(1, 1, 3, 3))
  calls <- alist(
    expr = trace_record(), inputs = onnx_profile(model), inputs = onnx_tune(model),
    trace = trace_copies(), after = trace_compare(trace), path = trace_write(trace),
    path = trace_read(), repo = onnx_hub(), paths = onnx_images(size = 1, mean = 0, sd = 1),
    texts = onnx_embed(model), texts = onnx_tokenize(model), ids = onnx_detokenize(model),
    tokenizer = onnx_tokenize(texts = "a"), w = region_conv(x),
    region_in = region_conv_grad_input(x, x)
  )
  for (index in seq_along(calls)) {
    expect_refusal(eval(calls[[index]]), "input", sprintf("`%s` is missing", names(calls)[[index]]))
  }
  expect_refusal(ggml_vulkan_device_memory(sum), "input", "`device` must be")
})
