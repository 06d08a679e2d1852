# docs/ holds the reference pages that are written by hand.
destination: site

template:
  bootstrap: 5

reference:
  - title: Load and run
    contents: [onnx_load, onnx_run, vulkonnx_tensor, onnx_inputs, onnx_example, vulkonnx_error]
  - title: Tables, texts, images and sound
    contents: [predict.vulkonnx_model, onnx_embed, onnx_generate, onnx_spans, onnx_tokenize, onnx_images,
      onnx_raster, onnx_transcribe, onnx_hub]
  - title: Profile
    contents: [onnx_profile, vulkonnx_trace, plot.vulkonnx_trace, starts_with("trace_")]
  - title: Region-restricted convolution
    contents: [region_conv, region_conv_benchmark]
  - title: Devices and plans
    contents: [vulkan_available, vulkan_status, onnx_plan, onnx_tune, ggmlR]

articles:
  - title: Everyday jobs
    navbar: ~
    contents: [vulkonnx, tabular, text-search, text-generation, image-classification, scaling, profiling]
