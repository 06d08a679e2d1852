//! The questions that a trace answers.

mod advice;
mod compare;
mod critical_path;
mod delays;
mod generation;
mod quartiles;
mod report;
mod runs;
mod schedule;
mod summary;
mod units;

pub use advice::{Advice, advice};
pub use compare::{Change, compare};
pub use critical_path::critical_path;
pub use delays::{Delay, Direction, delays};
pub use report::report;
pub use runs::{steady_runs, typical_run};
pub use schedule::Schedule;
pub use summary::{Bound, By, Group, summary};
pub(crate) use units::shown;
