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
        for (group, row) in (0..groups).flat_map(|group| (0..rows).map(move |row| (group, row))) {
            let sequence = Sequence { step, sources, group, row };
            let mut held: Vec<Vec<Scalar>> =
                (0..states).map(|state| sequence.initial(state, units)).collect();
            for turn in 0..turns {
                if sequence.is_live(turn) {
                    for phase in &self.phases {
                        phase.run(&mut held, |operand, unit, held| {
                            sequence.operand(operand, turn, unit, phase, held)
                        });
                    }
                }
                sequence.write(turn, &held, output);
                interrupt::heed();
            }
        }
    }
}

/// One row of one group of a step, as the reference reads and writes it.
struct Sequence<'a> {
    step: &'a Step,
    sources: &'a [&'a [u8]],
    group: usize,
    row: usize,
}

impl Sequence<'_> {
    fn input<const RANK: usize>(&self, index: usize, place: [usize; RANK]) -> Scalar {
        let view = &self.step.inputs[index];
        view.compute_type().read(self.sources[index], view.layout.offset_at(place) as usize)
    }

    fn initial(&self, state: usize, units: usize) -> Vec<Scalar> {
        (0..units).map(|unit| self.input(Cell::INITIAL, [state, self.group, self.row, unit])).collect()
    }

    fn is_live(&self, turn: usize) -> bool {
        self.step.inputs.len() <= Cell::LIVE || self.input(Cell::LIVE, [turn, self.group, self.row]).is_true()
    }

    fn operand(
        &self,
        operand: CellOperand,
        turn: usize,
        unit: usize,
        phase: &Phase,
        states: &[Vec<Scalar>],
    ) -> Scalar {
        let Self { group, row, .. } = *self;
        match operand {
            CellOperand::Product(gate) => {
                let weight = |k| self.input(Cell::WEIGHTS, [group, gate, k, unit]).to_f64();
                let terms = states[phase.left].iter().enumerate().map(|(k, x)| x.to_f64() * weight(k));
                terms.sum::<f64>().into()
            }
            CellOperand::Input(gate) => self.input(Cell::INPUTS, [turn, group, row, gate, unit]),
            CellOperand::State(state) => states[state][unit],
            CellOperand::Parameter(index) => self.input(Cell::PARAMETERS, [index, group, unit]),
        }
    }

    fn write(&self, turn: usize, states: &[Vec<Scalar>], output: &mut [u8]) {
        let view = &self.step.output;
        for (state, values) in states.iter().enumerate() {
            for (unit, &value) in values.iter().enumerate() {
                let at = view.layout.offset_at([turn, state, self.group, self.row, unit]);
                view.compute_type().write(output, at as usize, value);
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
