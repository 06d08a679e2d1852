//! Matrix products and convolutions that sum in float32, and those of int16.

pub mod compressed;
pub mod gemm;
pub mod grouped;
mod left_rows;
mod sparse;
mod tasks;
pub mod winograd;

use std::sync::OnceLock;

/// As `get_or_init`, but two threads may both make the value, which takes less time than for one to wait.
fn get_or_make<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let made = make();
        cell.get_or_init(|| made)
    })
}
