# Greedy text generation with a cache, from text to text.
#
#   Rscript generate_text.R ["A prompt" [MODEL.onnx]]
#
# The model is a decoder with a tokenizer.json beside it. It takes `input_ids`, perhaps
# `position_ids` and `attention_mask`, and its cache. It gives its logits, and then the next cache
# in the same order. The bundled one knows five sentences by heart.

library(vulkonnx)

# `end` is the text of the token that ends a text.
generate <- function(model, prompt, max_tokens = 40, end = "<|endoftext|>") {
  shapes <- onnx_inputs(model)
  past <- setdiff(names(shapes), c("input_ids", "position_ids", "attention_mask"))
  present <- names(onnx_outputs(model))[-1]
  # Each part of the cache is 1 x heads x tokens x features, and starts with no tokens.
  cache <- lapply(shapes[past], function(shape) array(0, c(1, shape[[2]], 0, shape[[4]])))

  end_id <- onnx_tokenize(model, end, special = FALSE)[[1]]
  ids <- unread <- onnx_tokenize(model, prompt)[[1]]
  for (step in seq_len(max_tokens)) {
    tokens <- list(
      input_ids = rbind(unread),
      position_ids = rbind(length(ids) - rev(seq_along(unread))),
      attention_mask = matrix(1L, 1, length(ids))
    )
    outputs <- onnx_run(model, c(tokens, cache)[names(shapes)], keep = present)
    cache[] <- outputs[present]
    unread <- which.max(outputs[[1]][1, length(unread), ]) - 1L
    if (identical(unread, end_id)) {
      break
    }
    ids <- c(ids, unread)
  }
  onnx_detokenize(model, ids)
}

if (sys.nframe() == 0) {
  arguments <- commandArgs(trailingOnly = TRUE)
  model <- onnx_load(if (length(arguments) > 1) arguments[[2]] else onnx_example("story_tiny"))
  writeLines(generate(model, if (length(arguments) > 0) arguments[[1]] else "The river"))
}
