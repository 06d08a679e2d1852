//! Where a run's time went.

mod perf_log;

pub use perf_log::PerfLog;

use crate::plan::StepInfo;

/// One step of one run.
#[derive(Clone, Debug)]
pub struct Span {
    pub step: StepInfo,
    /// From device timestamps for a step on a GPU, and else from the host's clock.
    pub micros: f64,
}
