#!/usr/bin/env Rscript
# Measures the installed package's profiler, for docs/performance.md.
#
#   tools/measure/profiler.R MODEL.onnx DEVICE [SECONDS]   what it costs, and what it accounts for
#   tools/measure/profiler.R TASKS                         the delays of that many StarPU tasks

library(vulkonnx)

seconds_of <- function(code) {
  start <- unclass(Sys.time())
  force(code)
  unclass(Sys.time()) - start
}

measure_model <- function(path, device, seconds = 30) {
  model <- onnx_load(path, device = device)
  inputs <- lapply(onnx_inputs(model), function(shape) array(1, replace(shape, is.na(shape), 1)))
  run <- function() onnx_run(model, inputs)
  plain <- run()
  trace_record(traced <- run())

  # Short turns, so that a machine whose speed drifts slows both alike. The first run of a turn
  # refills the caches.
  turn <- function() replicate(3, seconds_of(run()))[-1]
  times <- list()
  deadline <- Sys.time() + as.double(seconds)
  while (Sys.time() < deadline) {
    off <- turn()
    spans <- as.data.frame(trace_record(on <- turn()))
    leaves <- spans[spans$run > 1 & !spans$kind %in% c("run", "chain"), ]
    accounted <- as.vector(tapply(leaves$duration_us, leaves$run, sum)) / 1e6
    times <- c(times, list(data.frame(off, on, accounted)))
  }
  times <- do.call(rbind, times)
  cost <- stats::wilcox.test(log(times$on / times$off), conf.int = TRUE, exact = FALSE)
  cost <- 100 * expm1(c(cost$estimate, cost$conf.int))
  writeLines(c(
    sprintf("plain run: %.2f ms (median of %d)", 1e3 * stats::median(times$off), nrow(times)),
    sprintf("cost of timing: %+.1f%% (95%%: %+.1f%% to %+.1f%%)", cost[1], cost[2], cost[3]),
    sprintf("leaves over R's clock: %.1f%%", 100 * stats::median(times$accounted / times$on)),
    sprintf("multiply-adds: %.4g", sum(leaves$flops[leaves$run == 2]) / 2),
    sprintf("same outputs: %s", identical(plain, traced))
  ))
}

# Each task uses three of 100,000 handles, and there is a transfer for every other task.
measure_delays <- function(tasks) {
  set.seed(1)
  folder <- tempfile()
  dir.create(folder)
  pick <- function(count, from) sample.int(from, count, replace = TRUE) - 1L
  handles <- function(count) sprintf("55d4a%07x", 16L * pick(count, 1e5))
  starts <- seq_len(tasks) / 10
  writeLines(con = file.path(folder, "tasks.rec"), sprintf(
    paste0(
      "Name: gemm\nJobId: %d\nWorkerId: %d\nMPIRank: %d\nStartTime: %f\nEndTime: %f\n",
      "Handles: %s %s %s\nModes: R R RW\nSizes: 800 800 800\n"
    ),
    seq_len(tasks), pick(tasks, 8), pick(tasks, 4), starts, starts + 0.09,
    handles(tasks), handles(tasks), handles(tasks)
  ))
  sent <- starts[c(TRUE, FALSE)]
  count <- length(sent)
  writeLines(con = file.path(folder, "comms.rec"), sprintf(
    "Src: %d\nDst: %d\nSendTime: %f\nRecvTime: %f\nSendHandle: %s\nRecvHandle: %s\nSize: 800\n",
    pick(count, 4), pick(count, 4), sent, sent + 0.55, handles(count), handles(count)
  ))
  invisible(gc())
  cat(sprintf("trace_read(): %.1f s\n", seconds_of(trace <- trace_read(folder))))
  cat(sprintf("trace_delays(): %.1f s", seconds_of(delays <- trace_delays(trace))))
  cat(sprintf(", for %d of %d transfers\n", nrow(delays), count))
}

arguments <- commandArgs(trailingOnly = TRUE)
if (length(arguments) == 1) {
  measure_delays(as.double(arguments))
} else {
  do.call(measure_model, as.list(arguments))
}
