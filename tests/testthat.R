library(testthat)
library(vulkonnx)

test_check("vulkonnx")
