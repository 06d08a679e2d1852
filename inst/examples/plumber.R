# A model behind HTTP. Serve it with `plumber::pr_run(plumber::pr("plumber.R"))`,
# and post rows as JSON: [{"Sepal.Length": 5.1, "Sepal.Width": 3.5, ...}, ...]

model <- vulkonnx::onnx_load(vulkonnx::onnx_example("iris_forest"))

#* @post /predict
#* @serializer json list(digits = NA, auto_unbox = TRUE)
function(req, res) {
  tryCatch(
    cbind(predict(model, req$body), predict(model, req$body, type = "prob")),
    vulkonnx_error_input = function(error) {
      res$status <- 400
      list(error = conditionMessage(error))
    }
  )
}
