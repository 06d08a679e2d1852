#' Run an image-to-image model over a raster
#'
#' Cuts a raster into overlapping tiles, runs the model on each, and joins the results. It holds
#' one row of tiles at a time, so the raster may be far larger than memory. It needs the terra
#' package.
#'
#' The model takes batch x layers x height x width. Its first output has the same height and
#' width, with or without an axis of layers. Values go to it as they are, so scale them first.
#'
#' @section Tiles:
#' The last tile of a row or a column moves inward to end at the raster's edge. A raster that is
#' smaller than a tile runs at its own size, or is filled up with 0 if the model's size is fixed.
#'
#' The result equals that of one run over the whole raster if `overlap` covers the cells that the
#' model looks at on each side. For a model that downsamples, `size`, twice `overlap` and the
#' raster's sides must also be multiples of its stride.
#'
#' @inheritParams predict.vulkonnx_model
#' @inheritParams onnx_run
#' @param x A `SpatRaster` with a layer for each of the model's channels, in its order.
#' @param size The side of a tile in cells, or `c(height, width)`. `NULL` is the model's own size,
#'   and 256 where that is free.
#' @param overlap The cells that are dropped from each inner edge of a tile.
#' @param type As in [predict()][predict.vulkonnx_model]: `"class"` gives one layer of categories
#'   that count from 0, `"prob"` a layer for each class, and `"numeric"` or `"raw"` the model's own
#'   numbers. `NULL` is `"class"` where the classes have names, and else `"numeric"`.
#' @param filename A file to write, which must not exist. With `""`, terra keeps the result in
#'   memory or in a temporary file.
#' @return A `SpatRaster` on the grid of `x`. A value that is `NA` is sent as 0, and its cell comes
#'   out `NA` in all layers. Its neighbours do not.
#' @export
#' @examplesIf requireNamespace("terra", quietly = TRUE)
#' green <- terra::rast(volcano / 200)
#' scene <- c(green, 1.3 - green)
#' water <- onnx_raster(onnx_load(onnx_example("water_tiny")), scene, size = 32, overlap = 2)
#' terra::freq(water)
onnx_raster <- function(model, x, size = NULL, overlap = 16, type = NULL, filename = "",
                        levels = NULL, softmax = FALSE, scores = NULL, parallel = FALSE) {
  check_model(model)
  check_given(x)
  need_package("terra", "`onnx_raster()`")
  check_argument(x, inherits(x, "SpatRaster") && terra::hasValues(x), "a `SpatRaster` with values")
  is_size <- are_sizes(size) && length(size) %in% 1:2 && all(size > 0)
  check_argument(size, is.null(size) || is_size, "one or two whole numbers from 1")
  check_argument(overlap, is_size_between(overlap, 0, Inf), "a whole number from 0")
  check_argument(filename, rlang::is_string(filename), "one path, or \"\"")
  check_parallel(parallel)
  on_behalf({
    how <- prediction_options(type, levels, softmax, scores)
    check_new_file(filename)
    tiles <- raster_tiles(raster_input_shape(model, terra::nlyr(x)), dim(x)[1:2], size, overlap)
    write_strips(x, filename, length(tiles$rows$first), function(index) {
      run_strip(model, x, tiles, index, how, parallel)
    })
  })
}

check_new_file <- function(filename) {
  if (file.exists(filename)) {
    abort_as("file", sprintf("`%s` exists already.", filename), "Remove it, or name another file.")
  }
  if (filename != "" && file.access(dirname(filename), 2) != 0) {
    abort_as("file", sprintf("Cannot write in the folder `%s`.", dirname(filename)))
  }
}

raster_input_shape <- function(model, layers) {
  shapes <- model$inputs$shapes
  if (length(shapes) != 1 || !length(shapes[[1]]) %in% c(0, 4)) {
    problem <- "The model is not one for rasters: it needs one input of four axes."
    abort_as("input", problem, sprintf("It takes %s.", toString(model$inputs$types)))
  }
  shape <- shapes[[1]] %||% rep(NA, 4)
  if (isTRUE(shape[[2]] != layers) || is.na(shape[[2]]) && isTRUE(shape[[4]] == layers)) {
    problem <- sprintf("`x` has %d layer(s), but the model takes %s.", layers, model$inputs$types)
    abort_as("input", problem, "Its axes must be batch x layers x height x width.")
  }
  shape
}

# One row of tiles: the `values` of the cells that it keeps, with a column for each layer, and
# the `levels` and the `evidence` that `read_outputs()` gives.
run_strip <- function(model, x, tiles, index, how, parallel) {
  rows <- tiles$rows
  columns <- tiles$columns
  take <- function(column) {
    list(
      values = from_terra(purpose = "read `x`", terra::readValues(
        x, rows$first[[index]], rows$read, columns$first[[column]], columns$read
      )),
      kept = list(columns$kept[[column]], rows$kept[[index]])
    )
  }
  how$read <- c(columns$read, rows$read, terra::nlyr(x))
  how$size <- c(columns$size, rows$size, terra::nlyr(x))
  batches <- as.list(seq_along(columns$first))
  parts <- run_batches(model, batches, take, run_tile, how, parallel, NULL)
  layers <- parts[[1]]$layers
  values <- do.call(rbind, lapply(parts, `[[`, "values"))
  dim(values) <- c(length(values) / length(layers), length(layers))
  evidence <- lapply(parts, `[[`, "evidence")
  list(values = values, layers = layers, levels = parts[[1]]$levels, evidence = evidence)
}

# terra's order of cells makes an array of width x height x layers.
run_tile <- function(tile, model, how) {
  cells <- array(tile$values, how$read)
  is_missing <- missing_cells(cells, tile$kept)
  scores <- kept_scores(model, filled_tile(cells, how$size), tile$kept)
  scores[is_missing, ] <- if (model$outputs$kinds[[1]] == "float") NaN else scores[[1]]
  columns <- cell_columns(model, scores, how)
  values <- matrix(unlist(lapply(columns, cell_numbers), use.names = FALSE), ncol = length(columns))
  values[is_missing, ] <- NA
  # In this shape, `rbind()` lays tiles side by side.
  width <- length(tile$kept[[1]])
  dim(values) <- c(width, length(values) / width)
  list(
    values = values, layers = names(columns), levels = levels(columns[[1]]),
    evidence = attr(columns, "evidence")
  )
}

# Whether each kept cell is `NA` in any layer.
missing_cells <- function(cells, kept) {
  if (anyNA(cells)) rowSums(is.na(cells), dims = 2)[kept[[1]], kept[[2]]] > 0 else FALSE
}

# An array of `size`, with 0 where a cell is `NA` or lies beyond the raster.
filled_tile <- function(cells, size) {
  if (anyNA(cells)) {
    cells[is.na(cells)] <- 0
  }
  if (all(dim(cells) == size)) {
    return(cells)
  }
  filled <- array(0, size)
  filled[seq_len(nrow(cells)), seq_len(ncol(cells)), ] <- cells
  filled
}

# The model's first output, with a row for each kept cell.
kept_scores <- function(model, cells, kept) {
  size <- dim(cells)[1:2]
  dim(cells) <- c(dim(cells), 1)
  input <- rlang::set_names(list(aperm(cells)), names(model$inputs$shapes))
  output <- run_rows(model, input, names(model$outputs$shapes)[[1]])
  scores <- as_tile(output, size)[kept[[1]], kept[[2]], , drop = FALSE]
  dim(scores) <- c(prod(lengths(kept)), dim(scores)[[3]])
  scores
}

# The one output in `output`, as width x height x layers.
as_tile <- function(output, size) {
  scores <- output[[1]]
  shape <- shape_of(scores)
  is_image <- length(shape) %in% 3:4 && shape[[1]] == 1 && all(rev(shape)[1:2] == size)
  if (!is_image || !(is.numeric(scores) || is.logical(scores))) {
    problem <- sprintf(
      "The model is not image-to-image: for a tile of %d x %d, output `%s` has shape %s.",
      size[[2]], size[[1]], names(output), show_dim(shape)
    )
    abort_as("input", problem, "Use `predict()` or `onnx_run()` for such a model.")
  }
  array(aperm(scores), c(size, length(scores) / prod(size)))
}

# What `predict()` would give for a row of `scores` a cell.
cell_columns <- function(model, scores, how) {
  is_float <- model$outputs$kinds[[1]] == "float"
  if (!is_float) {
    how$levels <- how$levels %||% configured_levels(model$settings)
  }
  # Labels with no names stay numbers, since no tile shows them all.
  is_nameless <- !is_float && is.null(how$levels) && !identical(how$type, "prob")
  if (identical(how$type, "raw") || is_nameless) {
    how$type <- "numeric"
  }
  if (is.logical(scores)) {
    scores <- scores + 0L
  }
  outputs <- rlang::set_names(list(scores), names(model$outputs$shapes)[[1]])
  read_outputs(model, outputs, nrow(scores), how)
}

cell_numbers <- function(column) if (is.factor(column)) as.integer(column) - 1L else column
