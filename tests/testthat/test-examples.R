example_file <- function(name) system.file("examples", name, package = "vulkonnx")

test_that("the plumber example answers rows of JSON, and names a missing column", {
  skip_if_not_installed("plumber")
  url <- local_server(file = example_file("plumber.R"), function(file, port) {
    httpuv::startServer("127.0.0.1", port, plumber::pr(file))
    cat("ready\n")
    repeat httpuv::service()
  })
  post <- function(rows) {
    handle <- curl::new_handle(postfields = jsonlite::toJSON(rows))
    curl::handle_setheaders(handle, "Content-Type" = "application/json")
    response <- curl::curl_fetch_memory(paste0(url, "/predict"), handle)
    c(status = response$status_code, jsonlite::fromJSON(rawToChar(response$content)))
  }
  flowers <- iris[c(1, 51, 101), ]
  expect_identical(post(flowers[1:4])$.pred_class, as.character(flowers$Species))
  refusal <- post(flowers[2:4])
  expect_identical(refusal$status, 400L)
  expect_match(refusal$error, "no column `Sepal_Length`")
})

test_on_both("greedy generation with a cache tells what transformers tells", function(device) {
  answers <- answers_in("text.json")
  source(example_file("generate_text.R"), local = TRUE)
  model <- onnx_load(onnx_example("story_tiny"), device = device)
  told <- vapply(answers$prompts, generate, "", model = model, USE.NAMES = FALSE)
  expect_identical(told, answers$stories)
})
