# How soon a time limit stops a load and a run, and the memory of many loads with no gc().
#   Rscript tools/measure_endurance.R IMAGE_MODEL.onnx DEVICE [LOADS]
# The model takes 224 x 224 images in batches of any size. It needs Linux.

library(vulkonnx)
arguments <- c(commandArgs(trailingOnly = TRUE), 500)
load_model <- function() onnx_load(arguments[[1]], device = arguments[[2]])
images <- function(count) array(0.5, c(count, 3, 224, 224))

report_delay <- function(name, work) {
  delay <- function(limit) {
    start <- Sys.time()
    message <- tryCatch(error = conditionMessage, {
      setTimeLimit(elapsed = limit, transient = TRUE)
      repeat work()
    })
    setTimeLimit()
    stopifnot(grepl("time limit", message))
    as.numeric(Sys.time() - start, units = "secs") - limit
  }
  delays <- vapply(seq(0.1, 1.9, by = 0.2), delay, numeric(1))
  cat(sprintf("%s stops in %.2f s (median), %.2f s at most\n", name, median(delays), max(delays)))
}

model <- load_model()
expected <- onnx_run(model, images(1))
batch <- images(32)
report_delay("a load with its first run", function() onnx_run(load_model(), images(1)))
report_delay("a run of 32 images", function() onnx_run(model, batch))
stopifnot(identical(onnx_run(model, images(1)), expected))
rm(model, batch)

megabytes <- vapply(seq_len(as.integer(arguments[[3]])), FUN.VALUE = numeric(1), function(round) {
  stopifnot(identical(onnx_run(load_model(), images(1)), expected))
  scan("/proc/self/statm", quiet = TRUE)[[2]] * 4096 / 1e6
})
peaks <- tapply(megabytes, cut(seq_along(megabytes), 5), max)
cat("most resident MB in each fifth of the loads:", round(peaks), "\n")
