# A column's values as the strings or numbers that its input takes.

refuse_column <- function(name, input, what, hint = character()) {
  problem <- "Column `%s` %s, but input `%s` takes %s."
  abort_as("input", sprintf(problem, name, what, input$name, input$type), hint)
}

text_column <- function(column, name, input, na_string) {
  if (!is_text(column) && !is_blank(column)) {
    hint <- "Convert it to the strings that the model learnt."
    refuse_column(name, input, paste("is", class_of(column)), hint)
  }
  texts <- structure(as.character(column), dim = dim(column))
  texts[is.na(texts)] <- na_string
  rlang::try_fetch(for_engine(texts), vulkonnx_error = function(cause) {
    abort_as("input", sprintf("Column `%s`: %s", name, conditionMessage(cause)))
  })
}

number_column <- function(column, name, input, is_alone) {
  check_holds_numbers(column, name, input)
  numbers <- as_numbers(column, keeps_64_bits = is_alone && input$kind == "integer")
  if (input$kind %in% c("integer", "logical")) {
    check_whole_numbers(numbers, name, input)
  }
  numbers
}

# A column of text passes if it has nothing but `NA`.
check_holds_numbers <- function(column, name, input) {
  if (is_text(column) && !all(is.na(column))) {
    what <- if (is.factor(column)) "is a factor" else "is text"
    refuse_column(name, input, what, text_hint(column))
  }
  if (!is_text(column) && !is.numeric(column) && !is.logical(column)) {
    hint <- "Convert it to the numbers that the model learnt."
    refuse_column(name, input, paste("is", class_of(column)), hint)
  }
}

check_whole_numbers <- function(numbers, name, input) {
  unfit <- which(is.na(numbers) | numbers != round(numbers))
  if (length(unfit) > 0) {
    value <- as.character(numbers[unfit[[1]]])
    refuse_column(name, input, sprintf("has %s in row %d", value, row_of(unfit[[1]], numbers)))
  }
}

# The row of an element of a column, which may be a matrix.
row_of <- function(place, column) (place - 1) %% NROW(column) + 1

class_of <- function(x) paste("of class", c(setdiff(class(x[0]), "AsIs"), typeof(x))[[1]])

# One stray cell, or a decimal comma, makes a reader take a whole column for text.
text_hint <- function(column) {
  texts <- as.character(column)
  odd <- which(!is.na(texts) & !grepl("^ *[-+.0-9eE]+ *$", texts, useBytes = TRUE))
  if (length(odd) == 0) {
    return("If its labels are the numbers, convert it with `as.numeric(as.character(x))`.")
  }
  row <- row_of(odd[[1]], column)
  sprintf("Row %d has %s, which is not a number.", row, encodeString(texts[odd[[1]]], quote = "\""))
}

as_numbers <- function(column, keeps_64_bits) {
  if (inherits(column, "integer64")) {
    need_package("bit64", "A column of integer64")
    if (keeps_64_bits) {
      return(column)
    }
  } else if (is.numeric(column) && !is.object(column)) {
    return(column)
  }
  structure(as.double(column), dim = dim(column))
}
