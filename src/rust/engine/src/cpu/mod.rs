//! The CPU back end: threaded SIMD kernels over one arena.
//!
//! Each of these uses only those below it:
//!
//! - `runner` chooses a kernel for each step of a plan, and runs them.
//! - `kernels` has a folder for each family of kernels.
//! - `operands` packs weights and walks windows, for several families.
//! - `microkernels` has the inner loops of products.
//! - `epilogue` applies a step's formula to a kernel's results, and stores them.
//! - `kernel` says what a kernel is, and what it is given.
//! - `simd` has the vector types, and arithmetic and copies on them.

mod epilogue;
mod kernel;
mod kernels;
mod microkernels;
mod operands;
mod runner;
mod simd;

pub(crate) use runner::Cpu;
pub use simd::{Simd, prefetch};
