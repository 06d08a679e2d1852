//! Runs a step's formula over a block of results that is still in the cache, and stores the block.
//!
//! The formula is interpreted an instruction at a time, so dispatch costs once for each block.

use std::cell::RefCell;

use super::Simd;
use super::access::Access;
use super::chain::{Chain, Results};
use super::elementwise::{CHUNK, Values, compute, fused};
use super::fusion::Fused;
use super::kernel::Context;
use super::strided::{Strided, copy};
use super::vector::{Routine, Vector};
use crate::plan::Grid;
use crate::program::{Expr, Op, Step, Storage, View};
use crate::tensor::listed;

/// Elements in a block. A few blocks fit in the first-level cache together.
pub const BLOCK: usize = 1024;
/// Work below this, counted in elements or multiply-adds of one lane, is not worth a task of its own.
const TASK_WORK: usize = 8 * 1024;

/// A thread gives back a larger block for results.
const KEPT_BYTES: usize = 64 << 20;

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

/// Room for one chunk of the widest compute type, on a cache line.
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
        if chunks.len() < needed {
            *chunks = listed(needed, std::iter::repeat_n(Chunk::default(), needed));
        }
        // SAFETY: the chunks are initialised and aligned, have the room, and any bits are a valid `T`.
        let result = f(unsafe { std::slice::from_raw_parts_mut(chunks.as_mut_ptr().cast(), len + CHUNK) });
        if size_of_val(&chunks[..]) > KEPT_BYTES {
            *chunks = Vec::new();
        }
        result
    })
}

pub struct Epilogue {
    pub grid: Grid,
    pub simd: Simd,
    expr: Expr,
    /// The number of the step's inputs, which come before its operands among the views.
    first_operand: usize,
    /// For each instruction, its register, or its chunk of `literals`. One that a fusion makes needless has none.
    homes: Vec<Option<usize>>,
    fusions: Vec<Option<Fused>>,
    literals: Vec<Chunk>,
    /// Of each view.
    accesses: Vec<Access>,
    /// A faster way for a formula that reads or writes narrow elements.
    chain: Option<Chain>,
}

impl Epilogue {
    pub fn new(step: &Step, simd: Simd) -> Self {
        Self::with_formula(step, Grid::new(step), step.expr.clone(), simd)
    }

    /// For a kernel that does the first part of the step's formula itself.
    pub fn with_formula(step: &Step, grid: Grid, expr: Expr, simd: Simd) -> Self {
        let len = expr.code.len();
        let mut last_uses = vec![None; len];
        let mut fusions = vec![None; len];
        last_uses[len - 1] = Some(len - 1);
        for at in (0..len).rev() {
            if last_uses[at].is_some() {
                fusions[at] = Fused::ending_at(&expr, at);
                let op = fusions[at].map_or(expr.code[at].op, |fusion| Op::Convert(fusion.x));
                op.map_args(|arg| *last_uses[arg].get_or_insert(at));
            }
        }
        // For each register, the instruction after which it is free again.
        let mut busy_until = Vec::<usize>::new();
        let mut literals = Vec::new();
        let mut home = |at: usize| {
            let last_use = last_uses[at]?;
            if let Op::Literal(value) = expr.code[at].op {
                let mut chunk = Chunk::default();
                (0..CHUNK).for_each(|i| {
                    expr.code[at].compute_type.write(bytemuck::cast_slice_mut(&mut chunk.0), i, value)
                });
                literals.push(chunk);
                return Some(literals.len() - 1);
            }
            let register = busy_until.iter().position(|&until| until < at).unwrap_or(busy_until.len());
            busy_until.resize(busy_until.len().max(register + 1), 0);
            busy_until[register] = last_use;
            Some(register)
        };
        let homes = (0..expr.code.len()).map(&mut home).collect();
        let access = |(index, view): (usize, &View)| Access::new(&grid, index, view.storage());
        let accesses = step.views().enumerate().map(access).collect();
        let is_narrow =
            step.views().any(|view| view.storage() != Storage::Full) && grid.columns >= simd.lanes();
        let chain = is_narrow.then(|| Chain::whole(step, &grid, &expr, simd)).flatten();
        Self { grid, accesses, chain, simd, expr, first_operand: step.inputs.len(), homes, fusions, literals }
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
                    task(Region { row, rows, column, columns }, results);
                }
            });
        });
    }

    /// `results` comes from [`with_results`] and holds the region's, row after row. A map has none.
    /// No two calls that overlap in time may cover the same element.
    pub fn finish<T: bytemuck::Pod>(&self, context: &Context, region: Region, results: &[T]) {
        self.run_blocks(context, region, std::ptr::from_ref(results).cast_mut(), true);
    }

    /// As `finish` for a formula of floats, whose values replace the results and are not stored.
    pub fn evaluate(&self, context: &Context, region: Region, results: &mut [f32]) {
        self.run_blocks(context, region, results, false);
    }

    fn run_blocks<T>(&self, context: &Context, region: Region, results: *mut [T], stores: bool) {
        assert!(
            region.row + region.rows <= self.grid.rows && region.column + region.columns <= self.grid.columns
        );
        let size = self.expr.result_type().map_or(0, |result| result.size());
        assert!(results.len() * size_of::<T>() >= (region.len() + CHUNK) * size);
        if let Some(chain) = self.chain.as_ref().filter(|_| stores) {
            let results = Results { start: results.cast(), pitch: region.columns, offsets: None };
            // SAFETY: the region and the results were checked above.
            return unsafe { chain.run(context, region, results) };
        }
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
                    let results = results.cast::<u8>().wrapping_add((row * region.columns + column) * size);
                    let pass = Pass {
                        epilogue: self,
                        context,
                        block,
                        results,
                        stores,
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
    results: *mut u8,
    stores: bool,
    registers: *mut Chunk,
    values: &'a mut Vec<Values>,
}

impl Routine for Pass<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Epilogue { expr, homes, fusions, literals, first_operand, accesses, .. } = self.epilogue;
        let last = expr.code.len() - 1;
        let block = self.block;
        // Rows of whole chunks can be used where they lie. Any others are gathered into one long row.
        let size =
            if block.columns.is_multiple_of(CHUNK) { [block.rows, block.columns] } else { [1, block.len()] };
        let mut is_stored = false;
        self.values.clear();
        for (at, instr) in expr.code.iter().enumerate() {
            let home = homes[at].unwrap_or(0);
            let bytes = instr.compute_type.size();
            let dense = |start: *mut u8| Values { start, pitch: (size[1] * bytes) as isize, advances: !0 };
            let number = |start: *mut u8| Values { start, pitch: 0, advances: 0 };
            let mut own = dense(self.registers.wrapping_add(home * (BLOCK / CHUNK + 1)).cast());
            // SAFETY: a register has room for a block, and `in_place` gives only whole chunks.
            unsafe {
                match instr.op {
                    _ if homes[at].is_none() => {}
                    Op::Result => own = dense(self.results),
                    Op::Literal(_) => own = number(literals[home].0.as_ptr().cast_mut().cast()),
                    Op::Operand(index) => {
                        let view = first_operand + index;
                        match accesses[view].even(block).filter(|_| accesses[view].storage == Storage::Full) {
                            Some((offset, 0)) if bytes == 4 && accesses[view].column_stride == 0 => {
                                let value = *self.context.pointer::<u32>(view).offset(offset);
                                own.start.cast::<[u32; CHUNK]>().write([value; CHUNK]);
                                own = number(own.start);
                            }
                            Some((offset, stride))
                                if bytes == 4
                                    && accesses[view].column_stride == 0
                                    && size[0] > 1
                                    && at < last =>
                            {
                                own = self.number_for_each_row(view, offset, stride, own.start);
                            }
                            _ => match self.in_place(view, bytes, size) {
                                Some(source) => own = source,
                                None => {
                                    self.transfer(view, bytes, Strided::dense(own.start, block.columns), true)
                                }
                            },
                        }
                    }
                    _ => {
                        let mut own_size = size;
                        if at < last {
                            // What is the same for all rows, or for all columns, is worked out once.
                            let mut pitch = 0;
                            let mut advances = 0;
                            fusions[at].map_or(instr.op, |fusion| Op::Convert(fusion.x)).map_args(|arg| {
                                (pitch, advances) =
                                    (pitch | self.values[arg].pitch, advances | self.values[arg].advances);
                                arg
                            });
                            if pitch == 0 {
                                (own.pitch, own.advances, own_size) =
                                    (0, advances, [1, if advances == 0 { CHUNK } else { size[1] }]);
                            }
                        } else if let Some(place) = self.place_of_last(bytes, size) {
                            (own, is_stored) = (place, true);
                        }
                        // Even a number is written to each lane of its chunk.
                        let out = Values { advances: !0, ..own };
                        match fusions[at] {
                            Some(fusion) => fused(self.epilogue.simd, fusion, self.values, out, own_size),
                            None => compute::<V>(expr, at, self.values, out, own_size),
                        }
                    }
                }
            }
            self.values.push(own);
        }
        if !is_stored {
            // SAFETY: the last value holds the block.
            unsafe { self.store(self.values[last], size) };
        }
    }
}

impl Pass<'_> {
    /// The block in a view's own memory, if it has rows of `size` there that are made of whole chunks.
    #[inline(always)]
    fn in_place(&self, view: usize, bytes: usize, size: [usize; 2]) -> Option<Values> {
        let access = &self.epilogue.accesses[view];
        let Region { rows, columns, .. } = self.block;
        let (offset, stride) = access.even(self.block).filter(|_| access.storage == Storage::Full)?;
        let has_rows = rows == size[0] || stride == columns as isize;
        (access.column_stride == 1 && has_rows && size[1].is_multiple_of(CHUNK)).then(|| Values {
            start: self.context.pointer::<u8>(view).wrapping_offset(offset * bytes as isize),
            pitch: stride * bytes as isize,
            advances: !0,
        })
    }

    /// Fills a chunk of a register for each row of an operand that is the same for all columns.
    #[inline(always)]
    unsafe fn number_for_each_row(
        &self,
        view: usize,
        offset: isize,
        stride: isize,
        register: *mut u8,
    ) -> Values {
        for row in 0..self.block.rows {
            // SAFETY: the view has an element for each row, and a register has a chunk for each of a block's.
            unsafe {
                let value = *self.context.pointer::<u32>(view).offset(offset + row as isize * stride);
                register.cast::<[u32; CHUNK]>().add(row).write([value; CHUNK]);
            }
        }
        Values { start: register, pitch: size_of::<[u32; CHUNK]>() as isize, advances: 0 }
    }

    #[inline(always)]
    fn place_of_last(&self, bytes: usize, size: [usize; 2]) -> Option<Values> {
        if self.stores {
            return self.in_place(self.epilogue.accesses.len() - 1, bytes, size);
        }
        size[1].is_multiple_of(CHUNK).then_some(Values {
            start: self.results,
            pitch: (size[1] * bytes) as isize,
            advances: !0,
        })
    }

    /// For a last value that was not computed in its place.
    #[inline(always)]
    unsafe fn store(&self, value: Values, size: [usize; 2]) {
        let Epilogue { expr, grid, .. } = self.epilogue;
        let bytes = expr.code[expr.code.len() - 1].compute_type.size();
        let Region { rows, columns, .. } = self.block;
        let row_stride = match value.advances != 0 {
            true if rows == size[0] => value.pitch / bytes as isize,
            true => columns as isize,
            false => 0,
        };
        let near = Strided { start: value.start, row_stride, column_stride: (value.advances & 1) as isize };
        // SAFETY: the caller vouches for the value, and the results and the output hold the block.
        unsafe {
            if self.stores {
                self.transfer(grid.column_strides.len() - 1, bytes, near, false);
            } else if value.start != self.results {
                copy(near.cast::<u32>(), Strided::dense(self.results.cast(), columns), rows, columns);
            }
        }
    }

    /// Loads the block from a view into `near`, whose strides count elements of `bytes`, or stores it from there.
    #[inline(always)]
    unsafe fn transfer(&self, view: usize, bytes: usize, near: Strided<u8>, loads: bool) {
        let access = &self.epilogue.accesses[view];
        let grid = &self.epilogue.grid;
        let far = self.context.pointer::<u8>(view);
        // SAFETY: `bytes` is the size of the view's compute type, and the caller vouches for `near`.
        unsafe {
            match bytes {
                _ if access.storage != Storage::Full => {
                    access.convert(self.epilogue.simd, grid, self.block, far, near.cast(), loads)
                }
                4 => access.transfer::<u32>(grid, self.block, far.cast(), near.cast(), loads),
                _ => access.transfer::<u64>(grid, self.block, far.cast(), near.cast(), loads),
            }
        }
    }
}
