//! From the engine's stopwatches to a trace.

mod laps;
mod peaks;
mod recorder;

pub use recorder::{Recorder, Sampling};
