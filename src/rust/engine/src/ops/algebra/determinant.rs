//! Determinants, by Gaussian elimination of all the matrices of a batch at once.

use crate::interrupt;
use crate::ops::prelude::*;
use crate::program::Reduction;

/// Each round clears the first column with its largest entry, and leaves matrices that are one smaller.
fn det(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input_from_rank(0, 2)?;
    let (down, across) = (x.rank() - 2, x.rank() - 1);
    let size = x.shape()[down];
    ensure!(size == x.shape()[across], Model, "its input of shape {} is not square", show(x.shape()));
    ensure!(x.dtype().is_float(), Model, "it cannot take {}", x.dtype());
    let mut det = Value::filled(x.dtype(), &[&x.shape()[..down], &[1, 1]].concat(), 1)?;
    let mut matrix = x.clone();
    for left in (0..if x.is_empty() { 0 } else { size }).rev() {
        interrupt::check()?;
        let magnitudes = b.map([&matrix.slice(across, 0, 1, 1)], |[x]| x.abs())?;
        let chosen = b.reduce(Reduction::ArgMax, &magnitudes, &[down])?;
        let row = b.gather(&matrix.move_axis(down, across).unsqueeze(down), std::slice::from_ref(&chosen))?;
        let pivot = row.slice(across, 0, 1, 1);
        det = b.map([&det, &pivot, &chosen], |[det, pivot, at]| det * at.equals(0).select(pivot, -pivot))?;

        // The first row takes the place of the chosen one, which changes the sign.
        let places = Value::constant(DType::I32, &[left, 1], 1..=left)?;
        let swap = [&matrix.slice(down, 1, left, 1), &matrix.slice(down, 0, 1, 1), &places, &chosen];
        let rest = b.map(swap, |[own, first, place, chosen]| place.equals(chosen).select(first, own))?;
        let column = rest.slice(across, 0, 1, 1);
        let others = rest.slice(across, 1, left, 1);
        matrix = b
            .map([&others, &column, &row.slice(across, 1, left, 1), &pivot], |[x, column, row, pivot]| {
                pivot.equals(0).select(x, x - column / pivot * row)
            })?;
    }
    Ok(det.select(across, 0).select(down, 0))
}

pub const OPERATORS: &[Operator] = &[one("Det", 11, det)];
