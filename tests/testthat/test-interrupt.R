# The error that ends `work`, and whether it came while `routine` of the engine was running.
at_time_limit <- function(work, routine) {
  on.exit(setTimeLimit())
  was_inside <- FALSE
  note <- function(error) {
    was_inside <<- routine %in% unlist(lapply(sys.calls(), function(call) deparse1(call[[1]])))
  }
  message <- tryCatch(error = conditionMessage, withCallingHandlers(error = note, {
    setTimeLimit(elapsed = 0.5, transient = TRUE)
    work()
  }))
  list(message = message, was_inside = was_inside)
}

stopped <- list(message = gettext("reached elapsed time limit", domain = "R"), was_inside = TRUE)

test_on_both("a time limit stops a run, and the model works after", function(device) {
  model <- slow_model(device)
  x <- diag(1024)
  expect_identical(at_time_limit(function() repeat onnx_run(model, x), "engine_run"), stopped)
  expect_identical(onnx_run(model, diag(2))$x400, diag(2))
})

test_that("a time limit stops tokenizing", {
  model <- onnx_load(onnx_example("text_tiny"))
  texts <- rep(strrep("the river rose ", 2000), 4000)
  tokenizer <- as_tokenizer(model)
  work <- function() encode_texts(tokenizer, texts, 8)
  expect_identical(at_time_limit(work, "engine_encode"), stopped)
  expect_identical(onnx_tokenize(model, ""), list(2:3))
})

test_that("a time limit stops generating, and the model works after", {
  # Nothing ends its answers.
  files <- list("generation_config.json" = '{"eos_token_id": 999, "decoder_start_token_id": 0}')
  model <- altered_language_model("t5", c(files, list("config.json" = NULL)))
  work <- function() onnx_generate(model, "Is a comet alive?", max_tokens = 1e6)
  expect_identical(at_time_limit(work, "engine_continue_generation"), stopped)
  expect_identical(onnx_generate(model, "Is a comet alive?", stop = "."), "No")
})

# A script's background job ignores the signal. Its children inherit that, and R 4.6 keeps it so.
children_heed_ctrl_c <- function() {
  callr::r(function() {
    tryCatch(interrupt = function(condition) TRUE, {
      tools::pskill(Sys.getpid(), tools::SIGINT)
      Sys.sleep(1)
      FALSE
    })
  })
}

test_that("Ctrl-C stops a run as an interrupt, and the model works after", {
  skip_on_os("windows")
  skip_if_not(children_heed_ctrl_c(), "This process was started to ignore Ctrl-C.")
  child <- callr::r_bg(args = list(slow_model("cpu")), function(model) {
    x <- diag(1024)
    vulkonnx::onnx_run(model, diag(2))
    outcome <- tryCatch(interrupt = class, {
      cat("ready\n")
      repeat vulkonnx::onnx_run(model, x)
    })
    list(outcome[[1]], vulkonnx::onnx_run(model, diag(2))$x400)
  })
  withr::defer(child$kill())
  wait_for_output(child)
  Sys.sleep(0.3)
  child$interrupt()
  child$wait(120000)
  expect_identical(child$get_result(), list("interrupt", diag(2)))
})

test_that("R quits cleanly while an interrupted run is still on the device", {
  need_vulkan()
  outcome <- callr::r(args = list(slow_model("vulkan")), function(model) {
    vulkonnx::onnx_run(model, diag(2))
    tryCatch(error = function(error) "stopped", {
      setTimeLimit(elapsed = 0.5, transient = TRUE)
      repeat vulkonnx::onnx_run(model, diag(1024))
    })
  })
  expect_identical(outcome, "stopped")
})
