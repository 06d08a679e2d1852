# Where the tiles of a raster lie.

usual_tile <- 256L

# `shape` is the model's input, and `sides` are the raster's rows and columns.
raster_tiles <- function(shape, sides, size, overlap) {
  fixed <- shape[3:4]
  if (!is.null(size) && any(size != fixed, na.rm = TRUE)) {
    problem <- sprintf("The model is fixed at %s.", show_dim(fixed))
    abort_as("input", problem, "Leave out `size`.")
  }
  size <- ifelse(is.na(fixed), pmin(size %||% usual_tile, sides), fixed)
  if (any(size <= 2 * overlap & size < sides)) {
    problem <- "An `overlap` of %d on each side leaves nothing of a tile of %d x %d."
    abort_as("input", sprintf(problem, overlap, size[[1]], size[[2]]))
  }
  list(
    rows = tiles_along(sides[[1]], size[[1]], overlap),
    columns = tiles_along(sides[[2]], size[[2]], overlap)
  )
}

# The `first` cell of each tile, and its own places that are `kept`. Each has the `size` that the
# model sees, of which the raster fills `read`.
tiles_along <- function(side, size, overlap) {
  last <- max(side - size, 0) + 1
  first <- unique(c(seq(1, last, by = max(size - 2 * overlap, 1)), last))
  ends <- c(utils::head(first, -1) + size - overlap - 1, side)
  starts <- c(0, utils::head(ends, -1)) + 1
  kept <- Map(seq, starts - first + 1, ends - first + 1)
  list(first = first, kept = kept, size = size, read = min(size, side))
}
