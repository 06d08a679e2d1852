//! Times on a GPU, in microseconds, by which the rule ranks the methods of a product.
//!
//! The numbers are fitted to trials on an NVIDIA H200, as `docs/performance.md` tells. Those of cooperative
//! matrices and of the vector kernel are estimates.

use crate::gpu::device::Target;
use crate::gpu::device::tiling::{Family, Tiling};
use crate::plan::Product;

/// Of one core: its multiply-adds in a microsecond, its registers, and its time for an element of device memory.
const PACE: f64 = 250e3;
const REGISTERS: f64 = 65_536.0;
const ELEMENT: f64 = 1.7e-4;

/// A core is bound by the work of all its workgroups, or by the waits of those that it holds at once.
pub fn product(tiling: Tiling, product: &Product, target: &Target) -> f64 {
    let rounds = product.depth.div_ceil(tiling.splits).div_ceil(tiling.depth());
    let splits = product.depth.div_ceil(rounds * tiling.depth());
    let tiles =
        product.batches * product.rows.div_ceil(tiling.rows) * product.columns.div_ceil(tiling.columns);
    let rounds = rounds as f64;
    let groups = (tiles * splits).div_ceil(target.cores) as f64;

    let (work, wait) = round(tiling, product.window.is_some());
    let merges = if tiling.slices > 1 { 0.44 * tiling.slices as f64 } else { 0.0 };
    let ending = (tiling.rows * tiling.columns) as f64 * (1.0 + merges) / 1e4;
    let sums = (tiling.rows * tiling.columns * tiling.slices) as f64 / threads(tiling);
    let registers = if tiling.family == Family::Matrices { sums + 90.0 } else { 1.8 * sums + 50.0 };
    let held = (REGISTERS / threads(tiling) / registers).floor().max(1.0);
    let first =
        (groups * (rounds * work + ending)).hypot((groups / held).ceil() * (rounds * wait + sums / 64.0));

    let partial = splits * product.batches * product.rows * product.columns;
    first + if splits > 1 { 2.7 + 0.05 * splits as f64 + traffic(partial, target) } else { 0.0 }
}

/// One round of a workgroup: how long it keeps its core busy, and how long it takes with the core to itself.
fn round(tiling: Tiling, has_window: bool) -> (f64, f64) {
    let Tiling { rows, columns, thread_rows, thread_columns, .. } = tiling;
    let depth = tiling.depth() as f64;
    let threads = threads(tiling);
    let products = (rows * columns) as f64 * depth;
    let loads = products * (1.0 / thread_rows as f64 + 1.0 / thread_columns as f64);
    let staged = (rows as f64 * if has_window { 1.7 } else { 1.0 } + columns as f64) * depth;
    let (work, wait) = match tiling.family {
        Family::Tiled => {
            (products + 1.1 * loads + 9.0 * staged, 0.24 + (5.7e-4 * products + 2.4e-3 * staged) / threads)
        }
        Family::Direct => (loads * if has_window { 8.0 } else { 5.3 }, 0.6 + 3.4e-4 * products / threads),
        // Matrix units are 2 to 16 times as fast as the others, and a fragment is loaded once for a whole subgroup.
        Family::Matrices => {
            (products / 30.0 + 2.0 * loads + 5.0 * staged, 0.4 + (2e-5 * products + 6e-4 * staged) / threads)
        }
        // A weight is unpacked once for all rows, and a round's loads are in flight together.
        Family::Vectors => (products * (1.0 + 2.5 / rows as f64), 0.4 + 2e-4 * products / threads),
    };
    (work / PACE, wait)
}

fn threads(tiling: Tiling) -> f64 {
    (tiling.threads() * if tiling.family == Family::Matrices { 32 } else { 1 }) as f64
}

fn traffic(elements: usize, target: &Target) -> f64 {
    ELEMENT * elements as f64 / target.cores as f64
}

/// Winograd's two transforms, which write the left matrices of `products` and read their sums.
pub fn transforms(products: &Product, target: &Target) -> f64 {
    10.5 + traffic(products.batches * products.rows * (products.depth + products.columns), target)
}
