//! Applies a step's formula to a kernel's results while they are in the cache, and stores them.
//!
//! There are three ways, which give the same values. [`Epilogue`] takes any formula, and is all that a new kernel
//! needs.
//!
//! | way | formulas | where the values are |
//! |---|---|---|
//! | `interpreter` | any | in the first-level cache, with a pass for each instruction |
//! | `post_ops` | one value through simple stages, to or from narrow elements | in registers, from a load to a store |
//! | `head` | a bias, a factor, a residual and a short activation, in that order | in the kernel's own registers |

mod access;
pub mod elementwise;
mod formula;
mod fusion;
mod gate;
pub mod head;
mod interpreter;
pub mod post_ops;
mod results;

use access::Access;
use formula::Formula;
use post_ops::{PostOps, Results};
pub use results::{close_rows, with_results};

use super::kernel::Context;
use super::simd::Simd;
use crate::plan::Grid;
use crate::program::{Expr, Step, Storage, View};

/// Loops take this many elements at a time, so blocks have room up to the next multiple.
pub const CHUNK: usize = 16;
/// Elements in a block. A few blocks fit in the first-level cache together.
pub const BLOCK: usize = 1024;
/// Work below this, counted in elements or multiply-adds of one lane, is not worth a task of its own.
const TASK_WORK: usize = 8 * 1024;

/// A rectangle of the grid.
#[derive(Clone, Copy)]
pub struct Rect {
    pub row: usize,
    pub rows: usize,
    pub column: usize,
    pub columns: usize,
}

impl Rect {
    pub fn len(self) -> usize {
        self.rows * self.columns
    }
}

pub struct Epilogue {
    pub grid: Grid,
    pub simd: Simd,
    formula: Formula,
    /// The number of the step's inputs, which come before its operands among the views.
    first_operand: usize,
    /// Of each view.
    accesses: Vec<Access>,
    /// A faster way for a formula that reads or writes narrow elements.
    post_ops: Option<PostOps>,
}

impl Epilogue {
    pub fn new(step: &Step, simd: Simd) -> Self {
        Self::with_formula(step, Grid::new(step), step.expr.clone(), simd)
    }

    /// For a kernel that does the first part of the step's formula itself.
    pub fn with_formula(step: &Step, grid: Grid, expr: Expr, simd: Simd) -> Self {
        let access = |(index, view): (usize, &View)| Access::new(&grid, index, view.storage());
        let accesses = step.views().enumerate().map(access).collect();
        let is_narrow =
            step.views().any(|view| view.storage() != Storage::Full) && grid.columns >= simd.lanes();
        let post_ops = if is_narrow { PostOps::whole(step, &grid, &expr, simd) } else { None };
        Self { grid, simd, formula: Formula::new(expr), first_operand: step.inputs.len(), accesses, post_ops }
    }

    /// Whether threads share out its columns rather than its rows. A product's do the same, so each thread mostly reads
    /// what it has written itself.
    pub fn is_wide(&self) -> bool {
        self.grid.columns > self.grid.rows
    }

    /// Up to `widest`, the width in whole chunks that gives each thread about the same columns.
    pub fn even_width(&self, widest: usize, threads: usize) -> usize {
        let across = self.grid.columns.div_ceil(widest);
        let across = if across > 1 { across.next_multiple_of(threads.min(across)) } else { 1 };
        self.grid.columns.div_ceil(across).next_multiple_of(CHUNK)
    }

    /// Calls `task` on all threads for rectangles that cover the grid, with room for a rectangle's results.
    /// A rectangle has at most `widest` columns and `largest` elements, each of which costs `work`.
    pub fn for_rects<T: bytemuck::Pod>(
        &self,
        context: &Context,
        widest: usize,
        largest: usize,
        work: usize,
        task: impl Fn(Rect, &mut [T]) + Sync,
    ) {
        let columns = self.grid.columns.min(widest);
        let rows = (largest / columns).clamp(1, self.grid.rows);
        let across = self.grid.columns.div_ceil(columns);
        let down = self.grid.rows.div_ceil(rows);
        let count = across * down;
        let together = (TASK_WORK / (rows * columns * work)).max(1);
        context.pool.run(count.div_ceil(together), &|first| {
            with_results(rows * columns, |results| {
                for index in first * together..count.min((first + 1) * together) {
                    let (row, column) = match self.is_wide() {
                        true => (index % down * rows, index / down * columns),
                        false => (index / across * rows, index % across * columns),
                    };
                    let rows = rows.min(self.grid.rows - row);
                    let columns = columns.min(self.grid.columns - column);
                    task(Rect { row, rows, column, columns }, results);
                }
            });
        });
    }

    /// `results` comes from [`with_results`] and holds the rectangle's, row after row. A map has none.
    /// No two calls that overlap in time may cover the same element.
    pub fn finish<T: bytemuck::Pod>(&self, context: &Context, rect: Rect, results: &[T]) {
        self.run_blocks(context, rect, std::ptr::from_ref(results).cast_mut(), true);
    }

    /// As `finish` for a formula of floats, whose values replace the results and are not stored.
    pub fn evaluate(&self, context: &Context, rect: Rect, results: &mut [f32]) {
        self.run_blocks(context, rect, results, false);
    }

    fn run_blocks<T>(&self, context: &Context, rect: Rect, results: *mut [T], stores: bool) {
        assert!(rect.row + rect.rows <= self.grid.rows && rect.column + rect.columns <= self.grid.columns);
        let result_bytes = self.formula.result_bytes;
        assert!(results.len() * size_of::<T>() >= (rect.len() + CHUNK) * result_bytes);
        // SAFETY: the rectangle and the results were checked above.
        unsafe {
            match &self.post_ops {
                Some(post_ops) if stores => {
                    let results = Results { start: results.cast(), pitch: rect.columns, offsets: None };
                    post_ops.run(context, rect, results);
                }
                _ => interpreter::run(self, context, rect, results.cast(), stores),
            }
        }
    }
}
