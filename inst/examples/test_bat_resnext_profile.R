#!/usr/bin/env Rscript
# Profiles BAT-ResNeXt26ts on Vulkan, and shows which copies the optimiser removes.
#
#   Rscript test_bat_resnext_profile.R [MODEL.onnx]
#
# Without a model it takes the bundled bat_tiny. The full logs are left in the working folder.

Sys.setenv(GGML_VK_PERF_LOGGER = "1", GGML_VK_PERF_LOGGER_FREQUENCY = "1")
library(vulkonnx)

if (!ggml_vulkan_available()) {
  ggml_vulkan_status()
  quit(status = 1)
}

arguments <- commandArgs(trailingOnly = TRUE)
path <- if (length(arguments) > 0) arguments[[1]] else onnx_example("bat_tiny")
side <- if (length(arguments) > 0) 256L else 64L
shapes <- list(x = c(1L, 3L, side, side))
set.seed(42)
inputs <- list(x = runif(prod(shapes$x)))
# R deletes its own temporary folder when it ends, so the logs go elsewhere.
log_folder <- if (file.access(".", 2) == 0) getwd() else dirname(tempdir())

# A row for each line of the log.
read_steps <- function(log_file) {
  spans <- as.data.frame(trace_read(log_file))
  steps <- spans[!spans$kind %in% c("run", "chain"), ]
  data.frame(label = steps$label, calls = steps$calls, us = steps$duration_us)
}

profile <- function(optimize) {
  model <- onnx_load(path, device = "vulkan", input_shapes = shapes, optimize = optimize)
  # The first run compiles the kernels.
  utils::capture.output(invisible(onnx_run(model, inputs)))
  name <- sprintf("vulkonnx-perf-optimize-%s.log", tolower(optimize))
  log_file <- file.path(log_folder, name)
  sink(log_file)
  on.exit(sink())
  outputs <- onnx_run(model, inputs)
  list(model = model, output = outputs[[1]], log_file = log_file)
}

copies <- function(steps, tag = "") {
  steps[grepl("^(CPY|CONT|DUP) ", steps$label) & grepl(tag, steps$label, fixed = TRUE), ]
}

tally <- function(steps) {
  sprintf("%5d in %9.3f ms", sum(steps$calls), sum(steps$us) / 1000)
}

show_commonest <- function(steps, heading) {
  cat("  ", heading, if (nrow(steps) == 0) ": none", "\n", sep = "")
  top <- utils::head(steps[order(-steps$calls, -steps$us), ], 4)
  cat(sprintf("  %5d x %s, %.1f us in all\n", top$calls, top$label, top$us), sep = "")
}

runs <- list("optimize = FALSE" = profile(FALSE), "optimize = TRUE" = profile(TRUE))
logs <- lapply(runs, function(run) read_steps(run$log_file))
tags <- c("[contig]", "[5d]", "[4d]")

device <- onnx_device_info(runs[[2]]$model)$backends[[1]]
cat("Model: ", path, "\nDevice: ", device, "\n\n", sep = "")
side_by_side <- sapply(logs, function(steps) {
  by_tag <- vapply(tags, function(tag) tally(copies(steps, tag)), character(1))
  c("all steps" = tally(steps), "CPY, CONT and DUP" = tally(copies(steps)), by_tag)
})
print(side_by_side, quote = FALSE, right = TRUE)

for (tag in tags) {
  cat("\nCommonest", tag, "copies\n")
  for (setting in names(logs)) {
    show_commonest(copies(logs[[setting]], tag), setting)
  }
}

gap <- max(abs(runs[[1]]$output - runs[[2]]$output))
cat(sprintf("\nThe two outputs differ by at most %.1e.\n", gap))
cat(sprintf("Full log, %s: %s\n", names(runs), sapply(runs, `[[`, "log_file")), sep = "")
