answers <- answers_in("text.json")
texts <- answers$texts
encoder <- onnx_load(onnx_example("text_tiny"), device = "cpu")

unit <- function(rows) rows / sqrt(rowSums(rows^2))

test_that("token ids and decoded texts are those of the tokenizers library", {
  folder <- dirname(onnx_example("text_tiny"))
  for (tokenizer in list(encoder, folder, file.path(folder, "tokenizer.json"))) {
    expect_identical(onnx_tokenize(tokenizer, texts), answers$ids)
    expect_identical(onnx_detokenize(tokenizer, answers$ids), answers$decoded)
  }
  first <- answers$ids[[1]]
  expect_identical(onnx_tokenize(encoder, texts[1], max_length = 4), list(c(first[1:3], 3L)))
  expect_identical(onnx_tokenize(encoder, texts[1], special = FALSE), list(first[2:16]))
  expect_identical(onnx_tokenize(encoder, texts[1], 1, special = FALSE), list(first[2]))
  expect_identical(onnx_tokenize(encoder, c(a = NA, b = "")), list(a = NA_integer_, b = 2:3))
  expect_identical(onnx_detokenize(encoder, list(NA, 2:3), special = TRUE), c(NA, "[CLS] [SEP]"))
  expect_identical(onnx_tokenize(encoder, character()), list())
  expect_refusal(onnx_detokenize(encoder, 99999), "input", "no token 99999")
  for (ids in list(data.frame(a = 8:9, b = 8:9), array(8, c(2, 2, 2)), list(matrix(8, 2, 2)))) {
    expect_refusal(onnx_detokenize(encoder, ids), "input", "`ids` must be")
  }
  expect_refusal(onnx_tokenize(encoder, "a", max_length = 2), "input", "leaves no room")
})

test_on_both("embeddings are those of transformers", function(device) {
  model <- onnx_load(onnx_example("text_tiny"), device = device)
  for (pooling in c("mean", "cls", "max", "last")) {
    found <- onnx_embed(model, texts, pooling, normalize = FALSE)
    expect_close(found, answers[[pooling]], 1e-4)
  }
  expect_close(onnx_embed(model, texts, batch_size = 5), unit(answers$mean), 1e-5)
})

test_that("missing texts, names, factors and encodings keep their meaning", {
  given <- c(a = NA, b = iconv(texts[[5]], "UTF-8", "latin1"), c = "NA")
  found <- onnx_embed(encoder, given)
  expect_identical(rownames(found), names(given))
  expect_true(all(is.na(found["a", ])))
  expect_close(found[-1, ], unit(answers$mean)[c(5, 11), ], 1e-5)
  expect_close(onnx_embed(encoder, factor(texts[2:1])), unit(answers$mean)[2:1, ], 1e-5)
  expect_identical(onnx_embed(encoder, NA), matrix(NA_real_, 1, 64))
  expect_identical(dim(onnx_embed(encoder, character())), c(0L, 64L))
  skip_if_not(l10n_info()[["UTF-8"]])
  expect_refusal(onnx_embed(encoder, c("a", "caf\xe9")), "input", "Text 2 is not valid")
})

test_that("the files beside a model, or one folder up, set its pooling and length", {
  folder <- dirname(local_example("text_tiny"))
  path <- file.path(folder, "onnx", "model.onnx")
  lapply(file.path(folder, c("onnx", "1_Pooling")), dir.create)
  file.rename(file.path(folder, "model.onnx"), path)
  write <- function(name, json) writeBin(charToRaw(json), file.path(folder, name))
  embed <- function(...) onnx_embed(onnx_load(path, device = "cpu"), texts, ...)

  write("1_Pooling/config.json", '\ufeff{\r\n"pooling_mode_cls_token": true\r\n}')
  expect_close(embed(), unit(answers$cls), 1e-5)
  write("1_Pooling/config.json", '{"pooling_mode_weightedmean_tokens": true}')
  expect_refusal(embed(), "unsupported", "weightedmean_tokens")
  write("1_Pooling/config.json", '{"pooling_mode": "mean", "pooling_mode_cls_token": "true"}')
  expect_refusal(embed(), "file", "`pooling_mode_cls_token` in `1_Pooling/config.json` is not")
  causes <- c(
    '{"do_lower_case": "true"}' = "is not `true` or `false`", "null" = "is not a JSON object",
    '{"max_seq_length": 2.4}' = "is not a whole number", "[24]" = "is not a JSON object"
  )
  for (json in names(causes)) {
    write("sentence_bert_config.json", json)
    expect_refusal(embed("mean"), "file", causes[[json]])
  }

  unlink(file.path(folder, "sentence_bert_config.json"))
  write("tokenizer_config.json", '{"model_max_length": 24}')
  expect_close(embed("mean"), unit(answers$mean), 1e-5)
  write("tokenizer_config.json", '{"model_max_length": 1e30}')
  expect_identical(embed("mean"), embed("mean", max_length = 64))
  write("tokenizer_config.json", '{"model_max_length": ')
  expect_refusal(embed("mean"), "file", "tokenizer_config.json` is not a JSON object")
})

test_that("a model or a tokenizer that does not fit is named", {
  bare <- onnx_load(readBin(onnx_example("text_tiny"), "raw", 1e6), device = "cpu")
  expect_refusal(onnx_embed(bare, "a"), "file", "no `tokenizer.json`")
  found <- onnx_embed(bare, texts, tokenizer = dirname(onnx_example("text_tiny")))
  expect_close(found, unit(answers$mean), 1e-5)
  expect_refusal(onnx_embed(bare, "a", tokenizer = "absent.json"), "file", "`absent.json`")
  expect_refusal(onnx_tokenize(onnx_example("bat_tiny"), "a"), "file", "is not a tokenizer")
  expect_refusal(onnx_embed(onnx_load(onnx_example("bat_tiny")), "a"), "input", "It takes `x`")
  expect_refusal(onnx_embed(onnx_load(onnx_example("story_tiny")), "a"), "input", "`logits`")
  expect_refusal(predict(encoder, "a"), "input", "is for each token")
  expect_refusal(onnx_embed(encoder, 1:3), "input", "`texts` must be")
  expect_refusal(onnx_embed(encoder, texts, max_length = 100), "input", "64 positions")
})

test_that("predict() takes texts, and gives their rows in order", {
  folder <- dirname(local_example("text_tiny"))
  # It counts each text's tokens.
  bytes <- model_bytes(
    list(node("CastLike", c("attention_mask", "w"), "a"), node("MatMul", c("a", "w"), "y")),
    list(input_ids = tensor_of("int64", c(NA, 20)), attention_mask = tensor_of("int64", c(NA, 20))),
    weights = list(weight("w", c(20, 1), rep(1, 20)))
  )
  writeBin(bytes, file.path(folder, "model.onnx"))
  model <- onnx_load(file.path(folder, "model.onnx"))
  expect_equal(predict(model, texts, batch_size = 5)$.pred, pmin(lengths(answers$ids), 20))
  expect_identical(predict(model, NA)$.pred, NA_real_)
  expect_identical(predict(model, NA, na_string = "")$.pred, 2)
  expect_refusal(predict(model, texts, columns = "body"), "input", "`NULL` for texts")
})

test_that("a long text is cut to the tokens that the whole of it gives", {
  long <- c(
    strrep("the river rose, caf\u00e9 \u4f60\u597d ", 3000),
    paste(strrep(c(" ", "bread ", "x", " oven", " "), c(3e4, 1, 3e4, 99, 3e4)), collapse = ""),
    strrep("e", 50001)
  )
  for (name in c("text_tiny", "story_tiny")) {
    folder <- dirname(local_example(name))
    whole <- onnx_tokenize(folder, long, special = FALSE)
    for (side in c("right", "left")) {
      config <- file.path(folder, "tokenizer_config.json")
      writeLines(sprintf('{"truncation_side": "%s"}', side), config)
      expected <- lapply(whole, if (side == "left") utils::tail else utils::head, 20)
      expect_identical(onnx_tokenize(folder, long, 20, special = FALSE), expected)
    }
  }
})

test_that("an embedder with a cache gets an empty one", {
  folder <- dirname(local_example("text_tiny"))
  # A token's one feature is its id.
  nodes <- list(
    node("Cast", "input_ids", "ids", to = 1), node("Cast", "last", "axis", to = 7),
    node("Unsqueeze", c("ids", "axis"), "last_hidden_state")
  )
  inputs <- list(
    input_ids = tensor_of("int64", c(NA, NA)),
    past_key_values.0.key = tensor_of("float", c(NA, 2, NA, 4))
  )
  bytes <- model_bytes(nodes, inputs, "last_hidden_state", list(weight("last", 1, 2)))
  writeBin(bytes, file.path(folder, "model.onnx"))
  model <- onnx_load(file.path(folder, "model.onnx"))
  found <- onnx_embed(model, texts, "mean", FALSE, max_length = 64)
  fits <- lengths(answers$ids) <= 64
  expect_close(found[fits], vapply(answers$ids[fits], mean, 1), 1e-9)
})

test_that("a cache whose head size only a file gives is left empty too", {
  embed <- function(name) onnx_embed(language_model(name), texts[1:3], "last", output = "logits")
  # The two are exports of one network.
  expect_close(embed("genai"), embed("llama"), 1e-5)
})
