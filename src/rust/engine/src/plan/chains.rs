//! Finds the steps that are too short for all of a CPU's threads, and whose chains can run side by side instead.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::needs::{Needs, needs_of};
use crate::program::{Prim, RowOp, Step};
use crate::tensor::ComputeType;

/// The steps that are looked at for one wave.
const WINDOW: usize = 256;
/// Rough times in microseconds: for a core to do a multiply-add, to pass over an element, and to start a step.
const MULTIPLY_ADD: f64 = 2.5e-5;
const ELEMENT: f64 = 1.5e-4;
const START: f64 = 0.3;
/// To hand out a job and wait for its end, and the least work of a thread that makes up for that.
const JOB: f64 = 2.0;
const GRAIN: f64 = 5.0;

/// Runs of steps that need nothing from one another. Each takes one thread, unless it is the only one.
pub type Wave = SmallVec<[Range<usize>; 1]>;

/// Positions of steps, in their order.
type Chain = Vec<usize>;

/// A new order for the steps, and the waves in that order.
pub fn find_waves(steps: &[Step], threads: usize) -> (Vec<usize>, Vec<Wave>) {
    let mut finder = Finder {
        needs: needs_of(steps),
        times: steps.iter().map(time_on_one_thread).collect(),
        states: vec![State::Waiting; steps.len()],
        threads,
    };
    let mut order = Vec::with_capacity(steps.len());
    let mut waves = Vec::with_capacity(steps.len());
    for first in 0..steps.len() {
        if finder.states[first] == State::Placed {
            continue;
        }
        let mut wave = smallvec![];
        for chain in finder.wave_from(first) {
            chain.iter().for_each(|&step| finder.states[step] = State::Placed);
            wave.push(order.len()..order.len() + chain.len());
            order.extend(chain);
        }
        waves.push(wave);
    }
    (order, waves)
}

/// It is infinite for a step that writes in place, or whose kernel is unusual.
fn time_on_one_thread(step: &Step) -> f64 {
    let is_usual = match step.prim {
        Prim::Map | Prim::Gather => true,
        Prim::Scatter(_) | Prim::Append { .. } | Prim::Recurrent(_) | Prim::Rows(RowOp::Scan(_)) => false,
        _ => step.inputs[0].compute_type() == ComputeType::F32,
    };
    if !is_usual {
        return f64::INFINITY;
    }
    let read = match step.prim {
        Prim::Gather => 0,
        _ => step.inputs.iter().map(|view| view.layout.len()).sum(),
    };
    let elements = read + step.output.layout.len() * step.expr.code.len();
    START + MULTIPLY_ADD * step.multiply_adds() + ELEMENT * elements as f64
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    /// It follows a step from which no wave was worth making.
    Tried,
    Placed,
}

struct Finder {
    needs: Vec<Needs>,
    times: Vec<f64>,
    states: Vec<State>,
    threads: usize,
}

impl Finder {
    fn wave_from(&mut self, first: usize) -> Vec<Chain> {
        if self.threads > 1 && self.states[first] == State::Waiting && self.is_short(first) {
            let chains = self.chains_from(first);
            if self.are_faster_side_by_side(&chains) {
                return chains;
            }
            chains[0].iter().for_each(|&step| self.states[step] = State::Tried);
        }
        vec![vec![first]]
    }

    fn is_short(&self, step: usize) -> bool {
        self.times[step] < 2.0 * GRAIN * self.threads as f64
    }

    /// The short steps that can run now. One that joins two chains is left for later.
    fn chains_from(&self, first: usize) -> Vec<Chain> {
        let mut chains: Vec<Chain> = Vec::new();
        let mut chain_of = [None; WINDOW];
        for step in first..self.states.len().min(first + WINDOW) {
            if self.states[step] == State::Placed || !self.is_short(step) {
                continue;
            }
            let pending = self.needs[step].iter().filter(|&&need| self.states[need] != State::Placed);
            let mut theirs = pending.map(|&need| chain_of[need - first]);
            let chain = match theirs.next() {
                None => chains.len(),
                Some(Some(chain)) if theirs.all(|other| other == Some(chain)) => chain,
                Some(_) => continue,
            };
            chains.resize(chains.len().max(chain + 1), Vec::new());
            chains[chain].push(step);
            chain_of[step - first] = Some(chain);
        }
        chains
    }

    fn are_faster_side_by_side(&self, chains: &[Chain]) -> bool {
        let threads = self.threads as f64;
        let time_of = |chain: &Chain| chain.iter().map(|&step| self.times[step]).sum::<f64>();
        let longest = chains.iter().map(time_of).fold(0.0, f64::max);
        let side_by_side = JOB + longest.max(chains.iter().map(time_of).sum::<f64>() / threads);
        let shared = |time: f64| time.min(JOB + (time / threads).max(GRAIN));
        let in_turn: f64 = chains.iter().flatten().map(|&step| shared(self.times[step])).sum();
        // The margin pays for the results that pass between cores.
        chains.len() > 1 && 1.2 * side_by_side + JOB < in_turn
    }
}
