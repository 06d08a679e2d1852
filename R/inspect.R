#' What a model takes, gives and holds
#'
#' @inheritParams onnx_run
#' @return `onnx_inputs()` and `onnx_outputs()` give a named list of integer shapes, with `NA`
#'   for a free axis, and `NULL` where the rank is open or the value is not a tensor. Weights
#'   that the file also lists as inputs are left out, though a run may replace them.
#'
#'   `onnx_summary()` gives a list: `ir_version`, `opset_version`, `producer`, `graph_name`,
#'   `n_nodes`, `n_initializers`, and `ops`, the names of the operators.
#' @export
#' @examples
#' model <- onnx_load(onnx_example("bat_tiny"))
#' onnx_inputs(model)
#' onnx_outputs(model)
#' onnx_summary(model)
onnx_inputs <- function(model) {
  check_model(model)
  model$inputs$shapes
}

#' @rdname onnx_inputs
#' @export
onnx_outputs <- function(model) {
  check_model(model)
  model$outputs$shapes
}

#' @rdname onnx_inputs
#' @export
onnx_summary <- function(model) {
  check_model(model)
  model$summary
}

#' The steps that a model runs as, and where they run
#'
#' Both describe the latest run. Before one, they use the `input_shapes` of [onnx_load()], or
#' else 1 for each free axis.
#'
#' @inheritParams onnx_run
#' @param inputs As for [onnx_run()], to describe a run on these.
#' @return `onnx_plan()` gives a data frame with a row for each step:
#'
#'   * `step`, `kind` (`"upload"`, `"compute"`, `"copy"` or `"download"`), and `device`
#'     (`"vulkan"` or `"cpu"`).
#'   * `nodes`, a list of the ONNX nodes fused into it, and `shape`, a list of output shapes.
#'   * `flops`, twice the multiply-adds of a product or convolution, and the `bytes` it moves.
#'   * `dispatches`, its recorded Vulkan commands, and `barrier`, whether it waits for the
#'     steps before it.
#'   * `label`, its line in the perf log, and `variant`, its kernel on Vulkan.
#'
#'   `onnx_device_info()` gives a list: the `backends` in use and `n_backends`; `n_splits`, the
#'   stretches of steps on one back end; `n_nodes`; `gpu_ops` and `cpu_ops`, the nodes that run
#'   on each, not counting those that were folded or became views; `cpu_only_ops`, the
#'   nodes of a model on a GPU that left it, counted by operator; and the `dtype` that was used,
#'   which is `"f32"` unless a step holds or multiplies its numbers in 16 bits.
#' @export
#' @examples
#' model <- onnx_load(onnx_example("bat_tiny"))
#' head(onnx_plan(model)[c("kind", "flops", "label")])
#' onnx_device_info(model)
onnx_plan <- function(model, inputs = NULL) {
  check_model(model)
  if (!is.null(inputs)) {
    inputs <- as_inputs(model, inputs)
  }
  columns <- from_engine(engine_plan(engine_of(model)$handle, inputs))
  list2DF(columns)
}

#' @rdname onnx_plan
#' @export
onnx_device_info <- function(model) {
  check_model(model)
  engine <- engine_of(model)
  placement <- from_engine(engine_placement(engine$handle))
  on_gpu <- !is.na(engine$gpu)
  cpu_ops <- sum(placement$cpu_nodes)
  backends <- c(if (on_gpu) paste("Vulkan:", engine$gpu), if (!on_gpu || cpu_ops > 0) "CPU")
  list(
    backends = backends,
    n_backends = length(backends),
    n_splits = placement$splits,
    n_nodes = model$summary$n_nodes,
    gpu_ops = placement$gpu_nodes,
    cpu_ops = cpu_ops,
    cpu_only_ops = if (on_gpu) placement$cpu_nodes else placement$cpu_nodes[0],
    dtype = placement$dtype
  )
}

#' @export
print.vulkonnx_model <- function(x, ...) {
  check_format(x)
  engine <- live_engine(x)
  device <- if (is.null(engine)) {
    sprintf("%s, once it is first used here", x$options$device %||% "a GPU or else the CPU")
  } else if (is.na(engine$gpu)) {
    sprintf("CPU, %d thread(s)", engine$threads)
  } else {
    paste("Vulkan,", engine$gpu)
  }
  writeLines(c(
    paste("<vulkonnx_model>", encodeString(x$summary$graph_name)),
    paste("size   ", format_size(x)),
    if (!is.null(x$encoder)) paste("encoder", format_size(x$encoder)),
    paste("device ", device),
    format_ports("input", x$inputs$types),
    format_ports("output", x$outputs$types)
  ))
  invisible(x)
}

format_size <- function(model) {
  size <- format(structure(model$bytes, class = "object_size"), units = "auto", standard = "SI")
  sprintf("%d nodes, %s", model$summary$n_nodes, size)
}

# Ports that are numbered by layer, as those of a cache are, share a line.
format_ports <- function(kind, types) {
  stems <- sub("([._])[0-9]+([._].*)?$", "\\1*", names(types), useBytes = TRUE)
  format_group <- function(group) {
    if (length(group) < 4) {
      return(sprintf("%s: %s", encodeString(names(group)), group))
    }
    ends <- encodeString(names(group)[c(1, length(group))])
    others <- if (all(group == group[[1]])) "" else " and others"
    sprintf("%s to %s (%d): %s%s", ends[[1]], ends[[2]], length(group), group[[1]], others)
  }
  sprintf("%-7s %s", kind, unlist(lapply(split(types, match(stems, stems)), format_group)))
}
