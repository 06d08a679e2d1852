#' Read images as a model's input
#'
#' Decodes JPEG, PNG, WebP and TIFF files on several threads, and resizes them as torchvision
#' does, with antialiasing.
#'
#' The content of a file decides its format, not its name. EXIF rotation comes first. Alpha is
#' dropped, grey is repeated, and 16 bits are scaled to the same 0 to 1 as 8. Colour profiles are
#' not applied. Of several frames or pages, the first is read. An image may have 268 million
#' pixels, and `size` may be 16,384.
#'
#' A TIFF or BigTIFF may be grey, RGB or CMYK of 8 or 16 bits, black and white, a palette of 1 or 8
#' bits, or RGB floats from 0 to 1. It may be compressed with LZW, Deflate, PackBits, JPEG or CCITT
#' Group 4. Bands after RGB are dropped. The error for any other says what it has.
#'
#' The result takes 1.2 MB for each image of 224 x 224. For thousands, let
#' [predict()][predict.vulkonnx_model] call this a batch at a time, through `preprocess`.
#'
#' @param paths The files.
#' @param size One number, or `c(height, width)`.
#' @param mean,sd What the model was trained with: one number, or one each for red, green and
#'   blue, on a scale of 0 to 1. The result is `(value - mean) / sd`.
#' @param resize `"crop"` takes the short side to `size / crop_fraction`, and cuts out the
#'   centre. `"stretch"` changes the proportions. `"letterbox"` centres all of the image
#'   between bars.
#' @param crop_fraction A number from 0.01 to 1.
#' @param interpolation Pillow's filter of that name.
#' @param fill The grey of a letterbox's bars, from 0 to 1.
#' @param n_threads As for [onnx_load()].
#' @return An array of N x 3 x height x width.
#'
#'   A letterbox has the attributes `scale`, with a number for each image, and `offset`, a matrix
#'   with the columns `x` and `y`. A point `p` of the result is at `(p - offset) / scale` in the
#'   upright image.
#' @seealso `vignette("image-classification")`
#' @export
#' @examples
#' files <- list.files(dirname(onnx_example("shapes_tiny")), "png|jpg|webp", full.names = TRUE)
#' x <- onnx_images(files, 224, mean = c(0.485, 0.456, 0.406), sd = c(0.229, 0.224, 0.225))
#' dim(x)
#' attributes(onnx_images(files, 64, mean = 0, sd = 1, resize = "letterbox"))
onnx_images <- function(paths, size, mean, sd, resize = c("crop", "stretch", "letterbox"),
                        crop_fraction = 0.875, interpolation = c("bilinear", "bicubic"),
                        fill = 114 / 255, n_threads = NULL) {
  if (missing(size) || missing(mean) || missing(sd)) {
    problem <- "`size`, `mean` and `sd` must be those that the model was trained with."
    abort_as("input", problem, paste(
      "For ImageNet they are mostly 224, `c(0.485, 0.456, 0.406)` and `c(0.229, 0.224, 0.225)`.",
      "`mean = 0` and `sd = 1` give values from 0 to 1."
    ))
  }
  check_given(paths)
  check_argument(paths, is_text(paths), "a character vector of files")
  if (anyNA(paths)) {
    abort_as("input", sprintf("Path %d is `NA`.", which.max(is.na(paths))))
  }
  is_size <- are_sizes(size) && are_between(size, 1, 16384, 1:2)
  check_argument(size, is_size, "one or two whole numbers from 1 to 16384")
  check_argument(mean, are_between(mean, 0, 1, c(1, 3)), "one or three numbers from 0 to 1")
  check_argument(sd, are_between(sd, 1e-9, 1, c(1, 3)), "one or three numbers above 0, up to 1")
  check_argument(crop_fraction, are_between(crop_fraction, 0.01, 1), "a number from 0.01 to 1")
  check_argument(fill, are_between(fill, 0, 1), "a number from 0 to 1")
  check_threads(n_threads)
  frame <- list(
    size = rep_len(as.integer(size), 2),
    resize = choose_one(resize, c("crop", "stretch", "letterbox")),
    crop_fraction = as.double(crop_fraction),
    interpolation = choose_one(interpolation, c("bilinear", "bicubic")),
    fill = as.double(fill)
  )
  on_behalf(read_images(
    as.character(paths), frame, rep_len(as.double(mean), 3), rep_len(as.double(sd), 3), n_threads
  ))
}

are_between <- function(x, least, greatest, lengths = 1) {
  is.numeric(x) && length(x) %in% lengths && !anyNA(x) && all(x >= least & x <= greatest)
}

read_images <- function(paths, frame, mean, sd, n_threads) {
  shape <- c(length(paths), 3L, frame$size)
  images <- tryCatch(matrix(0, shape[[1]], prod(shape[-1])), error = function(cause) {
    problem <- sprintf("The images would take %.1f GB, which R cannot find.", 8e-9 * prod(shape))
    abort_as("limit", problem, "Read them a batch at a time, through `preprocess` in `predict()`.")
  })
  read <- function(rows) {
    files <- lapply(paths[rows], path_bytes)
    batch <- from_engine(engine_images(files, frame, mean, sd, thread_count(n_threads)))
    images[rows, ] <<- batch$pixels
    cbind(scale = batch$scale, x = batch$left, y = batch$top)
  }
  # About 100 MB at a time.
  batches <- cut_into(seq_along(paths), min(ceiling(12e6 / prod(shape[-1])), 64))
  places <- do.call(rbind, with_progress(batches, read, "Reading images"))
  dim(images) <- shape
  if (frame$resize == "letterbox") {
    places <- places %||% cbind(scale = numeric(), x = numeric(), y = numeric())
    attr(images, "scale") <- unname(places[, "scale"])
    attr(images, "offset") <- places[, c("x", "y"), drop = FALSE]
  }
  images
}
