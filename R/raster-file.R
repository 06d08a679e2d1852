# A raster that is written a strip of rows at a time.

# GDAL would keep blocks in a twentieth of the machine's memory. This holds two strips, in MB.
block_cache_for <- function(x) {
  strip_bytes <- usual_tile * terra::ncol(x) * terra::nlyr(x) * 4
  max(64, ceiling(2 * strip_bytes / 1e6))
}

# `strip(index)` gives the next of `count` strips, as `run_strip()` does.
write_strips <- function(x, filename, count, strip) {
  cache <- terra::gdalCache()
  on.exit(terra::gdalCache(cache), add = TRUE)
  terra::gdalCache(min(cache, block_cache_for(x)))
  from_terra(terra::readStart(x), "read `x`")
  on.exit(terra::readStop(x), add = TRUE)

  bar <- cli::cli_progress_bar("Mapping", total = count)
  part <- strip(1)
  result <- begin_raster(x, part, filename)
  is_whole <- FALSE
  on.exit(if (!is_whole) abandon_raster(result, filename), add = TRUE)
  row <- 1
  evidence <- list()
  for (index in seq_len(count)) {
    part <- if (index == 1) part else strip(index)
    rows <- nrow(part$values) / terra::ncol(x)
    from_terra(terra::writeValues(result, part$values, row, rows), "write the result")
    row <- row + rows
    evidence <- c(evidence, part$evidence)
    cli::cli_progress_update(id = bar)
  }
  check_score_evidence(evidence)
  result <- from_terra(terra::writeStop(result), "write the result")
  is_whole <- TRUE
  result
}

begin_raster <- function(x, part, filename) {
  result <- terra::rast(x, nlyrs = length(part$layers))
  if (!is.null(part$levels)) {
    categories <- data.frame(value = seq_along(part$levels) - 1L, .pred_class = part$levels)
    result <- terra::categories(result, 1, categories)
  }
  names(result) <- part$layers
  type <- if (is.null(part$levels)) "FLT4S" else if (length(part$levels) < 255) "INT1U" else "INT4S"
  from_terra(terra::writeStart(result, filename, datatype = type, progress = 0), "write the result")
  result
}

# Half a result would pass for a whole one.
abandon_raster <- function(result, filename) {
  try(suppressWarnings(terra::writeStop(result)), silent = TRUE)
  if (filename != "") {
    unlink(paste0(path.expand(filename), c("", ".aux.xml")), expand = FALSE)
  }
}

from_terra <- function(code, purpose) {
  withCallingHandlers(code, simpleError = function(cause) {
    abort_as("file", sprintf("terra cannot %s: %s.", purpose, first_sentence(cause)))
  })
}
