test_that("devices count from 1, and from 0 under ggmlR's names", {
  need_vulkan()
  devices <- vulkan_devices()
  expect_true(vulkan_available() && ggml_vulkan_available())
  expect_identical(names(devices)[1:5], c("index", "name", "type", "driver", "memory"))
  expect_identical(ggml_vulkan_device_count(), nrow(devices))
  expect_identical(ggml_vulkan_device_description(0), devices$name[[1]])
  expect_identical(ggml_vulkan_device_memory(0)$total, devices$memory[[1]])
  expect_identical(ggml_vulkan_list_devices()[[1]]$index, 0L)
  expect_output(ggml_vulkan_status(), devices$name[[1]], fixed = TRUE)
  expect_refusal(ggml_vulkan_device_memory(nrow(devices)), "device", "counted from 0")

  model <- one_node("Relu", x = tensor_of("float"), device = "vulkan:1")
  expect_identical(onnx_device_info(model)$backends, paste("Vulkan:", devices$name[[1]]))
})

test_that("a software driver is never the default", {
  model <- one_node("Relu", x = tensor_of("float"), device = NULL)
  status <- vulkan_status()
  gpus <- status$devices[status$devices$type != "software", ]
  expect_true(status$gpu %in% c(gpus$name, if (!"discrete" %in% gpus$type) NA))
  expected <- if (is.na(status$gpu)) "CPU" else paste("Vulkan:", status$gpu)
  expect_identical(onnx_device_info(model)$backends, expected)
  expect_identical(is.na(c(status$cause, status$advice)), rep(!is.na(status$gpu), 2))
})

test_that("a machine with no loader is told why it has no GPU", {
  hidden <- c(VULKONNX_VULKAN_LIBRARY = "absent-library")
  status <- callr::r(function() vulkonnx::vulkan_status(), env = c(callr::rcmd_safe_env(), hidden))
  expect_identical(status$gpu, NA_character_)
  expect_match(status$cause, "loader library is not installed")
  expect_match(status$advice, "[Ii]nstall|GPU")
  expect_output(print(status), "Models run on the CPU")
})

test_that("a GPU that fails to open is reported once", {
  withr::defer(process$gpu_failure <- NULL)
  failure <- list(cause = "the GPU `A` does not work", advice = "Update its driver.")
  expect_message(tell_gpu_failure(failure), "`A` does not work", class = "vulkonnx_gpu_failure")
  expect_silent(tell_gpu_failure(failure))
})

test_that("without a Vulkan driver the CPU still works", {
  skip_on_os(c("windows", "mac"))
  hidden <- c(VK_ICD_FILENAMES = "/absent.json", VK_DRIVER_FILES = "/absent.json")
  found <- callr::r(env = c(callr::rcmd_safe_env(), hidden), function() {
    path <- vulkonnx::onnx_example("bat_tiny")
    list(
      available = vulkonnx::vulkan_available(),
      devices = nrow(vulkonnx::vulkan_devices()),
      error = tryCatch(vulkonnx::onnx_load(path, "vulkan"), error = function(e) class(e)[[1]]),
      shape = dim(vulkonnx::onnx_run(vulkonnx::onnx_load(path), runif(3 * 64 * 64))$logits)
    )
  })
  expected <- list(available = FALSE, devices = 0L, error = "vulkonnx_error_device")
  expect_identical(found, c(expected, list(shape = c(1L, 10L))))
})

test_that("a forked child can use the CPU, and is told not to use Vulkan", {
  skip_on_os("windows")
  need_vulkan()
  cpu <- onnx_load(onnx_example("bat_tiny"), device = "cpu", n_threads = 2)
  gpu <- one_node("Relu", x = tensor_of("float"), device = "vulkan")
  expected <- onnx_run(cpu, bat_input)
  onnx_run(gpu, 1)
  child <- parallel::mccollect(parallel::mcparallel(
    list(onnx_run(cpu, bat_input), tryCatch(onnx_run(gpu, 1), error = conditionMessage))
  ))[[1]]
  expect_identical(child[[1]], expected)
  expect_match(child[[2]], "PSOCK")
})
