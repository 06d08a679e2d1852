# A stand-in for the Hugging Face Hub, with the one repository `owner/name`. It serves the folder
# `files` under `root`, and logs each request. It misbehaves as the file `fault` says, for the
# requests that match the file `target`, and as many `times`.
serve_hub <- function(root, port) {
  setting <- function(name, default = NULL) {
    if (file.exists(file.path(root, name))) readLines(file.path(root, name)) else default
  }
  reply <- function(status, ..., body = raw()) {
    headers <- utils::modifyList(list(`Content-Length` = format(length(body))), list(...))
    list(status = status, headers = headers, body = if (length(body) > 0) body)
  }
  fault_for <- function(line) {
    times <- as.numeric(setting("times", "Inf"))
    applies <- times > 0 & grepl(setting("target", ""), line)
    writeLines(format(times - applies), file.path(root, "times"))
    c(setting("fault")[applies], "none")[[1]]
  }
  refusals <- list(
    down = reply(503L), portal = reply(200L), stray = reply(404L), private = reply(401L),
    busy = reply(429L, RateLimit = "\"resolvers\";r=0;t=1"),
    away = reply(503L, `Retry-After` = "999")
  )
  send <- function(bytes, range, fault, ...) {
    start <- as.numeric(gsub("\\D", "", c(range[fault != "whole"], 0)[[1]]))
    rest <- bytes[seq_along(bytes) > start]
    sent <- switch(fault, cut = , short = rest[1:10], garbled = rev(rest), rest)
    size <- format(length(if (fault == "short") sent else rest))
    reply(if (start > 0) 206L else 200L, ..., `Content-Length` = size, body = sent)
  }
  describe <- function(path, name, bytes) {
    # The Hub keeps large files elsewhere, and small ones itself, in git.
    if (grepl("onnx$|bin$", name)) {
      return(reply(
        302L,
        Location = paste0("/storage/", httpuv::encodeURI(name)),
        `X-Repo-Commit` = setting("commit"), `X-Linked-Size` = format(length(bytes)),
        `X-Linked-Etag` = sprintf('"%s"', cli::hash_file_sha256(path))
      ))
    }
    hash <- cli::hash_raw_sha1(c(charToRaw(paste("blob", length(bytes))), as.raw(0), bytes))
    reply(
      200L,
      `X-Repo-Commit` = setting("commit"), `Content-Length` = format(length(bytes)),
      ETag = sprintf('W/"%s"', hash)
    )
  }
  answer <- function(request) {
    line <- paste(c(request$REQUEST_METHOD, request$PATH_INFO, request$HTTP_RANGE), collapse = " ")
    cat(line, "\n", file = file.path(root, "log"), append = TRUE)
    parts <- strsplit(httpuv::decodeURIComponent(request$PATH_INFO), "/")[[1]]
    is_storage <- parts[[2]] == "storage"
    name <- paste(parts[-seq_len(if (is_storage) 2 else 5)], collapse = "/")
    path <- file.path(root, "files", name)
    fault <- if (identical(request$HTTP_AUTHORIZATION, "Bearer word")) "none" else fault_for(line)
    if (fault %in% names(refusals)) {
      return(refusals[[fault]])
    }
    if (!file.exists(path)) {
      return(reply(404L, `X-Error-Code` = "EntryNotFound"))
    }
    bytes <- readBin(path, "raw", file.size(path))
    facts <- describe(path, name, bytes)
    has_body <- request$REQUEST_METHOD == "GET" & (is_storage | facts$status == 200)
    if (has_body) send(bytes, request$HTTP_RANGE, fault, Connection = "close") else facts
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
