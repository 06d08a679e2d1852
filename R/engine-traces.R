# The functions of src/rust/src/recording.rs and traces.rs. Pass their results through
# `from_engine()`.

engine_begin_sampling <- function(share, max_steps) {
  .Call(wrap__engine_begin_sampling, share, max_steps)
}

engine_begin_repeats <- function(warm_up, runs) .Call(wrap__engine_begin_repeats, warm_up, runs)

engine_wants_repeat <- function() .Call(wrap__engine_wants_repeat)

engine_end_recording <- function() .Call(wrap__engine_end_recording)

engine_recorded <- function() .Call(wrap__engine_recorded)

engine_read_trace <- function(path) .Call(wrap__engine_read_trace, path)

engine_write_trace <- function(trace, path, starpu) {
  .Call(wrap__engine_write_trace, trace, path, starpu)
}

engine_report <- function(trace) .Call(wrap__engine_report, trace)

engine_advice <- function(trace) .Call(wrap__engine_advice, trace)

engine_overview <- function(trace) .Call(wrap__engine_overview, trace)

engine_summary <- function(trace, by, runs) .Call(wrap__engine_summary, trace, by, runs)

engine_critical_path <- function(trace, run) .Call(wrap__engine_critical_path, trace, run)

engine_compare <- function(before, after) .Call(wrap__engine_compare, before, after)

engine_delays <- function(trace, send) .Call(wrap__engine_delays, trace, send)
