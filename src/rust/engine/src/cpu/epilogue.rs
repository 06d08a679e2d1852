//! Runs a step's formula over a block of results that is still in the cache, and stores the block.
//!
//! The formula is interpreted an instruction at a time, so dispatch costs once for each block.

use std::cell::RefCell;

use super::Simd;
use super::elementwise::{CHUNK, Values, compute};
use super::kernel::Context;
use super::strided::{Strided, copy};
use super::vector::{Routine, Vector};
use crate::plan::Grid;
use crate::program::{Expr, Op, Step};

/// Elements in a block. A few blocks fit in the first-level cache together.
pub const BLOCK: usize = 1024;
/// Work below this, counted in elements or multiply-adds of one lane, is not worth a task of its own.
const TASK_WORK: usize = 16 * 1024;

/// A rectangle of the grid.
#[derive(Clone, Copy)]
pub struct Region {
    pub row: usize,
    pub rows: usize,
    pub column: usize,
    pub columns: usize,
}

impl Region {
    pub fn len(self) -> usize {
        self.rows * self.columns
    }
}

/// Room for one chunk of the widest lane, on a cache line.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Chunk([u64; CHUNK]);

thread_local! {
    static REGISTERS: RefCell<(Vec<Chunk>, Vec<Values>)> = RefCell::default();
    static RESULTS: RefCell<Vec<Chunk>> = RefCell::default();
}

/// Calls `f` with this thread's block for results, which has room for `len` elements and a chunk more.
pub fn with_results<T: bytemuck::Pod, R>(len: usize, f: impl FnOnce(&mut [T]) -> R) -> R {
    RESULTS.with_borrow_mut(|chunks| {
        let needed = ((len + CHUNK) * size_of::<T>()).div_ceil(size_of::<Chunk>());
        chunks.resize(needed.max(chunks.len()), Chunk::default());
        // SAFETY: the chunks are initialised and aligned, have the room, and any bits are a valid `T`.
        f(unsafe { std::slice::from_raw_parts_mut(chunks.as_mut_ptr().cast(), len + CHUNK) })
    })
}

pub struct Epilogue {
    pub grid: Grid,
    pub simd: Simd,
    expr: Expr,
    /// The number of the step's inputs, which come before its operands among the views.
    first_operand: usize,
    /// For each instruction, its register, or its chunk of `literals`.
    homes: Vec<usize>,
    literals: Vec<Chunk>,
}

impl Epilogue {
    pub fn new(step: &Step, simd: Simd) -> Self {
        Self::with_formula(step, step.expr.clone(), simd)
    }

    /// For a kernel that does the first part of the step's formula itself.
    pub fn with_formula(step: &Step, expr: Expr, simd: Simd) -> Self {
        let mut last_uses: Vec<usize> = (0..expr.code.len()).collect();
        for (at, instr) in expr.code.iter().enumerate() {
            instr.op.map_args(|arg| std::mem::replace(&mut last_uses[arg], at));
        }
        // For each register, the instruction after which it is free again.
        let (mut busy_until, mut literals) = (Vec::<usize>::new(), Vec::new());
        let mut home = |at: usize| {
            if let Op::Literal(value) = expr.code[at].op {
                let mut chunk = Chunk::default();
                (0..CHUNK)
                    .for_each(|i| expr.code[at].lane.write(bytemuck::cast_slice_mut(&mut chunk.0), i, value));
                literals.push(chunk);
                return literals.len() - 1;
            }
            let register = busy_until.iter().position(|&until| until < at).unwrap_or(busy_until.len());
            busy_until.resize(busy_until.len().max(register + 1), 0);
            busy_until[register] = last_uses[at];
            register
        };
        let homes = (0..expr.code.len()).map(&mut home).collect();
        Self { grid: Grid::new(step), simd, expr, first_operand: step.inputs.len(), homes, literals }
    }

    /// Calls `task` on all threads for regions that cover the grid, with room for a region's results.
    /// A region has at most `widest` columns and `largest` elements, each of which costs `work`.
    pub fn for_regions<T: bytemuck::Pod>(
        &self,
        context: &Context,
        widest: usize,
        largest: usize,
        work: usize,
        task: impl Fn(Region, &mut [T]) + Sync,
    ) {
        let columns = self.grid.columns.min(widest);
        let rows = (largest / columns).clamp(1, self.grid.rows);
        let across = self.grid.columns.div_ceil(columns);
        let count = across * self.grid.rows.div_ceil(rows);
        let together = (TASK_WORK / (rows * columns * work)).max(1);
        context.pool.run(count.div_ceil(together), &|first| {
            with_results(rows * columns, |results| {
                for index in first * together..count.min((first + 1) * together) {
                    let (row, column) = (index / across * rows, index % across * columns);
                    let (rows, columns) =
                        (rows.min(self.grid.rows - row), columns.min(self.grid.columns - column));
                    task(Region { row, rows, column, columns }, results);
                }
            });
        });
    }

    /// `results` comes from [`with_results`] and holds the region's, row after row. A map has none.
    /// No two calls in one run may cover the same element.
    pub fn finish<T: bytemuck::Pod>(&self, context: &Context, region: Region, results: &[T]) {
        assert!(
            region.row + region.rows <= self.grid.rows && region.column + region.columns <= self.grid.columns
        );
        let size = self.expr.result_lane().map_or(0, |lane| lane.size());
        assert!(size_of_val(results) >= (region.len() + CHUNK) * size);
        let (rows, columns) = ((BLOCK / region.columns).max(1), region.columns.min(BLOCK));
        REGISTERS.with_borrow_mut(|(registers, values)| {
            // The extra chunk keeps registers out of each other's cache sets.
            registers.resize(registers.len().max(self.homes.len() * (BLOCK / CHUNK + 1)), Chunk::default());
            for row in (0..region.rows).step_by(rows) {
                for column in (0..region.columns).step_by(columns) {
                    let block = Region {
                        row: region.row + row,
                        rows: rows.min(region.rows - row),
                        column: region.column + column,
                        columns: columns.min(region.columns - column),
                    };
                    let results =
                        results.as_ptr().cast::<u8>().wrapping_add((row * region.columns + column) * size);
                    let pass = Pass {
                        epilogue: self,
                        context,
                        block,
                        results,
                        registers: registers.as_mut_ptr(),
                        values,
                    };
                    // SAFETY: the block is inside the grid, and the results and registers were sized above.
                    unsafe { self.simd.run(pass) };
                }
            }
        });
    }
}

/// The formula, run over one block.
struct Pass<'a> {
    epilogue: &'a Epilogue,
    context: &'a Context<'a>,
    block: Region,
    results: *const u8,
    registers: *mut Chunk,
    values: &'a mut Vec<Values>,
}

impl Routine for Pass<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Epilogue { expr, homes, literals, grid, first_operand, .. } = self.epilogue;
        let (last, output) = (expr.code.len() - 1, grid.column_strides.len() - 1);
        let mut target = None;
        self.values.clear();
        for (at, instr) in expr.code.iter().enumerate() {
            let mut start = self.registers.wrapping_add(homes[at] * (BLOCK / CHUNK + 1)).cast::<u8>();
            // SAFETY: a register has room for a block, and `in_place` gives only whole chunks.
            unsafe {
                match instr.op {
                    Op::Result => start = self.results.cast_mut(),
                    Op::Literal(_) => start = literals[homes[at]].0.as_ptr().cast_mut().cast(),
                    Op::Operand(index) => match self.in_place(first_operand + index, instr.lane.size()) {
                        Some(source) => start = source,
                        None => self.transfer(first_operand + index, instr.lane.size(), start, true, true),
                    },
                    _ => {
                        target = self.in_place(output, instr.lane.size()).filter(|_| at == last);
                        start = target.unwrap_or(start);
                        compute::<V>(expr, at, self.values, start, self.block.len());
                    }
                }
            }
            self.values.push(Values { start, advances: !matches!(instr.op, Op::Literal(_)) });
        }
        if target.is_none() {
            let Values { start, advances } = self.values[last];
            // SAFETY: the last value holds the block.
            unsafe { self.transfer(output, expr.code[last].lane.size(), start, advances, false) };
        }
    }
}

impl Pass<'_> {
    /// The block in a view's own memory, if it is dense there and made of whole chunks.
    #[inline(always)]
    fn in_place(&self, view: usize, size: usize) -> Option<*mut u8> {
        let (grid, Region { row, rows, column, columns }) = (&self.epilogue.grid, self.block);
        let joins_rows =
            rows == 1 || (grid.row_stride(view) == columns as isize && self.run_from(row) >= rows);
        let is_dense = grid.column_strides[view] == 1 && joins_rows && self.block.len().is_multiple_of(CHUNK);
        is_dense.then(|| {
            self.context.pointer::<u8>(view).wrapping_offset(grid.offset(view, row, column) * size as isize)
        })
    }

    /// The number of rows from `row` on that are evenly spaced in every view.
    #[inline(always)]
    fn run_from(&self, row: usize) -> usize {
        let shape = &self.epilogue.grid.row_layouts[0].shape;
        let run = shape[shape.len() - 1];
        run - if row < run { row } else { row % run }
    }

    /// Loads the block from a view into `dense`, or stores it from there.
    #[inline(always)]
    unsafe fn transfer(&self, view: usize, size: usize, dense: *mut u8, advances: bool, loads: bool) {
        // SAFETY: `size` is that of the view's lane, and the caller vouches for `dense`.
        unsafe {
            match size {
                4 => self.transfer_as::<u32>(view, dense.cast(), advances, loads),
                _ => self.transfer_as::<u64>(view, dense.cast(), advances, loads),
            }
        }
    }

    #[inline(always)]
    unsafe fn transfer_as<T: Copy>(&self, view: usize, dense: *mut T, advances: bool, loads: bool) {
        let (grid, block) = (&self.epilogue.grid, self.block);
        let mut done = 0;
        while done < block.rows {
            let rows = self.run_from(block.row + done).min(block.rows - done);
            let start = self.context.pointer::<T>(view).wrapping_offset(grid.offset(
                view,
                block.row + done,
                block.column,
            ));
            let far = Strided {
                start,
                row_stride: grid.row_stride(view),
                column_stride: grid.column_strides[view],
            };
            let near = match advances {
                true => Strided::dense(dense.wrapping_add(done * block.columns), block.columns),
                false => Strided { start: dense, row_stride: 0, column_stride: 0 },
            };
            let (from, to) = if loads { (far, near) } else { (near, far) };
            // SAFETY: the rows are within one run of the grid, and so inside the view.
            unsafe { copy(from, to, rows, block.columns) };
            done += rows;
        }
    }
}
