root <- withr::local_tempdir()
endpoint <- local_server(serve_hub, root, env = environment())
commits <- strrep(c("a", "b"), 40)
repository <- file.path(withr::local_tempdir(), "files")
write_external_model(file.path(repository, "onnx"))
side_files <- list.files(dirname(onnx_example("text_tiny")), "json$", full.names = TRUE)
file.copy(side_files, repository, copy.mode = FALSE)

# A fresh repository and an empty cache. It gives the repository's folder in the cache.
local_hub <- function(env = parent.frame()) {
  unlink(list.files(root, full.names = TRUE), recursive = TRUE)
  file.copy(repository, root, recursive = TRUE)
  set_hub("commit", commits[[1]])
  home <- withr::local_tempdir("my h\u00fcb", .local_envir = env)
  withr::local_envvar(
    HF_HOME = home, HF_ENDPOINT = endpoint, HF_HUB_DOWNLOAD_TIMEOUT = "2",
    HF_HUB_CACHE = NA, HF_HUB_OFFLINE = NA, HF_TOKEN = NA, HF_TOKEN_PATH = NA, .local_envir = env
  )
  withr::local_options(vulkonnx.hub_wait = 0, .local_envir = env)
  file.path(home, "hub", "models--owner--name")
}

set_hub <- function(name, value) writeLines(value, file.path(root, name))

set_fault <- function(fault, target = "", times = Inf) {
  Map(set_hub, c("fault", "target", "times"), c(fault, target, times))
}

requests_of <- function(code) {
  set_hub("log", character())
  force(code)
  trimws(readLines(file.path(root, "log")))
}

test_that("a model comes once, with its data and tokenizer, into Hugging Face's layout", {
  cache <- local_hub()
  path <- onnx_hub("owner/name")
  expect_identical(path, file.path(cache, "snapshots", commits[[1]], "onnx", "model.onnx"))
  expect_identical(readLines(file.path(cache, "refs", "main"), warn = FALSE), commits[[1]])
  model <- onnx_load(path)
  expect_identical(onnx_run(model, c(1, 2))$y, c(3, 10))
  expect_identical(onnx_tokenize(model, ""), list(2:3))

  again <- requests_of(onnx_hub("owner/name"))
  expect_identical(again, "HEAD /owner/name/resolve/main/onnx/model.onnx")
  expect_length(requests_of(onnx_hub("owner/name", revision = commits[[1]])), 0)
  skip_on_os("windows")
  expect_identical(Sys.readlink(path), paste0("../../../blobs/", cli::hash_file_sha256(path)))
})

test_that("a branch that has moved brings only what has changed", {
  local_hub()
  before <- onnx_hub("owner/name")
  set_hub("commit", commits[[2]])
  writeBin(float_bytes(c(7, 7)), file.path(root, "files", "onnx", "weights.bin"))
  downloads <- grep("^GET", requests_of(after <- onnx_hub("owner/name")), value = TRUE)
  expect_identical(unique(basename(downloads)), "weights.bin")
  expect_identical(onnx_run(onnx_load(after), c(1, 2))$y, c(7, 14))
  expect_identical(onnx_run(onnx_load(before), c(1, 2))$y, c(3, 10))
})

test_that("a download that is cut or damaged never looks finished", {
  cache <- local_hub()
  causes <- c(garbled = "SHA-256", portal = "not a Hub's", down = "HTTP 503", away = "HTTP 503")
  for (fault in names(causes)) {
    set_hub("fault", fault)
    expect_refusal(onnx_hub("owner/name"), "file", causes[[fault]])
    expect_length(list.files(cache, recursive = TRUE), 0)
  }
  set_fault("garbled", "config.json")
  expect_refusal(onnx_hub("owner/name", "config.json"), "file", "git hash")
  expect_length(list.files(cache, recursive = TRUE, all.files = TRUE), 0)
  set_fault("none")
  unlink(file.path(root, "files", "onnx", "weights.bin"))
  expect_refusal(onnx_hub("owner/name"), "file", "lacks `onnx/weights.bin`")
  expect_length(list.files(file.path(cache, "snapshots"), recursive = TRUE), 0)
})

test_that("the cache serves when the Hub is down or not to be used", {
  local_hub()
  offline <- function() withr::with_envvar(c(HF_HUB_OFFLINE = "1"), onnx_hub("owner/name"))
  expect_refusal(offline(), "file", "Unset `HF_HUB_OFFLINE`")
  path <- onnx_hub("owner/name")
  expect_length(requests_of(expect_identical(offline(), path)), 0)
  for (fault in c("down", "private", "stray")) {
    set_fault(fault)
    expect_length(requests_of(expect_identical(onnx_hub("owner/name"), path)), 1)
  }
})

test_that("a private model needs a token, and a wrong name is named", {
  local_hub()
  expect_refusal(onnx_hub("owner/name", "other.onnx"), "file", "no file `other.onnx`")
  for (file in c("../model.onnx", "./onnx/model.onnx", "onnx//model.onnx", "/model.onnx", "")) {
    expect_refusal(onnx_hub("owner/name", file), "input", "`file` must be")
  }
  expect_refusal(onnx_hub("owner/name\n"), "input", "`repo` must be")
  expect_refusal(onnx_hub("owner/name/tree/main"), "input", "`repo` must be")
  set_hub("fault", "private")
  expect_refusal(onnx_hub("owner/name"), "file", "HF_TOKEN")
  withr::with_envvar(c(HF_TOKEN = "word"), expect_true(file.exists(onnx_hub("owner/name"))))
  writeLines("word", file.path(Sys.getenv("HF_HOME"), "token"))
  expect_true(file.exists(onnx_hub("owner/name", "config.json")))
  elsewhere <- withr::local_tempfile(lines = "word")
  withr::local_envvar(HF_HOME = withr::local_tempdir(), HF_TOKEN_PATH = elsewhere)
  expect_true(file.exists(onnx_hub("owner/name", "config.json")))
})

test_that("only the Hub's own word that a file is absent is remembered", {
  cache <- local_hub()
  set_fault("stray", "tokenizer.json")
  expect_refusal(onnx_tokenize(onnx_load(onnx_hub("owner/name")), ""), "file", "no tokenizer")
  absent <- list.files(file.path(cache, ".no_exist", commits[[1]]), recursive = TRUE)
  expect_identical(c("tokenizer.json", "modules.json") %in% absent, c(FALSE, TRUE))
  set_fault("none")
  expect_identical(onnx_tokenize(onnx_load(onnx_hub("owner/name")), ""), list(2:3))
})

test_that("a busy or failing Hub is asked again", {
  local_hub()
  set_fault("down")
  expect_length(requests_of(expect_refusal(onnx_hub("owner/name"), "file", "HTTP 503")), 5)
  set_fault("busy", times = 1)
  expect_message(onnx_hub("owner/name", "config.json"), "again in 1 s")
  set_fault("down", "GET /storage", 4)
  expect_identical(onnx_run(onnx_load(onnx_hub("owner/name")), c(1, 2))$y, c(3, 10))
})

test_that("a broken download goes on from where it stopped", {
  ranges <- function(code) sub(".*onnx ?", "", grep("GET /storage.*model", code, value = TRUE))
  for (fault in c("cut", "short")) {
    local_hub()
    set_fault(fault, "GET /storage.*model", 2)
    asked <- ranges(requests_of(path <- onnx_hub("owner/name")))
    expect_identical(asked, c("", "bytes=10-", "bytes=20-"))
    expect_identical(onnx_run(onnx_load(path), c(1, 2))$y, c(3, 10))
  }
})

test_that("a later call takes up a download, also from a server that ignores ranges", {
  for (fault in c("none", "whole")) {
    cache <- local_hub()
    model <- file.path(repository, "onnx", "model.onnx")
    leftover <- file.path(cache, "blobs", sprintf(".%s.incomplete", cli::hash_file_sha256(model)))
    dir.create(dirname(leftover), recursive = TRUE)
    writeBin(readBin(model, "raw", 30), leftover)
    set_fault("down", "GET /storage")
    expect_refusal(onnx_hub("owner/name"), "file", "HTTP 503")
    set_fault(fault)
    expect_match(requests_of(path <- onnx_hub("owner/name")), "onnx bytes=30-", all = FALSE)
    expect_identical(read_bytes(path), read_bytes(model))
    expect_false(file.exists(leftover))
  }
})

test_that("without symlinks, a file is stored once", {
  cache <- local_hub()
  withr::local_envvar(HF_HUB_DISABLE_SYMLINKS = "1")
  expect_identical(onnx_run(onnx_load(onnx_hub("owner/name")), c(1, 2))$y, c(3, 10))
  expect_length(list.files(file.path(cache, "blobs")), 0)
})

test_that("several files come from one commit, with the modules of an embedder", {
  cache <- local_hub()
  served <- file.path(root, "files")
  modules <- list.files(test_path("fixtures", "sentence"), full.names = TRUE)
  file.copy(c(onnx_example("text_tiny"), modules), served, recursive = TRUE, copy.mode = FALSE)
  files <- c("onnx/model.onnx", "model.onnx")
  asked <- requests_of(paths <- onnx_hub("owner/name", files))
  expect_identical(paths, file.path(cache, "snapshots", commits[[1]], files))
  expect_length(grep("/main/", asked), 1)
  found <- onnx_embed(onnx_load(paths[[2]]), answers_in("text.json")$texts, normalize = FALSE)
  expect_close(found, answers_in("sentence.json")$default, 1e-4)
})
