//! The perf log. Traces, their files and their analyses are in the `profiler` crate.

mod perf_log;

pub use perf_log::PerfLog;
