skip_if_not_installed("terra")

green <- terra::rast(volcano / 200, crs = "EPSG:2193", extent = terra::ext(100, 710, 0, 870))
scene <- c(green, 1.3003 - green)
water <- onnx_load(onnx_example("water_tiny"), "cpu")
values_of <- function(x) unname(terra::values(x))

# The model's score for water, by terra's own moving window.
wetness <- function(x) {
  x <- terra::ifel(is.na(x), 0, x)
  c(values_of(terra::focal(x[[1]] - x[[2]], 5, "sum", fillvalue = 0))) / 25
}

test_on_both("tiles join to the result of one whole run", function(device) {
  model <- onnx_load(onnx_example("water_tiny"), device)
  for (size in if (device == "cpu") list(NULL, 32, c(20, 61), c(86, 13)) else 32) {
    found <- onnx_raster(model, scene, size, overlap = 2, type = "numeric")
    expect_true(terra::compareGeom(found, scene))
    expect_close(values_of(found), c(-wetness(scene), wetness(scene)), 1e-5)
  }
})

test_that("classes and probabilities are named, and go to a file", {
  file <- withr::local_tempfile(fileext = ".tif")
  onnx_raster(water, scene, 32, 4, filename = file)
  classes <- terra::rast(file)
  expect_identical(terra::levels(classes)[[1]][1:2, 2], c("land", "water"))
  expect_equal(c(values_of(classes)), as.numeric(wetness(scene) > 0))
  expect_refusal(onnx_raster(water, scene, filename = file), "file", "exists already")

  shares <- onnx_raster(water, scene, 32, 4, "prob", softmax = TRUE)
  expect_named(shares, c(".pred_land", ".pred_water"))
  expect_close(values_of(shares)[, 2], stats::plogis(2 * wetness(scene)), 1e-5)
})

test_that("a missing cell is sent as 0, and no other comes out missing", {
  holes <- c(1, 30, 61 * 29 + 31, 87 * 61)
  terra::values(scene) <- replace(terra::values(scene), holes, NA)
  found <- values_of(onnx_raster(water, scene, 32, 2, "numeric"))[, 2]
  expect_equal(which(is.na(found)), holes)
  expect_close(found[-holes], wetness(scene)[-holes], 1e-5)
  expect_equal(which(is.na(values_of(onnx_raster(water, scene, 32, 2)))), holes)
})

test_that("a model of a fixed size takes any raster, and one of labels gives them", {
  for (shape in list(c(1, 2, 40, 40), c(3, 2, 100, 16))) {
    fixed <- one_node("Neg", x = tensor_of("float", shape))
    expect_close(values_of(onnx_raster(fixed, scene, overlap = 3)), -values_of(scene), 1e-6)
  }
  expect_refusal(onnx_raster(fixed, scene, 32), "input", "fixed at 100 x 16")
  labeller <- onnx_load(model_bytes(
    list(node("ArgMax", "x", "y", axis = 1, keepdims = 0)),
    list(x = tensor_of("float", c(1, 2, NA, NA))), list(y = tensor_of("int64", c(1, NA, NA)))
  ), "cpu")
  expected <- as.numeric(values_of(scene[[2]] > scene[[1]]))
  expect_equal(c(values_of(onnx_raster(labeller, scene, 32, 0))), expected)
  named <- onnx_raster(labeller, scene, 32, 0, levels = c("green", "red"))
  expect_equal(c(values_of(named)), expected)
  expect_true(terra::is.factor(named))
})

test_that("a wrong model or size is refused, and a failure leaves no file", {
  expect_refusal(onnx_raster(water, green), "input", "`x` has 1 layer(s)")
  expect_refusal(onnx_raster(water, volcano), "input", "a `SpatRaster`")
  expect_refusal(onnx_raster(water, scene, 32), "input", "leaves nothing of a tile of 32 x 32")
  expect_refusal(onnx_raster(linear(diag(2)), scene), "input", "one input of four axes")
  classifier <- onnx_load(onnx_example("bat_tiny"), "cpu")
  expect_refusal(onnx_raster(classifier, c(scene, green)), "input", "not image-to-image")

  file <- withr::local_tempfile(fileext = ".tif")
  echo <- one_node("Identity", x = tensor_of("float", c(1, 1, NA, NA)))
  terra::values(green) <- replace(terra::values(green), 87 * 61, 7)
  classify <- function() {
    onnx_raster(echo, green, 32, 0, filename = file, levels = 1:2, scores = "probabilities")
  }
  expect_refusal(classify(), "input", "holds 7")
  expect_false(file.exists(file))
})
