//! The thread pool, which the CPU's kernels and the host's share of a GPU's work both run on.

mod board;
mod cores;
mod pool;
mod rehearsal;

pub use cores::default_threads;
pub use pool::Pool;
pub use rehearsal::Rehearsal;
