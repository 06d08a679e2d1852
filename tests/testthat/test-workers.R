test_that("a worker that cannot see a model's files loads it once", {
  folder <- withr::local_tempdir()
  model <- onnx_load(write_external_model(folder))
  unlink(folder, recursive = TRUE)
  cluster <- parallel::makePSOCKcluster(1)
  withr::defer(parallel::stopCluster(cluster))
  task <- function(x, model) {
    gc()
    y <- vulkonnx::onnx_run(model, c(x, x))$y
    list(y = y, guests = length(asNamespace("vulkonnx")$process$guests))
  }
  environment(task) <- globalenv()
  found <- parallel::clusterApply(cluster, 1:3, task, model)
  expect_identical(found, lapply(1:3, function(x) list(y = x * c(3, 5), guests = 1L)))
})

test_that("batches go to the workers of a future plan, which share the cores", {
  skip_if_not_installed("future.apply")
  before <- future::plan(future::multisession, workers = 2)
  withr::defer(future::plan(before))

  forest <- onnx_load(onnx_example("iris_forest"))
  found <- predict(forest, iris, "prob", batch_size = 20, parallel = TRUE)
  expect_identical(found, predict(forest, iris, "prob"))

  answers <- answers_in("text.json")
  encoder <- onnx_load(onnx_example("text_tiny"))
  found <- onnx_embed(encoder, answers$texts, normalize = FALSE, batch_size = 3, parallel = TRUE)
  expect_close(found, answers$mean, 1e-4)

  told <- answers_in("language.json")
  pair <- language_model("t5")
  found <- onnx_generate(pair, told$prompts, max_tokens = 30, batch_size = 3, parallel = TRUE)
  expect_identical(found, told$t5$greedy)

  jobs <- answers_in("jobs.json")
  tagger <- onnx_load(onnx_example("names_tiny"))
  found <- onnx_spans(tagger, jobs$texts, batch_size = 2, parallel = TRUE)
  expect_identical(found$start, jobs$entities$start)

  whisper <- onnx_load(onnx_example("whisper_tiny"))
  files <- rep(file.path(onnx_example("whisper_tiny"), "tune.flac"), 2)
  found <- onnx_transcribe(whisper, files, batch_size = 1, parallel = TRUE)
  expect_identical(found, jobs$tunes$text[c(1, 1)])

  if (requireNamespace("terra", quietly = TRUE)) {
    negate <- one_node("Neg", x = tensor_of("float", c(1, 1, 87, 32)))
    found <- onnx_raster(negate, terra::rast(volcano), overlap = 1, parallel = TRUE)
    expect_equal(c(terra::values(found)), -c(t(volcano)))
  }

  # A function of the user's comes with the variables that it names.
  echo <- one_node("Identity", x = tensor_of("double", c(NA, 3)))
  rlang::local_bindings(offset_for_workers = 100, .env = globalenv())
  report <- function(x) {
    cbind(x + offset_for_workers, Sys.getpid(), asNamespace("vulkonnx")$process$threads)
  }
  environment(report) <- globalenv()
  found <- predict(echo, 1:6, preprocess = report, batch_size = 1, parallel = TRUE)
  expect_equal(found$.pred_1, 101:106)
  expect_length(setdiff(found$.pred_2, Sys.getpid()), 2)
  expect_lte(2 * max(found$.pred_3), max(parallel::detectCores(), 2))

  unreadable <- function(files) vulkonnx::onnx_images(files, 8, 0, 1)
  environment(unreadable) <- globalenv()
  files <- c("absent.png", "absent.png")
  expect_refusal(
    predict(echo, files, preprocess = unreadable, batch_size = 1, parallel = TRUE),
    "file", "`absent.png`"
  )
})

test_that("mclapply() works after the parent has run on several threads", {
  skip_on_os("windows")
  bat <- onnx_load(onnx_example("bat_tiny"), device = "cpu", n_threads = 2)
  forest <- onnx_load(onnx_example("iris_forest"), n_threads = 2)
  encoder <- onnx_load(onnx_example("text_tiny"), device = "cpu", n_threads = 2)
  picture <- test_path("fixtures", "images", "colour.jpg")
  work <- function(...) {
    gc()
    list(
      onnx_run(bat, bat_input), predict(forest, iris), onnx_embed(encoder, letters),
      onnx_images(c(picture, picture), 64, 0, 1, n_threads = 2),
      onnx_run(onnx_load(onnx_example("bat_tiny"), device = "cpu", n_threads = 2), bat_input)
    )
  }
  expected <- work()
  expect_identical(parallel::mclapply(1:2, work, mc.cores = 2), list(expected, expected))
  expect_identical(work(), expected)
})
