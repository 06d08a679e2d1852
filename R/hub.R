#' Download a model from the Hugging Face Hub
#'
#' Downloads a file once, into the cache that Hugging Face's own tools use. With an ONNX model
#' come its external data and, where the repository has them, its tokenizer and the settings
#' that [onnx_embed()], [onnx_generate()] and [predict()][predict.vulkonnx_model] read.
#'
#' A file enters the cache only when its size and its hash are right. The model enters last. Each
#' call asks the Hub whether a branch has moved, and uses the cache if the Hub cannot be reached
#' or refuses. That a repository lacks a file is remembered only on the Hub's own word.
#'
#' After HTTP 408, 429 or 5xx, or a broken connection, it asks again up to four times. It waits
#' as long as the server says, or else `getOption("vulkonnx.hub_wait", 1)` seconds and twice as
#' long each time. A broken download goes on from where it stopped, also in a later call.
#'
#' @section Environment variables:
#' | variable | meaning |
#' |---|---|
#' | `HF_HOME` | Hugging Face's folder. By default `~/.cache/huggingface`. |
#' | `HF_HUB_CACHE` | The cache. By default `hub` in that folder. |
#' | `HF_ENDPOINT` | A mirror, in place of `https://huggingface.co`. |
#' | `HF_TOKEN` | For private and gated models. By default the first line of `HF_TOKEN_PATH`. |
#' | `HF_TOKEN_PATH` | By default the file `token` in `HF_HOME`. |
#' | `HF_HUB_DISABLE_IMPLICIT_TOKEN` | `1` sends no token. |
#' | `HF_HUB_DISABLE_SYMLINKS` | `1` puts the files themselves in a snapshot, as on Windows. |
#' | `HF_HUB_OFFLINE` | `1` uses the cache alone. |
#' | `HF_HUB_DOWNLOAD_TIMEOUT` | The seconds of silence that end a download. By default 60. |
#'
#' @param repo The repository, as `"owner/name"`.
#' @param file The paths of one or more files in it. All come from one commit.
#' @param revision A branch, a tag or a commit's full hash.
#' @return The path of each file, for [onnx_load()].
#' @export
#' @examples
#' # A model that is not in the cache is an error when the network is not to be used.
#' Sys.setenv(HF_HUB_OFFLINE = "1")
#' try(onnx_hub("Xenova/all-MiniLM-L6-v2"))
#' Sys.unsetenv("HF_HUB_OFFLINE")
#'
#' if (interactive()) {
#'   # It downloads 90 MB.
#'   model <- onnx_load(onnx_hub("Xenova/all-MiniLM-L6-v2"))
#' }
onnx_hub <- function(repo, file = "onnx/model.onnx", revision = "main") {
  check_given(repo)
  is_repo <- is_inner_path(repo) && grepl("^([\\w.-]+/)?[\\w.-]+\\z", repo, perl = TRUE)
  check_argument(repo, is_repo, "a name such as \"owner/name\"")
  are_files <- is.character(file) && length(file) > 0 && all(vapply(file, is_inner_path, NA))
  check_argument(file, are_files, "paths inside the repository")
  check_argument(revision, is_inner_path(revision), "a branch, a tag or a commit")
  folder <- file.path(hub_cache(), paste0("models--", gsub("/", "--", repo, fixed = TRUE)))
  on_behalf(hub_files(list(repo = repo, folder = folder), file, revision))
}

# Each of its parts goes one folder down, which the links to blobs count on.
is_inner_path <- function(path) {
  rlang::is_string(path) && !grepl("[\\\\:]|(^|/)[.]{0,2}(/|$)", path)
}

is_commit <- function(revision) isTRUE(grepl("^[0-9a-f]{40}$", revision))

variable <- function(name) if (nzchar(Sys.getenv(name))) Sys.getenv(name)

hub_home <- function() {
  # On Windows, R's `~` is the Documents folder, and Python's is the one above.
  cache <- variable("XDG_CACHE_HOME") %||% file.path(variable("USERPROFILE") %||% "~", ".cache")
  path.expand(variable("HF_HOME") %||% file.path(cache, "huggingface"))
}

hub_cache <- function() {
  named <- variable("HF_HUB_CACHE") %||% variable("HUGGINGFACE_HUB_CACHE")
  path.expand(named %||% file.path(hub_home(), "hub"))
}

is_switched_on <- function(name) toupper(Sys.getenv(name)) %in% c("1", "ON", "YES", "TRUE")

# The first file settles the commit, so that a branch cannot move between two.
hub_files <- function(hub, files, revision) {
  first <- hub_file(hub, files[[1]], revision)
  commit <- basename(substr(first, 1, nchar(first) - nchar(files[[1]]) - 1))
  c(first, vapply(files[-1], hub_file, "", hub = hub, revision = commit, USE.NAMES = FALSE))
}

hub_file <- function(hub, file, revision) {
  reference <- file.path(hub$folder, "refs", revision)
  known <- if (is_commit(revision)) revision else first_line(reference)
  cached <- if (is_commit(known)) Find(file.exists, file.path(hub$folder, "snapshots", known, file))
  if (is_switched_on("HF_HUB_OFFLINE")) {
    problem <- sprintf("`%s` of `%s` is not in the cache `%s`.", file, hub$repo, hub_cache())
    return(cached %||% abort_as("file", problem, "Unset `HF_HUB_OFFLINE` to download it."))
  }
  # Nobody waits for a Hub that is down while the cache has the file.
  hub$retries <- if (is.null(cached)) hub_retries else 0
  tryCatch(
    update_snapshot(hub, file, revision, reference),
    vulkonnx_unreachable = function(cause) cached %||% stop(cause)
  )
}

first_line <- function(path) if (is_readable(path)) trimws(readLines(path, 1, warn = FALSE))

snapshot_path <- function(hub, file) file.path(hub$folder, "snapshots", hub$commit, file)

describe_wanted <- function(hub, file, revision) {
  metadata <- hub_describe(hub, file, revision)
  if (!is.null(metadata$etag)) {
    return(metadata)
  }
  problem <- sprintf("`%s` has no file `%s` at the revision `%s`.", hub$repo, file, revision)
  hint <- "Check all three on the repository's page. Many keep their model at `model.onnx`."
  if (metadata$is_absent) abort_as("file", problem, hint) else abort_hub(c(problem, i = hint))
}

update_snapshot <- function(hub, file, revision, reference) {
  metadata <- NULL
  if (!is_commit(revision)) {
    metadata <- describe_wanted(hub, file, revision)
    hub$retries <- hub_retries
  }
  hub$commit <- metadata$commit %||% revision
  path <- snapshot_path(hub, file)
  blob <- if (!file.exists(path)) {
    fetch_blob(hub, file, metadata %||% describe_wanted(hub, file, revision))
  }
  if (grepl("[.]onnx$", file, ignore.case = TRUE)) {
    fetch_companions(hub, file, blob$path %||% path)
  }
  if (!is.null(blob)) {
    link_blob(hub, file, blob)
  }
  if (!is_commit(revision) && !identical(first_line(reference), hub$commit)) {
    put_in_place(reference, function(draft) writeBin(charToRaw(hub$commit), draft))
  }
  path
}

# Another tool may have cached the model alone, so this is done for a cached one too.
fetch_companions <- function(hub, file, model) {
  fetch_external_data(hub, file, model)
  folders <- unique(c(dirname(file), dirname(dirname(file))))
  for (name in c("tokenizer.json", template_file, names(setting_names))) {
    fetch_nearest(hub, folders, name)
  }
  listing <- fetch_nearest(hub, folders, "modules.json")
  if (!is.null(listing)) {
    fetch_modules(hub, listing)
  }
}

fetch_external_data <- function(hub, file, model) {
  for (location in from_engine(engine_external_files(path_bytes(model), enc2utf8(file)))) {
    data <- repo_path(dirname(file), location)
    if (!is_inner_path(data) || !fetch_if_there(hub, data)) {
      abort_as("file", sprintf("`%s` lacks `%s`, which holds the model's weights.", hub$repo, data))
    }
  }
}

# The file of that name from the first of the `folders` that has one, or `NULL`.
fetch_nearest <- function(hub, folders, name) {
  Find(function(file) fetch_if_there(hub, file), repo_path(folders, name))
}

fetch_modules <- function(hub, listing) {
  modules <- read_or_explain(snapshot_path(hub, listing), list_modules)
  if (is.list(modules)) {
    for (name in unlist(lapply(modules, module_files))) {
      fetch_if_there(hub, repo_path(dirname(listing), name))
    }
  }
}

# With no `./` or empty parts.
repo_path <- function(folder, name) gsub("(^|/)([.]?/)+", "\\1", paste(folder, name, sep = "/"))

# Whether the snapshot now has the file. The Hub's word that there is none is cached too.
fetch_if_there <- function(hub, file) {
  absent <- file.path(hub$folder, ".no_exist", hub$commit, file)
  if (!file.exists(snapshot_path(hub, file)) && !file.exists(absent)) {
    metadata <- hub_describe(hub, file, hub$commit)
    if (!is.null(metadata$etag)) {
      link_blob(hub, file, fetch_blob(hub, file, metadata))
    } else if (metadata$is_absent) {
      put_in_place(absent, file.create)
    }
  }
  file.exists(snapshot_path(hub, file))
}

# The blob's `path`, and whether it `is_new`, so that no snapshot links to it.
fetch_blob <- function(hub, file, metadata) {
  path <- file.path(hub$folder, "blobs", metadata$etag)
  is_new <- !file.exists(path)
  if (is_new) {
    put_in_place(path, function(draft) hub_download(hub, file, metadata, draft))
  }
  list(path = path, is_new = is_new)
}

# Windows allows symlinks only in its developer mode, and some file systems have none. A file is
# still stored once there.
link_blob <- function(hub, file, blob) {
  depth <- lengths(strsplit(file, "/", fixed = TRUE)) + 1
  target <- paste0(strrep("../", depth), "blobs/", basename(blob$path))
  may_symlink <- .Platform$OS.type != "windows" && !is_switched_on("HF_HUB_DISABLE_SYMLINKS")
  put_in_place(snapshot_path(hub, file), function(draft) {
    if (may_symlink && suppressWarnings(file.symlink(target, draft))) {
      return()
    }
    if (blob$is_new) {
      file.rename(blob$path, draft)
    } else if (!suppressWarnings(file.link(blob$path, draft))) {
      file.copy(blob$path, draft)
    }
  })
}

# A file appears whole or not at all, also to another process that is writing the same one.
put_in_place <- function(path, write) {
  draft <- tempfile(paste0(basename(path), "."), dirname(path), ".incomplete")
  on.exit(unlink(draft))
  # R's file functions give their reason as a warning.
  refuse <- function(cause) {
    problem <- sprintf("Cannot write `%s`: %s.", path, conditionMessage(cause))
    abort_as("file", problem, "Set `HF_HOME` to a folder that you can write, on a disk with room.")
  }
  dir.create(dirname(path), showWarnings = FALSE, recursive = TRUE)
  withCallingHandlers(warning = refuse, {
    write(draft)
    file.rename(draft, path)
  })
}
