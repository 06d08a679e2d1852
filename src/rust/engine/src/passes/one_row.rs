//! Computes only the one row of a step that later steps read.
//!
//! A classifier reads a single token of its last layer, so most of that layer is for nothing. Buffers keep their size.

use super::usage::Usage;
use crate::program::{Prim, Program, Step};
use crate::tensor::Layout;

pub fn keep_read_rows(mut program: Program) -> Program {
    let usages = Usage::of(&program);
    // From the last step, since one that is narrowed reads less in turn.
    for position in (0..program.steps.len()).rev() {
        let step = &program.steps[position];
        let usage = &usages[&step.target()];
        if usage.is_exported || usage.writers.len() > 1 || !has_separate_rows(step) {
            continue;
        }
        if let Some(row) = read_row(&program.steps, step, usage) {
            narrow(&mut program.steps[position], row);
        }
    }
    program
}

/// The one row of the writer's output that its readers read, if there is such a row.
fn read_row(steps: &[Step], writer: &Step, usage: &Usage) -> Option<usize> {
    let reads = usage.readers.iter().flat_map(|&reader| steps[reader].reads());
    let own_reads = reads.filter(|view| view.buffer() == Some(writer.target()));
    let mut rows = own_reads.map(|view| only_row(&view.layout, &writer.output.layout));
    let first = rows.next()?;
    first.filter(|_| rows.all(|other| other == first))
}

/// Rows lie along the last axis but one.
fn has_separate_rows(step: &Step) -> bool {
    matches!(step.prim, Prim::Map | Prim::Rows(_) | Prim::MatMul | Prim::Attention { .. })
        && step.output.shape().iter().nth_back(1).is_some_and(|&rows| rows > 1)
        && step.output.covers_buffer()
}

/// The row of `written`, which has no gaps, that holds all the elements of `read`.
fn only_row(read: &Layout, written: &Layout) -> Option<usize> {
    let axis = written.rank() - 2;
    let stride = written.strides[axis];
    // A move by a multiple of this stays in the same row.
    let period = stride * written.shape[axis] as isize;
    let mut lowest = read.offset % period;
    let mut highest = lowest;
    for (size, step) in read.moving_axes().filter(|&(_, step)| step % period != 0) {
        let reach = (size as isize - 1) * step;
        lowest += reach.min(0);
        highest += reach.max(0);
    }
    let is_one_row = lowest >= 0 && highest < period && lowest / stride == highest / stride;
    is_one_row.then_some((lowest / stride) as usize)
}

fn narrow(step: &mut Step, row: usize) {
    let axis = step.output.layout.rank() - 2;
    // Every row reads all of a right matrix and any zero points, or of the keys and the values.
    let shared = match step.prim {
        Prim::MatMul => 1..4,
        Prim::Attention { .. } => 1..3,
        _ => 0..0,
    };
    let inputs = step.inputs.iter_mut().enumerate().filter(|(index, _)| !shared.contains(index));
    for view in inputs.map(|input| input.1).chain(&mut step.operands).chain([&mut step.output]) {
        view.layout = view.layout.slice(axis, row, 1, 1);
    }
}
