# Draws the picture of ?region_conv with that page's own example. Run it in the package's root.

dir.create("man/figures", showWarnings = FALSE)
png("man/figures/region-conv.png", width = 720, height = 260, pointsize = 18)
example("region_conv", package = "vulkonnx", ask = FALSE, echo = FALSE)
invisible(dev.off())
