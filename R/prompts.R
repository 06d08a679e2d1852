# The prompts of `onnx_generate()` as the engine takes them.

uses_chat <- function(model, parts, prompts, system, chat) {
  check_argument(chat, is.null(chat) || rlang::is_bool(chat), "`NULL`, `TRUE` or `FALSE`")
  check_argument(system, is.null(system) || rlang::is_string(system), "one string")
  has_template <- from_engine(engine_has_chat_template(parts))
  has_roles <- is.data.frame(prompts) || !is.null(system)
  if (isFALSE(chat)) {
    check_argument(chat, !has_roles, "`NULL` or `TRUE` for a conversation or with `system`")
    return(FALSE)
  }
  if (model$format == 1 && !is.null(model$settings[["tokenizer_config.json"]])) {
    problem <- "This model was saved by a vulkonnx that kept no chat template."
    abort_as("model", problem, "Load it again with `onnx_load()`, or use `chat = FALSE`.")
  }
  has_template || has_roles || isTRUE(chat)
}

# A list with a text for each prompt, or its `role` and `content` in a chat, or `NULL` for `NA`.
as_prompts <- function(prompts, system, is_chat) {
  conversation <- function(role, content) {
    list(role = c(if (!is.null(system)) "system", role), content = c(system, content))
  }
  system <- for_engine(system)
  if (is.data.frame(prompts)) {
    check_conversation(prompts, system)
    return(list(conversation(as_texts(prompts[["role"]]), as_texts(prompts[["content"]]))))
  }
  expected <- "a character vector, or a data frame of `role` and `content`"
  check_argument(prompts, is_text(prompts) || is_blank(prompts), expected)
  lapply(as_texts(prompts), function(text) {
    if (is.na(text)) NULL else if (is_chat) conversation("user", text) else text
  })
}

check_conversation <- function(turns, system) {
  for (name in c("role", "content")) {
    if (!is_text(turns[[name]])) {
      problem <- sprintf("The conversation has no text column `%s`.", name)
      hint <- "A data frame is one conversation. For many prompts, give a vector."
      abort_as("input", problem, hint)
    }
    if (anyNA(turns[[name]])) {
      row <- which.max(is.na(turns[[name]]))
      abort_as("input", sprintf("`%s` is `NA` in row %d of the conversation.", name, row))
    }
  }
  if (nrow(turns) == 0) {
    abort_as("input", "The conversation has no rows.")
  }
  if (!is.null(system) && "system" %in% turns[["role"]]) {
    abort_as("input", "The conversation has a system message already.", "Leave out `system`.")
  }
}
