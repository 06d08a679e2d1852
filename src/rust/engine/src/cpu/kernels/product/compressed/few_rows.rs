//! A few rows of floats times narrow weights, which go from memory straight into the sums.

use super::panels::Compressed;
use super::unpack::{Line, Sink, unpack, vectors};
use super::{Part, Streamed, TILE_ROWS};
use crate::Result;
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::simd::{Routine, Vector};

pub struct FewRows(pub(super) Streamed);

impl Kernel for FewRows {
    fn held_view(&self) -> Option<usize> {
        Some(1)
    }

    fn run(&self, context: &Context) -> Result<()> {
        let Streamed { product, right, epilogue } = &self.0;
        self.0.run(context, product.rows, |part| {
            let row =
                |index: usize| self.0.left_row(context, (part.rows.start + index).min(part.rows.end - 1));
            let left = Left { rows: std::array::from_fn(row), step: product.left_step };
            // SAFETY: the left view has these rows, and the part is within the panels and the results.
            unsafe {
                match part.rows.len() {
                    1 => epilogue.simd.run(Dot::<1>(left, right, part)),
                    2 => epilogue.simd.run(Dot::<2>(left, right, part)),
                    _ => epilogue.simd.run(Dot::<TILE_ROWS>(left, right, part)),
                }
            }
        });
        Ok(())
    }
}

/// Spare rows repeat the last.
struct Left {
    rows: [*const f32; TILE_ROWS],
    step: isize,
}

struct Dot<'a, const ROWS: usize>(Left, &'a Compressed, Part);

/// With fewer rows than lines of sums, the lines take turns, so that no sum waits for the one before it.
struct Sums<V, const ROWS: usize> {
    left: Left,
    lines: [Line<V>; TILE_ROWS],
}

#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
impl<V: Vector, const ROWS: usize> Sink<V> for Sums<V, ROWS> {
    #[inline(always)]
    unsafe fn take(&mut self, index: usize, turn: usize, weights: Line<V>) {
        for row in 0..ROWS {
            let value = V::splat(*self.left.rows[row].offset(index as isize * self.left.step));
            let line = &mut self.lines[turn * ROWS % TILE_ROWS + row];
            for vector in 0..vectors::<V>() {
                line[vector] = line[vector].add_product(value, weights[vector]);
            }
        }
    }
}

#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
impl<const ROWS: usize> Routine for Dot<'_, ROWS> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Self(left, right, part) = self;
        let mut sums = Sums::<V, ROWS> { left, lines: [[V::splat(0.0); 4]; TILE_ROWS] };
        unpack(right, part.panel, &mut sums);
        for row in 0..ROWS {
            let mut total = sums.lines[row];
            for turn in 1..TILE_ROWS / ROWS {
                for vector in 0..vectors::<V>() {
                    total[vector] = total[vector].add(sums.lines[turn * ROWS + row][vector]);
                }
            }
            part.store(row, total);
        }
    }
}
