#' Time region-restricted convolution
#'
#' Times the three passes of a depthwise [region_conv()] with `"same"` padding: with no mask, with
#' int32 labels and with uint8 labels. Labels are drawn uniformly from three values. Times come
#' from the device's own timers, and leave out conversion and transfers.
#'
#' @param filters The sides of the filters.
#' @param shape N, C, H and W. `NULL` is 64 x 384 x 32 x 32, and less on a software Vulkan driver.
#' @param runs Each time is the median of this many runs.
#' @inheritParams onnx_load
#' @return A data frame with a row for each `filter`, `pass` and type of `labels`, and the columns
#'   `ms`, `tflops`, `gb_per_s` and `ratio`. `tflops` counts every tap, masked or not, and `ratio`
#'   is the time over that with no mask. Its attributes are `device`, `shape`, and `reduced`, which
#'   says whether a software driver made the shape smaller.
#' @export
#' @examples
#' region_conv_benchmark(filters = 13, shape = c(2, 32, 32, 32), device = "cpu")
region_conv_benchmark <- function(filters = seq(3, 31, by = 2), shape = NULL, runs = 3,
                                  device = NULL) {
  are_filters <- are_sizes(filters) && all(filters >= 1 & filters <= 255)
  check_argument(filters, are_filters, "whole numbers from 1 to 255")
  is_shape <- is.null(shape) || (are_sizes(shape) && length(shape) == 4 && all(shape >= 1))
  check_argument(shape, is_shape, "`NULL` or four positive whole numbers")
  check_argument(runs, is_size_between(runs, 1, 1e4), "a whole number from 1 to 10,000")
  check_device(device)

  timed <- from_engine(engine_region_benchmark(
    as.integer(shape), as.integer(filters), as.integer(runs), device, thread_count(NULL)
  ))
  table <- as.data.frame(timed$columns)
  structure(table, device = timed$device, shape = timed$shape, reduced = timed$reduced)
}
