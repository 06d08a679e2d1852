//! Answers "why is my model slow?".
//!
//! A [`Trace`] comes from the engine's stopwatches through `record`, or from a file through `formats`, and
//! `analysis` asks the questions.

mod about;
pub mod analysis;
mod builder;
pub mod formats;
pub mod record;
mod trace;

pub use about::{
    About, Crowding, Peaks, Run, Shortcut, Source, Stage, Subject, Usage, WarmUp, WholeRun, Worker,
};
pub use trace::{Kind, Link, Mode, Side, Span, Step, Trace, Transfer, Use};
