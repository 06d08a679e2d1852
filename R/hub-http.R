# Requests to the Hugging Face Hub: their errors and retries, and asking what a file is.

hub_endpoint <- function() sub("/+$", "", variable("HF_ENDPOINT") %||% "https://huggingface.co")

hub_url <- function(hub, file, revision) {
  parts <- curl::curl_escape(enc2utf8(c(revision, strsplit(file, "/", fixed = TRUE)[[1]])))
  paste(c(hub_endpoint(), hub$repo, "resolve", parts), collapse = "/")
}

# libcurl does not pass the token on when it is redirected to another host.
hub_handle <- function(..., headers = NULL) {
  seconds <- strtoi(Sys.getenv("HF_HUB_DOWNLOAD_TIMEOUT"), 10)
  handle <- curl::new_handle(
    ...,
    useragent = paste0("vulkonnx/", getNamespaceVersion("vulkonnx")),
    accept_encoding = "identity",
    low_speed_limit = 1,
    low_speed_time = if (isTRUE(seconds > 0)) seconds else 60
  )
  token <- hub_token()
  headers <- c(headers, Authorization = if (isTRUE(nzchar(token))) paste("Bearer", token))
  curl::handle_setheaders(handle, .list = as.list(headers))
}

hub_token <- function() {
  file <- path.expand(variable("HF_TOKEN_PATH") %||% file.path(hub_home(), "token"))
  if (!is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
    trimws(variable("HF_TOKEN") %||% variable("HUGGING_FACE_HUB_TOKEN") %||% first_line(file))
  }
}

# An error of the class `vulkonnx_unreachable` lets a cached file serve.
abort_hub <- function(message, class = NULL, ...) {
  classes <- c(class, "vulkonnx_unreachable", "vulkonnx_error_file", "vulkonnx_error")
  rlang::abort(message, class = classes, ...)
}

abort_unreachable <- function(hub, file, cause, ...) {
  problem <- sprintf("Cannot get `%s` of `%s` from %s.", file, hub$repo, hub_endpoint())
  abort_hub(c(problem, x = cause, i = "Check the network and `HF_ENDPOINT`, and try again."), ...)
}

# It may pass, after the `wait` in seconds that the server asks for.
abort_transient <- function(hub, file, cause, wait = NULL, has_advanced = FALSE) {
  abort_unreachable(
    hub, file, cause,
    class = "vulkonnx_transient", reason = cause, wait = wait, has_advanced = has_advanced
  )
}

hub_retries <- 4

# The Hub counts requests in windows of five minutes.
longest_hub_wait <- 301

# The value of `request()`. The waits double, and a download that has advanced starts them again.
with_retries <- function(hub, request) {
  failures <- 0
  repeat {
    outcome <- tryCatch(list(request()), vulkonnx_transient = identity)
    if (!inherits(outcome, "error")) {
      return(outcome[[1]])
    }
    failures <- if (outcome$has_advanced) 1 else failures + 1
    wait <- outcome$wait %||% (getOption("vulkonnx.hub_wait", 1) * 2^(failures - 1))
    if (failures > hub$retries || wait > longest_hub_wait) {
      stop(outcome)
    }
    if (wait > 0) {
      rlang::inform(c(sprintf("Asking the Hub again in %g s.", wait), x = outcome$reason))
    }
    Sys.sleep(wait)
  }
}

# The seconds of `RateLimit: "resolvers";r=0;t=55`, else those of `Retry-After`, else `NULL`.
asked_wait <- function(headers) {
  limit <- headers[["ratelimit"]] %||% ""
  reset <- if (grepl("\\br=0\\b", limit)) sub(".*\\bt=([0-9]+).*", "\\1", limit)
  seconds <- strtoi(reset %||% headers[["retry-after"]] %||% "", 10)
  if (isTRUE(seconds >= 0)) seconds
}

check_status <- function(response, hub, file) {
  status <- response$status_code
  headers <- curl::parse_headers_list(response$headers)
  if (status %in% c(401, 403) || identical(headers[["x-error-code"]], "RepoNotFound")) {
    abort_hub(c(
      sprintf("The Hub refused `%s` of `%s` (HTTP %d).", file, hub$repo, status),
      i = "Check the name. For a private or gated model, set `HF_TOKEN` to a token for it."
    ))
  }
  cause <- sprintf("It answered with HTTP %d.", status)
  if (status %in% c(408, 429) || status >= 500) {
    abort_transient(hub, file, cause, asked_wait(headers))
  }
  if (status >= 400) {
    abort_unreachable(hub, file, cause)
  }
}

# The file's `commit`, `etag` and `size`. For a file that is not found, `is_absent` alone, which
# says whether that is the Hub's own word: a mirror's or a proxy's 404 may be gone the next time.
hub_describe <- function(hub, file, revision) {
  with_retries(hub, function() {
    response <- hub_head(hub, file, revision)
    headers <- curl::parse_headers_list(response$headers)
    code <- headers[["x-error-code"]] %||% ""
    if (code == "RevisionNotFound") {
      abort_as("file", sprintf("`%s` has no revision `%s`.", hub$repo, revision))
    }
    if (response$status_code == 404 && code != "RepoNotFound") {
      return(list(is_absent = code == "EntryNotFound"))
    }
    check_status(response, hub, file)
    file_metadata(headers, response$status_code, hub, file)
  })
}

hub_head <- function(hub, file, revision) {
  url <- hub_url(hub, file, revision)
  # A move within the Hub is followed. One to the storage of large files has the metadata.
  for (hop in 1:10) {
    response <- tryCatch(
      curl::curl_fetch_memory(url, hub_handle(nobody = TRUE, followlocation = FALSE)),
      error = function(cause) abort_transient(hub, file, conditionMessage(cause))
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
  response
}

# The commit and the etag become names of files, so they are held to their forms.
file_metadata <- function(headers, status, hub, file) {
  etag <- gsub("^W/|\"", "", headers[["x-linked-etag"]] %||% headers[["etag"]])
  commit <- headers[["x-repo-commit"]]
  if (!is_commit(commit) || !isTRUE(grepl("^[[:alnum:]][[:alnum:]_-]*$", etag))) {
    abort_unreachable(hub, file, "The answer is not a Hub's. It may be a proxy's or a login page.")
  }
  size <- headers[["x-linked-size"]] %||% if (status == 200) headers[["content-length"]]
  list(commit = commit, etag = etag, size = suppressWarnings(as.numeric(size %||% NA)))
}
