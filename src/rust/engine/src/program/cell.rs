//! The cell of a recurrent layer: what one turn does to its states, and the plain meaning of all turns.

use std::ops::Range;

use super::{Expr, Op, Reg, Step};
use crate::interrupt;
use crate::tensor::Scalar;

/// Each state is a vector of units, which one phase of each turn writes.
#[derive(Clone, Debug, PartialEq)]
pub struct Cell {
    pub phases: Vec<Phase>,
}

/// One state times the weights of some gates, and then a formula for each unit.
#[derive(Clone, Debug, PartialEq)]
pub struct Phase {
    /// The state that is multiplied.
    pub left: usize,
    pub gates: Range<usize>,
    /// What the formula's operands stand for.
    pub operands: Vec<CellOperand>,
    pub formula: Expr,
    /// Each state that it writes, and the instruction that has its value.
    pub writes: Vec<(usize, Reg)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellOperand {
    /// Of this gate, which is among the phase's.
    Product(usize),
    /// This gate's part of the turn's input.
    Input(usize),
    /// As the phases before have left it.
    State(usize),
    Parameter(usize),
}

impl Cell {
    /// The places of a step's inputs.
    pub const INPUTS: usize = 0;
    pub const WEIGHTS: usize = 1;
    pub const INITIAL: usize = 2;
    pub const PARAMETERS: usize = 3;
    pub const LIVE: usize = 4;

    pub fn states(&self) -> usize {
        self.phases.iter().map(|phase| phase.writes.len()).sum()
    }

    /// Whether `phase` sees the state of its own turn, and not that of the turn before.
    pub fn is_fresh(&self, state: usize, phase: usize) -> bool {
        self.phases[..phase].iter().flat_map(|earlier| &earlier.writes).any(|write| write.0 == state)
    }

    /// The reference. `sources` holds the whole source of each of the step's inputs.
    pub(super) fn run(&self, step: &Step, sources: &[&[u8]], output: &mut [u8]) {
        let &[turns, states, groups, rows, units] = step.output.shape() else {
            unreachable!("a recurrence gives five axes")
        };
        let input = |index: usize, place: &[usize]| {
            let view = &step.inputs[index];
            let steps = place.iter().zip(&view.layout.strides).map(|(&at, stride)| at as isize * stride);
            view.compute_type().read(sources[index], (view.layout.offset + steps.sum::<isize>()) as usize)
        };
        for (group, row) in (0..groups).flat_map(|group| (0..rows).map(move |row| (group, row))) {
            let initial =
                |state| (0..units).map(|unit| input(Self::INITIAL, &[state, group, row, unit])).collect();
            let mut held: Vec<Vec<Scalar>> = (0..states).map(initial).collect();
            for turn in 0..turns {
                let is_live =
                    step.inputs.len() <= Self::LIVE || input(Self::LIVE, &[turn, group, row]).is_true();
                for phase in self.phases.iter().filter(|_| is_live) {
                    phase.run(&mut held, |operand, unit, held| match operand {
                        CellOperand::Product(gate) => {
                            let weight = |k| input(Self::WEIGHTS, &[group, gate, k, unit]).to_f64();
                            let terms =
                                held[phase.left].iter().enumerate().map(|(k, x)| x.to_f64() * weight(k));
                            terms.sum::<f64>().into()
                        }
                        CellOperand::Input(gate) => input(Self::INPUTS, &[turn, group, row, gate, unit]),
                        CellOperand::State(state) => held[state][unit],
                        CellOperand::Parameter(index) => input(Self::PARAMETERS, &[index, group, unit]),
                    });
                }
                for (state, values) in held.iter().enumerate() {
                    for (unit, &value) in values.iter().enumerate() {
                        let at = step.output.layout.offset_at([turn, state, group, row, unit]);
                        step.output.compute_type().write(output, at as usize, value);
                    }
                }
                interrupt::heed();
            }
        }
    }
}

impl Phase {
    /// Updates the states of one row. `load` gives an operand of one unit.
    fn run(&self, states: &mut [Vec<Scalar>], load: impl Fn(CellOperand, usize, &[Vec<Scalar>]) -> Scalar) {
        let before = states.to_vec();
        let mut values = Vec::new();
        for unit in interrupt::heeding(0..before[0].len()) {
            self.formula.value(&mut values, |op| match op {
                Op::Operand(index) => load(self.operands[index], unit, &before),
                _ => unreachable!("a phase has only operands"),
            });
            for &(state, reg) in &self.writes {
                states[state][unit] = values[reg];
            }
        }
    }
}
