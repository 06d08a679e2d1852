//! The sizes of a recurrent step.

use super::Panels;
use crate::program::{Cell, Step};

pub struct Recurrent {
    pub turns: usize,
    pub states: usize,
    pub groups: usize,
    pub rows: usize,
    pub units: usize,
    pub gates: usize,
    /// A square matrix for each gate of each group.
    pub weights: Panels,
}

impl Recurrent {
    pub fn new(step: &Step) -> Self {
        let &[turns, states, groups, rows, units] = step.output.shape() else {
            unreachable!("a recurrence gives five axes")
        };
        let weights = &step.inputs[Cell::WEIGHTS].layout;
        Self {
            turns,
            states,
            groups,
            rows,
            units,
            gates: weights.shape[1],
            weights: Panels::new(weights, 2, 2),
        }
    }

    /// The multiply-adds of one turn of one row.
    pub fn row_work(&self) -> usize {
        self.gates * self.units * self.units
    }
}
