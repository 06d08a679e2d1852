trace_fixture <- function(...) testthat::test_path("fixtures", "traces", ...)

leaves_of <- function(trace) {
  spans <- as.data.frame(trace)
  spans[!spans$kind %in% c("run", "chain"), ]
}

# A file with these lines, or with these bytes, that lasts as long as the test.
local_text <- function(content, name = "trace", folder = withr::local_tempdir(.local_envir = env),
                       env = parent.frame()) {
  path <- file.path(folder, name)
  if (is.raw(content)) writeBin(content, path) else writeLines(content, path)
  path
}

# A copy of a fixture with one edit, on the first line that has the words.
edited <- function(source, words, replacement, env = parent.frame()) {
  lines <- readLines(trace_fixture(source))
  at <- grep(words, lines, fixed = TRUE)[[1]]
  lines[[at]] <- sub(words, replacement, lines[[at]], fixed = TRUE)
  local_text(lines, basename(source), env = env)
}

bytes_of <- function(path) readBin(path, "raw", file.size(path))

# The result of `trace_read()`, which must warn with these words.
read_warning <- function(path, words) {
  testthat::expect_warning(trace <- trace_read(path), words, class = "vulkonnx_warning_file")
  trace
}
