#!/usr/bin/env Rscript
# Shows how long transferred data waits for its first use.
#
#   Rscript transfer_delays.R [FOLDER]
#
# FOLDER has StarPU's tasks.rec and comms.rec. Without it, the bundled text_tiny runs on Vulkan, and
# its records go to the folder starpu-records. The plots are left in the working folder.

library(vulkonnx)

folder <- commandArgs(trailingOnly = TRUE)
if (length(folder) == 0) {
  model <- onnx_load(onnx_example("text_tiny"), device = "vulkan")
  texts <- rep("the cat sat on the mat", 40)
  # The first batch compiles the kernels.
  invisible(onnx_embed(model, texts[1:4]))
  recorded <- trace_record(onnx_embed(model, texts, batch_size = 4))
  folder <- trace_write(recorded, "starpu-records", format = "starpu")
}
trace <- trace_read(folder)

for (direction in c("recv", "send")) {
  delays <- trace_delays(trace, direction)
  cat(sprintf("\n%s: %d transfers were used afterwards\n", direction, nrow(delays)))
  if (nrow(delays) > 0) {
    print(utils::head(delays[order(-delays$delay_ms), ]), row.names = FALSE)
    file <- sprintf("%s-delays.pdf", direction)
    panels <- plot(delays)
    ggplot2::ggsave(file, panels, width = 10, height = 6)
    cat("Wrote ", file, ".\n", sep = "")
  }
}
