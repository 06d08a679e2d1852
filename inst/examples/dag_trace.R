#!/usr/bin/env Rscript
# Traces a model as a graph of chains, as a server would: one run in four, while the runs go on.
#
#   Rscript dag_trace.R [MODEL.onnx [DEVICE]]
#
# Without a model it takes the bundled bat_tiny. It leaves dag-trace.json, which
# https://ui.perfetto.dev opens, and dag-timeline.pdf in the working folder.

library(vulkonnx)

arguments <- commandArgs(trailingOnly = TRUE)
path <- if (length(arguments) > 0) arguments[[1]] else onnx_example("bat_tiny")
model <- onnx_load(path, device = if (length(arguments) > 1) arguments[[2]])

# Ones suit every numeric type, and a free axis gets the size 1.
inputs <- lapply(onnx_inputs(model), function(shape) {
  if (length(shape) == 0) 1 else array(1, replace(shape, is.na(shape), 1))
})
trace <- trace_record(for (request in 1:20) onnx_run(model, inputs), sample = 0.25)
print(trace)

critical <- trace_critical_path(trace)
spans <- as.data.frame(trace)
steps <- spans[spans$run == critical$run[[1]] & spans$kind %in% c("compute", "copy"), ]
chains <- do.call(rbind, lapply(split(steps, steps$parent), function(chain) {
  data.frame(
    first = chain$name[[1]], worker = chain$worker[[1]], steps = nrow(chain),
    us = sum(chain$duration_us), critical = any(chain$span %in% critical$span)
  )
}))
cat(sprintf("\nThe longest of the %d chains of run %d:\n", NROW(chains), critical$run[[1]]))
print(utils::head(chains[order(-chains$us), ]), row.names = FALSE)
cat(sprintf(
  "\nRunning chains side by side could save %.0f of the steps' %.0f us at most.\n",
  sum(steps$duration_us[!steps$span %in% critical$span]), sum(steps$duration_us)
))

trace_write(trace, "dag-trace.json")
timeline <- plot(trace, "timeline")
ggplot2::ggsave("dag-timeline.pdf", timeline, width = 10, height = 4)
cat("Wrote dag-trace.json and dag-timeline.pdf.\n")
