# Profiles slow programs, follows the first advice for each, and sets the time that this saved
# against the time that the advice promised.
#   Rscript tools/measure/advice.R ENCODER DECODER [PROGRAM...]
# ENCODER is an export of ms-marco-MiniLM-L6-v2, and DECODER is one of SmolLM2-135M by optimum.

library(vulkonnx)
source("tests/testthat/helper-models.R")
arguments <- commandArgs(trailingOnly = TRUE)
set.seed(1)

load_encoder <- function(...) onnx_load(arguments[[1]], "cpu", ...)

tokens <- function(counts, width = max(counts)) {
  mask <- outer(counts, seq_len(width), ">=") + 0L
  list(input_ids = mask * 100L, attention_mask = mask, token_type_ids = mask * 0L)
}

# Each gives a `slow` function and the `mended` one. `before` runs ahead of each, and is not timed.
programs <- list(
  padding = function() {
    model <- load_encoder()
    counts <- c(128, rep(12, 15))
    list(
      slow = function() onnx_run(model, tokens(counts)),
      mended = function() lapply(split(counts, counts), function(x) onnx_run(model, tokens(x)))
    )
  },
  one_row = function() {
    model <- onnx_load(onnx_example("iris_forest"), "cpu")
    list(
      slow = function() for (row in 1:150) predict(model, iris[row, ]),
      mended = function() predict(model, iris)
    )
  },
  shapes = function() {
    model <- NULL
    lengths <- 17:48
    list(
      before = function() {
        model <<- onnx_load(onnx_example("text_tiny"), "cpu")
        onnx_run(model, tokens(48))
      },
      slow = function() for (count in lengths) onnx_run(model, tokens(count)),
      mended = function() for (count in lengths) onnx_run(model, tokens(count, 48))
    )
  },
  first_run = function() {
    cold <- NULL
    warm <- load_encoder()
    list(
      before = function() cold <<- load_encoder(),
      slow = function() onnx_run(cold, tokens(16)),
      mended = function() onnx_run(warm, tokens(16))
    )
  },
  keep = function() {
    model <- NULL
    decode <- function(keeps) {
      shapes <- Filter(function(shape) length(shape) == 4, onnx_inputs(model))
      cache <- lapply(shapes, function(shape) array(0, c(1, shape[[2]], 0, shape[[4]])))
      present <- sub("past_key_values", "present", names(cache))
      for (places in c(list(1:32), 33:44)) {
        inputs <- c(tokens(length(places))["input_ids"], cache)
        inputs$attention_mask <- matrix(1L, 1, max(places))
        inputs$position_ids <- rbind(places - 1L)
        cache[] <- onnx_run(model, inputs, keep = if (keeps) present)[present]
      }
    }
    list(
      before = function() {
        model <<- onnx_load(arguments[[2]], "cpu", self_contained = FALSE)
        onnx_generate(model, "Hello", max_tokens = 1)
      },
      slow = function() decode(FALSE), mended = function() decode(TRUE), repeats = 1
    )
  },
  host = function() {
    on_vulkan <- function(middle) {
      nodes <- list(node("Relu", "x", "a"), node(middle, "a", "b"), node("Neg", "b", "y"))
      onnx_load(model_bytes(nodes, list(x = tensor_of("float"))), "vulkan")
    }
    leaves <- on_vulkan("Unique")
    stays <- on_vulkan("Identity")
    # These are sorted and distinct already.
    x <- as.double(seq_len(2^14))
    run <- function(model) for (run in 1:5) onnx_run(model, x)
    list(slow = function() run(leaves), mended = function() run(stays))
  },
  fused = function() {
    # Attention as older exports spell it, with its scale as a Div.
    nodes <- list(
      node("Div", c("x", "scale"), "q"), node("MatMul", c("q", "keys"), "s"),
      node("Softmax", "s", "p"), node("MatMul", c("p", "x"), "y")
    )
    inputs <- list(x = tensor_of("float", c(4, NA, 32)), keys = tensor_of("float", c(4, 32, NA)))
    model <- onnx_load(model_bytes(nodes, inputs, weights = list(weight("scale", 1, 6))), "cpu")
    x <- runif(4 * 4096 * 32)
    run <- function(x) onnx_run(model, list(x = x, keys = x))
    list(slow = function() run(x), mended = function() run(x[seq_len(length(x) / 2)]))
  },
  threads = function() {
    crowded <- load_encoder(n_threads = 64)
    fitting <- load_encoder()
    run <- function(model) for (run in 1:5) onnx_run(model, tokens(c(32, 32)))
    list(slow = function() run(crowded), mended = function() run(fitting))
  }
)

measure <- function(program) {
  prepare <- function() {
    if (!is.null(program$before)) program$before()
    gc()
  }
  milliseconds <- function(work) {
    prepare()
    start <- Sys.time()
    work()
    1000 * as.numeric(Sys.time() - start, units = "secs")
  }
  turn <- function() {
    prepare()
    advice <- trace_advice(trace_record(program$slow()))[1, ]
    data.frame(advice, slow = milliseconds(program$slow), mended = milliseconds(program$mended))
  }
  if (is.null(program$repeats)) turn()
  turns <- do.call(rbind, replicate(if (is.null(program$repeats)) 5 else 1, turn(), FALSE))
  writeLines(strwrap(turns$text[[1]], 100))
  cat(sprintf(
    "First advice: %s. It promised %.1f ms. %.1f ms became %.1f, which saved %.1f.\n",
    toString(unique(turns$cause)), median(turns$saving_us) / 1000, median(turns$slow),
    median(turns$mended), median(turns$slow) - median(turns$mended)
  ))
}

for (name in if (length(arguments) > 2) arguments[-(1:2)] else names(programs)) {
  cat("==", name, "\n")
  measure(programs[[name]]())
}
