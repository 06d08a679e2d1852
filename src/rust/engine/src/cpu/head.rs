//! The start of a formula that a kernel does in registers: scales, a bias, a residual and an activation.

use super::Simd;
use super::epilogue::Epilogue;
use super::fusion::{Function, Fused};
use super::gate::Gate;
use super::kernel::Context;
use super::tile::Rows;
use super::vector::Vector;
use crate::plan::Grid;
use crate::program::{Binary, Expr, Instr, Op, Reg, Step};
use crate::tensor::{Lane, coalesce};

/// Of the step's operands, in a head.
const MOST_OPERANDS: usize = 3;

/// A view whose columns are adjacent and whose rows are evenly spaced.
#[derive(Clone, Copy)]
struct Plain {
    view: usize,
    offset: isize,
    stride: isize,
}

impl Plain {
    fn of(grid: &Grid, view: usize) -> Option<Self> {
        let mut rows = [grid.row_layouts[view].clone()];
        coalesce(&mut rows);
        let (offset, stride) = (rows[0].offset, rows[0].strides.first().copied().unwrap_or(0));
        (grid.column_strides[view] == 1 && rows[0].rank() <= 1).then_some(Self { view, offset, stride })
    }

    #[inline]
    fn rows_from(self, context: &Context, row: usize, column: usize) -> Rows {
        let all = Rows {
            start: context.pointer::<f32>(self.view).wrapping_offset(self.offset),
            stride: self.stride,
        };
        Rows { start: all.at(row, column), ..all }
    }
}

/// A step's formula as a head and the rest.
pub struct Ending {
    head: Head,
    pub rest: Epilogue,
    output: Option<Plain>,
    /// Whether the rest is nothing, so that sums go straight to a plain output.
    pub is_direct: bool,
}

/// What becomes of sums, whose rows and columns count from one element of the grid.
#[derive(Clone, Copy)]
pub struct Finish<'a> {
    head: &'a Head,
    operands: [Rows; MOST_OPERANDS],
    /// The step's output, if it is plain.
    pub destination: Option<Rows>,
}

/// Where the sums that are in registers belong. Registers past its rows hold nothing.
#[derive(Clone, Copy)]
pub struct Block {
    pub row: usize,
    pub rows: usize,
    /// Between its rows, in those of the grid.
    pub spacing: usize,
    pub column: usize,
    /// The lanes of the last vector of each row.
    pub last_len: usize,
}

impl Ending {
    /// Sums of integers have no head.
    pub fn new(step: &Step, simd: Simd) -> Self {
        let grid = Grid::new(step);
        let (head, rest) = match step.inputs[0].lane() {
            Lane::F32 => Head::split(step, &grid),
            _ => (Head::default(), step.expr.clone()),
        };
        let output =
            Plain::of(&grid, grid.column_strides.len() - 1).filter(|_| step.output.lane().size() == 4);
        let is_direct = output.is_some() && rest.code.len() == 1;
        Self { head, rest: Epilogue::with_formula(step, grid, rest, simd), output, is_direct }
    }

    #[inline]
    pub fn at(&self, context: &Context, row: usize, column: usize) -> Finish<'_> {
        let mut operands = Finish::NOTHING.operands;
        for (rows, operand) in operands.iter_mut().zip(&self.head.operands) {
            *rows = operand.rows_from(context, row, column);
        }
        let destination = self.output.map(|output| output.rows_from(context, row, column));
        Finish { head: &self.head, operands, destination }
    }
}

static NO_HEAD: Head = Head { stages: Vec::new(), operands: Vec::new(), residual: None };

#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
impl Finish<'_> {
    pub const NOTHING: Self = Self {
        head: &NO_HEAD,
        operands: [Rows { start: std::ptr::null_mut(), stride: 0 }; MOST_OPERANDS],
        destination: None,
    };

    #[inline(always)]
    pub fn below(self, rows: usize) -> Self {
        Self {
            operands: self.operands.map(|operand| operand.below(rows)),
            destination: self.destination.map(|destination| destination.below(rows)),
            ..self
        }
    }

    /// An operand that differs from row to row, and so is not in the cache.
    #[inline(always)]
    pub fn residual(&self) -> Option<Rows> {
        self.head.residual.map(|operand| self.operands[operand])
    }

    /// Replaces sums with the head's values.
    ///
    /// # Safety
    /// The block is inside the grid, and the processor has `V`'s instructions.
    #[inline(always)]
    pub unsafe fn apply<V: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        sums: &mut [[V; VECTORS]; ROWS],
        block: Block,
    ) {
        macro_rules! each {
            (|$sum:ident| $value:expr) => {
                for $sum in sums.as_flattened_mut() {
                    *$sum = $value;
                }
            };
        }
        for stage in &self.head.stages {
            match *stage {
                Stage::AddToAll(operand) => {
                    let addends = block.load_row::<V, VECTORS>(self.operands[operand], 0);
                    for row in 0..ROWS {
                        for vector in 0..VECTORS {
                            sums[row][vector] = sums[row][vector].add(addends[vector]);
                        }
                    }
                }
                Stage::Add(operand) => match block.whole::<V, ROWS>() {
                    Some(whole) => whole.combine::<V, ROWS, VECTORS, false>(sums, self.operands[operand]),
                    None => block.combine::<V, ROWS, VECTORS, false>(sums, self.operands[operand]),
                },
                Stage::Multiply(operand) => {
                    block.combine::<V, ROWS, VECTORS, true>(sums, self.operands[operand])
                }
                Stage::Scale(factor) => each!(|sum| sum.mul(V::splat(factor))),
                Stage::AtLeast(low) => each!(|sum| sum.at_least(V::splat(low))),
                Stage::AtMost(high) => each!(|sum| sum.at_most(V::splat(high))),
                Stage::Gate(gate) => {
                    for group in sums.as_flattened_mut().as_chunks_mut::<ROWS>().0 {
                        *group = gate.of(*group);
                    }
                }
            }
        }
    }
}

#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
impl Block {
    /// The same block with sizes that the compiler knows, if it fills its registers. That spares masks and tests.
    #[inline(always)]
    fn whole<V: Vector, const ROWS: usize>(self) -> Option<Self> {
        (self.rows == ROWS && self.last_len == V::LANES).then_some(Self {
            rows: ROWS,
            last_len: V::LANES,
            ..self
        })
    }

    #[inline(always)]
    fn len<V: Vector, const VECTORS: usize>(self, vector: usize) -> usize {
        if vector + 1 < VECTORS { V::LANES } else { self.last_len }
    }

    #[inline(always)]
    fn start(self, view: Rows, row: usize) -> *mut f32 {
        view.at(self.row + row * self.spacing, self.column)
    }

    #[inline(always)]
    unsafe fn load_row<V: Vector, const VECTORS: usize>(self, view: Rows, row: usize) -> [V; VECTORS] {
        let mut values = [V::splat(0.0); VECTORS];
        for vector in 0..VECTORS {
            values[vector] =
                V::load(self.start(view, row).add(vector * V::LANES), self.len::<V, VECTORS>(vector));
        }
        values
    }

    /// Adds the view's part to the values, or multiplies them by it.
    #[inline(always)]
    unsafe fn combine<V: Vector, const ROWS: usize, const VECTORS: usize, const MULTIPLIES: bool>(
        self,
        values: &mut [[V; VECTORS]; ROWS],
        view: Rows,
    ) {
        for row in 0..ROWS {
            let others = self.load_row::<V, VECTORS>(view, row.min(self.rows - 1));
            for vector in 0..VECTORS {
                let value = values[row][vector];
                values[row][vector] =
                    if MULTIPLIES { value.mul(others[vector]) } else { value.add(others[vector]) };
            }
        }
    }

    /// # Safety
    /// `view` has the block, and the processor has `V`'s instructions.
    #[inline(always)]
    pub unsafe fn store<V: Vector, const ROWS: usize, const VECTORS: usize>(
        self,
        values: &[[V; VECTORS]; ROWS],
        view: Rows,
    ) {
        match self.whole::<V, ROWS>() {
            Some(whole) => whole.store_rows(values, view),
            None => self.store_rows(values, view),
        }
    }

    #[inline(always)]
    unsafe fn store_rows<V: Vector, const ROWS: usize, const VECTORS: usize>(
        self,
        values: &[[V; VECTORS]; ROWS],
        view: Rows,
    ) {
        for row in 0..ROWS {
            if row < self.rows {
                for vector in 0..VECTORS {
                    let start = self.start(view, row).add(vector * V::LANES);
                    values[row][vector].store(start, self.len::<V, VECTORS>(vector));
                }
            }
        }
    }
}

#[derive(Default)]
struct Head {
    stages: Vec<Stage>,
    operands: Vec<Plain>,
    /// The last of the operands that differ from row to row.
    residual: Option<usize>,
}

/// Each `usize` counts the head's operands.
#[derive(Clone, Copy)]
enum Stage {
    /// The same row to all rows.
    AddToAll(usize),
    Add(usize),
    Multiply(usize),
    Scale(f32),
    AtLeast(f32),
    AtMost(f32),
    Gate(Gate),
}

impl Head {
    /// The head of a step's formula, and the rest of it.
    fn split(step: &Step, grid: &Grid) -> (Self, Expr) {
        let mut head = Self::default();
        let mut rest = step.expr.clone();
        let plain = |operand: usize| Plain::of(grid, step.inputs.len() + operand);
        while let Some(shorter) = head.take_stage(&rest, plain).or_else(|| head.take_gate(&rest)) {
            rest = shorter;
        }
        (head, rest)
    }

    /// Takes the one instruction that reads the result, and returns the formula that is left.
    fn take_stage(&mut self, formula: &Expr, plain: impl Fn(usize) -> Option<Plain>) -> Option<Expr> {
        let result = position_of_result(formula)?;
        let with_result = |(at, instr): (usize, &Instr)| match instr.op {
            Op::Binary(f, a, b) if a == result || b == result => {
                Some((at, f, formula.code[a + b - result].op))
            }
            _ => None,
        };
        let (at, f, other) = formula.code.iter().enumerate().find_map(with_result)?;
        let rest = starting_at(formula, at)?;
        let stage = match (f, other) {
            (Binary::Add | Binary::Mul, Op::Operand(index)) if self.operands.len() < MOST_OPERANDS => {
                self.stage_with(f, plain(index)?)
            }
            (Binary::Mul, Op::Literal(factor)) => Stage::Scale(factor.to_f64() as f32),
            (Binary::Max, Op::Literal(low)) if !low.is_nan() => Stage::AtLeast(low.to_f64() as f32),
            (Binary::Min, Op::Literal(high)) if !high.is_nan() => Stage::AtMost(high.to_f64() as f32),
            _ => return None,
        };
        self.stages.push(stage);
        Some(rest)
    }

    fn stage_with(&mut self, f: Binary, operand: Plain) -> Stage {
        let index = self.operands.len();
        self.operands.push(operand);
        if operand.stride != 0 {
            self.residual = Some(index);
        }
        match f {
            Binary::Add if operand.stride == 0 => Stage::AddToAll(index),
            Binary::Add => Stage::Add(index),
            _ => Stage::Multiply(index),
        }
    }

    /// The same for a gate of the result.
    fn take_gate(&mut self, formula: &Expr) -> Option<Expr> {
        let result = position_of_result(formula)?;
        let (gate, rest) =
            (0..formula.code.len()).rev().find_map(|at| match Fused::ending_at(formula, at)? {
                Fused { x, function: Function::Gate(gate) } if x == result => {
                    Some((gate, starting_at(formula, at)?))
                }
                _ => None,
            })?;
        self.stages.push(Stage::Gate(gate));
        Some(rest)
    }
}

fn position_of_result(formula: &Expr) -> Option<Reg> {
    formula.code.iter().position(|instr| instr.op == Op::Result)
}

/// The formula with instruction `at` as its result, unless it needs the earlier result too.
fn starting_at(formula: &Expr, at: Reg) -> Option<Expr> {
    const LOST: Op = Op::Operand(usize::MAX);
    let mut rest = formula.clone();
    rest.code[position_of_result(formula)?].op = LOST;
    rest.code[at].op = Op::Result;
    let rest = rest.finish(rest.code.len() - 1);
    rest.code.iter().all(|instr| instr.op != LOST).then_some(rest)
}
