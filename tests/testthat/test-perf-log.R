read_log <- function(lines) {
  pattern <- "^(.+): ([0-9]+) x ([0-9.]+) us = ([0-9.]+) us( \\([0-9.]+ GFLOPS/s\\))?$"
  columns <- data.frame(label = "", calls = 0L, each = 0, us = 0, rate = "")
  utils::strcapture(pattern, lines[-c(1, 2, length(lines))], columns)
}

test_on_both("the log lists the steps that ran, and adds them up", function(device) {
  model <- onnx_load(onnx_example("bat_tiny"), device = device, optimize = FALSE)
  quiet <- expect_silent(onnx_run(model, bat_input))
  withr::local_envvar(GGML_VK_PERF_LOGGER = "1")
  lines <- capture.output(logged <- onnx_run(model, bat_input))
  expect_identical(logged, quiet)

  heading <- c(cpu = "CPU Timings:", vulkan = "Vulkan Timings:")[[device]]
  expect_identical(lines[1:2], c("----------------", heading))
  steps <- read_log(lines)
  expect_identical(sort(rep(steps$label, steps$calls)), sort(onnx_plan(model)$label))
  total <- as.double(sub("^Total time: (.*) us[.]$", "\\1", lines[[length(lines)]]))
  expect_equal(total, sum(steps$us))
  expect_gt(total, 0)
  copies <- grep("^(CPY|CONT|DUP) ", steps$label, value = TRUE)
  expect_setequal(sub(".* ", "", copies), c("[contig]", "[4d]", "[5d]"))
})

test_that("a frequency gathers runs into one block", {
  model <- one_node("Relu", x = tensor_of("float"))
  withr::local_envvar(VULKONNX_PERF_LOGGER = "1", GGML_VK_PERF_LOGGER_FREQUENCY = "3")
  lines <- capture.output(for (run in 1:5) onnx_run(model, 1))
  expect_identical(read_log(lines)$calls, 3L)
})

test_that("the example reports the copies, and its logs outlive it", {
  need_vulkan()
  folder <- withr::local_tempdir()
  script <- system.file("examples", "test_bat_resnext_profile.R", package = "vulkonnx")
  report <- callr::rscript(script, wd = folder, show = FALSE)$stdout
  expect_match(report, "optimize = FALSE +optimize = TRUE")
  expect_match(report, "Commonest [5d] copies", fixed = TRUE)
  logs <- list.files(folder, full.names = TRUE)
  expect_length(logs, 2)
  expect_identical(readLines(logs[[1]])[[2]], "Vulkan Timings:")
})
