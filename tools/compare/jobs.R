# The R side of jobs.py. It writes a job's answer as row-major doubles.
#   Rscript tools/compare/jobs.R JOB FOLDER

library(vulkonnx)
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[[2]])

load_on_cpu <- function(path) onnx_load(path, device = "cpu", n_threads = 2)

timed <- function(work) {
  seconds <- system.time(work)
  peak <- gsub("\\D", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE))
  line <- "R: %.2f s, %.2f s of CPU, and at most %.0f MB in the process\n"
  cat(sprintf(line, seconds[["elapsed"]], sum(seconds[1:2]), as.numeric(peak) / 1e3))
  work
}

pictures <- list.files(pattern = "^[0-9]")
answer <- switch(arguments[[1]],
  embed = {
    model <- load_on_cpu(onnx_hub("Xenova/all-MiniLM-L6-v2"))
    texts <- unlist(jsonlite::read_json("texts.json"))
    timed(onnx_embed(model, texts, max_length = 256))
  },
  predict = {
    model <- load_on_cpu("model.onnx")
    columns <- file("columns", "rb")
    table <- list2DF(replicate(13, readBin(columns, "double", 1e6), simplify = FALSE))
    close(columns)
    as.matrix(timed(predict(model, table, type = "prob")))
  },
  images = onnx_images(pictures, 224, mean = 0, sd = 1),
  classify = {
    prepare <- function(x) onnx_images(x, 224, c(0.485, 0.456, 0.406), c(0.229, 0.224, 0.225))
    classes <- predict(load_on_cpu("model.onnx"), pictures, "class", preprocess = prepare)
    cbind(as.integer(classes$.pred_class) - 1)
  }
)
writeBin(c(aperm(answer)), "answer")
