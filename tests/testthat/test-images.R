answers <- answers_in("images.json")

image_file <- function(name) test_path("fixtures", "images", name)

# The mean and the greatest difference from Pillow's bytes, on their scale.
expect_pixels <- function(found, encoded, label = NULL) {
  errors <- abs(255 * c(aperm(found, c(2, 4, 3, 1))) - as.integer(jsonlite::base64_dec(encoded)))
  testthat::expect_lt(mean(errors), 1, label = label)
  testthat::expect_lt(max(errors), 8, label = label)
}

test_that("each format, colour type and rotation gives torchvision's tensor", {
  found <- onnx_images(image_file(names(answers$cropped)), 14, mean = 0, sd = 1)
  expect_identical(dim(found), c(length(answers$cropped), 3L, 14L, 14L))
  for (index in seq_along(answers$cropped)) {
    name <- names(answers$cropped)[[index]]
    expect_pixels(found[index, , , , drop = FALSE], answers$cropped[[name]], name)
  }
})

test_that("each way to resize gives torchvision's tensor", {
  read <- function(...) onnx_images(image_file("colour.png"), mean = 0, sd = 1, ...)
  expect_pixels(read(14, interpolation = "bicubic"), answers$bicubic)
  expect_pixels(read(c(40, 9), resize = "stretch"), answers$stretched)
  boxed <- read(20, resize = "letterbox")
  expect_pixels(boxed, answers$letterboxed)
  expect_equal(attr(boxed, "scale"), 20 / 43)
  expect_equal(attr(boxed, "offset"), cbind(x = 0, y = 3))
})

test_that("each channel has its own mean and sd, and batches keep their order", {
  files <- image_file(rep(c("colour.png", "grey.jpg", "turned-3.jpg"), 30))
  plain <- onnx_images(files[1:3], 8, 0, 1, n_threads = 1)[rep(1:3, 30), , , ]
  mean <- c(0.1, 0.5, 0.9)
  sd <- c(0.2, 0.4, 0.8)
  expect_equal(onnx_images(files, 8, mean, sd), sweep(sweep(plain, 2, mean), 2, sd, "/"))
  expect_identical(dim(onnx_images(character(), c(4, 5), 0, 1)), c(0L, 3L, 4L, 5L))
})

test_that("a file's content decides its format, and one that cannot be read is named", {
  path <- file.path(withr::local_tempdir(), "my photo.jpg")
  read <- function() onnx_images(c(image_file("grey.png"), path), 14, 0, 1)
  expect_refusal(read(), "file", path)
  file.copy(image_file("colour.webp"), path, copy.mode = FALSE)
  expect_pixels(read()[2, , , , drop = FALSE], answers$cropped$colour.webp)
  writeLines("<html>", path)
  expect_refusal(read(), "file", "is not JPEG, PNG, WebP or TIFF")
  for (whole in image_file(paste0("colour.", c("jpg", "png", "webp", "tif")))) {
    for (share in c(0, 0.1, 0.9)) {
      writeBin(readBin(whole, "raw", share * file.size(whole)), path)
      expect_refusal(read(), "file", path)
    }
  }
  expect_refusal(onnx_images(c(path, NA), 8, 0, 1), "input", "Path 2 is `NA`")
  expect_refusal(onnx_images(path, 8), "input", "trained with")
  expect_refusal(onnx_images(path, 8, 127.5, 1), "input", "`mean` must be")
})

test_on_both("files are classified as PyTorch classifies them", function(device) {
  path <- onnx_example("shapes_tiny")
  model <- onnx_load(path, device = device)
  files <- file.path(dirname(path), c("circle.png", "square.jpg", "triangle.webp"))
  prepare <- function(files) onnx_images(files, 32, 0.5, 0.5, crop_fraction = 1)
  expected <- data.frame(.pred_class = factor(c("circle", "square", "triangle")))
  expect_identical(predict(model, files, preprocess = prepare, batch_size = 2), expected)
  expect_identical(predict(model, prepare(files)), expected)
  expect_identical(predict(model, files[0], preprocess = prepare), expected[0, , drop = FALSE])
  shares <- predict(model, files, "prob", preprocess = prepare, softmax = TRUE)
  expect_close(as.matrix(shares), answers$shapes, 5e-3)
})

test_that("a TIFF that cannot be read is refused for what it has", {
  path <- withr::local_tempfile()
  # One pixel, with these tags changed.
  read <- function(tags, pixel = raw(16)) {
    plain <- c(`256` = 1, `257` = 1, `258` = 8, `259` = 1, `262` = 1, `273` = 8, `279` = 16)
    tags <- replace(plain, names(tags), tags)
    tags <- tags[order(names(tags))]
    entries <- rbind(as.integer(names(tags)), 3, 1, 0, tags, 0)
    shorts <- function(...) writeBin(as.integer(c(...)), raw(), size = 2, endian = "little")
    directory <- shorts(length(tags), entries, 0, 0)
    writeBin(c(charToRaw("II"), shorts(42, 24, 0), pixel, directory), path)
    onnx_images(path, 1, 0, 1, "stretch")
  }
  expect_equal(c(read(c(`266` = 2), as.raw(rep(0x0c, 16)))), rep(0x30 / 255, 3), tolerance = 1e-6)
  causes <- list(
    "Zstandard compression" = c(`259` = 50000), "CCITT Group 3" = c(`259` = 3, `258` = 1),
    "5 bands" = c(`277` = 5), "YCbCr" = c(`262` = 6, `277` = 3), "4-bit unsigned" = c(`258` = 4),
    "16-bit signed" = c(`258` = 16, `339` = 2), "32-bit floating-point" = c(`258` = 32, `339` = 3)
  )
  for (cause in names(causes)) {
    expect_refusal(read(causes[[cause]]), "file", cause)
  }
  floats <- c(`258` = 32, `262` = 2, `277` = 3, `339` = 3)
  expect_equal(c(read(floats, float_bytes(c(0, 1, 0.2, 0)))), c(0, 1, 0.2), tolerance = 1e-4)
  expect_refusal(read(floats, float_bytes(c(0, 200, 0, 0))), "file", "sample 200, outside 0 to 1")
})
