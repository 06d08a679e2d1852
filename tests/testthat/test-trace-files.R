test_on_both("a trace reads back whole, with its names as text", function(device) {
  trace <- onnx_profile(odd_model(device), odd_input, runs = 2)
  expect_true(all(c(odd_names, "NA") %in% unlist(as.data.frame(trace)$nodes)))
  for (format in c("chrome", "starpu")) {
    path <- trace_write(trace, file.path(withr::local_tempdir(), "my trace"), format)
    copy <- expect_silent(trace_read(path))
    expect_identical(as.data.frame(copy), as.data.frame(trace))
    expect_equal(summary(copy), summary(trace))
    expect_equal(trace_delays(copy), trace_delays(trace))
    expect_identical(trace_critical_path(copy), trace_critical_path(trace))
  }
})

test_that("what version 1 saved still opens", {
  saved <- readRDS(trace_fixture("version-1", "trace.rds"))
  events <- jsonlite::fromJSON(trace_fixture("version-1", "trace.json"))$traceEvents
  slices <- events[events$ph == "X", ]
  files <- lapply(trace_fixture("version-1", c("trace.json", "tasks.rec")), trace_read)
  for (trace in c(list(saved), files)) {
    spans <- as.data.frame(trace)
    expect_identical(spans$name, slices$name)
    expect_identical(spans$duration_us, slices$dur)
    expect_identical(nrow(trace_delays(trace)), sum(events$ph == "i"))
    expect_output(print(trace), "Model +branches, 5 nodes")
  }
})

test_that("our JSON reads the same after another tool has rewritten it", {
  json <- jsonlite::read_json(trace_fixture("version-1", "trace.json"))
  json$traceEvents <- rev(json$traceEvents)
  file <- withr::local_tempfile()
  jsonlite::write_json(rev(json), file, auto_unbox = TRUE, digits = NA, null = "null")
  expect_identical(leaves_of(trace_read(file)), leaves_of(trace_read(trace_fixture("version-1"))))
})

test_that("in our JSON, slices nest and each arrow joins two leaves", {
  for (source in list("version-1", "starpu", "onnxruntime.json")) {
    file <- trace_write(trace_read(trace_fixture(source)), withr::local_tempfile())
    events <- jsonlite::fromJSON(file)$traceEvents
    expect_false(anyNA(events[c("name", "ph", "ts", "pid", "tid")]))
    slices <- events[events$ph == "X", ]
    ends <- slices$ts + slices$dur
    straddles <- outer(slices$tid, slices$tid, "==") & outer(slices$ts, slices$ts, "<") &
      outer(ends, slices$ts, ">") & outer(ends, ends, "<")
    expect_false(any(straddles))

    is_leaf <- !slices$cat %in% c("run", "chain")
    span_at <- function(tid, ts) which(is_leaf & slices$tid == tid & slices$ts <= ts & ts < ends)
    arrows <- function(phase) unlist(with(events[events$ph == phase, ], Map(span_at, tid, ts)))
    expect_identical(arrows("s"), unlist(slices$args$needs))
    expect_equal(as.integer(arrows("f")), rep(slices$args$span, lengths(slices$args$needs)))
  }
})

test_that("our records suit StarPU's tools", {
  need_vulkan()
  trace <- onnx_profile(odd_model("vulkan"), odd_input, runs = 2)
  folder <- trace_write(trace, withr::local_tempdir(), "starpu")
  read <- function(name) {
    lines <- readLines(file.path(folder, name))
    expect_identical(lines[[length(lines)]], "")
    expect_match(lines, "^([A-Za-z]+: [^:]+)?$", useBytes = TRUE)
    as.data.frame(read.dcf(file.path(folder, name)))
  }
  tasks <- subset(read("tasks.rec"), is.na(Control))
  comms <- read("comms.rec")
  expect_match(c(tasks$StartTime, comms$SendTime, comms$RecvTime), "^[0-9]+[.][0-9]+$")
  expect_match(c(unlist(strsplit(tasks$Handles, " ")), comms$RecvHandle), "^[a-f][0-9a-f]{11}$")
  starts <- as.double(tasks$StartTime)
  expect_false(is.unsorted(starts))
  expect_identical(comms$Src, c("0", "1", "0", "1"))

  wait <- function(rank, time, handle) {
    min(starts[tasks$MPIRank == rank & starts >= time & grepl(handle, tasks$Handles)]) - time
  }
  waits <- unname(mapply(wait, comms$Dst, as.double(comms$RecvTime), comms$RecvHandle))
  expect_true(all(waits > 0))
  expect_equal(trace_delays(trace)$delay_ms, waits)
  expect_identical(trace_delays(trace)$worker, c("1-0", "0-0", "1-0", "0-0"))
})

# Worked by hand from the fixture. It has tasks out of order, records that are no tasks or that run
# together, a handle that holds another, and handles that are equal only as numbers.
starpu_delays <- data.frame(
  time_ms = c(5, 19), delay_ms = c(2.5, 0), worker = c("1-1", "0-0"), handle = c("b0", "120000"),
  task = c("trsm", "gemm")
)

test_that("StarPU's records give their delays and their critical path", {
  trace <- expect_silent(trace_read(trace_fixture("starpu")))
  expect_identical(as.data.frame(trace_delays(trace))[1:5], starpu_delays)
  sent <- trace_delays(trace, "send")
  expect_identical(as.list(sent[c(2, 3, 5)]), list(delay_ms = 0.25, worker = "0-1", task = "syrk"))
  expect_identical(nrow(leaves_of(trace)), 7L)
  expect_identical(trace_critical_path(trace)$name, c("potrf", "trsm", "gemm"))
  expect_equal(attr(summary(trace), "schedule")[2:3], c(coverage = 20 / 24, overlap = 22 / 20))
})

test_that("cut or wrong records are named", {
  tasks <- readLines(trace_fixture("starpu", "tasks.rec"))
  comms <- bytes_of(trace_fixture("starpu", "comms.rec"))
  folder <- withr::local_tempdir()
  local_text(tasks, "tasks.rec", folder)
  expect_identical(nrow(trace_delays(read_warning(folder, "no `comms.rec`"))), 0L)
  local_text(utils::head(comms, -14), "comms.rec", folder)
  trace <- read_warning(folder, "last record of `comms.rec` is cut short")
  expect_identical(as.data.frame(trace_delays(trace))[1:5], starpu_delays)

  local_text(comms, "comms.rec", folder)
  local_text(utils::head(tasks, -3), "tasks.rec", folder)
  expect_identical(trace_delays(read_warning(folder, "cut short"))$task, "trsm")
  local_text(sub("7.5", "7,5", tasks, fixed = TRUE), "tasks.rec", folder)
  expect_refusal(trace_read(folder), "file", "line 55, `StartTime`: `7,500000`")
})

test_that("an onnxruntime profile has the totals of its nodes", {
  events <- jsonlite::fromJSON(trace_fixture("onnxruntime.json"))
  # The If holds its branch's Tanh.
  nodes <- events[events$cat == "Node" & events$args$op_name != "If", ]
  trace <- trace_read(trace_fixture("onnxruntime.json"))
  found <- summary(trace)
  expect_equal(found$total_us, as.vector(tapply(nodes$dur, nodes$args$op_name, sum)[found$op]))
  expect_identical(found$calls, rep(3, 5))
  spans <- as.data.frame(trace)
  expect_equal(spans$duration_us[spans$kind == "run"], events$dur[events$name == "model_run"])
  expect_identical(trace_copies(trace)$dst, "4096,8,1,1,1")
  expect_refusal(trace_critical_path(trace), "input", "which steps need which")

  model <- onnx_load(trace_fixture("branches.onnx"), device = "cpu")
  ours <- onnx_profile(model, list(x = matrix(1, 4, 8), flag = TRUE), runs = 1)
  changes <- trace_compare(trace, ours)
  shared <- changes$nodes[changes$before_us > 0 & changes$after_us > 0]
  expect_true(all(c("product", "softmax", "tanh") %in% unlist(shared)))

  cut <- local_text(utils::head(bytes_of(trace_fixture("onnxruntime.json")), -40))
  expect_identical(leaves_of(read_warning(cut, "cut short"))$duration_us, as.double(nodes$dur))
})

test_that("a malformed value is named, and never changes a total in silence", {
  refusals <- list(
    c("onnxruntime.json", ":1394", ':"slow"', 'event 3: `dur` is "slow"'),
    c("onnxruntime.json", ":1394", ":-1394", "event 3: `dur` is -1394"),
    c("onnxruntime.json", '"X","name" :"soft', '"x","name" :"soft', 'event 3: `ph` is "x"'),
    c("onnxruntime.json", '"Softmax"', "null", "event 3: `op_name` is missing"),
    c("onnxruntime.json", 'size" : "131072"', 'size" : "128k"', "event 3: `output_size` is"),
    c("onnxruntime.json", "[4096,8]", '["n",8]', 'event 3: `input_type_shape` is "n"'),
    c("chrome.json", '"linear"', "7", "event 3: `name` is 7"),
    c("chrome.json", "160", "140", "event 5: it ends event 4 before that starts"),
    c("version-1/trace.json", '"calls":1.0', '"calls":"one"', '`calls` is "one"'),
    c("version-1/trace.json", '"flops":0.0', '"flops":-1', "`flops` is -1"),
    c("version-1/trace.json", '"needs":[]', '"needs":[0]', "`needs` is 0"),
    c("starpu/tasks.rec", "Sizes: 800", "Sizes: 0,8k", "line 19, `Sizes`: `0,8k`"),
    c("perf-log.txt", "(750 ", "(750,5 ", "line 8: `750,5`")
  )
  for (case in refusals) {
    expect_refusal(trace_read(edited(case[[1]], case[[2]], case[[3]])), "file", case[[4]])
  }
  warnings <- list(
    c("onnxruntime.json", '"Node"', '"node"', 'first event 3 with `cat` "node"'),
    c("onnxruntime.json", '"Node"', '"Session"', "no known sort are left out, first event 3"),
    c("onnxruntime.json", "_kernel_time", "_kernel", "no known sort are left out, first event 3"),
    c("onnxruntime.json", "model_run", "model run", "in no `model_run` .* first event 3"),
    c("chrome.json", '"ph": "E"', '"ph": "e"', "only begin or only end .* first event 2"),
    c("chrome.json", '"ph": "B"', '"ph": "b"', "only begin or only end .* first event 6")
  )
  for (case in warnings) {
    read_warning(edited(case[[1]], case[[2]], case[[3]]), case[[4]])
  }
  plain <- trace_read(trace_fixture("onnxruntime.json"))
  for (case in list(c(":1394", ':"1394"'), c("[4096,8]", '[4096.0,"8"]'))) {
    expect_identical(trace_read(edited("onnxruntime.json", case[[1]], case[[2]])), plain)
  }
})

test_that("times that count from 1970 keep their lengths", {
  events <- '{"ph": "X", "name": "a", "ts": 170000000000000%d, "dur": %s}'
  trace <- trace_read(local_text(c("[", toString(sprintf(events, c(0L, 6L), c(5, 0.3))), "]")))
  leaves <- leaves_of(trace_read(trace_write(trace, withr::local_tempfile())))
  expect_identical(leaves$start_us, c(0, 6))
  expect_identical(leaves$duration_us, c(5, 0.3))
})

test_that("other JSON gives its innermost slices", {
  leaves <- leaves_of(trace_read(trace_fixture("chrome.json")))
  expect_identical(leaves$name, c("linear", "linear", "relu"))
  expect_identical(leaves$duration_us, c(30.5, 20, 10))
})

test_that("a perf log is found among other output", {
  trace <- expect_silent(trace_read(trace_fixture("perf-log.txt")))
  leaves <- leaves_of(trace)
  expect_identical(leaves$run, rep(1:2, 4:3))
  expect_identical(leaves$op, c("ADD", "CONT", "CONV_2D", "CPY", "ADD", "CONT", "RMS_NORM"))
  expect_identical(leaves$duration_us, c(10, 23, 200, 7, 1.2e6, 25, 75))
  expect_identical(leaves$flops[2:3], c(NA, 1.5e8))
  expect_identical(as.list(trace_copies(trace)[1:6]), list(
    op = c("CONT", "CPY"), path = c("4d", "5d"), src = c("8,8,128,1,1", "4,4,2,2,3"),
    dst = c("8,8,128,1,1", "4,4,2,2,3"), calls = c(4, 1), total_us = c(48, 7)
  ))

  lines <- readLines(trace_fixture("perf-log.txt"))
  stamped <- sprintf("[12:00:%02d] %s", seq_along(lines), lines)
  expect_identical(trace_read(local_text(stamped)), trace)
  cut <- local_text(c(lines[1:14], "RMS_NORM(4096,1,1,1): 5 x 15 us = 7"))
  expect_identical(leaves_of(read_warning(cut, "block 2 has no total")), leaves[1:6, ])
  read_warning(local_text(lines[-5]), "block 1 do not add up")
  older <- local_text(c("Vulkan Timings:", "ADD: 64 x 2.5 us", "MUL_MAT m=8: 2 x 1.5 ms"))
  expect_identical(leaves_of(expect_silent(trace_read(older)))$duration_us, c(160, 3000))
  expect_refusal(trace_read(local_text(sub("= 23", "= 23,5", lines))), "file", "line 6: `23,5`")
})

test_that("our own perf log reads back with its total", {
  withr::local_envvar(VULKONNX_PERF_LOGGER = "1")
  lines <- capture.output(invisible(onnx_run(odd_model(), odd_input)))
  total <- as.double(gsub("^Total time: | us[.]$", "", lines[[length(lines)]]))
  found <- summary(expect_silent(trace_read(local_text(lines))))
  expect_equal(c(sum(found$total_us), sum(found$calls)), c(total, 4))
})

test_that("files read the same in each encoding, and with each line end", {
  files <- list("perf-log.txt", "onnxruntime.json", c("starpu/tasks.rec", "starpu/comms.rec"))
  for (form in list(c("UTF-8", "\r\n"), c("UTF-16LE", "\r\n"), c("UTF-8", "\r"))) {
    for (sources in lapply(files, trace_fixture)) {
      folder <- withr::local_tempdir()
      for (source in sources) {
        text <- paste0("\ufeff", paste0(readLines(source), form[[2]], collapse = ""))
        local_text(iconv(text, "UTF-8", form[[1]], toRaw = TRUE)[[1]], basename(source), folder)
      }
      copy <- expect_silent(trace_read(file.path(folder, basename(sources[[1]]))))
      expect_identical(copy, trace_read(sources[[1]]))
    }
  }
})

test_that("what is no trace is refused", {
  ours <- readLines(trace_fixture("version-1", "trace.json"))
  cases <- list(
    "is empty" = character(), "is not a trace" = "<html>", "no timed events" = "{\"a\": 1}",
    "damaged" = "[{\"ph\": X}]", "event 1: `dur`" = "[{\"ph\": \"X\", \"ts\": 1, \"dur\": -1}]",
    "Update vulkonnx" = sub("\"version\":1", "\"version\":2", ours)
  )
  for (words in names(cases)) {
    expect_refusal(trace_read(local_text(cases[[words]])), "file", words)
  }
  folder <- withr::local_tempdir()
  expect_refusal(trace_read(folder), "file", "tasks.rec")
  expect_refusal(trace_read(NA_character_), "input", "`path`")
  expect_refusal(trace_write(trace_record(NULL), folder), "file", "cannot write")
})
