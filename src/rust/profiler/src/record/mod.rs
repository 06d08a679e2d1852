//! From the engine's stopwatches to a trace.

mod call;
mod laps;
mod naming;
mod peaks;
mod recorder;

pub use call::Call;
pub use recorder::{Recorder, Sampling};
