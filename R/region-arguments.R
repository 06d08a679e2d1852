# The checks of region-restricted convolution. Each error names its argument.

is_plain_numeric <- function(x) (is.numeric(x) || is.logical(x)) && !inherits(x, "integer64")

describe_array <- function(x) {
  if (is.array(x) && !is.object(x)) {
    paste("an array of", show_dim(dim(x)), "of type", typeof(x))
  } else {
    paste("an object of class", class(x)[[1]])
  }
}

# Only the first axis may be empty, and not a filter's.
as_images <- function(value, name, axes, call = caller_env()) {
  check_given(value, paste0("Give an array of ", axes, "."), name, call)
  least <- c(name == "w", 1, 1, 1)
  if (!is_plain_numeric(value) || length(dim(value)) != 4 || any(dim(value) < least)) {
    message <- "`%s` must be a numeric array of %s, not %s."
    abort_as("input", sprintf(message, name, axes, describe_array(value)), call = call)
  }
  storage.mode(value) <- "double"
  value
}

check_dim <- function(value, name, expected, reason, hint = character(), call = caller_env()) {
  if (length(dim(value)) != length(expected) || any(dim(value) != expected)) {
    given <- if (is.array(value)) show_dim(dim(value)) else "a plain vector"
    message <- sprintf("`%s` must be %s, %s, not %s.", name, show_dim(expected), reason, given)
    abort_as("input", message, hint, call)
  }
}

abort_groups <- function(name, count, groups, what = "channels", call = caller_env()) {
  message <- sprintf("The %d %s of `%s` do not divide into %s.", count, what, name, groups)
  abort_as("input", message, call = call)
}

# `arrays` have channels that the groups must divide. The first gives the default.
region_groups <- function(groups, arrays, call = caller_env()) {
  is_count <- is.null(groups) || is_size_between(groups, 1, .Machine$integer.max)
  check_argument(groups, is_count, "`NULL` or a positive whole number", call)
  if (is.null(groups)) {
    groups <- dim(arrays[[1]])[[2]]
  }
  for (name in names(arrays)) {
    if (dim(arrays[[name]])[[2]] %% groups != 0) {
      abort_groups(name, dim(arrays[[name]])[[2]], sprintf("`groups` = %d", groups), call = call)
    }
  }
  groups
}

# In the order that the bridge reads.
region_window <- function(groups, kernel, padding, stride, dilation, call = caller_env()) {
  pair <- function(value, name) {
    if (!are_sizes(value) || !length(value) %in% 1:2 || any(value < 1)) {
      abort_argument(name, "one or two positive whole numbers", value, call)
    }
    rep_len(as.integer(value), 2)
  }
  is_same <- identical(padding, "same")
  is_padding <- is_same || (are_sizes(padding) && length(padding) %in% c(1, 2, 4))
  check_argument(padding, is_padding, "\"same\", or one, two or four whole numbers from 0", call)
  list(
    groups = as.integer(groups),
    kernel = pair(kernel, "kernel"),
    padding = if (!is_same) rep_len(as.integer(padding), 4),
    stride = pair(stride, "stride"),
    dilation = pair(dilation, "dilation")
  )
}

# How far a filter reaches past its first tap, less the padding on both sides.
overhang <- function(window) {
  if (is.null(window$padding)) {
    return(0)
  }
  (window$kernel - 1) * window$dilation - window$padding[1:2] - window$padding[3:4]
}

smallest_input <- function(outputs, window) {
  pmax((outputs - 1) * window$stride + overhang(window) + 1, 1)
}

# `input` is N, H and W. Returns both labels, or two `NULL`s.
region_labels <- function(region_in, region_out, input, window, is_default, grad = NULL,
                          call = caller_env()) {
  check_given(region_in, "Give the labels, or `NULL` for no mask.", call = call)
  if (is.null(region_in) != is.null(region_out)) {
    abort_as("input", "`region_in` and `region_out` must both be labels, or both be `NULL`.",
             call = call)
  }
  region_in <- as_labels(region_in, "region_in", input, "a label for each pixel of the input", call)
  output <- c(input[[1]], (input[2:3] - 1 - overhang(window)) %/% window$stride + 1)
  if (any(output[2:3] < 1)) {
    message <- "A filter of %s with this `dilation` and `padding` does not fit images of %s."
    message <- sprintf(message, show_dim(window$kernel), show_dim(input[2:3]))
    abort_as("input", message, "Use more `padding`, or \"same\".", call)
  }
  if (!is.null(grad)) {
    expected <- append(output, dim(grad)[[2]], after = 1)
    check_dim(grad, "grad", expected, "the shape of the output", call = call)
  }
  hint <- if (is_default) "`region_out` is required where the output's size is not the input's."
  reason <- "a label for each pixel of the output"
  list(region_in, as_labels(region_out, "region_out", output, reason, call, hint))
}

as_labels <- function(labels, name, expected, reason, call, hint = NULL) {
  if (is.null(labels)) {
    return(NULL)
  }
  if (!is_plain_numeric(labels) && !is.raw(labels)) {
    message <- "`%s` must be an integer or raw array, not %s."
    abort_as("input", sprintf(message, name, describe_array(labels)), call = call)
  }
  check_dim(labels, name, expected, reason, as.character(hint), call)
  if (!is.raw(labels)) {
    is_bad <- is.na(labels) | labels != trunc(labels) | abs(labels) > .Machine$integer.max
    if (any(is_bad)) {
      at <- which.max(is_bad)
      message <- sprintf("`%s` has %s at [%s], but labels are whole numbers that fit an integer.",
                         name, format(labels[[at]], digits = 15), toString(arrayInd(at, expected)))
      abort_as("input", message, call = call)
    }
    storage.mode(labels) <- "integer"
  }
  labels
}
