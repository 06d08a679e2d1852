check_threads <- function(n_threads, call = caller_env()) {
  is_count <- is.null(n_threads) || is_size_between(n_threads, 1, 1024)
  check_argument(n_threads, is_count, "a whole number from 1 to 1024", call)
}

# `NULL` for the engine's default. A worker keeps to its share of them, and R CMD check allows two.
thread_count <- function(n_threads) {
  if (!is.null(n_threads)) {
    as.integer(n_threads)
  } else if (!is.null(process$threads)) {
    as.integer(process$threads)
  } else if (!tolower(Sys.getenv("_R_CHECK_LIMIT_CORES_")) %in% c("", "false")) {
    2L
  }
}
