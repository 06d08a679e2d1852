# A file's bytes from the Hub: resumed where a transfer broke, and checked against its hash.

# A failed call leaves what it got under a hidden name, which the next one claims by renaming it.
# So two processes never write to one file.
hub_download <- function(hub, file, metadata, draft) {
  leftover <- file.path(dirname(draft), paste0(".", metadata$etag, ".incomplete"))
  can_resume <- is_hash(metadata$etag)
  if (can_resume) {
    suppressWarnings(file.rename(leftover, draft))
  }
  is_done <- FALSE
  on.exit(if (!is_done && can_resume && size_of(draft) > 0) file.rename(draft, leftover))
  furthest <- 0
  with_retries(hub, function() {
    furthest <<- max(furthest, size_of(draft))
    fetch_rest(hub, file, metadata, draft, furthest)
  })
  is_done <- TRUE
  check_download(hub, file, metadata, draft)
}

is_hash <- function(etag) grepl("^([0-9a-f]{40}|[0-9a-f]{64})$", etag)

size_of <- function(path) max(file.size(path), 0, na.rm = TRUE)

# `furthest` is the most that any try has got.
fetch_rest <- function(hub, file, metadata, draft, furthest) {
  url <- hub_url(hub, file, hub$commit)
  # Without a size, nothing shows whether there is a rest.
  start <- if (isTRUE(size_of(draft) < metadata$size)) size_of(draft) else 0
  handle <- hub_handle(headers = if (start > 0) c(Range = sprintf("bytes=%.0f-", start)))
  response <- tryCatch(
    stream_into(draft, start, url, handle, basename(file), metadata$size),
    error = identity
  )
  has_advanced <- size_of(draft) > furthest
  if (inherits(response, "error")) {
    abort_transient(hub, file, conditionMessage(response), has_advanced = has_advanced)
  }
  if (response$status_code == 416) {
    unlink(draft)
    abort_transient(hub, file, "It refused to resume the download.")
  }
  check_status(response, hub, file)
  if (isTRUE(size_of(draft) < metadata$size)) {
    abort_transient(hub, file, wrong_size(draft, metadata), has_advanced = has_advanced)
  }
}

# A server that ignores the range sends the whole file, and an error's body is no part of it.
stream_into <- function(path, start, url, handle, name, size) {
  output <- NULL
  on.exit(if (!is.null(output)) close(output))
  bar <- cli::cli_progress_bar(name, type = "download", total = size - start)
  write <- function(bytes) {
    if (is.null(output)) {
      status <- curl::handle_data(handle)$status_code
      if (!status %in% c(200, 206)) {
        return()
      }
      output <<- file(path, if (status == 206) "ab" else "wb")
    }
    writeBin(bytes, output)
    cli::cli_progress_update(length(bytes), id = bar)
  }
  response <- curl::curl_fetch_stream(url, write, handle)
  if (is.null(output) && response$status_code == 200) {
    file.create(path)
  }
  response
}

wrong_size <- function(path, metadata) {
  sprintf("The download has %.0f bytes, not %.0f.", size_of(path), metadata$size)
}

# The etag of a large file is its SHA-256, and that of a small one is its hash in git.
check_download <- function(hub, file, metadata, path) {
  if (isTRUE(size_of(path) != metadata$size)) {
    abort_unreachable(hub, file, wrong_size(path, metadata))
  }
  if (!is_hash(metadata$etag)) {
    return(invisible())
  }
  is_large <- nchar(metadata$etag) == 64
  # A mirror may give the plain SHA-1, which proves as much.
  hashers <- if (is_large) list(cli::hash_file_sha256) else list(git_hash, cli::hash_file_sha1)
  if (!metadata$etag %in% lapply(hashers, rlang::exec, path)) {
    name <- if (is_large) "SHA-256" else "git hash"
    abort_unreachable(hub, file, sprintf("The download lacks the %s that the Hub gave.", name))
  }
}

git_hash <- function(path) {
  header <- charToRaw(sprintf("blob %.0f", file.size(path)))
  cli::hash_raw_sha1(c(header, as.raw(0), read_bytes(path)))
}
