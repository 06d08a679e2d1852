#' Download a model from the Hugging Face Hub
#'
#' Downloads a file once, into the cache that Hugging Face's own tools use. With an ONNX model
#' come its external data and, where the repository has them, its tokenizer and the settings
#' that [onnx_embed()] and [predict()][predict.vulkonnx_model] read.
#'
#' A file enters the cache only when its size, and its SHA-256 where the Hub gives one, are
#' right. The model enters last. Each call asks the Hub whether a branch has moved, and uses the
#' cache if the Hub cannot be reached.
#'
#' @section Environment variables:
#' | variable | meaning |
#' |---|---|
#' | `HF_HOME` | Hugging Face's folder. By default `~/.cache/huggingface`. |
#' | `HF_HUB_CACHE` | The cache. By default `hub` in that folder. |
#' | `HF_ENDPOINT` | A mirror, in place of `https://huggingface.co`. |
#' | `HF_TOKEN` | For private and gated models. By default the file `token` in `HF_HOME`. |
#' | `HF_HUB_OFFLINE` | `1` uses the cache alone. |
#' | `HF_HUB_DOWNLOAD_TIMEOUT` | The seconds of silence that end a download. By default 60. |
#'
#' @param repo The repository, as `"owner/name"`.
#' @param file A file's path in it.
#' @param revision A branch, a tag or a commit's full hash.
#' @return The file's path, for [onnx_load()].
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
  check_argument(file, is_inner_path(file), "a path inside the repository")
  check_argument(revision, is_inner_path(revision), "a branch, a tag or a commit")
  folder <- file.path(hub_cache(), paste0("models--", gsub("/", "--", repo, fixed = TRUE)))
  on_behalf(hub_file(list(repo = repo, folder = folder), file, revision))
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

hub_cache <- function() path.expand(variable("HF_HUB_CACHE") %||% file.path(hub_home(), "hub"))

hub_file <- function(hub, file, revision) {
  reference <- file.path(hub$folder, "refs", revision)
  known <- if (is_commit(revision)) revision else first_line(reference)
  cached <- if (is_commit(known)) Find(file.exists, file.path(hub$folder, "snapshots", known, file))
  if (toupper(Sys.getenv("HF_HUB_OFFLINE")) %in% c("1", "ON", "YES", "TRUE")) {
    problem <- sprintf("`%s` of `%s` is not in the cache `%s`.", file, hub$repo, hub_cache())
    return(cached %||% abort_as("file", problem, "Unset `HF_HUB_OFFLINE` to download it."))
  }
  tryCatch(
    update_snapshot(hub, file, revision, reference),
    vulkonnx_unreachable = function(cause) cached %||% stop(cause)
  )
}

first_line <- function(path) if (is_readable(path)) trimws(readLines(path, 1, warn = FALSE))

update_snapshot <- function(hub, file, revision, reference) {
  describe <- function() {
    hub_describe(hub, file, revision) %||% abort_as(
      "file", sprintf("`%s` has no file `%s` at the revision `%s`.", hub$repo, file, revision),
      "Check all three on the repository's page. Many keep their model at `model.onnx`."
    )
  }
  facts <- if (!is_commit(revision)) describe()
  hub$commit <- facts$commit %||% revision
  path <- file.path(hub$folder, "snapshots", hub$commit, file)
  blob <- if (!file.exists(path)) fetch_blob(hub, file, facts %||% describe())
  if (grepl("[.]onnx$", file, ignore.case = TRUE)) {
    fetch_companions(hub, file, blob %||% path)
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
  inside <- function(folder, name) gsub("(^|/)([.]?/)+", "\\1", paste(folder, name, sep = "/"))
  for (location in from_engine(engine_external_files(path_bytes(model), enc2utf8(file)))) {
    data <- inside(dirname(file), location)
    if (!is_inner_path(data) || !fetch_if_there(hub, data)) {
      abort_as("file", sprintf("`%s` lacks `%s`, which holds the model's weights.", hub$repo, data))
    }
  }
  folders <- unique(c(dirname(file), dirname(dirname(file))))
  for (name in c("tokenizer.json", names(setting_names))) {
    Find(function(file) fetch_if_there(hub, file), inside(folders, name))
  }
}

# Whether the snapshot now has the file. That the repository lacks it is cached too.
fetch_if_there <- function(hub, file) {
  absent <- file.path(hub$folder, ".no_exist", hub$commit, file)
  if (file.exists(file.path(hub$folder, "snapshots", hub$commit, file))) {
    return(TRUE)
  }
  facts <- if (!file.exists(absent)) hub_describe(hub, file, hub$commit)
  if (!is.null(facts)) {
    link_blob(hub, file, fetch_blob(hub, file, facts))
  } else if (!file.exists(absent)) {
    put_in_place(absent, file.create)
  }
  !is.null(facts)
}

fetch_blob <- function(hub, file, facts) {
  blob <- file.path(hub$folder, "blobs", facts$etag)
  if (!file.exists(blob)) {
    put_in_place(blob, function(draft) hub_download(hub, file, facts, draft))
  }
  blob
}

# Windows allows symlinks only in its developer mode.
link_blob <- function(hub, file, blob) {
  depth <- lengths(strsplit(file, "/", fixed = TRUE)) + 1
  target <- paste0(strrep("../", depth), "blobs/", basename(blob))
  put_in_place(file.path(hub$folder, "snapshots", hub$commit, file), function(draft) {
    if (.Platform$OS.type == "windows") file.copy(blob, draft) else file.symlink(target, draft)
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
