# The two requests that the Hugging Face Hub is sent: what a file is, and the file.

hub_endpoint <- function() sub("/+$", "", variable("HF_ENDPOINT") %||% "https://huggingface.co")

hub_url <- function(hub, file, revision) {
  parts <- curl::curl_escape(enc2utf8(c(revision, strsplit(file, "/", fixed = TRUE)[[1]])))
  paste(c(hub_endpoint(), hub$repo, "resolve", parts), collapse = "/")
}

# libcurl does not pass the token on when it is redirected to another host.
hub_handle <- function(...) {
  seconds <- strtoi(Sys.getenv("HF_HUB_DOWNLOAD_TIMEOUT"), 10)
  handle <- curl::new_handle(
    ...,
    useragent = paste0("vulkonnx/", getNamespaceVersion("vulkonnx")),
    accept_encoding = "identity",
    low_speed_limit = 1,
    low_speed_time = if (isTRUE(seconds > 0)) seconds else 60
  )
  token <- trimws(variable("HF_TOKEN") %||% first_line(file.path(hub_home(), "token")))
  if (isTRUE(nzchar(token))) {
    curl::handle_setheaders(handle, Authorization = paste("Bearer", token))
  }
  handle
}

abort_unreachable <- function(hub, file, cause) {
  problem <- sprintf("Cannot get `%s` of `%s` from %s.", file, hub$repo, hub_endpoint())
  rlang::abort(
    c(problem, x = cause, i = "Check the network and `HF_ENDPOINT`, and try again."),
    class = c("vulkonnx_unreachable", "vulkonnx_error_file", "vulkonnx_error")
  )
}

check_status <- function(status, hub, file) {
  if (status %in% c(401, 403)) {
    abort_as(
      "file", sprintf("The Hub refused `%s` of `%s` (HTTP %d).", file, hub$repo, status),
      "Check the name. For a private or gated model, set `HF_TOKEN` to a token that may read it."
    )
  }
  if (status >= 400) {
    abort_unreachable(hub, file, sprintf("It answered with HTTP %d.", status))
  }
}

# The file's `commit`, `etag` and `size`, or `NULL` if there is no such file.
hub_describe <- function(hub, file, revision) {
  url <- hub_url(hub, file, revision)
  # A move within the Hub is followed. One to the storage of large files already has the facts.
  for (hop in 1:10) {
    response <- tryCatch(
      curl::curl_fetch_memory(url, hub_handle(nobody = TRUE, followlocation = FALSE)),
      error = function(cause) abort_unreachable(hub, file, conditionMessage(cause))
    )
    headers <- curl::parse_headers_list(response$headers)
    is_moved <- response$status_code %in% 300:399 && is.null(headers[["x-linked-size"]])
    location <- headers[["location"]] %||% ""
    if (!is_moved || !nzchar(location)) {
      break
    }
    origin <- sub("^(\\w+://[^/]+).*", "\\1", url)
    url <- if (startsWith(location, "/")) paste0(origin, location) else location
    if (!startsWith(url, paste0(origin, "/"))) {
      break
    }
  }
  if (response$status_code == 404) {
    return(NULL)
  }
  check_status(response$status_code, hub, file)
  file_facts(headers, response$status_code, hub, file)
}

# The commit and the etag become names of files, so they are held to their forms.
file_facts <- function(headers, status, hub, file) {
  etag <- gsub("^W/|\"", "", headers[["x-linked-etag"]] %||% headers[["etag"]])
  commit <- headers[["x-repo-commit"]]
  if (!is_commit(commit) || !isTRUE(grepl("^[[:alnum:]][[:alnum:]_-]*$", etag))) {
    abort_unreachable(hub, file, "The answer is not a Hub's. It may be a proxy's or a login page.")
  }
  size <- headers[["x-linked-size"]] %||% if (status == 200) headers[["content-length"]]
  list(commit = commit, etag = etag, size = suppressWarnings(as.numeric(size %||% NA)))
}

hub_download <- function(hub, file, facts, path) {
  output <- file(path, "wb")
  bar <- cli::cli_progress_bar(basename(file), type = "download", total = facts$size)
  write <- function(bytes) {
    writeBin(bytes, output)
    cli::cli_progress_update(length(bytes), id = bar)
  }
  response <- tryCatch(
    curl::curl_fetch_stream(hub_url(hub, file, hub$commit), write, hub_handle()),
    error = function(cause) abort_unreachable(hub, file, conditionMessage(cause)),
    finally = close(output)
  )
  check_status(response$status_code, hub, file)
  if (isTRUE(file.size(path) != facts$size)) {
    problem <- sprintf("The download has %.0f bytes, not %.0f.", file.size(path), facts$size)
    abort_unreachable(hub, file, problem)
  }
  if (grepl("^[0-9a-f]{64}$", facts$etag) && cli::hash_file_sha256(path) != facts$etag) {
    abort_unreachable(hub, file, "The download does not have the SHA-256 that the Hub gave.")
  }
}
