test_on_both("spans nest, and the leaves fill their run", function(device) {
  model <- onnx_load(onnx_example("bat_tiny"), device = device)
  spans <- as.data.frame(onnx_profile(model, bat_input, runs = 2, warmup = 1))
  expect_identical(names(spans)[1:12], c(
    "run", "span", "parent", "kind", "name", "op", "nodes", "worker", "start_us", "duration_us",
    "flops", "bytes"
  ))
  spans$end_us <- spans$start_us + spans$duration_us
  runs <- spans[is.na(spans$parent), ]
  expect_identical(runs$kind, c("run", "run"))
  inner <- spans[!is.na(spans$parent), ]
  outer <- spans[inner$parent, ]
  expect_identical(outer$kind, ifelse(inner$kind == "chain", "run", "chain"))
  expect_true(all(inner$start_us >= outer$start_us & inner$end_us <= outer$end_us))
  is_leaf <- inner$kind != "chain"
  expect_identical(inner$worker[is_leaf], outer$worker[is_leaf])
  leaves <- inner[is_leaf, ]
  expect_identical(as.vector(tapply(leaves$duration_us, leaves$run, sum)), runs$duration_us)

  plan <- onnx_plan(model)
  plan <- plan[plan$kind %in% c("compute", "copy"), ]
  steps <- leaves[leaves$run == 1 & leaves$kind %in% c("compute", "copy"), ]
  expect_identical(as.list(steps[c("nodes", "flops")]), as.list(plan[c("nodes", "flops")]))
  expect_setequal(steps$worker, c(cpu = "host", vulkan = "vulkan")[[device]])
  expect_identical(c("upload", "download", "wait") %in% leaves$kind, rep(device == "vulkan", 3))
})

test_on_both("recording changes no output, and names fused nodes", function(device) {
  model <- odd_model(device)
  plain <- onnx_run(model, odd_input)
  leaves <- leaves_of(trace_record(traced <- onnx_run(model, odd_input)))
  expect_identical(traced, plain)
  products <- leaves[leaves$op == "MatMul", ]
  expect_identical(products$nodes, list(odd_names[[2]], c("d", "NA")))
  expect_identical(products$flops, rep(2 * 32^3, 2))
  expect_identical(products$bytes, rep(3 * 4 * 32^2, 2))
})

test_that("a summary agrees with the spans", {
  trace <- onnx_profile(odd_model(), odd_input, runs = 5)
  leaves <- leaves_of(trace)
  for (by in c("op", "node", "kind")) {
    found <- summary(trace, by = by)
    groups <- factor(leaves[[if (by == "node") "name" else by]], found[[by]])
    times <- unname(tapply(leaves$duration_us, list(groups, leaves$run), sum))
    flops <- unname(tapply(leaves$flops, list(groups, leaves$run), sum))
    expect_equal(found$calls, tabulate(groups))
    expect_equal(found$share, rowSums(times) / sum(times))
    quartiles <- apply(times, 1, stats::quantile, 1:3 / 4, names = FALSE)
    expect_equal(rbind(found$q1_us, found$median_us, found$q3_us), quartiles)
    expect_equal(found$gflops, apply(flops / times / 1e3, 1, stats::median))
    expect_false(is.unsorted(-found$total_us))
  }
  second <- summary(trace, runs = 2)
  expect_equal(sum(second$total_us), sum(leaves$duration_us[leaves$run == 2]))
  expect_identical(is.na(second$bound), second$op %in% c("convert", "plan"))
})

test_that("on Vulkan, the summary sets the steps against the whole-run timer", {
  need_vulkan()
  found <- summary(onnx_profile(odd_model("vulkan"), odd_input, runs = 3))
  schedule <- as.list(attr(found, "schedule"))
  expect_gt(schedule$plain_device_us, 0)
  expect_gt(schedule$plain_wall_us, schedule$plain_device_us)
  expect_gt(schedule$wall_us, schedule$device_steps_us)
  expect_output(print(found), "A plain run, whose steps may overlap")
})

test_that("a first run that compiles is kept, and left out of the summary", {
  model <- odd_model()
  trace <- trace_record(for (run in 1:3) onnx_run(model, odd_input))
  leaves <- leaves_of(trace)
  expect_identical(unique(leaves$run[leaves$name == "(compile)"]), 1L)
  expect_identical(leaves$warm_up, leaves$run == 1)
  expect_equal(sum(summary(trace)$total_us), sum(leaves$duration_us[leaves$run > 1]))
})

test_that("sampling takes its share, sees models that take turns, and leaves R's seed alone", {
  models <- lapply(c("Relu", "Tanh"), one_node, x = tensor_of("float"))
  withr::local_seed(1)
  seed <- .Random.seed
  trace <- trace_record(for (run in 1:100) lapply(models, onnx_run, 1), sample = 0.1)
  expect_identical(.Random.seed, seed)
  leaves <- leaves_of(trace)
  expect_identical(unique(leaves$run), 1:20)
  expect_setequal(leaves$op[leaves$kind == "compute"], c("Relu", "Tanh"))
  expect_output(print(trace), "20 runs, sampled from 200")
})

test_that("old runs make room, and a recording can be read while it goes on", {
  model <- one_node("Relu", x = tensor_of("float"))
  onnx_run(model, 1)
  outer <- trace_record(max_steps = 50, {
    inner <- trace_record(for (run in 1:100) onnx_run(model, 1))
    so_far <- trace_last()
    onnx_run(model, 1:7)
  })
  expect_identical(max(leaves_of(inner)$run), 100L)
  expect_true(nrow(leaves_of(so_far)) %in% 40:50)
  expect_lte(nrow(leaves_of(outer)), 50)
  expect_identical(utils::tail(leaves_of(outer)$bytes, 1), 7 * 4)
  expect_output(print(outer), "older runs made room")
  onnx_run(model, 1)
  expect_identical(trace_last(), outer)
})

test_on_both("a failed run keeps its spans", function(device) {
  nodes <- list(node("Softmax", "x", "a"), node("Gather", c("a", "i"), "y"))
  bytes <- model_bytes(nodes, list(x = tensor_of("float"), i = tensor_of("int32")))
  model <- onnx_load(bytes, device = device)
  expect_error(onnx_profile(model, list(x = 1:3, i = 9)), class = "vulkonnx_error_input")
  leaves <- leaves_of(trace_last())
  expect_true("Softmax" %in% leaves$op)
  expect_match(leaves$error, "Gather")
  expect_output(print(trace_last()), "Failed +1 run")
})

test_that("a kept output makes no trip to the host", {
  need_vulkan()
  model <- odd_model("vulkan")
  trace <- trace_record(onnx_run(model, onnx_run(model, odd_input, keep = "y")$y))
  leaves <- leaves_of(trace)
  expect_identical(unique(leaves$run[leaves$kind == "upload"]), 1L)
  expect_identical(unique(leaves$run[leaves$kind == "download"]), 2L)
  expect_identical(trace_delays(trace)$worker, c("1-0", "0-0"))
})

test_that("the report names what to try", {
  # The advice is wrapped.
  report <- function(trace) gsub(" +", " ", paste(capture.output(trace), collapse = " "))
  plain <- onnx_load(onnx_example("bat_tiny"), device = "cpu", optimize = FALSE)
  trace <- onnx_profile(plain, bat_input, runs = 2)
  expect_match(report(trace), "the optimiser is off")
  expect_lte(length(capture.output(trace)), 32)
  expect_lte(max(nchar(capture.output(trace))), 80)
})

test_that("the critical path is the longer branch", {
  trace <- onnx_profile(odd_model(), odd_input, runs = 3)
  for (run in 1:3) {
    leaves <- leaves_of(trace)
    leaves <- leaves[leaves$run == run, ]
    time <- function(names) sum(leaves$duration_us[leaves$name %in% names])
    longer <- max(time(odd_names[1:2]), time(odd_names[[3]]))
    path <- trace_critical_path(trace, run)
    expect_identical(path$name[-(2:(nrow(path) - 2))], c("(inputs)", "d", "(outputs)"))
    expect_identical(sum(path$duration_us), longer + time(c("(inputs)", "d", "(outputs)")))
  }
})

test_that("a comparison joins the nodes that either trace fused", {
  nodes <- list(node("MatMul", c("x", "x"), "a"), node("Relu", "a", "y"))
  bytes <- model_bytes(nodes, list(x = tensor_of("float", c(32, 32))))
  traces <- lapply(c(FALSE, TRUE), function(optimize) {
    onnx_profile(onnx_load(bytes, device = "cpu", optimize = optimize), odd_input, runs = 1)
  })
  changes <- trace_compare(traces[[1]], traces[[2]])
  joined <- changes[lengths(changes$nodes) > 0, ]
  expect_identical(lapply(joined$nodes, sort), list(c("a", "y")))
  steps <- lapply(traces, function(trace) subset(leaves_of(trace), kind == "compute")$duration_us)
  expect_identical(lengths(steps), 2:1)
  expect_identical(c(joined$before_us, joined$after_us), vapply(steps, sum, 0))
  expect_identical(changes$change_us, changes$after_us - changes$before_us)
  expect_false(is.unsorted(-abs(changes$change_us)))
})

test_that("the copy report has the plan's copies", {
  model <- onnx_load(onnx_example("bat_tiny"), device = "cpu", optimize = FALSE)
  copies <- trace_copies(onnx_profile(model, bat_input, runs = 2))
  plan <- onnx_plan(model)
  expect_identical(sort(rep(copies$label, copies$calls / 2)), sort(plan$label[plan$kind == "copy"]))
  expect_setequal(copies$path, c("contig", "4d", "5d"))
})

test_that("a trace of no runs is empty, and not an error", {
  trace <- trace_record(NULL)
  expect_output(print(trace), "0 runs")
  tables <- list(
    as.data.frame(trace), summary(trace), trace_copies(trace), trace_delays(trace),
    trace_compare(trace, trace), leaves_of(trace_read(trace_write(trace, withr::local_tempfile())))
  )
  expect_identical(vapply(tables, nrow, 0L), integer(6))
  expect_refusal(trace_critical_path(trace), "input", "no runs")
})

test_that("wrong arguments and damaged traces are refused", {
  model <- odd_model()
  trace <- onnx_profile(model, odd_input, runs = 2)
  expect_refusal(onnx_profile(model, odd_input, runs = 0), "input", "`runs`")
  expect_refusal(onnx_profile(model, odd_input, warmup = NA), "input", "`warmup`")
  expect_refusal(trace_record(1, sample = 10), "input", "`sample`")
  expect_refusal(summary(trace, by = "layer"), "input", "`by`")
  expect_refusal(summary(trace, runs = 3), "input", "2 run(s)")
  expect_refusal(trace_critical_path(trace, 1:2), "input", "`run`")
  expect_refusal(trace_compare(trace, model), "input", "`after`")
  damages <- list(
    list(spans = list(step = trace$spans$step + 99L)), list(spans = list(calls = 1)),
    list(links = NULL), list(handles = character()), list(steps = list(kind = "loop"))
  )
  for (damage in damages) {
    expect_refusal(summary(utils::modifyList(trace, damage)), "input", "damaged")
  }
  trace$about <- sub("\"version\":1", "\"version\":99", trace$about)
  expect_refusal(print(trace), "file", "Update vulkonnx")
})
