//! The start of a formula that a tile does in registers: a bias and a residual, then a clamp.

use super::kernel::Context;
use super::tile::Rows;
use crate::plan::Grid;
use crate::program::{Binary, Expr, Op, Step};

/// A view whose columns are adjacent and whose rows are evenly spaced.
#[derive(Clone, Copy)]
pub struct Plain {
    view: usize,
    offset: isize,
    stride: isize,
}

impl Plain {
    pub fn of(grid: &Grid, view: usize) -> Option<Self> {
        let mut rows = [grid.row_layouts[view].clone()];
        crate::tensor::coalesce(&mut rows);
        let (offset, stride) = (rows[0].offset, rows[0].strides.first().copied().unwrap_or(0));
        (grid.column_strides[view] == 1 && rows[0].rank() <= 1).then_some(Self { view, offset, stride })
    }

    #[inline]
    pub fn rows_from(self, context: &Context, row: usize, column: usize) -> Rows {
        let all = Rows {
            start: context.pointer::<f32>(self.view).wrapping_offset(self.offset),
            stride: self.stride,
        };
        Rows { start: all.at(row, column), ..all }
    }
}

#[derive(Default)]
pub struct Head {
    pub addends: [Option<Plain>; 2],
    pub bounds: Option<(f32, f32)>,
}

impl Head {
    /// The head of a step's formula, and the rest of it.
    pub fn split(step: &Step, grid: &Grid) -> (Self, Expr) {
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
