//! Inverses, by Gauss-Jordan elimination of all the matrices of a batch at once.

use crate::interrupt;
use crate::ops::prelude::*;
use crate::program::Reduction;

/// The identity stands to the right of each matrix. Each round clears the first column with its largest entry
/// among the rows that are left, and drops that column.
fn inverse(node: &Node, b: &mut Builder) -> Result<Value> {
    node.input_from_rank(0, 2)?;
    let x = node.floats(0)?;
    let down = x.rank() - 2;
    let across = down + 1;
    let size = x.shape()[down];
    ensure!(size == x.shape()[across], Model, "its input of shape {} is not square", show(x.shape()));
    if x.is_empty() {
        return Ok(x.clone());
    }
    let identity =
        Value::constant(x.dtype(), &[size, size], (0..size * size).map(|at| at % (size + 1) == 0))?;
    let places = Value::iota(DType::I32, size)?.unsqueeze(1);
    let mut matrix = b.concat(&[x.clone(), identity.broadcast_to(x.shape())?], across)?;
    for done in 0..size {
        interrupt::check()?;
        let candidates = matrix.slice(down, done, size - done, 1);
        let magnitudes = b.map([&candidates.slice(across, 0, 1, 1)], |[x]| x.abs())?;
        let chosen = b.reduce(Reduction::ArgMax, &magnitudes, &[down])?;
        let row =
            b.gather(&candidates.move_axis(down, across).unsqueeze(down), std::slice::from_ref(&chosen))?;
        let swap = [&matrix, &matrix.slice(down, done, 1, 1), &places, &chosen];
        let swapped =
            b.map(swap, |[own, first, place, chosen]| place.equals(chosen + done).select(first, own))?;

        let left = 2 * size - done - 1;
        let unit =
            b.map([&row.slice(across, 1, left, 1), &row.slice(across, 0, 1, 1)], |[x, pivot]| x / pivot)?;
        let inputs = [&swapped.slice(across, 1, left, 1), &swapped.slice(across, 0, 1, 1), &unit, &places];
        matrix =
            b.map(inputs, |[x, column, unit, place]| place.equals(done).select(unit, x - column * unit))?;
    }
    Ok(matrix)
}

pub const OPERATORS: &[Operator] = &[one("Inverse", 1, inverse).domain("com.microsoft")];
