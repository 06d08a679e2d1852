test_on_both("scikit-learn's text pipelines give its own answers", function(device) {
  answers <- jsonlite::fromJSON(test_path("fixtures", "vectorizers", "answers.json"))
  texts <- answers$texts
  for (name in names(answers$models)) {
    path <- test_path("fixtures", "vectorizers", paste0(name, ".onnx"))
    model <- onnx_load(path, device = device)
    expected <- answers$models[[name]]
    forms <- if (name == "mixed") {
      list(data.frame(text = texts, size = nchar(texts) / 10))
    } else {
      list(texts, data.frame(text = texts), data.frame(text = factor(texts)))
    }
    for (data in forms) {
      expect_equal(as.character(predict(model, data)$.pred_class), expected$classes)
      for (size in c(1, length(texts))) {
        probabilities <- as.matrix(predict(model, data, type = "prob", batch_size = size))
        expect_equal(unname(probabilities), expected$probabilities, tolerance = 1e-5)
      }
    }
  }
})
