# Which columns of a user's table go to which of a model's inputs.

# A function to `take` the inputs for some rows, the `count` of rows, and a good batch `size`.
# All columns are checked first, so that no error waits for the last batch.
table_feed <- function(model, newdata, columns, na_string) {
  inputs <- describe_inputs(model)
  parts <- Map(checked_columns, pick_columns(newdata, inputs, columns), inputs, na_string)
  names(parts) <- names(inputs)
  row_size <- sum(vapply(unlist(parts, recursive = FALSE), row_length, numeric(1)))
  list(
    count = NROW(parts[[1]][[1]]),
    take = function(rows) Map(input_rows, parts, inputs, list(rows)),
    size = good_batch_size(row_size, model$weight_bytes)
  )
}

# For each input, the named list of its columns.
pick_columns <- function(newdata, inputs, columns) {
  is_array <- is.atomic(newdata) && length(dim(newdata)) >= 2
  if (length(inputs) > 1) {
    has_columns <- is.list(newdata) || is_array
    check_argument(newdata, has_columns, "a table with a column for each of the model's inputs")
    return(columns_by_name(as_table(newdata), names(inputs), columns))
  }
  if (is_array && (is.null(columns) || !is.matrix(newdata))) {
    check_argument(columns, is.null(columns), "`NULL` for an array of rank 3 or more")
    return(list(list(newdata = newdata)))
  }
  list(columns_in_order(as_table(newdata), inputs[[1]], columns))
}

good_batch_size <- function(row_size, weight_bytes) {
  by_inputs <- 2^22 / row_size
  # Activations are taken to grow with the weights, of which trees have none.
  by_activations <- max(2^31 / weight_bytes, 16)
  max(floor(min(16384, by_inputs, by_activations)), 1)
}

describe_inputs <- function(model) {
  describe <- function(name, shape, kind, type) {
    if (kind == "nested") {
      problem <- sprintf("Input `%s` takes %s, which no column can give.", name, type)
      abort_as("input", problem, "Make it with `preprocess`, or use `onnx_run()`.")
    }
    width <- if (is.null(shape)) NA else prod(shape[-1])
    list(name = name, rank = length(shape), width = width, kind = kind, type = type)
  }
  inputs <- model$inputs
  rlang::set_names(
    Map(describe, names(inputs$shapes), inputs$shapes, inputs$kinds, inputs$types),
    names(inputs$shapes)
  )
}

# A plain named list of columns of one length.
as_table <- function(newdata) {
  if (is.matrix(newdata) && is.atomic(newdata)) {
    table <- lapply(seq_len(ncol(newdata)), function(column) newdata[, column])
    return(rlang::set_names(table, colnames(newdata) %||% rep("", ncol(newdata))))
  }
  if (is.atomic(newdata) && !is.null(newdata) && length(dim(newdata)) < 2) {
    return(list(newdata = newdata))
  }
  is_table <- is.data.frame(newdata) || is.list(newdata) && rlang::is_named(newdata)
  check_argument(newdata, is_table, "a data frame, a matrix or a named list of columns")
  table <- rlang::set_names(.subset(newdata, seq_along(newdata)), rlang::names2(newdata))
  check_equal_rows(table)
  table
}

check_equal_rows <- function(table) {
  counts <- vapply(table, NROW, numeric(1))
  if (any(counts != counts[1])) {
    both <- c(1, which.max(counts != counts[1]))
    shown <- paste(sprintf("`%s` has %d", names(table)[both], counts[both]), collapse = " and ")
    abort_as("input", sprintf("The columns of `newdata` differ in their rows: %s.", shown))
  }
}

columns_in_order <- function(table, input, columns) {
  labels <- ifelse(nzchar(names(table)), names(table), seq_along(table))
  if (is.character(columns)) {
    return(table[find_columns(columns, names(table), spelled = FALSE)])
  }
  if (!is.null(columns)) {
    are_places <- are_sizes(columns) && all(columns >= 1 & columns <= length(table))
    check_argument(columns, are_places, sprintf("names, or numbers from 1 to %d", length(table)))
    return(rlang::set_names(table, labels)[columns])
  }
  # A column with the input's own name, and its width, is the whole input.
  own <- which(exporter_spelling(names(table)) == input$name | names(table) == input$name)
  if (length(own) > 0 && isTRUE(row_length(table[[own[[1]]]]) == input$width)) {
    return(table[find_columns(input$name, names(table))])
  }
  rlang::set_names(table, labels)
}

columns_by_name <- function(table, inputs, columns) {
  are_pairs <- is.character(columns) && rlang::is_dictionaryish(columns) && !anyNA(columns) &&
    all(names(columns) %in% inputs)
  expected <- sprintf("column names, each named by an input, as in `c(%s = \"a\")`", inputs[[1]])
  check_argument(columns, is.null(columns) || are_pairs, expected)
  is_paired <- inputs %in% names(columns)
  places <- integer(length(inputs))
  places[is_paired] <- find_columns(columns[inputs[is_paired]], names(table), spelled = FALSE)
  # A column that has another input's very name belongs to that one.
  places[!is_paired] <- find_columns(inputs[!is_paired], names(table), taken = inputs)
  lapply(places, function(place) table[place])
}

# As skl2onnx names an input. `read.csv()` has put an X before a leading digit, and some readers
# leave a byte order mark on the first name.
exporter_spelling <- function(names) {
  names <- sub("^\ufeff", "", iconv(enc2utf8(names), "UTF-8", "UTF-8", sub = "?"))
  sub("^X?([0-9])", "_\\1", gsub("(*UCP)[^\\w+]", "_", names, perl = TRUE))
}

# The place among `names` of each that is `wanted`: by its own spelling, else by an exporter's.
find_columns <- function(wanted, names, spelled = TRUE, taken = character()) {
  places <- match_once(wanted, names, wanted, names)
  unfound <- which(is.na(places))
  if (spelled && length(unfound) > 0) {
    spellings <- replace(exporter_spelling(names), names %in% taken, NA)
    keys <- exporter_spelling(wanted[unfound])
    places[unfound] <- match_once(keys, spellings, wanted[unfound], names)
  }
  if (anyNA(places)) {
    named <- names[nzchar(names)]
    hint <- if (length(named) > 0) sprintf("It has %s.", quoted(named)) else "It has no names."
    problem <- sprintf("`newdata` has no column `%s`.", wanted[is.na(places)][[1]])
    abort_as("input", problem, c(hint, split_hint(names)))
  }
  places
}

# As `match()`, but a key with several matches is an error, which shows `wanted` and `names`.
match_once <- function(keys, table, wanted, names) {
  places <- match(keys, table, incomparables = NA)
  unclear <- match(TRUE, !is.na(places) & keys %in% table[duplicated(table)])
  if (!is.na(unclear)) {
    found <- quoted(names[which(table == keys[[unclear]])])
    problem <- sprintf("More than one column could be `%s`: %s.", wanted[[unclear]], found)
    abort_as("input", problem, "Drop or rename all but one.")
  }
  places
}

split_hint <- function(names) {
  if (length(names) == 1 && grepl("[.;\t]", names, useBytes = TRUE)) {
    "If a file with semicolons or tabs became one column, use `read.csv2()` or `read.delim()`."
  }
}

check_width <- function(columns, input) {
  width <- sum(vapply(columns, row_length, numeric(1)))
  if (input$rank > 2) {
    hint <- "Give an array whose first axis is the rows, or make one with `preprocess`."
    abort_as("input", sprintf("Input `%s` takes %s, not a table.", input$name, input$type), hint)
  }
  if (width == 0 || isTRUE(width != input$width)) {
    takes <- if (is.na(input$width)) "at least 1" else input$width
    abort_as(
      "input",
      sprintf("Input `%s` takes %s column(s), but is given %d.", input$name, takes, width),
      c(
        if (length(columns) > 1) sprintf("They are %s.", quoted(names(columns))),
        split_hint(names(columns)),
        "Pick and order them with `columns`. One row of values is `matrix(x, nrow = 1)`."
      )
    )
  }
}

checked_columns <- function(columns, input, na_string) {
  is_array <- length(columns) == 1 && length(dim(columns[[1]])) > 2
  if (!is_array) {
    check_width(columns, input)
  }
  if (input$kind == "text") {
    return(Map(text_column, columns, names(columns), list(input), na_string))
  }
  Map(number_column, columns, names(columns), list(input), length(columns) == 1)
}

input_rows <- function(columns, input, rows) {
  parts <- lapply(unname(columns), take_rows, rows)
  if (length(parts) == 1 && length(dim(parts[[1]])) > 2) {
    return(parts[[1]])
  }
  values <- if (length(parts) == 1) parts[[1]] else unlist(parts, use.names = FALSE)
  dim(values) <- if (input$rank != 1) c(length(rows), length(values) / length(rows))
  values
}
