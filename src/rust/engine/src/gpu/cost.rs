//! Rough times on a GPU, in microseconds, by which the rule ranks the methods of a product.

use super::device::Target;
use super::tiling::{Family, Tiling};
use crate::plan::Product;

pub fn product(tiling: Tiling, product: &Product, target: &Target) -> f64 {
    let Tiling { rows, columns, thread_rows, thread_columns, splits, .. } = tiling;
    let tiles = product.batches * product.rows.div_ceil(rows) * product.columns.div_ceil(columns);
    let rounds = product.depth.div_ceil(splits).div_ceil(tiling.depth()) as f64;
    let per_core = (tiles * splits).div_ceil(target.cores) as f64;
    let loads = (thread_rows + thread_columns) as f64 / (thread_rows * thread_columns) as f64;
    let price = match tiling.family {
        Family::Tiled => 1.0 + 3.0 * loads,
        Family::Direct => 1.0 + 6.0 * loads,
        Family::Matrices => 20.0 / rows as f64 + 20.0 / columns as f64,
    };
    let work = (rows * columns * tiling.depth()) as f64 * price / 250e3;
    let second = if splits > 1 { 3.0 + (splits * tiles * rows * columns) as f64 / 3e5 } else { 0.0 };
    (rounds + 1.0) * (per_core * work).max(0.5) + second
}

/// Winograd's two transforms, which write the left matrices of `products` and read their sums.
pub fn transforms(products: &Product, target: &Target) -> f64 {
    let elements = products.batches * products.rows * (products.depth + products.columns);
    7.0 + elements as f64 / (3e3 * target.cores as f64)
}
