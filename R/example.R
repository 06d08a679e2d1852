#' Bundled models
#'
#' They are a few hundred kilobytes at most, for examples and tests, and good for nothing else.
#'
#' | name | what it is |
#' |---|---|
#' | `"answers_tiny"` | A BERT that answers "Who?" and "Where?" about a few people and places. |
#' | `"bat_tiny"` | The blocks of BAT-ResNeXt26ts, with seeded weights. `x` is 1 x 3 x 64 x 64. |
#' | `"chat_tiny"` | A Llama from onnxruntime-genai's builder, which knows a few chats by heart. |
#' | `"iris_forest"` | A scikit-learn pipeline that tells the species of [iris]. |
#' | `"names_tiny"` | A BERT that finds those people and places. |
#' | `"shapes_tiny"` | Tells circles, squares and triangles. A picture of each lies beside it. |
#' | `"story_tiny"` | A text decoder with a cache, which has learnt a few sentences by heart. |
#' | `"text_tiny"` | A BERT with seeded weights. Texts that share words get near embeddings. |
#' | `"water_tiny"` | Tells water from land in a raster of green and infrared. |
#' | `"whisper_tiny"` | The folder of a Whisper that names three notes, with a tune in it. |
#'
#' @param name A model's name.
#' @return The model's path, or without a name the names of all models.
#' @export
#' @examples
#' onnx_example()
#' onnx_example("bat_tiny")
onnx_example <- function(name = NULL) {
  folder <- system.file("extdata", package = "vulkonnx")
  files <- list.files(folder, "[.]onnx$", recursive = TRUE)
  # A pair of graphs is loaded by its folder.
  files <- unique(sub("/(en|de)coder_model.*", "", files))
  # A model with side files has a folder of its own.
  known <- sub("(/model)?[.]onnx$", "", files)
  if (is.null(name)) {
    return(known)
  }
  if (!rlang::is_string(name, known)) {
    hint <- paste("Choose from:", toString(known))
    abort_as("file", "There is no bundled model of that name.", hint)
  }
  file.path(folder, files[known == name])
}
