//! Answers "why is my model slow?".
//!
//! A [`Trace`] comes from the engine's stopwatches through `record`, or from a file through `formats`, and
//! `analysis` asks the questions.

pub mod analysis;
mod builder;
pub mod formats;
pub mod record;
mod trace;

pub use trace::{
    About, Kind, Link, Mode, Peaks, Run, Side, Source, Span, Step, Subject, Trace, Transfer, Use, WholeRun,
    Worker,
};
