# Times region-restricted convolution beside plain depthwise convolution.
#
#   Rscript bench_region_conv.R [DEVICE [SHAPE [FILTERS]]]
#   Rscript bench_region_conv.R vulkan 8x64x32x32 13,31
#
# The defaults are a real GPU if there is one and else the CPU, 64x384x32x32, and each odd filter
# from 3 to 31.

library(vulkonnx)

arguments <- commandArgs(trailingOnly = TRUE)
numbers <- function(position, separator) {
  as.numeric(strsplit(arguments[[position]], separator)[[1]])
}
times <- region_conv_benchmark(
  device = if (length(arguments) >= 1) arguments[[1]],
  shape = if (length(arguments) >= 2) numbers(2, "x"),
  filters = if (length(arguments) >= 3) numbers(3, ",") else seq(3, 31, by = 2)
)

note <- if (attr(times, "reduced")) " (smaller than usual, for a software driver)"
cat("device: ", attr(times, "device"), "\n", sep = "")
cat("shape: ", paste(attr(times, "shape"), collapse = " x "), note, "\n", sep = "")
cat("filter  pass         labels         ms  TFLOP/s     GB/s  ratio\n")
writeLines(do.call(sprintf, c("%6d  %-11s  %-6s %10.3f %8.4f %8.2f %6.2f", unname(times))))

large <- times[times$filter >= 13 & times$labels != "none", ]
if (nrow(large) > 0) {
  cat(sprintf("masked over plain, filters from 13: at most %.2f\n", max(large$ratio)))
}
