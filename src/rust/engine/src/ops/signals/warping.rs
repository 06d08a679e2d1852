//! DynamicTimeWarping, with which Whisper's tokens are aligned with its sound.

use crate::interrupt;
use crate::ops::prelude::*;
use crate::tensor::{Tensor, listed, reserved};

/// The cheapest way into a cell, from the totals of the cells before it: diagonally, above and to the left.
fn cheapest(totals: &[f32], width: usize, cell: usize) -> usize {
    let [diagonal, above, left] = [cell - width - 1, cell - width, cell - 1];
    let beats = |own: usize, others: [usize; 2]| others.iter().all(|&other| totals[own] < totals[other]);
    if beats(diagonal, [above, left]) {
        diagonal
    } else if beats(above, [diagonal, left]) {
        above
    } else {
        left
    }
}

/// The rows, and then the columns, of the cheapest path from the first cell to the last.
fn cheapest_path(costs: &Tensor) -> Result<Tensor> {
    let [rows, columns] = [0, 1].map(|axis| costs.shape()[axis]);
    // A row and a column of infinity come first.
    let width = columns + 1;
    let len = (rows + 1) * width;
    let mut totals = listed(len, (0..len).map(|cell| if cell == 0 { 0.0 } else { f32::INFINITY }));
    for (row, costs) in costs.as_slice::<f32>().chunks(columns).enumerate() {
        interrupt::check()?;
        for (cell, cost) in ((row + 1) * width + 1..).zip(costs) {
            totals[cell] = totals[cheapest(&totals, width, cell)] + cost;
        }
    }
    let mut path = reserved(rows + columns);
    let mut cell = len - 1;
    while cell > width && cell % width > 0 {
        path.push(cell);
        cell = cheapest(&totals, width, cell);
    }
    let path_rows = path.iter().rev().map(|cell| cell / width - 1);
    let path_columns = path.iter().rev().map(|cell| cell % width - 1);
    Tensor::from_values(DType::I32, &[2, path.len()], path_rows.chain(path_columns))
}

fn dynamic_time_warping(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.floats(0)?;
    ensure!(!x.is_empty(), Model, "its input is empty");
    let (&[rows, columns] | &[1, rows, columns]) = x.shape() else {
        bail!(Model, "its input has shape {}, not a matrix's", show(x.shape()))
    };
    let costs = b.reshape(x, &[rows, columns])?;
    let costs = b.cast(&costs, DType::F32)?;
    Ok(b.host(&[&costs], |inputs| Ok(vec![cheapest_path(&inputs[0])?]))?.remove(0))
}

pub const OPERATORS: &[Operator] =
    &[one("DynamicTimeWarping", 1, dynamic_time_warping).host().domain("com.microsoft")];
