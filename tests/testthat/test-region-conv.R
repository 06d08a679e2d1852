# Eighths, whose sums float32 holds exactly.
eighths <- function(...) array(sample(-8:8, prod(...), replace = TRUE) / 8, c(...))

draw_labels <- function(...) array(sample(0:2, prod(...), replace = TRUE), c(...))

# The definition, a tap at a time. `before` is the padding above and to the left.
by_definition <- function(x, w, grad, rin, rout, before, stride = c(1, 1), dilation = c(1, 1)) {
  out <- list(y = 0 * grad, dx = 0 * x, dw = 0 * w)
  depth <- dim(w)[[2]]
  group_filters <- dim(w)[[1]] / (dim(x)[[2]] / depth)
  taps <- as.matrix(expand.grid(lapply(c(dim(grad), dim(w)[3:4]), seq_len)))
  for (index in seq_len(nrow(taps))) {
    n <- taps[index, 1]
    m <- taps[index, 2]
    p <- taps[index, 3:4]
    k <- taps[index, 5:6]
    q <- (p - 1) * stride + (k - 1) * dilation - before + 1
    if (all(q >= 1 & q <= dim(x)[3:4]) && rin[n, q[1], q[2]] == rout[n, p[1], p[2]]) {
      channels <- (m - 1) %/% group_filters * depth + seq_len(depth)
      pixel <- x[n, channels, q[1], q[2]]
      weight <- w[m, , k[1], k[2]]
      slope <- grad[n, m, p[1], p[2]]
      out$y[n, m, p[1], p[2]] <- out$y[n, m, p[1], p[2]] + sum(pixel * weight)
      out$dx[n, channels, q[1], q[2]] <- out$dx[n, channels, q[1], q[2]] + slope * weight
      out$dw[m, , k[1], k[2]] <- out$dw[m, , k[1], k[2]] + slope * pixel
    }
  }
  out
}

test_on_both("the three passes follow the definition", function(device) {
  withr::local_seed(1)
  x <- eighths(2, 3, 5, 6)
  w <- eighths(3, 1, 4, 3)
  grad <- eighths(2, 3, 5, 6)
  labels <- draw_labels(2, 5, 6)
  expected <- by_definition(x, w, grad, labels, labels, before = c(1, 1))
  for (rin in list(labels, labels + 0, array(as.raw(labels), dim(labels)))) {
    expect_equal(expected, list(
      y = region_conv(x, w, rin, device = device),
      dx = region_conv_grad_input(grad, w, rin, device = device),
      dw = region_conv_grad_filter(x, grad, rin, kernel = c(4, 3), device = device)
    ))
  }

  x <- eighths(2, 4, 8, 7)
  w <- eighths(6, 2, 3, 2)
  grad <- eighths(2, 6, 4, 7)
  rin <- draw_labels(2, 8, 7)
  rout <- draw_labels(2, 4, 7)
  expected <- by_definition(x, w, grad, rin, rout, c(1, 2), stride = 2:1, dilation = 1:2)
  expected$y <- sweep(expected$y, 2, 1:6, "+")
  pass <- function(f, ...) {
    f(..., rin, rout, padding = c(1, 2, 0, 0), stride = 2:1, dilation = 1:2, device = device)
  }
  expect_equal(expected, list(
    y = pass(region_conv, x, w, bias = 1:6),
    dx = pass(region_conv_grad_input, grad, w, groups = 2),
    dw = pass(region_conv_grad_filter, x, grad, kernel = 3:2, groups = 2)
  ))
})

test_that("no labels mean no mask, and the smallest input that fits", {
  withr::local_seed(2)
  x <- eighths(1, 2, 7, 5)
  w <- eighths(2, 1, 3, 3)
  grad <- eighths(1, 2, 3, 2)
  expected <- by_definition(x, w, grad, array(0, c(1, 7, 5)), array(0, c(1, 3, 2)), 0, stride = 2)
  expect_equal(region_conv(x, w, NULL, padding = 0, stride = 2), expected$y)
  expect_equal(region_conv_grad_input(grad, w, NULL, padding = 0, stride = 2), expected$dx)
  expect_equal(
    region_conv_grad_filter(x, grad, NULL, kernel = 3, padding = 0, stride = 2),
    expected$dw
  )
  expect_equal(dim(region_conv_grad_input(grad, w, NULL, stride = 2)), c(1, 2, 5, 3))
})

test_that("a missing value stays in its own segment, and a batch may be empty", {
  x <- array(c(1, 2, NA, 4), c(1, 1, 1, 4))
  w <- array(1, c(1, 1, 1, 3))
  y <- region_conv(x, w, array(c(TRUE, TRUE, FALSE, TRUE), c(1, 1, 4)))
  expect_equal(c(y), c(3, 3, NaN, 4))

  none <- x[0, , , , drop = FALSE]
  expect_equal(region_conv(none, w, array(0L, c(0, 1, 4))), none)
  expect_equal(region_conv_grad_filter(none, none, NULL, kernel = c(1, 3)), 0 * w)
})

test_that("each mistake names its argument", {
  x <- array(1, c(2, 6, 4, 5))
  w <- array(1, c(6, 1, 3, 3))
  labels <- array(0L, c(2, 4, 5))
  refused <- function(code, words) expect_refusal(code, "input", words)
  refused(region_conv(x, w, replace(labels, 3, NA)), "`region_in` has NA at [1, 2, 1]")
  refused(region_conv(x, w, labels, replace(labels, 2, 0.5)), "`region_out` has 0.5 at [2, 1, 1]")
  refused(region_conv(x, w, replace(labels, 1, 2^31)), "`region_in` has 2147483648")
  refused(region_conv(x, w, labels[1, , ]), "`region_in` must be 2 x 4 x 5")
  refused(region_conv(x, w, array("a", dim(labels))), "`region_in` must be an integer or raw")
  refused(region_conv(x, w), "`region_in` is missing")
  refused(region_conv(x, w, labels, padding = 0), "`region_out` is required")
  refused(region_conv(x, w, NULL, labels), "`region_in` and `region_out`")
  refused(region_conv(x[1, , , ], w, labels), "`x` must be a numeric array of N x C x H x W")
  refused(region_conv(x, array(1, c(6, 4, 3, 3)), labels), "6 channels of `x` do not divide")
  refused(region_conv(x, array(1, c(4, 2, 3, 3)), labels), "4 filters of `w` do not divide")
  refused(region_conv(x, w, labels, bias = 1:2), "`bias` must be")
  refused(region_conv(x, w, labels, padding = "valid"), "`padding` must be")
  refused(region_conv(x, w, labels, stride = 0), "`stride` must be")
  refused(region_conv(x, w, labels, dilation = 3, padding = 0), "does not fit images of 4 x 5")
  refused(region_conv_grad_input(x, w, labels, groups = 4), "do not divide into `groups` = 4")
  refused(region_conv_grad_input(x, w[1:3, , , , drop = FALSE], labels), "`w` must be 6 x 1 x 3")
  refused(region_conv_grad_input(x, w, labels, stride = 2), "`grad` must be 2 x 6 x 2 x 3")
  refused(region_conv_grad_filter(x, x, labels), "`kernel` is missing")
  refused(
    region_conv_grad_filter(x[, 1:4, , ], x, labels, kernel = 3),
    "4 channels of `x` do not divide into `groups` = 6"
  )
  expect_error(region_conv(x, w, labels, device = "cuda"), class = "vulkonnx_error_device")
})

test_that("the benchmark has a row for each filter, pass and type of labels", {
  times <- region_conv_benchmark(c(3, 5), shape = c(2, 4, 8, 8), runs = 1, device = "cpu")
  expect_equal(times$filter, rep(c(3L, 5L), each = 9))
  expect_equal(times$pass, rep(c("forward", "grad_input", "grad_filter"), each = 3, times = 2))
  expect_equal(times$labels, rep(c("none", "int32", "uint8"), 6))
  expect_equal(times$tflops * times$ms * 1e9, 2 * 512 * times$filter^2)
  expect_equal(times$ratio, times$ms / rep(times$ms[times$labels == "none"], each = 3))
})
