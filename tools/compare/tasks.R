# The R side of tasks.py. It replaces the JSON of a job's data with that of its answer.
#   Rscript tools/compare/tasks.R JOB MODEL FILE

library(vulkonnx)
arguments <- commandArgs(trailingOnly = TRUE)
model <- onnx_load(arguments[[2]], device = "cpu", n_threads = 2)
data <- jsonlite::fromJSON(arguments[[3]])

seconds <- system.time(answer <- switch(arguments[[1]],
  labels = unname(as.matrix(predict(model, data$texts, "prob", softmax = TRUE))),
  pairs = predict(model, data.frame(data$texts, data$pairs))$.pred,
  spans = onnx_spans(model, data$texts, data$question),
  speech = onnx_transcribe(model, data$files)
))
cat(sprintf("R: %.2f s\n", seconds[["elapsed"]]))
jsonlite::write_json(answer, arguments[[3]], digits = NA)
