# Continues a text with a language model.
#
#   Rscript generate_text.R ["A prompt" [MODEL]]
#
# The model is a decoder's file, or a folder as optimum or onnxruntime-genai writes it. The bundled
# one knows five sentences by heart. For chats, see `vignette("text-generation")`.

library(vulkonnx)

# It ends at the model's end token, or before the text `end`.
generate <- function(model, prompt, max_tokens = 40, end = NULL) {
  paste0(prompt, onnx_generate(model, prompt, max_tokens = max_tokens, stop = end, chat = FALSE))
}

if (sys.nframe() == 0) {
  arguments <- commandArgs(trailingOnly = TRUE)
  model <- onnx_load(if (length(arguments) > 1) arguments[[2]] else onnx_example("story_tiny"))
  writeLines(generate(model, if (length(arguments) > 0) arguments[[1]] else "The river"))
}
