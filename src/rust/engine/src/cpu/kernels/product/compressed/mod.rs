//! Products with weights of 4, 8 or 16 bits, which stay that narrow until they are in a register or the cache.
//!
//! A few rows are bound by memory, and use each weight as it is unpacked. More rows share a panel that is widened
//! to floats, in `gemm.rs`. Where the model allows it, any number of rows is rounded to int8 instead.

mod few_rows;
mod int8;
mod panels;
mod unpack;

use std::ops::Range;

pub use panels::Compressed;

use crate::cpu::epilogue::{Epilogue, Rect, with_results};
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::simd::strided::Rows;
use crate::cpu::simd::{Simd, Vector};

use crate::plan::Product;
use crate::program::Step;

/// The most rows that a routine takes at once.
const TILE_ROWS: usize = 4;
/// The bytes of weights that are worth a task.
const TASK_BYTES: usize = 24 << 10;

/// Whether a kernel that reads the panels as they are is faster than widening them.
pub fn suits(step: &Step, product: &Product, right: &Compressed, simd: Simd) -> bool {
    product.rows <= 2 * TILE_ROWS || int8::suits(step, product, right, simd)
}

pub fn kernel(step: &Step, product: Product, right: Compressed, simd: Simd) -> Box<dyn Kernel> {
    let uses_int8 = int8::suits(step, &product, &right, simd);
    let streamed = Streamed { product, right, epilogue: Epilogue::new(step, simd) };
    if uses_int8 { Box::new(int8::Int8Product(streamed)) } else { Box::new(few_rows::FewRows(streamed)) }
}

/// A product whose routines read the panels as they are.
struct Streamed {
    product: Product,
    right: Compressed,
    epilogue: Epilogue,
}

/// Up to `TILE_ROWS` rows times one panel.
#[derive(Clone)]
struct Part {
    rows: Range<usize>,
    panel: *const u8,
    columns: usize,
    output: Rows,
}

impl Streamed {
    fn left_row(&self, context: &Context, row: usize) -> *const f32 {
        context.pointer::<f32>(0).wrapping_offset(self.product.left_rows.offset_of(row))
    }

    /// Shares out the parts in tasks of at most `band` rows, and finishes their results.
    fn run(&self, context: &Context, band: usize, multiply: impl Fn(Part) + Sync) {
        let Product { rows, columns, .. } = self.product;
        let width = self.right.width;
        let panels = columns.div_ceil(width);
        let together = (TASK_BYTES / self.right.panel_bytes()).clamp(1, 8);
        let across = panels.div_ceil(together).next_multiple_of(context.pool.threads()).min(panels);
        context.pool.run(rows.div_ceil(band) * across, &|task| {
            let row = task / across * band;
            let own = task % across * panels / across..(task % across + 1) * panels / across;
            let column = own.start * width;
            let rect = Rect {
                row,
                rows: band.min(rows - row),
                column,
                columns: columns.min(own.end * width) - column,
            };
            with_results(rect.len(), |results: &mut [f32]| {
                let output = Rows::new(results.as_mut_ptr(), rect.columns);
                for panel in own {
                    for first in (0..rect.rows).step_by(TILE_ROWS) {
                        multiply(Part {
                            rows: row + first..row + rect.rows.min(first + TILE_ROWS),
                            panel: self.right.panel(panel),
                            columns: width.min(columns - panel * width),
                            output: Rows { start: output.at(first, panel * width - column), ..output },
                        });
                    }
                }
                self.epilogue.finish(context, rect, results);
            });
        });
    }
}

impl Part {
    /// Stores a row of sums, unless it is a spare one.
    ///
    /// # Safety
    /// The processor has `V`'s instructions, and the output has room for the part.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn store<V: Vector>(&self, row: usize, sums: unpack::Line<V>) {
        for vector in 0..unpack::vectors::<V>() {
            let column = vector * V::LANES;
            if row < self.rows.len() && column < self.columns {
                // SAFETY: passed on from the caller.
                unsafe {
                    sums[vector].store(self.output.at(row, column), V::LANES.min(self.columns - column))
                };
            }
        }
    }
}
