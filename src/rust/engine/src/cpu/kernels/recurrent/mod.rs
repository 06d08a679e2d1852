//! A recurrent cell over all its turns. Threads take groups and bands of rows, which never meet. Where those are
//! too few, they also share out the units in lockstep, and each keeps its own part of the weights in its cache.

mod lockstep;

use std::ops::Range;
use std::sync::Arc;

use crate::cpu::epilogue::elementwise::{Values, compute};
use crate::cpu::epilogue::{CHUNK, with_results};
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::microkernels::tile::{Shape, Tile};
use crate::cpu::operands::Resources;
use crate::cpu::operands::packed::Packed;
use crate::cpu::simd::strided::Rows;
use crate::cpu::simd::{Routine, Simd, Vector, prefetch_near};
use crate::plan::Recurrent;
use crate::program::{Cell, CellOperand, Op, Phase, Step};
use crate::tensor::Layout;
use crate::{Result, interrupt};
use lockstep::Lockstep;

/// The most rows in a band.
const BAND: usize = 48;
/// With fewer rows for each thread, reading the weights takes longer than multiplying them.
const FULL_BAND: usize = 6;
/// The multiply-adds of a turn that make it worth a thread's while to keep in lockstep.
const LEAST_SHARE: usize = 16 << 10;
/// The multiply-adds between two chances to be interrupted.
const STRETCH_WORK: usize = 1 << 28;
/// What a turn of a row costs besides its product, in multiply-adds.
const TURN_WORK: usize = 4 << 10;
/// Vectors of sums that one row keeps in registers, which is enough to hide the latency of a multiply-add.
const SUMS: usize = 8;
/// Elements that the formula takes at a time, where rows are short.
const FORMULA_BLOCK: usize = 256;

pub struct RecurrentKernel {
    cell: Arc<Cell>,
    sizes: Recurrent,
    /// Of the step's views.
    layouts: Vec<Layout>,
    weights: Packed,
    shape: Shape,
    simd: Simd,
    bands: usize,
    parts: Vec<Part>,
    /// Room for the units of any part, in whole panels and whole chunks.
    span: usize,
}

/// The units that one thread takes.
struct Part {
    units: Range<usize>,
    /// For each phase, where each vector of a row's sums has its weights within a group, and where it goes.
    columns: Vec<Vec<[Column; SUMS]>>,
}

#[derive(Clone, Copy)]
struct Column {
    weights: usize,
    sums: usize,
}

/// One phase of one turn, for some rows and units of one group.
struct Job<'a> {
    context: &'a Context<'a>,
    turn: usize,
    phase: usize,
    group: usize,
    rows: Range<usize>,
    part: &'a Part,
}

impl RecurrentKernel {
    pub fn new(step: &Step, cell: &Arc<Cell>, resources: &mut Resources) -> Result<Self> {
        let sizes = Recurrent::new(step);
        let shape = Shape::choose(resources.simd, sizes.units);
        let width = shape.width();
        let panels = sizes.units.div_ceil(width);
        let (bands, parts) = share_out(&sizes, panels, resources.pool.threads());
        let mut kernel = Self {
            cell: cell.clone(),
            layouts: step.views().map(|view| view.layout.clone()).collect(),
            weights: Packed::new(step, sizes.weights.clone(), width, resources)?,
            simd: resources.simd,
            span: (panels.div_ceil(parts) * width).next_multiple_of(CHUNK),
            parts: Vec::new(),
            sizes,
            shape,
            bands,
        };
        let bound = |part: usize| (part * panels / parts * width).min(kernel.sizes.units);
        kernel.parts = (0..parts).map(|part| kernel.part(bound(part)..bound(part + 1))).collect();
        Ok(kernel)
    }

    fn part(&self, units: Range<usize>) -> Part {
        let of_phase = |phase: &Phase| {
            let mut columns = Vec::new();
            for gate in phase.gates.clone() {
                columns.extend(units.clone().step_by(self.simd.lanes()).map(|unit| Column {
                    weights: self.weights_at(gate, unit),
                    sums: (gate - phase.gates.start) * self.span + unit - units.start,
                }));
            }
            // The last column stands in for those that a batch lacks.
            let filled = |batch: &[Column]| std::array::from_fn(|index| batch[index.min(batch.len() - 1)]);
            columns.chunks(SUMS).map(filled).collect()
        };
        Part { columns: self.cell.phases.iter().map(of_phase).collect(), units }
    }

    /// Where a unit's column starts in the packed weights of a group.
    fn weights_at(&self, gate: usize, unit: usize) -> usize {
        let width = self.shape.width();
        let units = self.sizes.units;
        (gate * units.div_ceil(width) + unit / width) * units * width + unit % width
    }

    /// Where the element at `place` is in one of the step's views, and the stride of the axis `rows`.
    #[inline]
    fn locate<const RANK: usize>(&self, job: &Job, view: usize, place: [usize; RANK], rows: usize) -> Rows {
        let layout = &self.layouts[view];
        let start = job.context.pointer::<f32>(view).wrapping_offset(layout.offset_at(place));
        Rows { start, stride: layout.strides[rows] }
    }

    /// The job's rows of a state after `turn`.
    #[inline]
    fn written(&self, job: &Job, turn: usize, state: usize) -> Rows {
        self.locate(job, self.layouts.len() - 1, [turn, state, job.group, job.rows.start, 0], 3)
    }

    /// The job's rows of a state as its phase finds it.
    #[inline]
    fn state(&self, job: &Job, state: usize) -> Rows {
        if self.cell.is_fresh(state, job.phase) {
            self.written(job, job.turn, state)
        } else if job.turn > 0 {
            self.written(job, job.turn - 1, state)
        } else {
            self.locate(job, Cell::INITIAL, [state, job.group, job.rows.start, 0], 2)
        }
    }

    #[inline]
    fn is_live(&self, job: &Job, row: usize) -> bool {
        let has_flags = self.layouts.len() > Cell::LIVE + 1;
        // SAFETY: the view has a flag for each row of each turn.
        !has_flags
            || unsafe {
                *self.locate(job, Cell::LIVE, [job.turn, job.group, row], 2).start.cast::<i32>() != 0
            }
    }

    /// Asks at once for all that a job of one row will touch. Other threads have written it, or it is new, and a
    /// product of one row is too short to hide one miss after another.
    fn fetch(&self, job: &Job) {
        const LINE: usize = 16;
        let phase = &self.cell.phases[job.phase];
        let left = self.state(job, phase.left);
        (0..self.sizes.units).step_by(LINE).for_each(|unit| prefetch_near(left.at(0, unit)));
        let lines = || job.part.units.clone().step_by(LINE);
        for gate in phase.gates.clone() {
            let input = self.locate(job, Cell::INPUTS, [job.turn, job.group, job.rows.start, gate, 0], 2);
            lines().for_each(|unit| prefetch_near(input.at(0, unit)));
        }
        for &(state, _) in &phase.writes {
            let output = self.written(job, job.turn, state);
            // SAFETY: the job alone writes these units. A store, unlike a prefetch, takes the line from other cores.
            lines().for_each(|unit| unsafe { output.at(0, unit).write_volatile(0.0) });
        }
    }

    /// Leaves a row of `[gates, span]` in `sums` for each of the job's rows.
    fn multiply(&self, job: &Job, weights: &[f32], sums: &mut [f32]) {
        let phase = &self.cell.phases[job.phase];
        let left = self.state(job, phase.left);
        let weights = &weights[job.group * self.weights_at(self.sizes.gates, 0)..];
        let depth = self.sizes.units;
        let width = self.shape.width();
        if job.rows.len() == 1 {
            self.fetch(job);
            let columns = &job.part.columns[job.phase];
            // SAFETY: the state has `depth` units, and the columns lie within the weights and the sums.
            return unsafe {
                self.simd.run(OneRow { left: left.start, depth, weights, width, columns, sums })
            };
        }
        for gate in phase.gates.clone() {
            for unit in job.part.units.clone().step_by(width) {
                let right = Rows::new(weights[self.weights_at(gate, unit)..].as_ptr(), width);
                let first = (gate - phase.gates.start) * self.span + unit - job.part.units.start;
                let output = Rows::new(sums[first..].as_mut_ptr(), phase.gates.len() * self.span);
                let tile = Tile::new(right, depth, output, [job.rows.len(), width]);
                // SAFETY: the state and the sums have the job's rows, and `right` is a whole panel.
                unsafe { self.shape.run_even(left.start, 4 * left.stride, &tile) };
            }
        }
    }

    /// One thread's share of some turns of one band.
    fn run_band(
        &self,
        context: &Context,
        weights: &[f32],
        task: usize,
        turns: Range<usize>,
        lockstep: &Lockstep,
    ) {
        let Recurrent { rows, gates, .. } = self.sizes;
        let group = task / self.parts.len() / self.bands;
        let band = task / self.parts.len() % self.bands;
        let rows = band * rows / self.bands..(band + 1) * rows / self.bands;
        let phases = &self.cell.phases;
        let instructions = phases.iter().map(|phase| phase.formula.code.len()).max().unwrap_or(0);
        let block = (FORMULA_BLOCK / self.span).clamp(1, rows.len());
        let sums_len = rows.len() * gates * self.span;
        let mut values = Vec::with_capacity(instructions);
        with_results(sums_len + instructions * block * self.span, |scratch: &mut [f32]| {
            let (sums, registers) = scratch.split_at_mut(sums_len);
            lockstep.run(task % self.parts.len(), turns.len() * phases.len(), |round, part| {
                let turn = turns.start + round / phases.len();
                let phase = round % phases.len();
                let job = Job { context, turn, phase, group, rows: rows.clone(), part: &self.parts[part] };
                if rows.clone().any(|row| self.is_live(&job, row)) {
                    self.multiply(&job, weights, sums);
                }
                for first in (0..rows.len()).step_by(block) {
                    let rows = rows.start + first..rows.end.min(rows.start + first + block);
                    let sums = &sums[first * phases[phase].gates.len() * self.span..];
                    let update = Update {
                        kernel: self,
                        job: Job { rows, ..job },
                        sums,
                        registers,
                        values: &mut values,
                    };
                    // SAFETY: the registers have room for a block of each instruction, and the sums have its rows.
                    unsafe { self.simd.run(update) };
                }
            });
        });
    }
}

/// The bands of rows, and the parts of the units.
fn share_out(sizes: &Recurrent, panels: usize, threads: usize) -> (usize, usize) {
    let threads = (threads / sizes.groups).max(1);
    let bands = sizes.rows.div_ceil(BAND).max(threads.min(sizes.rows / FULL_BAND));
    let shares = sizes.rows / bands * sizes.row_work() / LEAST_SHARE;
    match (threads / bands).min(panels).min(shares) {
        0 | 1 => (bands.next_multiple_of(threads).min(sizes.rows), 1),
        parts => (bands, parts),
    }
}

impl Kernel for RecurrentKernel {
    fn scratch_bytes(&self) -> usize {
        self.weights.scratch_bytes()
    }

    fn held_view(&self) -> Option<usize> {
        Some(Cell::WEIGHTS)
    }

    fn run(&self, context: &Context) -> Result<()> {
        let Recurrent { turns, groups, rows, .. } = self.sizes;
        let weights = self.weights.get(context);
        let parts = self.parts.len();
        let stretch = (STRETCH_WORK / (groups * rows * (self.sizes.row_work() + TURN_WORK))).max(1);
        for first in (0..turns).step_by(stretch) {
            interrupt::check()?;
            let locksteps: Vec<Lockstep> = (0..groups * self.bands).map(|_| Lockstep::new(parts)).collect();
            context.pool.run(locksteps.len() * parts, &|task| {
                self.run_band(
                    context,
                    weights,
                    task,
                    first..turns.min(first + stretch),
                    &locksteps[task / parts],
                );
            });
        }
        Ok(())
    }
}

/// One row times the weights. A register tile of one row has too few sums to keep up with the cache.
struct OneRow<'a> {
    left: *const f32,
    depth: usize,
    weights: &'a [f32],
    width: usize,
    columns: &'a [[Column; SUMS]],
    sums: &'a mut [f32],
}

impl Routine for OneRow<'_> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn run<V: Vector>(self) {
        for columns in self.columns {
            // SAFETY: each column has a whole vector in each of `depth` rows, and one among the sums.
            unsafe {
                let mut sums = [V::splat(0.0); SUMS];
                let mut row = self.weights.as_ptr();
                for k in 0..self.depth {
                    let left = V::splat(*self.left.add(k));
                    for i in 0..SUMS {
                        sums[i] = sums[i].add_product(left, V::load(row.add(columns[i].weights), V::LANES));
                    }
                    row = row.add(self.width);
                }
                for i in 0..SUMS {
                    sums[i].store(self.sums.as_mut_ptr().add(columns[i].sums), V::LANES);
                }
            }
        }
    }
}

/// A phase's formula over a block of rows, and the writing of its states.
struct Update<'a> {
    kernel: &'a RecurrentKernel,
    job: Job<'a>,
    sums: &'a [f32],
    registers: &'a mut [f32],
    values: &'a mut Vec<Values>,
}

impl Update<'_> {
    /// The block's rows of an operand, from the part's first unit.
    #[inline(always)]
    fn operand(&self, phase: &Phase, operand: CellOperand) -> Rows {
        let Self { kernel, job, .. } = self;
        let whole = match operand {
            CellOperand::Product(gate) => {
                let start = self.sums[(gate - phase.gates.start) * kernel.span..].as_ptr();
                return Rows::new(start, phase.gates.len() * kernel.span);
            }
            CellOperand::Input(gate) => {
                kernel.locate(job, Cell::INPUTS, [job.turn, job.group, job.rows.start, gate, 0], 2)
            }
            CellOperand::State(state) => kernel.state(job, state),
            CellOperand::Parameter(index) => {
                Rows { stride: 0, ..kernel.locate(job, Cell::PARAMETERS, [index, job.group, 0], 0) }
            }
        };
        Rows { start: whole.at(0, job.part.units.start), ..whole }
    }

    /// A row that is not live keeps its states.
    #[inline(always)]
    unsafe fn store(&self, phase: &Phase) {
        let Self { kernel, job, .. } = self;
        let units = &job.part.units;
        for &(state, reg) in &phase.writes {
            let new = Rows { start: self.values[reg].start.cast(), stride: self.values[reg].pitch / 4 };
            let output = kernel.written(job, job.turn, state);
            for (index, row) in job.rows.clone().enumerate() {
                let is_live = kernel.is_live(job, row);
                let from =
                    if is_live { new.at(index, 0) } else { kernel.state(job, state).at(index, units.start) };
                // SAFETY: both have the part's units, and no other job of this round writes them.
                unsafe { output.at(index, units.start).copy_from_nonoverlapping(from, units.len()) };
            }
        }
    }
}

impl Routine for Update<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let phase = &self.kernel.cell.phases[self.job.phase];
        let rows = self.job.rows.len();
        let units = self.job.part.units.len();
        let span = self.kernel.span;
        let registers = self.registers.as_mut_ptr();
        self.values.clear();
        for (at, instr) in phase.formula.code.iter().enumerate() {
            let register = Rows::new(registers.wrapping_add(at * rows * span), span);
            let mut own = Values { start: register.start.cast(), pitch: 4 * span as isize, advances: !0 };
            // SAFETY: a register has whole chunks for each row, and so has an operand that is read where it lies.
            unsafe {
                match instr.op {
                    Op::Literal(value) => {
                        register.start.cast::<[f32; CHUNK]>().write([value.to_f64() as f32; CHUNK]);
                        own = Values { pitch: 0, advances: 0, ..own };
                    }
                    Op::Operand(index) => {
                        let source = self.operand(phase, phase.operands[index]);
                        if units.is_multiple_of(CHUNK) {
                            own = Values { start: source.start.cast(), pitch: 4 * source.stride, ..own };
                        } else {
                            for row in 0..rows {
                                register.at(row, 0).copy_from_nonoverlapping(source.at(row, 0), units);
                            }
                        }
                    }
                    _ => compute::<V>(&phase.formula, at, self.values, own, [rows, units]),
                }
            }
            self.values.push(own);
        }
        // SAFETY: the values hold the block.
        unsafe { self.store(phase) };
    }
}
