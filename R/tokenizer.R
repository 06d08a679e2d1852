# A `tokenizer.json`: finding it, keeping it with a model, and parsing it.

# What a model keeps of the tokenizer near its file: the `json`, or `links` to it.
find_tokenizer <- function(path, self_contained) {
  file <- find_nearby(path, "tokenizer.json")
  if (is.null(file)) {
    NULL
  } else if (self_contained) {
    list(file = file, json = read_bytes(file))
  } else {
    list(file = file, links = link_files(file))
  }
}

read_bytes <- function(file) readBin(file, "raw", file.size(file))

# A list with its `handle`, the `max_length` and `pad_id` that its file gives, and the `settings`
# of the files beside it.
as_tokenizer <- function(tokenizer) {
  check_given(tokenizer)
  if (inherits(tokenizer, "vulkonnx_model")) {
    check_format(tokenizer)
    kept <- tokenizer$tokenizer %||% abort_as(
      "file", "The model has no tokenizer: there was no `tokenizer.json` near its file.",
      "Put one beside the model or one folder up and load it again, or name one in `tokenizer`."
    )
    json <- kept$json %||% read_bytes(follow_links(kept$links))
    return(c(parse_tokenizer(json, kept$file), list(settings = tokenizer$settings)))
  }
  check_argument(tokenizer, rlang::is_string(tokenizer), "one path, or a model from `onnx_load()`")
  file <- if (dir.exists(tokenizer)) paste0(tokenizer, "/tokenizer.json") else tokenizer
  if (!is_readable(file)) {
    abort_as("file", sprintf("Cannot read the tokenizer `%s`.", file), "Check the path.")
  }
  c(parse_tokenizer(read_bytes(file), file), list(settings = read_settings(file)))
}

# Parsing takes up to a second, so the last few are kept.
parse_tokenizer <- function(json, file) {
  key <- rlang::hash(json)
  if (is.null(process$tokenizers[[key]])) {
    parsed <- from_engine(engine_tokenizer(json, encodeString(file)))
    process$tokenizers <- utils::head(c(rlang::set_names(list(parsed), key), process$tokenizers), 4)
  }
  process$tokenizers[[key]]
}
