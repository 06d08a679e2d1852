tabular <- function(name, device = "cpu") {
  onnx_load(testthat::test_path("fixtures", "tabular", paste0(name, ".onnx")), device = device)
}

# `read.csv()` names the column `2nd` as `X2nd`, and the models have it as `_2nd`.
rows <- read.csv(
  test_path("fixtures", "tabular", "rows.csv"),
  colClasses = c(island = "character"), encoding = "UTF-8"
)
answers <- answers_in("tabular", "answers.json")
species <- c("Ad\u00e9lie", "Chin strap", "Gentoo")

data_for <- function(name) if (grepl("lightgbm|xgboost", name)) rows[1:3] else rows

test_on_both("classifiers agree with their own libraries and with onnxruntime", function(device) {
  for (name in grep("numeric|targets", names(answers), value = TRUE, invert = TRUE)) {
    model <- tabular(name, device)
    classes <- predict(model, data_for(name))$.pred_class
    shares <- predict(model, data_for(name), type = "prob")
    expect_named(shares, paste0(".pred_", levels(classes)))
    for (expected in answers[[name]]) {
      expect_identical(as.character(classes), as.character(expected[[1]]), label = name)
      expect_close(as.matrix(shares), expected[[2]], 1e-5)
    }
  }
})

test_on_both("regressors agree with their own libraries and with onnxruntime", function(device) {
  for (name in grep("numeric|targets", names(answers), value = TRUE)) {
    found <- predict(tabular(name, device), data_for(name))
    expect_named(found, if (name == "two_targets") c(".pred_1", ".pred_2") else ".pred")
    for (expected in answers[[name]]) {
      expect_close(unlist(found), c(expected), 1e-5)
    }
  }
})

test_that("the form of a table does not change its prediction", {
  model <- tabular("forest")
  expected <- predict(model, rows, type = "prob")
  expect_named(expected, paste0(".pred_", species))
  forms <- list(
    reordered = cbind(note = "extra", rev(rows)),
    list = as.list(rows),
    factor = transform(rows, island = factor(island, rev(unique(island)))),
    missing = transform(rows, island = replace(island, island == "", NA)),
    latin1 = transform(rows, island = iconv(island, "UTF-8", "latin1")),
    doubles = transform(rows, year = as.double(year)),
    spelled = setNames(rows, c("\ufeffbody mass", "2nd", "depth", "island", "year")),
    scaled = replace(rows, "depth", list(scale(rows$depth, FALSE, FALSE)))
  )
  for (form in names(forms)) {
    expect_identical(predict(model, forms[[form]], type = "prob"), expected, label = form)
  }
  expect_identical(predict(model, rows, type = "prob", batch_size = 7), expected)
  renamed <- setNames(rows, c("kg", names(rows)[-1]))
  expect_identical(predict(model, renamed, "prob", columns = c(body_mass = "kg")), expected)
  skip_if_not_installed("tibble")
  expect_identical(predict(model, tibble::as_tibble(rows), type = "prob"), expected)
})

test_that("one row and no rows keep the columns and the levels", {
  for (name in names(answers)) {
    model <- tabular(name)
    for (type in if (grepl("numeric|targets", name)) "numeric" else c("class", "prob")) {
      all <- predict(model, data_for(name), type)
      first <- predict(model, data_for(name)[1, ], type)
      expect_equal(first, all[1, , drop = FALSE], tolerance = 1e-6)
      expect_identical(predict(model, data_for(name)[0, ], type), all[0, , drop = FALSE])
    }
  }
})

test_that("a column that does not fit is named", {
  model <- tabular("forest")
  refused <- function(data, words) expect_refusal(predict(model, data), "input", words)
  refused(rows[-3], "no column `depth`")
  refused(unname(as.matrix(rows[1:3])), "It has no names")
  refused(cbind(rows, `body mass` = 1), "More than one column could be `body_mass`")
  refused(transform(rows, depth = factor(depth)), "Column `depth` is a factor")
  refused(transform(rows, depth = sub(".", ",", depth, fixed = TRUE)), "Row 1 has \"0,64\"")
  refused(transform(rows, depth = Sys.Date()), "Column `depth` is of class Date")
  refused(replace(rows, "depth", list(I(as.list(rows$depth)))), "Column `depth` is of class list")
  refused(transform(rows, island = 7), "Column `island` is of class numeric")
  refused(transform(rows, year = replace(year, 4, NA)), "Column `year` has NA in row 4")
  refused(transform(rows, year = replace(year, 5, 0.5)), "Column `year` has 0.5 in row 5")
  refused(replace(as.list(rows), "year", 1), "differ in their rows")
  refused(unlist(rows[1, 1:3]), "a table with a column for each")
  refused(read.csv(text = "depth;year\n1;2"), "read.csv2()")
  expect_refusal(predict(model, rows, type = "numeric"), "input", "is a classifier")
  expect_refusal(predict(model, new_data = rows), "input", "no argument `new_data`")
  expect_refusal(predict(model), "input", "`newdata` is missing")
})

test_that("one matrix input takes its columns by position", {
  model <- linear(cbind(c(1, 10)))
  table <- data.frame(id = c("p", "q"), a = 1:2, b = c(3, NA))
  expect_equal(predict(model, table[-1]), data.frame(.pred = c(31, NaN)))
  expect_identical(predict(model, cbind(1:2, 3:4))$.pred, c(31, 42))
  expect_identical(predict(model, table[1, ], columns = c("b", "a"))$.pred, 13)
  expect_identical(predict(model, table[1, ], columns = 3:2)$.pred, 13)
  expect_refusal(predict(model, table), "input", "takes 2 column(s), but is given 3")
  expect_refusal(predict(model, table[1:2]), "input", "Column `id` is text")
  expect_refusal(predict(model, table, columns = c("a", "c")), "input", "no column `c`")
})

test_that("a model that is fixed at one batch size takes any number of rows", {
  w <- cbind(c(1, 2), c(0, -1))
  x <- matrix(as.double(1:14), 7)
  for (fixed in c(1, 3, 10)) {
    expect_identical(predict(linear(w, fixed), x, type = "raw"), list(y = x %*% w))
    expect_identical(predict(linear(w, fixed), x, batch_size = 4)$.pred_2, -x[, 2])
  }
})

test_that("scores become classes and probabilities only when asked", {
  x <- rbind(c(2, 0, 1), c(0, 1, 3), NA)
  shares <- exp(x) / rowSums(exp(x))
  names <- c("b", "c", "a")
  logits <- linear(diag(3))
  expect_identical(predict(logits, x, levels = names)$.pred_class, factor(c("b", "a", NA), names))
  expect_refusal(predict(logits, x, "prob"), "input", "`softmax = TRUE`")
  expect_refusal(predict(logits, x, levels = names[-1]), "input", "has 3 classes")
  for (model in list(logits, linear(diag(3), then = "Softmax"))) {
    found <- predict(model, x, "prob", levels = names, softmax = TRUE)
    expect_named(found, c(".pred_b", ".pred_c", ".pred_a"))
    expect_equal(unname(as.matrix(found)), shares, tolerance = 1e-6)
  }

  for (model in list(linear(diag(1)), linear(diag(1), then = "Sigmoid"))) {
    found <- predict(model, c(-1, 0.2), "prob", levels = c("no", "yes"), softmax = TRUE)
    expect_close(found$.pred_yes, plogis(c(-1, 0.2)), 1e-6)
    found <- predict(model, c(-1, 0.2), levels = c("no", "yes"))
    expect_identical(found$.pred_class, factor(c("no", "yes")))
  }
})

test_that("the graph's own labels in another order only reorder the result", {
  model <- tabular("logistic")
  expected <- predict(model, rows, "prob")
  expect_identical(predict(model, rows, "prob", levels = rev(species)), rev(expected))
  found <- predict(model, rows, levels = rev(species))$.pred_class
  expect_identical(found, factor(answers$logistic$own[[1]], rev(species)))
  slip <- c("Gentoo", "Chin strap", "Adelie")
  expect_refusal(predict(model, rows, levels = slip), "input", "the name `Gentoo` to another")
  renamed <- predict(model, rows, "prob", levels = rev(slip))
  expect_identical(unname(renamed), unname(expected))
  expect_refusal(predict(model, rows, levels = c(0.1 + 0.2, 0.3, 1)), "input", "names that differ")
})

test_that("classes that only the labels tell do not depend on the batches", {
  echo <- function(type) {
    ports <- list(x = tensor_of(type), y = tensor_of(type))
    onnx_load(model_bytes(list(node("Identity", "x", "y")), ports[1], ports[2]))
  }
  expected <- factor(c("100000", "9", "-1", "9"), c("-1", "9", "100000"))
  for (size in c(1, 3, 4)) {
    found <- predict(echo("int64"), c(1e5, 9, -1, 9), batch_size = size)
    expect_identical(found$.pred_class, expected)
  }
  expect_identical(predict(echo("string"), c("b", "a"), NULL, 1)$.pred_class, factor(c("b", "a")))
  expect_refusal(predict(echo("string"), c("b", "a"), "prob"), "input", "Name them with `levels`")
})

test_that("`id2label` names the labels that a graph only numbers", {
  path <- local_example("shapes_tiny")
  nodes <- list(node("Identity", "i", "label"), node("Identity", "x", "scores"))
  inputs <- list(i = tensor_of("int64"), x = tensor_of("float", c(NA, 3)))
  expected <- factor(c("triangle", "circle"), c("circle", "square", "triangle"))
  outputs <- setNames(inputs, c("label", "scores"))
  for (count in 1:2) {
    writeBin(model_bytes(nodes, inputs, outputs[seq_len(count)]), path)
    found <- predict(onnx_load(path), list(i = c(2, 0), x = diag(3)[c(3, 1), ]))
    expect_identical(found$.pred_class, expected)
  }
})

test_that("a model that does not fit a table says what it takes", {
  shapes <- onnx_load(onnx_example("shapes_tiny"))
  expect_refusal(predict(shapes, iris[1:4]), "input", "not a table")
  expect_refusal(predict(shapes, 1:3, preprocess = function(x) 1), "input", "was given 3 row(s)")
  total <- one_node("ReduceSum", x = tensor_of("float", c(NA, 2)))
  expect_refusal(predict(total, cbind(1:3, 1)), "input", "Output `y` does not have one row")
})

test_that("it is the model of terra::predict()", {
  skip_if_not_installed("terra")
  raster <- terra::rast(nrows = 10, ncols = 15, nlyrs = 4, vals = as.matrix(iris[4:1]))
  names(raster) <- names(iris)[4:1]
  model <- onnx_load(onnx_example("iris_forest"))
  found <- terra::values(terra::predict(raster, model, type = "prob"))
  expect_equal(unname(found), unname(as.matrix(predict(model, iris, "prob"))), tolerance = 1e-6)
  classify <- function(model, data) predict(model, data)$.pred_class
  classes <- as.data.frame(terra::predict(raster, model, fun = classify))[[1]]
  expect_identical(as.character(classes), as.character(predict(model, iris)$.pred_class))
})
