# Times a decoder as onnx_generate() runs it:
#   Rscript tools/measure/decoding.R FOLDER DEVICE [JOB...]
# The jobs are token, context, batch, memory and host. Run `memory` in a process of its own.
library(vulkonnx)
arguments <- commandArgs(trailingOnly = TRUE)

megabytes <- function(field) {
  line <- grep(field, readLines("/proc/self/status"), value = TRUE)
  as.numeric(gsub("\\D", "", line)) / 1024
}
before_loading <- megabytes("VmRSS")
model <- onnx_load(arguments[1], device = arguments[2], n_threads = 2)

# A text of about `tokens` tokens that a model goes on with, and does not end.
counting <- function(tokens, from = 1) {
  ids <- onnx_tokenize(model, toString(from + seq_len(tokens)))[[1]]
  onnx_detokenize(model, list(ids[seq_len(tokens)]))
}

# The seconds to the first piece of an answer, and those between later pieces.
time_answer <- function(tokens, new = 128) {
  prompt <- counting(tokens)
  times <- Sys.time()
  note <- function(piece) times <<- c(times, Sys.time())
  onnx_generate(model, prompt, chat = FALSE, max_tokens = new + 1, stream = note)
  gaps <- diff(as.numeric(times))
  stopifnot(length(gaps) == new + 1)
  c(prompt = gaps[1], mean = mean(gaps[-1]), median = stats::median(gaps[-1]), max = max(gaps[-1]))
}

best_answer <- function(tokens, rounds) {
  apply(replicate(rounds, time_answer(tokens)), 1, min) * 1e3
}

tokens_a_second <- function(prompts, new = 128) {
  texts <- vapply(seq_len(prompts), counting, "", tokens = 16)
  seconds <- function(count) {
    system.time(onnx_generate(model, texts, chat = FALSE, max_tokens = count))[["elapsed"]]
  }
  prompts * new / (min(replicate(3, seconds(new + 1))) - min(replicate(3, seconds(1))))
}

jobs <- list(
  token = function() {
    time <- best_answer(256, 4)
    sprintf("a prompt of 256 takes %.0f ms, and a token %.2f ms", time[1], time[2])
  },
  context = function() {
    short <- best_answer(256, 3)[-1]
    long <- best_answer(4000, 2)[-1]
    form <- "%s %.2f ms after 256 and %.2f after 4000: %.2f"
    sprintf(form, names(long), short, long, long / short)
  },
  batch = function() {
    rates <- vapply(c(1, 8), tokens_a_second, 0)
    sprintf("%.0f tokens a second alone, %.0f for 8: %.2f", rates[1], rates[2], rates[2] / rates[1])
  },
  memory = function() {
    time_answer(256)
    files <- sum(file.size(list.files(arguments[1], "onnx|tokenizer", full.names = TRUE))) / 2^20
    sprintf("%.0f MiB at the peak, for files of %.0f", megabytes("VmHWM") - before_loading, files)
  },
  host = function() {
    spans <- as.data.frame(trace_record(time_answer(8, new = 12)))
    later <- spans[spans$run %in% utils::tail(unique(spans$run), 10), ]
    on_host <- later$kind %in% c("convert", "plan")
    time <- stats::median(tapply(later$duration_us[on_host], later$run[on_host], sum))
    dispatches <- sum(onnx_plan(model)$dispatches)
    sprintf("%.0f us on the host for a token, and %d dispatches", time, dispatches)
  }
)
for (job in if (length(arguments) > 2) arguments[-(1:2)] else names(jobs)) {
  writeLines(paste0(job, ": ", jobs[[job]]()))
}
