abort_argument <- function(name, expected, given, call) {
  if (is.atomic(given) && length(given) <= 6 && !is.object(given)) {
    shown <- paste0("`", deparse1(given), "`")
  } else {
    shown <- paste("an object of class", class(given)[[1]])
  }
  abort_as("input", sprintf("`%s` must be %s, not %s.", name, expected, shown), call = call)
}

check_argument <- function(value, is_valid, expected, call = caller_env()) {
  if (!is_valid) {
    abort_argument(deparse1(substitute(value)), expected, value, call)
  }
}

# An argument that has a default is never missing here.
check_given <- function(value, hint = character(), name = deparse1(substitute(value)),
                        call = caller_env()) {
  if (missing(value)) {
    abort_as("input", sprintf("`%s` is missing.", name), hint, call)
  }
}

check_model <- function(model, call = caller_env()) {
  if (missing(model) || !inherits(model, "vulkonnx_model")) {
    check_given(model, call = call)
    abort_argument("model", "a model from `onnx_load()`", model, call)
  }
  if (!identical(.subset2(model, "format"), model_format)) {
    check_format(model, call)
  }
}

check_flag <- function(value, call = caller_env()) {
  if (!rlang::is_bool(value)) {
    abort_argument(deparse1(substitute(value)), "`TRUE` or `FALSE`", value, call)
  }
}

check_count <- function(value, call = caller_env()) {
  if (!is_size_between(value, 1, .Machine$integer.max)) {
    abort_argument(deparse1(substitute(value)), "a whole number from 1", value, call)
  }
}

need_package <- function(package, purpose, call = caller_env()) {
  if (!requireNamespace(package, quietly = TRUE)) {
    hint <- sprintf("Install it with `install.packages(\"%s\")`.", package)
    abort_as("input", sprintf("%s needs the %s package.", purpose, package), hint, call)
  }
}

# As `match.arg()`, with a classed error and no partial matching.
choose_one <- function(value, choices, call = caller_env()) {
  if (identical(value, choices)) {
    return(choices[[1]])
  }
  if (!rlang::is_string(value, choices)) {
    shown <- encodeString(choices, quote = "\"")
    expected <- paste(toString(utils::head(shown, -1)), "or", utils::tail(shown, 1))
    abort_argument(deparse1(substitute(value)), expected, value, call)
  }
  value
}

is_text <- function(x) is.character(x) || is.factor(x)

# R reads a column with no values as logical.
is_blank <- function(x) is.logical(x) && all(is.na(x))

are_sizes <- function(x) {
  is.numeric(x) && !anyNA(x) && all(x >= 0 & x <= .Machine$integer.max & x == trunc(x))
}

is_size_between <- function(x, least, greatest) {
  are_sizes(x) && length(x) == 1 && x >= least && x <= greatest
}

check_device <- function(device, call = caller_env()) {
  if (!is.null(device) && !rlang::is_string(device)) {
    message <- "`device` must be `NULL`, \"cpu\", \"vulkan\" or \"vulkan:N\"."
    abort_as("device", message, call = call)
  }
}
