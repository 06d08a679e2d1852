skip_if_not_installed("ggplot2", "3.4.0")
skip_if_not_installed("patchwork")

expect_drawn <- function(plot) {
  withr::local_pdf(NULL)
  testthat::expect_silent(print(plot))
}

test_that("the plots show the trace's figures", {
  trace <- readRDS(trace_fixture("version-1", "trace.rds"))
  plots <- lapply(c("ops", "timeline", "roofline"), plot, x = trace, run = 2)
  lapply(plots, expect_drawn)
  in_proportion <- function(x) x / sum(x)

  bars <- ggplot2::layer_data(plots[[1]])
  expect_equal(in_proportion(bars$x), in_proportion(sort(summary(trace)$median_us)))
  steps <- subset(leaves_of(trace), run == 2)
  boxes <- ggplot2::layer_data(plots[[2]])
  expect_equal(in_proportion(boxes$xmax - boxes$xmin), in_proportion(steps$duration_us))
  product <- steps[steps$flops > 0, ]
  expect_equal(10^ggplot2::layer_data(plots[[3]], 2)$x, product$flops / product$bytes)
})

test_that("a crowded timeline keeps each kind's share as its area", {
  lines <- sprintf("%s n=%d: 1 x 1 us = %d us", c("ADD", "CONT"), 1:1000, c(3, 1))
  plot <- plot(trace_read(local_text(c("CPU Timings:", lines, "Total time: 2000 us."))), "timeline")
  expect_drawn(plot)
  boxes <- ggplot2::layer_data(plot)
  areas <- tapply((boxes$xmax - boxes$xmin) * abs(boxes$ymax - boxes$ymin), boxes$fill, sum)
  expect_equal(sort(as.vector(areas)) / sum(areas), c(0.25, 0.75))
  expect_lte(nrow(boxes), 300)
})

test_that("names stay text, on one line", {
  lines <- c("Vulkan Timings:", "alpha^2\t<b>%s: 1 x 5 us = 5 us", "Total time: 5 us.")
  trace <- trace_read(local_text(lines))
  plot <- plot(trace)
  expect_drawn(plot)
  expect_identical(ggplot2::layer_scales(plot)$y$get_labels(), "alpha^2\\t<b>%s")
  expect_refusal(plot(trace, "roofline"), "input", "FLOPs and bytes")
  expect_refusal(plot(trace, "pie"), "input", "`type`")
})

test_that("delays have three panels", {
  delays <- trace_delays(trace_read(trace_fixture("starpu")))
  plot <- plot(delays)
  expect_drawn(plot)
  for (panel in 1:2) {
    expect_identical(ggplot2::layer_data(plot[[panel]])$xmin, c(19, 5))
  }
  expect_identical(sum(ggplot2::layer_data(plot[[3]])$count), 1)
  expect_drawn(plot(delays[2, ]))
  expect_refusal(plot(delays[0, ]), "input", "no delays")
  expect_refusal(plot(delays[c(1, NA), ]), "input", "in each row")
  sent <- subset(trace_delays(trace_read(trace_fixture("starpu")), "send"), delay_ms > 0)
  expect_match(plot(sent)$patches$annotation$title, "from the sending of data")
})

test_that("the examples leave their files", {
  run <- function(name, ...) {
    folder <- withr::local_tempdir()
    script <- system.file("examples", name, package = "vulkonnx")
    output <- callr::rscript(script, c(character(), ...), wd = folder, show = FALSE)$stdout
    list(output = output, files = list.files(folder))
  }
  dag <- run("dag_trace.R")
  expect_match(dag$output, "critical path")
  expect_identical(dag$files, c("dag-timeline.pdf", "dag-trace.json"))
  delays <- run("transfer_delays.R", normalizePath(trace_fixture("starpu")))
  expect_match(delays$output, "recv: 2 transfers")
  expect_identical(delays$files, c("recv-delays.pdf", "send-delays.pdf"))
})
