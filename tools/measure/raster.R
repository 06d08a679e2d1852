# Takes a raster of SIDE x SIDE x 4 from file to file, and gives the time and the peak of memory.
#   Rscript tools/measure/raster.R [SIDE]
# The model is two 3 x 3 convolutions. A window of the result is set against one whole run.

library(vulkonnx)
source("tests/testthat/helper-models.R")
side <- as.integer(c(commandArgs(trailingOnly = TRUE), 10000)[[1]])
input <- tempfile(fileext = ".tif")

# In another process, so that its memory does not count.
invisible(callr::r(args = list(input, side), function(input, side) {
  x <- terra::rast(nrows = side, ncols = side, nlyrs = 4)
  terra::writeStart(x, input, datatype = "INT2U", gdal = "COMPRESS=NONE", progress = 0)
  strip <- sample.int(10000, 100 * side * 4, replace = TRUE)
  for (row in seq(1, side, by = 100)) {
    terra::writeValues(x, strip + row, row, 100)
  }
  terra::writeStop(x)
  NULL
}))

set.seed(1)
model <- onnx_load(device = "cpu", model_bytes(
  list(
    node("Conv", c("x", "first"), "a", auto_pad = "SAME_UPPER"), node("Relu", "a", "b"),
    node("Conv", c("b", "second"), "y", auto_pad = "SAME_UPPER")
  ),
  list(x = tensor_of("float", c(1, 4, NA, NA))),
  weights = list(
    weight("first", c(8, 4, 3, 3), rnorm(288) / 1e5), weight("second", c(1, 8, 3, 3), rnorm(72))
  )
))
x <- terra::rast(input)
seconds <- system.time(y <- onnx_raster(model, x, filename = tempfile(fileext = ".tif")))
peak <- as.numeric(gsub("\\D", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE)))
cat(sprintf("%.1f s, and at most %.0f MB\n", seconds[["elapsed"]], peak * 1024 / 1e6))

corner <- function(raster) {
  first <- side - 599
  values <- terra::values(raster, mat = FALSE, row = first, nrows = 600, col = first, ncols = 600)
  aperm(array(values, c(600, 600, terra::nlyr(raster), 1)))
}
difference <- abs(onnx_run(model, corner(x))$y - corner(y))[, , -(1:2), -(1:2)]
cat(sprintf("Its last 598 x 598 cells differ from one run's by at most %g\n", max(difference)))
