//! Runs any formula over a block, an instruction at a time, so that dispatch costs once for each block.

use std::cell::RefCell;

use super::elementwise::{Values, compute, fused};
use super::formula::Formula;
use super::results::Chunk;
use super::{BLOCK, CHUNK, Epilogue, Rect};
use crate::cpu::kernel::Context;
use crate::cpu::simd::strided::{Strided, copy};
use crate::cpu::simd::{Routine, Vector};
use crate::program::{Op, Reg, Storage};

/// A register holds a block. The extra chunk keeps registers out of each other's cache sets.
const REGISTER_CHUNKS: usize = BLOCK / CHUNK + 1;

thread_local! {
    static REGISTERS: RefCell<(Vec<Chunk>, Vec<Values>)> = RefCell::default();
}

/// Runs the formula over each block of `rect`. Unless it `stores` the values in the output, they replace the results.
///
/// # Safety
/// `rect` is inside the grid, and `results` holds its results and a chunk more.
pub unsafe fn run(epilogue: &Epilogue, context: &Context, rect: Rect, results: *mut u8, stores: bool) {
    let Formula { homes, result_bytes, .. } = &epilogue.formula;
    let rows = (BLOCK / rect.columns).max(1);
    let columns = rect.columns.min(BLOCK);
    REGISTERS.with_borrow_mut(|(registers, values)| {
        registers.resize(registers.len().max(homes.len() * REGISTER_CHUNKS), Chunk::default());
        let registers = registers.as_mut_ptr();
        for row in (0..rect.rows).step_by(rows) {
            for column in (0..rect.columns).step_by(columns) {
                let block = Rect {
                    row: rect.row + row,
                    rows: rows.min(rect.rows - row),
                    column: rect.column + column,
                    columns: columns.min(rect.columns - column),
                };
                let results = results.wrapping_add((row * rect.columns + column) * result_bytes);
                let pass = Pass { epilogue, context, block, results, stores, registers, values };
                // SAFETY: the block is inside `rect`, and the registers were sized above.
                unsafe { epilogue.simd.run(pass) };
            }
        }
    });
}

/// The formula, run over one block.
struct Pass<'a> {
    epilogue: &'a Epilogue,
    context: &'a Context<'a>,
    block: Rect,
    results: *mut u8,
    stores: bool,
    registers: *mut Chunk,
    /// Where the value of each instruction so far is.
    values: &'a mut Vec<Values>,
}

impl Routine for Pass<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Formula { expr, homes, literals, .. } = &self.epilogue.formula;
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
            let register =
                Values::dense(self.registers.wrapping_add(home * REGISTER_CHUNKS).cast(), size[1] * bytes);
            let value = match instr.op {
                _ if homes[at].is_none() => register,
                Op::Result => Values { start: self.results, ..register },
                Op::Literal(_) => Values::number(literals[home].0.as_ptr().cast_mut().cast()),
                // SAFETY: a register has room for a block.
                Op::Operand(index) => unsafe { self.load(index, bytes, size, register, at == last) },
                _ => {
                    let (out, out_size) = if at < last {
                        self.without_repeats(at, register, size)
                    } else {
                        let place = self.place_of_last(bytes, size);
                        is_stored = place.is_some();
                        (place.unwrap_or(register), size)
                    };
                    // SAFETY: a register has room for a block, and `in_place` gives only whole chunks.
                    unsafe { self.compute::<V>(at, out, out_size) };
                    out
                }
            };
            self.values.push(value);
        }
        if !is_stored {
            // SAFETY: the last value holds the block.
            unsafe { self.store(self.values[last], size) };
        }
    }
}

impl Pass<'_> {
    /// Where the block of an operand is: in the operand's own memory if it can be used there, and else in `register`.
    #[inline(always)]
    unsafe fn load(
        &self,
        operand: usize,
        bytes: usize,
        size: [usize; 2],
        register: Values,
        is_last: bool,
    ) -> Values {
        let view = self.epilogue.first_operand + operand;
        let access = &self.epilogue.accesses[view];
        let has_number_a_row = access.storage == Storage::Full && bytes == 4 && access.column_stride == 0;
        // SAFETY: the view has the block, and the caller vouches for the register.
        unsafe {
            if has_number_a_row && let Some((offset, stride)) = access.even(self.block) {
                if stride == 0 {
                    let value = *self.context.pointer::<u32>(view).offset(offset);
                    register.start.cast::<[u32; CHUNK]>().write([value; CHUNK]);
                    return Values::number(register.start);
                }
                if size[0] > 1 && !is_last {
                    return self.number_for_each_row(view, offset, stride, register.start);
                }
            }
            if let Some(source) = self.in_place(view, bytes, size) {
                return source;
            }
            self.transfer(view, bytes, Strided::dense(register.start, self.block.columns), true);
        }
        register
    }

    /// The form and the size of an instruction's value. What is the same for all rows, or for all elements, is worked
    /// out once.
    #[inline(always)]
    fn without_repeats(&self, at: Reg, register: Values, size: [usize; 2]) -> (Values, [usize; 2]) {
        let mut pitch = 0;
        let mut advances = 0;
        self.epilogue.formula.for_each_argument(at, |arg| {
            pitch |= self.values[arg].pitch;
            advances |= self.values[arg].advances;
        });
        if pitch != 0 {
            return (register, size);
        }
        let columns = if advances == 0 { CHUNK } else { size[1] };
        (Values { start: register.start, pitch, advances }, [1, columns])
    }

    #[inline(always)]
    unsafe fn compute<V: Vector>(&self, at: Reg, out: Values, size: [usize; 2]) {
        let Formula { expr, fusions, .. } = &self.epilogue.formula;
        // Even a number is written to each lane of its chunk.
        let out = Values { advances: !0, ..out };
        // SAFETY: passed on from the caller.
        unsafe {
            match fusions[at] {
                Some(fusion) => fused(self.epilogue.simd, fusion, self.values, out, size),
                None => compute::<V>(expr, at, self.values, out, size),
            }
        }
    }

    /// The block in a view's own memory, if it has rows of `size` there that are made of whole chunks.
    #[inline(always)]
    fn in_place(&self, view: usize, bytes: usize, size: [usize; 2]) -> Option<Values> {
        let access = &self.epilogue.accesses[view];
        let Rect { rows, columns, .. } = self.block;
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
        let Epilogue { formula: Formula { expr, .. }, grid, .. } = self.epilogue;
        let bytes = expr.code[expr.code.len() - 1].compute_type.size();
        let Rect { rows, columns, .. } = self.block;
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
