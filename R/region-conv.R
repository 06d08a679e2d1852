#' Region-restricted convolution
#'
#' A convolution in which a tap of the filter counts only where the input pixel and the output
#' pixel carry the same label, so that a large filter does not blur across segments.
#' `region_conv_grad_input()` and `region_conv_grad_filter()` are its two gradients.
#'
#' \if{html}{\figure{region-conv.png}{options: width="720" alt="A noisy picture of three segments,
#' the same smoothed with blurred edges, and the same smoothed with sharp edges"}}
#' \if{latex}{\figure{region-conv.png}{options: width=5in}}
#'
#' For output position `p` and tap `k`, counted from 0, let
#' `q = p * stride + k * dilation - padding`. The tap counts only if `q` is inside the image and
#' `region_in` at `q` equals `region_out` at `p`. The result is the sum of `x * w` over the taps
#' that count, so an `NA` or an infinity that no such tap meets has no effect. Label 0 is not
#' special, and nothing is renormalised: for a mean, divide by the same convolution of ones.
#'
#' Sums are in float32, and the filter's gradient is the same at every run on one device.
#' Depthwise filters of up to 64 x 64, with no stride or dilation, have the fastest kernels.
#'
#' In a graph these are the operators `RegionConv`, `RegionConvGradInput` and
#' `RegionConvGradFilter` of the domain `vulkonnx`, version 1. They take the first four arguments
#' in the same order, and the attributes of `Conv`. `RegionConv` takes the bias fifth.
#'
#' @param x The input, an array of N x C x H x W.
#' @param w The filter, an array of M x (C / groups) x KH x KW. A depthwise one is
#'   C x 1 x KH x KW.
#' @param grad The gradient with respect to the output, an array of N x M x Hout x Wout.
#' @param region_in The input's labels, an array of N x H x W whole numbers, logicals or raw bytes.
#'   `NULL` means no mask, and the input's gradient then has the smallest size that fits `grad`.
#' @param region_out The output's labels, N x Hout x Wout. It is required where the sizes differ.
#' @param padding `"same"`, which gives `ceiling(H / stride)` rows and puts an odd row of padding
#'   last. Or one number for all sides, two for the rows and the columns, or four for the top,
#'   left, bottom and right.
#' @param stride,dilation,kernel One number, or two for the rows and the columns. `kernel` is the
#'   size of the filter.
#' @param bias `NULL`, or M numbers to add to the output's channels.
#' @param groups The number of groups. `NULL` means one for each channel of `grad`.
#' @inheritParams onnx_load
#' @return An array with the shape of `grad`, of `x` and of `w` respectively.
#' @seealso [region_conv_benchmark()]
#' @export
#' @examples
#' # A noisy picture of a disc and two half planes.
#' side <- 96
#' at <- expand.grid(row = 1:side, column = 1:side)
#' disc <- (at$row - 52)^2 + (at$column - 44)^2 < 26^2
#' segments <- array(ifelse(disc, 3, 1 + (at$row + at$column / 2 > 70)), c(1, side, side))
#' set.seed(1)
#' x <- array(c(0.2, 0.55, 0.85)[segments] + rnorm(side^2, sd = 0.12), c(1, 1, side, side))
#'
#' box <- array(1, c(1, 1, 21, 21))
#' smooth <- function(labels) {
#'   region_conv(x, box, labels) / region_conv(array(1, dim(x)), box, labels)
#' }
#' pictures <- list(noisy = x, "plain mean" = smooth(NULL), "mean in segments" = smooth(segments))
#'
#' old <- par(mfrow = c(1, 3), mar = c(0.5, 0.5, 2, 0.5))
#' for (name in names(pictures)) {
#'   shades <- pmin(pmax(pictures[[name]][1, 1, , ], 0), 1)
#'   image(shades, zlim = c(0, 1), col = hcl.colors(64), axes = FALSE, asp = 1, main = name,
#'         useRaster = TRUE)
#' }
#' par(old)
#'
#' # The gradients of sum(y), where y is the masked convolution.
#' ones <- array(1, dim(x))
#' dim(region_conv_grad_input(ones, box, segments))
#' dim(region_conv_grad_filter(x, ones, segments, kernel = 21))
region_conv <- function(x, w, region_in, region_out = region_in, padding = "same", stride = 1,
                        dilation = 1, bias = NULL, device = NULL) {
  x <- as_images(x, "x", "N x C x H x W")
  w <- as_images(w, "w", "M x (C / groups) x KH x KW")
  groups <- dim(x)[[2]] / dim(w)[[2]]
  if (groups != trunc(groups)) {
    abort_groups("x", dim(x)[[2]], sprintf("groups of %d, as `w` has them", dim(w)[[2]]))
  }
  if (dim(w)[[1]] %% groups != 0) {
    abort_groups("w", dim(w)[[1]], sprintf("the %d groups of `x`", groups), "filters")
  }
  is_bias <- is.null(bias) || (is_plain_numeric(bias) && length(bias) == dim(w)[[1]])
  check_argument(bias, is_bias, sprintf("`NULL` or %d numbers, one for each filter", dim(w)[[1]]))

  window <- region_window(groups, dim(w)[3:4], padding, stride, dilation)
  labels <- region_labels(region_in, region_out, dim(x)[-2], window, missing(region_out))
  run_region_pass("forward", c(list(x, w), labels, list(if (!is.null(bias)) as.double(bias))),
                  window, device)
}

#' @rdname region_conv
#' @export
region_conv_grad_input <- function(grad, w, region_in, region_out = region_in, padding = "same",
                                   stride = 1, dilation = 1, groups = NULL, device = NULL) {
  grad <- as_images(grad, "grad", "N x M x Hout x Wout")
  w <- as_images(w, "w", "M x (C / groups) x KH x KW")
  check_dim(w, "w", c(dim(grad)[[2]], dim(w)[-1]), "a filter for each channel of `grad`")
  groups <- region_groups(groups, list(grad = grad))

  window <- region_window(groups, dim(w)[3:4], padding, stride, dilation)
  input <- c(dim(grad)[[1]], smallest_input(dim(grad)[3:4], window))
  if (!missing(region_in) && length(dim(region_in)) == 3) {
    input[2:3] <- dim(region_in)[2:3]
  }
  labels <- region_labels(region_in, region_out, input, window, missing(region_out), grad)
  run_region_pass("grad_input", c(list(grad, w), labels), window, device)
}

#' @rdname region_conv
#' @export
region_conv_grad_filter <- function(x, grad, region_in, region_out = region_in, kernel,
                                    padding = "same", stride = 1, dilation = 1, groups = NULL,
                                    device = NULL) {
  x <- as_images(x, "x", "N x C x H x W")
  grad <- as_images(grad, "grad", "N x M x Hout x Wout")
  groups <- region_groups(groups, list(grad = grad, x = x))
  check_given(kernel, "Give the filter's size, as in `kernel = 31`.")

  window <- region_window(groups, kernel, padding, stride, dilation)
  labels <- region_labels(region_in, region_out, dim(x)[-2], window, missing(region_out), grad)
  run_region_pass("grad_filter", c(list(x, grad), labels), window, device)
}

run_region_pass <- function(pass, operands, window, device, call = caller_env()) {
  check_device(device, call)
  from_engine(engine_region_conv(pass, operands, window, device, thread_count(NULL)), call)
}
