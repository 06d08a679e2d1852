//! The start of a formula that a kernel does in registers: a bias, a factor, a residual and a short activation.
//!
//! The order is fixed. With a loop over any stages, the compiler moves a tile's sums out of their registers.

use super::fusion::{Function, Fused};
use super::gate::Gate;
use super::{Epilogue, Rect};
use crate::cpu::kernel::Context;
use crate::cpu::simd::strided::Rows;
use crate::cpu::simd::{Simd, Vector, opaque};
use crate::plan::Grid;
use crate::program::{Binary, Expr, Instr, Op, Reg, Step};
use crate::tensor::{ComputeType, coalesce};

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
        let offset = rows[0].offset;
        let stride = rows[0].strides.first().copied().unwrap_or(0);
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
    /// The output again, if the rest is nothing, so that sums go straight there.
    direct: Option<Plain>,
}

/// An ending whose head is all of the formula.
pub struct DirectEnding {
    ending: Ending,
    output: Plain,
}

/// What becomes of sums, whose rows and columns count from one element of the grid.
#[derive(Clone, Copy)]
pub struct Finish<'a> {
    /// These two are the same for all rows.
    bias: Option<Rows>,
    factor: Option<Rows>,
    pub residual: Option<Rows>,
    activation: &'a Activation,
    /// The step's output, if it is plain.
    pub destination: Option<Rows>,
}

/// Where a kernel puts the values of a rectangle.
#[derive(Clone, Copy)]
pub struct Destination {
    /// For the head's values.
    pub output: Rows,
    /// For sums that are not yet whole. It may be the same memory.
    pub partial: Rows,
}

/// Where the sums that are in registers belong. Registers past its rows hold nothing.
#[derive(Clone, Copy)]
pub struct TilePlace {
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
        let (head, rest) = match step.inputs[0].compute_type() {
            ComputeType::F32 => Head::split(step, &grid),
            _ => (Head::default(), step.expr.clone()),
        };
        let output = Plain::of(&grid, grid.column_strides.len() - 1)
            .filter(|_| step.output.compute_type().size() == 4);
        let direct = output.filter(|_| rest.code.len() == 1);
        Self { head, rest: Epilogue::with_formula(step, grid, rest, simd), output, direct }
    }

    pub fn is_direct(&self) -> bool {
        self.direct.is_some()
    }

    /// Calls `compute`, which stores the head's values for `rect`, and then does the rest of the formula. `results`
    /// comes from `with_results`.
    #[inline(always)]
    pub fn run(
        &self,
        context: &Context,
        rect: Rect,
        results: &mut [f32],
        compute: impl FnOnce(Finish, Destination),
    ) {
        let finish = self.at(context, rect.row, rect.column);
        let partial = Rows::new(results.as_mut_ptr(), rect.columns);
        let direct = self.direct.and(finish.destination);
        compute(finish, Destination { output: direct.unwrap_or(partial), partial });
        if direct.is_none() {
            self.rest.finish(context, rect, results);
        }
    }

    #[inline]
    fn at(&self, context: &Context, row: usize, column: usize) -> Finish<'_> {
        let rows_of = |view: Option<Plain>| view.map(|view| view.rows_from(context, row, column));
        Finish {
            bias: rows_of(self.head.bias),
            factor: rows_of(self.head.factor),
            residual: rows_of(self.head.residual),
            activation: &self.head.activation,
            destination: rows_of(self.output),
        }
    }
}

impl DirectEnding {
    pub fn of(step: &Step, simd: Simd) -> Option<Self> {
        let ending = Ending::new(step, simd);
        Some(Self { output: ending.direct?, ending })
    }

    /// The head and the output, from a column of the grid's first row on.
    #[inline]
    pub fn at(&self, context: &Context, column: usize) -> (Finish<'_>, Rows) {
        (self.ending.at(context, 0, column), self.output.rows_from(context, 0, column))
    }
}

#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
impl Finish<'_> {
    pub const NOTHING: Self =
        Self { bias: None, factor: None, residual: None, activation: &Activation::None, destination: None };

    #[inline(always)]
    pub fn below(self, rows: usize) -> Self {
        let below = |view: Option<Rows>| view.map(|view| view.below(rows));
        Self { residual: below(self.residual), destination: below(self.destination), ..self }
    }

    /// Stores the head's values for a block of sums.
    ///
    /// # Safety
    /// The block is inside the grid and `output`, and the processor has `V`'s instructions.
    #[inline(always)]
    pub unsafe fn store<V: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        sums: [[V; VECTORS]; ROWS],
        place: TilePlace,
        output: Rows,
    ) {
        // The usual block fills its registers, and its own code then has no masks and no tests.
        if place.rows == ROWS && place.last_len == V::LANES {
            self.store_any(sums, TilePlace { rows: ROWS, last_len: V::LANES, ..place }, output);
        } else {
            self.store_any(sums, place, output);
        }
    }

    #[inline(always)]
    unsafe fn store_any<V: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        mut sums: [[V; VECTORS]; ROWS],
        place: TilePlace,
        output: Rows,
    ) {
        if let Some(bias) = self.bias {
            let bias: [V; VECTORS] = place.load_row(bias.at(0, place.column));
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    sums[row][vector] = sums[row][vector].add(bias[vector]);
                }
            }
        }
        if let Some(factor) = self.factor {
            let factor: [V; VECTORS] = place.load_row(factor.at(0, place.column));
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    sums[row][vector] = sums[row][vector].mul(factor[vector]);
                }
            }
        }
        if let Some(residual) = self.residual {
            let residual: [[V; VECTORS]; ROWS] = place.load(residual);
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    sums[row][vector] = sums[row][vector].add(residual[row][vector]);
                }
            }
        }
        self.activation.apply(sums.as_flattened_mut());
        place.store(&sums, output);
    }
}

#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
impl TilePlace {
    /// Its part of a view. Rows past the last repeat that.
    ///
    /// # Safety
    /// `view` has the block, and the processor has `V`'s instructions.
    #[inline(always)]
    pub unsafe fn load<V: Vector, const ROWS: usize, const VECTORS: usize>(
        self,
        view: Rows,
    ) -> [[V; VECTORS]; ROWS] {
        let mut values = [[V::splat(0.0); VECTORS]; ROWS];
        let mut start = view.at(self.row, self.column);
        for row in 0..ROWS {
            values[row] = self.load_row(start);
            if row + 1 < self.rows {
                start = self.next_row(view, start);
            }
        }
        values
    }

    /// # Safety
    /// As for `load`.
    #[inline(always)]
    pub unsafe fn store<V: Vector, const ROWS: usize, const VECTORS: usize>(
        self,
        values: &[[V; VECTORS]; ROWS],
        view: Rows,
    ) {
        let mut start = view.at(self.row, self.column);
        for row in 0..ROWS {
            if row < self.rows {
                for vector in 0..VECTORS {
                    values[row][vector].store(start.add(vector * V::LANES), self.len::<V, VECTORS>(vector));
                }
                start = self.next_row(view, start);
            }
        }
    }

    #[inline(always)]
    unsafe fn load_row<V: Vector, const VECTORS: usize>(self, start: *const f32) -> [V; VECTORS] {
        let mut values = [V::splat(0.0); VECTORS];
        for vector in 0..VECTORS {
            values[vector] = V::load(start.add(vector * V::LANES), self.len::<V, VECTORS>(vector));
        }
        values
    }

    /// One addition for each row. The compiler would else work out, and keep on the stack, an offset for each.
    #[inline(always)]
    fn next_row(self, view: Rows, start: *mut f32) -> *mut f32 {
        start.wrapping_offset(view.stride * self.spacing as isize).map_addr(opaque)
    }

    #[inline(always)]
    fn len<V: Vector, const VECTORS: usize>(self, vector: usize) -> usize {
        if vector + 1 < VECTORS { V::LANES } else { self.last_len }
    }
}

#[derive(Clone, Copy, Default)]
enum Activation {
    #[default]
    None,
    AtLeast(f32),
    Clamp(f32, f32),
    Short(Gate),
}

impl Activation {
    #[inline(always)]
    #[allow(unsafe_op_in_unsafe_fn)]
    unsafe fn apply<V: Vector>(&self, values: &mut [V]) {
        match *self {
            Self::None => {}
            Self::AtLeast(low) => {
                for x in values {
                    *x = x.at_least(V::splat(low));
                }
            }
            Self::Clamp(low, high) => {
                for x in values {
                    *x = x.at_least(V::splat(low)).at_most(V::splat(high));
                }
            }
            Self::Short(gate) => gate.apply_short(values),
        }
    }
}

#[derive(Default)]
struct Head {
    bias: Option<Plain>,
    factor: Option<Plain>,
    residual: Option<Plain>,
    activation: Activation,
}

impl Head {
    /// The head of a step's formula, and the rest of it.
    fn split(step: &Step, grid: &Grid) -> (Self, Expr) {
        let mut rest = Rest(step.expr.clone());
        let plain = |op| match op {
            Op::Operand(index) => Plain::of(grid, step.inputs.len() + index),
            _ => None,
        };
        let one_row = |op| plain(op).filter(|view| view.stride == 0);
        let head = Self {
            bias: rest.take(Binary::Add, one_row),
            factor: rest.take(Binary::Mul, one_row),
            residual: rest.take(Binary::Add, plain),
            activation: rest.take_activation(),
        };
        (head, rest.0)
    }
}

/// A formula whose first instructions are being taken away.
struct Rest(Expr);

impl Rest {
    /// Takes `f` of the result and another value, if nothing else reads the result and `accept` takes the value.
    fn take<T>(&mut self, f: Binary, accept: impl Fn(Op) -> Option<T>) -> Option<T> {
        let result = self.result()?;
        let with_result = |(at, instr): (usize, &Instr)| match instr.op {
            Op::Binary(found, a, b) if found == f && (a == result || b == result) => {
                Some((at, a + b - result))
            }
            _ => None,
        };
        let (at, other) = self.0.code.iter().enumerate().find_map(with_result)?;
        let accepted = accept(self.0.code[other].op)?;
        self.0 = self.0.after(at)?;
        Some(accepted)
    }

    fn take_activation(&mut self) -> Activation {
        let bound = |op| match op {
            Op::Literal(bound) if !bound.is_nan() => Some(bound.to_f64() as f32),
            _ => None,
        };
        let Some(low) = self.take(Binary::Max, bound) else {
            return self.take_short_gate().map_or(Activation::None, Activation::Short);
        };
        self.take(Binary::Min, bound).map_or(Activation::AtLeast(low), |high| Activation::Clamp(low, high))
    }

    fn take_short_gate(&mut self) -> Option<Gate> {
        let result = self.result()?;
        let ending_at = |at| match Fused::ending_at(&self.0, at)? {
            Fused { x, function: Function::Gate(gate) } if x == result && gate.is_short() => {
                Some((gate, self.0.after(at)?))
            }
            _ => None,
        };
        let (gate, rest) = (0..self.0.code.len()).rev().find_map(ending_at)?;
        self.0 = rest;
        Some(gate)
    }

    fn result(&self) -> Option<Reg> {
        self.0.code.iter().position(|instr| instr.op == Op::Result)
    }
}
