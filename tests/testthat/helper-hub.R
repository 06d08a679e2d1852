# A stand-in for the Hugging Face Hub, with the one repository `owner/name`. It serves the folder
# `files` under `root`, logs each request, and misbehaves as the file `fault` says.
serve_hub <- function(root, port) {
  setting <- function(name) if (file.exists(file.path(root, name))) readLines(file.path(root, name))
  reply <- function(status, ..., body = NULL) {
    list(status = status, headers = list(...), body = body)
  }
  log <- function(...) cat(..., "\n", file = file.path(root, "log"), append = TRUE)
  answer <- function(request) {
    log(request$REQUEST_METHOD, request$PATH_INFO)
    parts <- strsplit(httpuv::decodeURIComponent(request$PATH_INFO), "/")[[1]]
    is_storage <- parts[[2]] == "storage"
    name <- paste(parts[-seq_len(if (is_storage) 2 else 5)], collapse = "/")
    path <- file.path(root, "files", name)
    fault <- c(setting("fault"), "none")[[1]]
    is_stranger <- !identical(request$HTTP_AUTHORIZATION, "Bearer word")
    applies <- c(fault == "private" & is_stranger, fault == c("down", "portal"), !file.exists(path))
    if (any(applies)) {
      return(reply(c(401L, 503L, 200L, 404L)[applies][[1]], `Content-Length` = "0"))
    }
    bytes <- readBin(path, "raw", file.size(path))
    size <- as.character(length(bytes))
    if (is_storage) {
      sent <- switch(fault, cut = , short = bytes[1:10], garbled = rev(bytes), bytes)
      claimed <- if (fault == "short") "10" else size
      return(reply(200L, `Content-Length` = claimed, Connection = "close", body = sent))
    }
    # The Hub keeps large files elsewhere, and small ones itself.
    if (grepl("onnx$|bin$", name)) {
      reply(
        302L,
        Location = paste0("/storage/", httpuv::encodeURI(name)), `Content-Length` = "0",
        `X-Repo-Commit` = setting("commit"), `X-Linked-Size` = size,
        `X-Linked-Etag` = sprintf('"%s"', cli::hash_file_sha256(path))
      )
    } else {
      reply(
        200L,
        `X-Repo-Commit` = setting("commit"), `Content-Length` = size,
        ETag = sprintf('W/"%s"', cli::hash_file_sha1(path)),
        body = if (request$REQUEST_METHOD == "GET") bytes
      )
    }
  }
  httpuv::startServer("127.0.0.1", port, list(call = answer))
  cat("ready\n")
  repeat httpuv::service()
}

# Runs `serve(..., port)` in another process for as long as the caller lasts, and gives its URL.
local_server <- function(serve, ..., env = parent.frame()) {
  testthat::skip_if_not_installed("httpuv")
  port <- httpuv::randomPort()
  server <- callr::r_bg(serve, list(..., port = port))
  withr::defer(server$kill(), env)
  withr::local_envvar(no_proxy = "127.0.0.1", .local_envir = env)
  wait_for_output(server)
  paste0("http://127.0.0.1:", port)
}

wait_for_output <- function(process) {
  while (length(process$read_output_lines()) == 0) {
    if (!process$is_alive()) process$get_result()
    Sys.sleep(0.05)
  }
}
