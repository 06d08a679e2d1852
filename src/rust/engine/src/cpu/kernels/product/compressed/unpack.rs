//! Turns a panel into floats, a row at a time, for whatever takes them.

// All here is inlined into routines, under the contract that `Routine::run` states.
#![allow(clippy::needless_range_loop, clippy::missing_safety_doc, unsafe_op_in_unsafe_fn)]

use super::panels::{Blocks, Compressed, Format};
use crate::cpu::simd::{Routine, Vector, prefetch_near};
use crate::tensor::FloatFormat;

/// Weights are used as fast as memory gives them, and are asked for this many bytes ahead.
const AHEAD: usize = 2048;

/// A row of a panel, of which the first [`vectors`] count.
pub type Line<V> = [V; 4];

/// NEON has no operands in memory, and with four its 32 registers would spill.
#[inline(always)]
pub const fn vectors<V: Vector>() -> usize {
    if V::LANES >= 16 { 4 } else { 2 }
}

#[inline(always)]
pub const fn width<V: Vector>() -> usize {
    vectors::<V>() * V::LANES
}

pub trait Sink<V> {
    /// Takes the weights at one index of the depth. `turn` goes round from 0 to 3, and is known when compiling.
    unsafe fn take(&mut self, index: usize, turn: usize, weights: Line<V>);
}

/// Asks for the `bytes` that lie well ahead of `from`.
#[inline(always)]
pub fn fetch_ahead(from: *const u8, bytes: usize) {
    for line in 0..bytes.div_ceil(64) {
        prefetch_near(from.wrapping_add(AHEAD + 64 * line).cast());
    }
}

#[inline(always)]
pub unsafe fn load_line<V: Vector>(from: *const u8, format: FloatFormat) -> Line<V> {
    let mut line = [V::splat(0.0); 4];
    for vector in 0..vectors::<V>() {
        let first = vector * V::LANES;
        line[vector] = match format {
            FloatFormat::F32 => V::load(from.cast::<f32>().add(first), V::LANES),
            FloatFormat::F16 => V::load_f16(from.cast::<u16>().add(first)),
            FloatFormat::BF16 => V::load_bf16(from.cast::<u16>().add(first)),
        };
    }
    line
}

/// Gives `sink` each row of a panel once.
#[inline(always)]
pub unsafe fn unpack<V: Vector>(weights: &Compressed, panel: *const u8, sink: &mut impl Sink<V>) {
    match weights.format {
        Format::Floats16(FloatFormat::F16) => floats16(panel, FloatFormat::F16, weights.depth, sink),
        Format::Floats16(_) => floats16(panel, FloatFormat::BF16, weights.depth, sink),
        Format::Codes(blocks) if blocks.planes == 1 => codes::<V, 1>(panel, blocks, weights.depth, sink),
        Format::Codes(blocks) => codes::<V, 2>(panel, blocks, weights.depth, sink),
    }
}

#[inline(always)]
unsafe fn floats16<V: Vector>(panel: *const u8, format: FloatFormat, depth: usize, sink: &mut impl Sink<V>) {
    let pitch = 2 * width::<V>();
    for first in (0..depth / 4 * 4).step_by(4) {
        fetch_ahead(panel.add(first * pitch), 4 * pitch);
        for turn in 0..4 {
            sink.take(first + turn, turn, load_line(panel.add((first + turn) * pitch), format));
        }
    }
    for index in depth / 4 * 4..depth {
        sink.take(index, 0, load_line(panel.add(index * pitch), format));
    }
}

/// What turns a block's codes into weights: `code * scale + least`.
#[derive(Clone, Copy)]
struct Ramp<V> {
    scales: Line<V>,
    least: Line<V>,
}

#[inline(always)]
unsafe fn codes<V: Vector, const PLANES: usize>(
    mut next: *const u8,
    blocks: Blocks,
    depth: usize,
    sink: &mut impl Sink<V>,
) {
    let pitch = 4 * width::<V>();
    let rows = blocks.group() / 8;
    for start in (0..depth).step_by(blocks.len) {
        let mut ramp = Ramp { scales: load_line::<V>(next, blocks.scales), least: [V::splat(0.0); 4] };
        if blocks.has_offsets {
            ramp.least = load_line(next.add(blocks.scales.bytes() * width::<V>()), FloatFormat::F32);
        }
        let middle = V::splat(if PLANES == 1 { -8.0 } else { -128.0 });
        for vector in 0..vectors::<V>() {
            ramp.least[vector] = ramp.least[vector].add_product(ramp.scales[vector], middle);
        }
        next = next.add(blocks.head_bytes() * width::<V>());
        for group in (start..depth.min(start + blocks.len)).step_by(blocks.group()) {
            // A whole group needs no test of each index.
            let is_whole = group + blocks.group() <= depth;
            for row in 0..rows {
                let words = [next.add(row * pitch), next.add((row + (PLANES - 1) * rows) * pitch)];
                fetch_ahead(next.add(row * PLANES * pitch), PLANES * pitch);
                match is_whole {
                    true => {
                        row_of_codes::<V, PLANES>(words, ramp, group + 2 * row, 2 * rows, usize::MAX, sink)
                    }
                    false => row_of_codes::<V, PLANES>(words, ramp, group + 2 * row, 2 * rows, depth, sink),
                }
            }
            next = next.add(PLANES * rows * pitch);
        }
    }
}

/// Eight codes of each column: pairs from index `first` on, `step` apart, as far as `end`.
#[inline(always)]
unsafe fn row_of_codes<V: Vector, const PLANES: usize>(
    [high, low]: [*const u8; 2],
    ramp: Ramp<V>,
    first: usize,
    step: usize,
    end: usize,
    sink: &mut impl Sink<V>,
) {
    let high = load_line::<V>(high, FloatFormat::F32);
    let low = load_line::<V>(low, FloatFormat::F32);
    for field in 0..8 {
        let mut weights = ramp.least;
        for vector in 0..vectors::<V>() {
            let mut code = low[vector].int4_as_floats(4 * field as u32);
            if PLANES == 2 {
                code = code.add_product(high[vector].int4_as_floats(4 * field as u32), V::splat(16.0));
            }
            weights[vector] = weights[vector].add_product(code, ramp.scales[vector]);
        }
        let index = first + field / 2 * step + field % 2;
        if end == usize::MAX || index < end {
            sink.take(index, field % 4, weights);
        }
    }
}

/// Writes a panel in floats.
pub struct Widen<'a> {
    pub weights: &'a Compressed,
    pub panel: *const u8,
    pub to: *mut f32,
}

impl<V: Vector> Sink<V> for Widen<'_> {
    #[inline(always)]
    unsafe fn take(&mut self, index: usize, _: usize, weights: Line<V>) {
        for vector in 0..vectors::<V>() {
            weights[vector].store(self.to.add(index * width::<V>() + vector * V::LANES), V::LANES);
        }
    }
}

impl Routine for Widen<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(mut self) {
        unpack::<V>(self.weights, self.panel, &mut self);
    }
}
