#!/usr/bin/env Rscript
# What a call from R costs beyond its kernels, on the CPU with two threads.
#
#   tools/measure/latency.R call                  a model of one node
#   tools/measure/latency.R lengths ENCODER.onnx  a length that is new, and the same again
#   tools/measure/latency.R threads MODEL.onnx    one thread and two
#   tools/measure/latency.R memory MODEL.onnx     the peak above R's own, over the size of the files
#   tools/measure/latency.R rows MODEL.onnx N     N rows, beside onnxruntime_rows.py

library(vulkonnx)

milliseconds <- function(code) {
  start <- Sys.time()
  force(code)
  1e3 * as.numeric(Sys.time() - start, units = "secs")
}

load_on_cpu <- function(path, n_threads = 2) onnx_load(path, "cpu", n_threads = n_threads)

# Ones, with `free` for each free axis but the first.
ones_for <- function(model, free = 1) {
  lapply(onnx_inputs(model), function(shape) {
    array(1, ifelse(is.na(shape), c(1, rep(free, length(shape) - 1)), shape))
  })
}

peak_bytes <- function() {
  1024 * as.numeric(gsub("\\D", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE)))
}

jobs <- list(
  call = function() {
    helpers <- new.env()
    sys.source("tests/testthat/helper-models.R", helpers)
    model <- helpers$one_node("Relu", x = helpers$tensor_of("float", 4))
    x <- c(1, -2, 3, -4)
    rounds <- replicate(30, milliseconds(for (call in 1:1000) onnx_run(model, x)))
    cat("microseconds a call:", median(rounds), "\n")
  },
  lengths = function(path) {
    model <- load_on_cpu(path)
    onnx_run(model, ones_for(model, 300))
    for (first in c(16, 64, 248)) {
      times <- sapply(first + 0:8, function(tokens) {
        inputs <- ones_for(model, tokens)
        replicate(2, milliseconds(onnx_run(model, inputs)))
      })
      cat("from", first, "tokens, new and repeated, ms:", round(apply(times, 1, median), 1), "\n")
    }
  },
  threads = function(path) {
    models <- lapply(1:2, load_on_cpu, path = path)
    inputs <- ones_for(models[[1]])
    times <- replicate(25, sapply(models, function(model) milliseconds(onnx_run(model, inputs))))
    cat("two threads over one:", median(times[1, ] / times[2, ]), "\n")
  },
  memory = function(path) {
    before <- peak_bytes()
    model <- load_on_cpu(path)
    onnx_run(model, ones_for(model))
    size <- sum(file.size(Sys.glob(paste0(path, "*"))))
    cat("peak over the files:", (peak_bytes() - before) / size, "\n")
  },
  rows = function(path, rows) {
    model <- load_on_cpu(path)
    inputs <- Map(onnx_inputs(model), model$inputs$types, f = function(shape, type) {
      shape <- c(as.integer(rows), ifelse(is.na(shape[-1]), 128, shape[-1]))
      array(if (startsWith(type, "float")) 1 + seq_len(prod(shape)) %% 7 else 1L, shape)
    })
    cat("ms:", median(replicate(7, milliseconds(onnx_run(model, inputs)))), "\n")
  }
)

arguments <- commandArgs(trailingOnly = TRUE)
do.call(jobs[[match.arg(arguments[1], names(jobs))]], as.list(arguments[-1]))
