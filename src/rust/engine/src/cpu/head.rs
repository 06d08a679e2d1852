//! The start of a formula that a kernel does in registers: a bias and a residual, then a clamp.

use super::Simd;
use super::epilogue::Epilogue;
use super::kernel::Context;
use super::tile::Rows;
use super::vector::Vector;
use crate::plan::Grid;
use crate::program::{Binary, Expr, Op, Step};
use crate::tensor::{Lane, coalesce};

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
pub struct Finish {
    pub addends: [Option<Rows>; 2],
    pub bounds: Option<(f32, f32)>,
    /// The step's output, if it is plain.
    pub destination: Option<Rows>,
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
    pub fn at(&self, context: &Context, row: usize, column: usize) -> Finish {
        let rows_of = |view: Option<Plain>| view.map(|view| view.rows_from(context, row, column));
        Finish {
            addends: self.head.addends.map(rows_of),
            bounds: self.head.bounds,
            destination: rows_of(self.output),
        }
    }
}

impl Finish {
    /// The head's values for `len` neighbouring sums in each of several rows.
    ///
    /// # Safety
    /// They are inside the grid, and the processor has `V`'s instructions.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
    pub unsafe fn apply<V: Vector, const N: usize>(
        &self,
        mut sums: [V; N],
        row: impl Fn(usize) -> usize,
        column: usize,
        len: usize,
    ) -> [V; N] {
        for addend in self.addends.iter().flatten() {
            for i in 0..N {
                sums[i] = sums[i].add(V::load(addend.at(row(i), column), len));
            }
        }
        if let Some((low, high)) = self.bounds {
            for i in 0..N {
                sums[i] = sums[i].at_least(V::splat(low)).at_most(V::splat(high));
            }
        }
        sums
    }
}

#[derive(Default)]
struct Head {
    addends: [Option<Plain>; 2],
    bounds: Option<(f32, f32)>,
}

impl Head {
    /// The head of a step's formula, and the rest of it.
    fn split(step: &Step, grid: &Grid) -> (Self, Expr) {
        let (mut head, mut rest) = (Self::default(), step.expr.clone());
        while let Some(result) = rest.code.iter().position(|instr| instr.op == Op::Result) {
            let mut users = Vec::new();
            for (at, instr) in rest.code.iter().enumerate() {
                instr.op.map_args(|arg| {
                    users.extend((arg == result).then_some(at));
                    arg
                });
            }
            let &[user] = &users[..] else { break };
            let Op::Binary(f, a, b) = rest.code[user].op else { break };
            let free_addend = head.addends.iter().position(Option::is_none).filter(|_| head.bounds.is_none());
            match (f, rest.code[a + b - result].op, free_addend, head.bounds) {
                (Binary::Add, Op::Operand(index), Some(free), _) => {
                    let Some(addend) = Plain::of(grid, step.inputs.len() + index) else { break };
                    head.addends[free] = Some(addend);
                }
                (Binary::Max, Op::Literal(low), _, None) if !low.is_nan() => {
                    head.bounds = Some((low.to_f64() as f32, f32::INFINITY));
                }
                (Binary::Min, Op::Literal(high), _, Some((low, f32::INFINITY))) if !high.is_nan() => {
                    head.bounds = Some((low, high.to_f64() as f32));
                }
                _ => break,
            }
            rest.code[user].op = Op::Result;
            rest = rest.finish(rest.code.len() - 1);
        }
        (head, rest)
    }
}
