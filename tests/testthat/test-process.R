test_on_both("unloading the package and quitting with live models are clean", function(device) {
  script <- withr::local_tempfile(lines = deparse(bquote({
    run <- function(model) dim(vulkonnx::onnx_run(model, double(3 * 64 * 64))$logits)
    load <- function() vulkonnx::onnx_load(vulkonnx::onnx_example("bat_tiny"), .(device), NULL, 2)
    kept <- load()
    dropped <- load()
    first <- run(dropped)
    unloadNamespace("vulkonnx")
    second <- run(kept)
    unloadNamespace("vulkonnx")
    library.dynam.unload("vulkonnx", system.file(package = "vulkonnx"))
    rm(dropped)
    invisible(c(gc(), gc()))
    cat(first, second, run(last <- load()))
  })))
  result <- callr::rscript(script, show = FALSE, fail_on_status = FALSE)
  expected <- list(status = 0L, stdout = "1 10 1 10 1 10", stderr = "")
  expect_identical(result[names(expected)], expected)
})

test_that("loading models in a loop does not pile them up", {
  skip_if_not(file.exists("/proc/self/statm"))
  path <- withr::local_tempfile()
  writeBin(con = path, model_bytes(
    list(node("MatMul", c("x", "w"), "y")), list(x = tensor_of("float", c(1, 2000))),
    weights = list(weight("w", c(2000, 2000), double(4e6)))
  ))
  growth <- callr::r(args = list(path), function(path) {
    megabytes <- function() scan("/proc/self/statm", quiet = TRUE)[[2]] * 4096 / 1e6
    used <- vapply(1:40, FUN.VALUE = 0, function(round) {
      vulkonnx::onnx_run(vulkonnx::onnx_load(path, "cpu"), double(2000))
      megabytes()
    })
    max(used[21:40]) - max(used[1:20])
  })
  # Twenty more models would hold 640 MB.
  expect_lt(growth, 100)
})

test_that("the bridge protects its values from a collection at every allocation", {
  nodes <- list(node("Identity", "x", "y"), node("Identity", "text", "same"))
  maps <- sequence_of(map_of("string", tensor_of("float")))
  inputs <- list(x = maps, text = tensor_of("string", c(2, 2)))
  given <- list(
    files = list(model_bytes(nodes, inputs, c("y", "same"))),
    values = list(x = list(c(a = 1, b = 2)), text = matrix(letters[1:4], 2)),
    json = read_bytes(file.path(dirname(onnx_example("text_tiny")), "tokenizer.json")),
    picture = list(path_bytes(test_path("fixtures", "images", "grey.png"))),
    frame = list(size = c(2L, 2L), resize = "stretch", interpolation = "bicubic", fill = 0)
  )
  work <- quote({
    engine <- engine_load(files, folder, "cpu", list(), 1L, TRUE, "f32")
    tokenizer <- engine_tokenizer(json, "")$handle
    list(
      engine[c("facts", "files")],
      engine_run(engine$handle, values, NULL, NULL, FALSE, FALSE, 0L),
      as.array(engine_run(engine$handle, values, "same", "same", FALSE, FALSE, 0L)$same),
      engine_run(engine$handle, list(), NULL, NULL, FALSE, FALSE, 0L),
      engine_plan(engine$handle, NULL),
      engine_encode(tokenizer, c("a b", "c"), 1:2, NULL, TRUE, 1L),
      engine_decode(tokenizer, list(8:9), TRUE),
      engine_images(picture, frame, c(0, 0, 0), c(1, 1, 1), 1L)
    )
  })
  # A process with little in it collects quickly.
  env <- c(callr::rcmd_safe_env(), R_DEFAULT_PACKAGES = "NULL", R_ENABLE_JIT = "0")
  found <- callr::r(env = env, args = list(list(work), given), function(work, given) {
    scope <- list2env(given, parent = asNamespace("vulkonnx"))
    scope$folder <- charToRaw(tempdir())
    calm <- eval(work[[1]], scope)
    gctorture(TRUE)
    tortured <- eval(work[[1]], scope)
    gctorture(FALSE)
    list(calm = calm, tortured = tortured)
  })
  expect_identical(found$tortured, found$calm)
  expect_identical(found$calm[[2]], list(y = data.frame(a = 1, b = 2), same = given$values$text))
})

test_that("a vector that R has no memory for is a classed error, and the model works after", {
  model <- one_node("Expand", x = tensor_of("float"), shape = tensor_of("int64", 1))
  outcome <- callr::r(args = list(model), function(model) {
    mem.maxVSize(150)
    run <- function(x, shape) {
      tryCatch(vulkonnx::onnx_run(model, list(x = x, shape = shape))$y, error = class)[1:2]
    }
    list(run(7, 3e7), run(1:1e8, 1), run(1:3e9, 1), run(7, 2))
  })
  refused <- c("vulkonnx_error_limit", "vulkonnx_error")
  expect_identical(outcome, list(refused, refused, refused, c(7, 7)))
})
