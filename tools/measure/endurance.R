#!/usr/bin/env Rscript
# How the package bears interrupts, repetition and size. It needs Linux, and runs from the root of
# the sources. MODEL.onnx takes 224 x 224 images in batches of any size.
#
#   tools/measure/endurance.R stops DEVICE MODEL.onnx    how late a time limit stops work
#   tools/measure/endurance.R loads DEVICE MODEL.onnx    memory over 500 loads with no gc()
#   tools/measure/endurance.R shapes DEVICE              memory over 10,000 runs of 1,000 shapes
#   tools/measure/endurance.R batches DEVICE MODEL.onnx  time and memory for 32 images and for 320
#   tools/measure/endurance.R nodes DEVICE               time for 10,000 nodes and for 100,000

library(vulkonnx)
helpers <- new.env()
sys.source("tests/testthat/helper-models.R", helpers)

images <- function(count) array(0.5, c(count, 3, 224, 224))

seconds <- function(code) system.time(code, gcFirst = FALSE)[["elapsed"]]

# A software driver's device memory is the process's too.
megabytes <- function(field = "VmRSS") {
  as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE))) / 1e3
}

report_delay <- function(name, work) {
  delay <- function(limit) {
    on.exit(setTimeLimit())
    taken <- seconds(message <- tryCatch(error = conditionMessage, {
      setTimeLimit(elapsed = limit, transient = TRUE)
      repeat work()
    }))
    stopifnot(grepl("time limit", message))
    taken - limit
  }
  delays <- vapply(seq(0.1, 2, by = 0.1), delay, numeric(1))
  cat(sprintf("%s stops in %.2f s (median), %.2f s at most\n", name, median(delays), max(delays)))
}

report_memory <- function(rounds, work) {
  resident <- vapply(rounds, FUN.VALUE = numeric(1), function(round) {
    work(round)
    megabytes()
  })
  peaks <- tapply(resident, cut(seq_along(resident), 5), max)
  cat("most resident MB in each fifth:", round(peaks), "\n")
}

# A chain of sines, and then a chain of products that needs them all, from the last to the first.
long_model <- function(count) {
  sines <- c("x", paste0("s", seq_len(count / 2)))
  products <- c("x", paste0("p", seq_len(count / 2 - 1)), "y")
  nodes <- c(
    Map(helpers$node, "Sin", sines[-length(sines)], sines[-1]),
    Map(helpers$node, "Mul", Map(c, products[-length(products)], rev(sines[-1])), products[-1])
  )
  helpers$model_bytes(nodes, list(x = helpers$tensor_of("float", 4)))
}

jobs <- list(
  stops = function(device, path) {
    report_delay("a load with its first run", function() {
      onnx_run(onnx_load(path, device), images(1))
    })
    model <- onnx_load(path, device)
    expected <- onnx_run(model, images(1))
    batch <- images(32)
    report_delay("a run of 32 images", function() onnx_run(model, batch))
    stopifnot(identical(onnx_run(model, images(1)), expected))
  },
  loads = function(device, path) {
    answer <- function() onnx_run(onnx_load(path, device), images(1))
    expected <- answer()
    report_memory(1:500, function(round) stopifnot(identical(answer(), expected)))
  },
  shapes = function(device) {
    model <- onnx_load(onnx_example("text_tiny"), device)
    set.seed(1)
    report_memory(replicate(10, sample(0:999)), function(shape) {
      ids <- matrix(1L, shape %/% 40 + 1, shape %% 40 + 1)
      onnx_run(model, lapply(onnx_inputs(model), function(input) ids))
    })
  },
  batches = function(device, path) {
    model <- onnx_load(path, device)
    onnx_run(model, images(1))
    before <- megabytes("VmHWM")
    for (count in c(32, 320)) {
      batch <- images(count)
      taken <- min(replicate(2, seconds(onnx_run(model, batch))))
      cat(count, "images:", taken, "s, and", round(megabytes("VmHWM") - before), "MB more\n")
    }
  },
  nodes = function(device) {
    for (count in c(10000L, 100000L)) {
      bytes <- long_model(count)
      cat(count, "nodes:", seconds(onnx_run(onnx_load(bytes, device), 1:4)), "s to an answer\n")
    }
  }
)

arguments <- commandArgs(trailingOnly = TRUE)
do.call(jobs[[match.arg(arguments[1], names(jobs))]], as.list(arguments[-1]))
