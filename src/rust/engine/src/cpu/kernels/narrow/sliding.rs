//! Depthwise convolution and maximum pooling of bytes.
//!
//! A task widens the lines of its tile to floats once, with their padding, so its loop has no edges. Floats hold sums
//! of bytes exactly, and multiply them as fast as the integer instructions do when channels lie side by side.

#![allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::finish::Finisher;
use crate::Result;
use crate::cpu::epilogue::{Rect, with_results};
use crate::cpu::kernel::{Context, Kernel, source_len};
use crate::cpu::microkernels::multiplier::BLOCK_COLUMNS;
use crate::cpu::simd::elements::{element_size, for_storage, load};
use crate::cpu::simd::{MOST_LANES, Routine, Simd, Vector, keep_loop};
use crate::plan::Product;
use crate::program::{Prim, Reduction, Step, Storage, View, WindowAxis};
use crate::tensor::{Block, DType, Layout};

/// Sums of more products of bytes could pass 2^24.
const MOST_TAPS: usize = 256;
/// The most positions that a window may cover along an axis.
const LONGEST_SPAN: usize = 128;
/// Output pixels whose sums are in registers together.
const PIXELS: usize = 8;
/// Input pixels across a tile, not counting the overlap with the next. With few channels there are twice as many.
const TILE_WIDTH: usize = 32;
const TILE_LINES: usize = 16;
/// Pixels whose results go to the epilogue together.
const FINISHED: usize = 56;
/// In the place of a number of taps that a loop is compiled for.
const ANY_TAPS: usize = 0;
const MAXIMUM: usize = 1;

pub struct NarrowSliding {
    /// Down and across.
    axes: [WindowAxis; 2],
    /// `[images, lines, pixels, channels]`.
    input: Layout,
    storage: Storage,
    outputs: [usize; 2],
    /// `[block][tap][channel]`, less their zero points. A pool has none.
    weights: Option<Block>,
    /// What stands in the padding.
    neutral: f32,
    zero_point: Option<View>,
    finisher: Finisher,
    simd: Simd,
}

fn span(axis: WindowAxis) -> usize {
    (axis.taps - 1) * axis.dilation + 1
}

/// Whatever the storage of its input.
pub fn suits(step: &Step) -> bool {
    let window = match &step.prim {
        Prim::Pool(Reduction::Max, window) if matches!(step.inputs[0].dtype, DType::U8 | DType::I8) => window,
        Prim::Conv(window) if step.zero_points().is_some() && Product::new(step).is_depthwise() => window,
        _ => return false,
    };
    window.len() <= 2
        && window.iter().all(|&axis| span(axis).max(axis.stride) <= LONGEST_SPAN)
        && window.iter().map(|axis| axis.taps).product::<usize>() <= MOST_TAPS
        && step.inputs.iter().skip(1).step_by(2).all(|view| view.constant().is_some())
}

impl NarrowSliding {
    pub fn new(step: &Step, simd: Simd) -> Result<Self> {
        let (Prim::Pool(_, window) | Prim::Conv(window)) = &step.prim else {
            unreachable!("the step has windows")
        };
        let x = &step.inputs[0];
        let still = WindowAxis { taps: 1, stride: 1, dilation: 1, before: 0 };
        let (axes, input, outputs) = match (&window[..], step.output.shape()) {
            (&[down, across], &[_, lines, pixels, _]) => ([down, across], x.layout.clone(), [lines, pixels]),
            (_, shape) => ([still, window[0]], x.layout.insert_axis(1, 1, 0), [1, shape[1]]),
        };
        let weights = step.inputs.get(1).map(|view| pack_weights(view, step.inputs.get(3))).transpose()?;
        Ok(Self {
            axes,
            input,
            storage: x.storage(),
            outputs,
            neutral: if weights.is_some() { 0.0 } else { Reduction::Max.identity(x.dtype).to_f64() as f32 },
            weights,
            zero_point: step.inputs.get(2).cloned(),
            finisher: Finisher::new(step, simd),
            simd,
        })
    }

    fn run_tile(&self, context: &Context, tile: &Tile, zero: f32) {
        let [down, across] = self.axes;
        let width = (tile.pixels.len().next_multiple_of(PIXELS) - 1) * across.stride + span(across);
        let pitch = tile.channels.len().next_multiple_of(MOST_LANES);
        let lines_together =
            if tile.pixels.len() == self.outputs[1] { (FINISHED / tile.pixels.len()).max(1) } else { 1 };
        let lines_len = span(down) * width * pitch;
        let sums_len = (lines_together * tile.pixels.len() + PIXELS) * BLOCK_COLUMNS;
        with_results(lines_len + sums_len, |room: &mut [f32]| {
            let (lines, sums) = room.split_at_mut(lines_len);
            let source = context.pointer(0);
            let mut ring =
                Ring { source, zero, lines, held: smallvec![isize::MIN; span(down)], width, pitch };
            for first in tile.lines.clone().step_by(lines_together) {
                let lines = first..tile.lines.end.min(first + lines_together);
                let rect = Rect {
                    row: (tile.image * self.outputs[0] + first) * self.outputs[1] + tile.pixels.start,
                    rows: lines.len() * tile.pixels.len(),
                    column: tile.channels.start,
                    columns: tile.channels.len(),
                };
                // SAFETY: the tile is inside the output, and the ring and the sums were sized for it above.
                unsafe {
                    self.simd.run(Slide {
                        kernel: self,
                        tile,
                        ring: &mut ring,
                        lines,
                        sums: sums.as_mut_ptr(),
                    })
                };
                self.finisher.finish(context, rect, bytemuck::cast_slice_mut(sums), None);
            }
        });
    }
}

/// `view` is `[channels, taps.., 1, 1]`.
fn pack_weights(view: &View, zeros: Option<&View>) -> Result<Block> {
    let channels = view.shape()[0];
    let taps = view.layout.len() / channels;
    let mut block = Block::zeroed(4 * taps * channels.next_multiple_of(BLOCK_COLUMNS))?;
    let packed = bytemuck::cast_slice_mut::<u8, f32>(&mut block);
    let zeros = zeros.map(|zeros| zeros.read(&Default::default())).transpose()?;
    let weights = view.read(&Default::default())?;
    for (channel, weights) in weights.as_slice::<i32>().chunks(taps).enumerate() {
        let zero = zeros.as_ref().map_or(0, |zeros| zeros.as_slice::<i32>()[channel]);
        for (tap, weight) in weights.iter().enumerate() {
            packed[(channel / BLOCK_COLUMNS * taps + tap) * BLOCK_COLUMNS + channel % BLOCK_COLUMNS] =
                (weight - zero) as f32;
        }
    }
    Ok(block)
}

impl Kernel for NarrowSliding {
    fn held_view(&self) -> Option<usize> {
        self.weights.as_ref().map(|_| 1)
    }

    fn run(&self, context: &Context) -> Result<()> {
        let images = self.input.shape[0];
        let channels = self.input.shape[3];
        let [lines, pixels] = self.outputs;
        let read =
            |view: &View| context.source::<i32>(2, source_len(view))[view.layout.offset as usize] as f32;
        let zero = self.zero_point.as_ref().map_or(0.0, read);
        let widest = (TILE_WIDTH * if channels <= BLOCK_COLUMNS / 2 { 2 } else { 1 } / self.axes[1].stride)
            .next_multiple_of(PIXELS)
            .max(PIXELS);
        let across = pixels.div_ceil(widest);
        let blocks = channels.div_ceil(BLOCK_COLUMNS);
        // Strips come outermost, so that a thread has the part of the image that it has in other steps.
        let strips =
            lines.div_ceil(TILE_LINES).next_multiple_of(context.pool.threads()).min(lines.div_ceil(4));
        context.pool.run(images * strips * across * blocks, &|task| {
            let block = task % blocks;
            let first = task / blocks % across * widest;
            let image = task / blocks / across / strips;
            let strip = task / blocks / across % strips;
            let tile = Tile {
                image,
                lines: strip * lines / strips..(strip + 1) * lines / strips,
                pixels: first..pixels.min(first + widest),
                channels: block * BLOCK_COLUMNS..channels.min((block + 1) * BLOCK_COLUMNS),
            };
            self.run_tile(context, &tile, zero);
        });
        Ok(())
    }
}

/// A part of the output.
struct Tile {
    image: usize,
    lines: Range<usize>,
    pixels: Range<usize>,
    channels: Range<usize>,
}

/// The widened lines that a window covers. Each takes the place of one that it has left behind.
struct Ring<'a> {
    source: *const u8,
    zero: f32,
    lines: &'a mut [f32],
    /// Which line of the input each place has.
    held: SmallVec<[isize; 8]>,
    /// Pixels in a line, and floats in a pixel.
    width: usize,
    pitch: usize,
}

/// Computes some lines of a tile.
struct Slide<'a, 'b> {
    kernel: &'a NarrowSliding,
    tile: &'a Tile,
    ring: &'a mut Ring<'b>,
    lines: Range<usize>,
    sums: *mut f32,
}

impl Routine for Slide<'_, '_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(mut self) {
        let [down, across] = self.kernel.axes;
        let mut lines = SmallVec::<[*const f32; 8]>::new();
        for (index, line) in self.lines.clone().enumerate() {
            lines.clear();
            for tap in 0..down.taps {
                lines.push(self.widened::<V>(down.position(line, tap)));
            }
            let sums = self.sums.add(index * self.tile.pixels.len() * BLOCK_COLUMNS);
            match (self.kernel.weights.is_some(), across.taps, across.stride, across.dilation) {
                (false, ..) => self.combine::<V, MAXIMUM, 0>(&lines, sums),
                (true, 3, 1, 1) => self.combine::<V, 3, 1>(&lines, sums),
                (true, 3, 2, 1) => self.combine::<V, 3, 2>(&lines, sums),
                (true, 5, 1, 1) => self.combine::<V, 5, 1>(&lines, sums),
                (true, 5, 2, 1) => self.combine::<V, 5, 2>(&lines, sums),
                _ => self.combine::<V, ANY_TAPS, 0>(&lines, sums),
            }
        }
    }
}

impl Slide<'_, '_> {
    /// A line of the input, or of its padding, from the tile's first window on.
    #[inline(always)]
    unsafe fn widened<V: Vector>(&mut self, line: isize) -> *const f32 {
        let NarrowSliding { ref input, neutral, .. } = *self.kernel;
        let Ring { width, pitch, .. } = *self.ring;
        let place = line.rem_euclid(self.ring.held.len() as isize) as usize;
        let start = self.ring.lines.as_mut_ptr().add(place * width * pitch);
        if std::mem::replace(&mut self.ring.held[place], line) == line {
            return start;
        }
        let first = self.kernel.axes[1].position(self.tile.pixels.start, 0);
        let held = |pixel: isize| (pixel - first).clamp(0, width as isize) as usize;
        let has_line = (0..input.shape[1] as isize).contains(&line);
        let inside = if has_line { held(0)..held(input.shape[2] as isize) } else { 0..0 };
        for padding in [0..inside.start, inside.end..width] {
            for at in (padding.start * pitch..padding.end * pitch).step_by(V::LANES) {
                V::splat(neutral).store(start.add(at), V::LANES);
                keep_loop();
            }
        }
        let offset = input.offset_at([self.tile.image])
            + line * input.strides[1]
            + (first + inside.start as isize) * input.strides[2]
            + self.tile.channels.start as isize;
        self.widen_pixels::<V>(offset, inside.len(), start.add(inside.start * pitch));
        start
    }

    /// The tile's channels of so many pixels, from `offset` in the input on.
    #[inline(always)]
    unsafe fn widen_pixels<V: Vector>(&self, offset: isize, pixels: usize, to: *mut f32) {
        let Ring { source, zero, pitch, .. } = *self.ring;
        let channels = self.tile.channels.len();
        let pixel_stride = self.kernel.input.strides[2];
        for_storage!(self.kernel.storage, |storage| {
            let size = element_size(storage) as isize;
            let from = |pixel: usize| source.wrapping_offset((offset + pixel as isize * pixel_stride) * size);
            if pixel_stride == pitch as isize && channels == pitch {
                widen::<V>(from(0), storage, zero, to, pixels * pitch);
            } else if channels == BLOCK_COLUMNS {
                // A length that is known lets the compiler unroll.
                for pixel in 0..pixels {
                    widen::<V>(from(pixel), storage, zero, to.add(pixel * pitch), BLOCK_COLUMNS);
                }
            } else {
                for pixel in 0..pixels {
                    widen::<V>(from(pixel), storage, zero, to.add(pixel * pitch), channels);
                }
            }
        });
    }

    /// One line of the output, from those of its windows. It writes whole groups of pixels, and whole vectors.
    #[inline(always)]
    unsafe fn combine<V: Vector, const TAPS: usize, const STRIDE: usize>(
        &self,
        lines: &[*const f32],
        sums: *mut f32,
    ) {
        let NarrowSliding { neutral, axes: [_, across], .. } = *self.kernel;
        let pitch = self.ring.pitch;
        let pixels = self.tile.pixels.len();
        let channels = self.tile.channels.len();
        let weights = self.kernel.weights.as_ref().map_or(std::ptr::null(), |weights| {
            weights.as_ptr().cast::<f32>().add(self.tile.channels.start * lines.len() * across.taps)
        });
        for first in (0..pixels).step_by(PIXELS) {
            for channel in (0..channels).step_by(V::LANES) {
                let mut totals = [V::splat(neutral); PIXELS];
                for (index, line) in lines.iter().enumerate() {
                    let from = line.add(first * across.stride * pitch + channel);
                    let weights = weights.wrapping_add(index * across.taps * BLOCK_COLUMNS + channel);
                    match TAPS {
                        MAXIMUM | ANY_TAPS => {
                            add_any_line::<V, TAPS>(&mut totals, from, pitch, across, weights)
                        }
                        _ => add_line::<V, TAPS, STRIDE>(&mut totals, from, pitch, weights),
                    }
                }
                for pixel in 0..PIXELS {
                    totals[pixel]
                        .floats_to_integers()
                        .store(sums.add((first + pixel) * BLOCK_COLUMNS + channel), V::LANES);
                }
            }
        }
    }
}

/// With the sizes known, the compiler loads each pixel once for all windows that have it.
#[inline(always)]
unsafe fn add_line<V: Vector, const TAPS: usize, const STRIDE: usize>(
    totals: &mut [V; PIXELS],
    from: *const f32,
    pitch: usize,
    weights: *const f32,
) {
    let mut own = [V::splat(0.0); TAPS];
    for tap in 0..TAPS {
        own[tap] = V::load(weights.add(tap * BLOCK_COLUMNS), V::LANES);
    }
    for pixel in 0..PIXELS {
        for tap in 0..TAPS {
            let x = V::load(from.add((pixel * STRIDE + tap) * pitch), V::LANES);
            totals[pixel] = totals[pixel].add_product(x, own[tap]);
        }
    }
}

#[inline(always)]
unsafe fn add_any_line<V: Vector, const HOW: usize>(
    totals: &mut [V; PIXELS],
    from: *const f32,
    pitch: usize,
    across: WindowAxis,
    weights: *const f32,
) {
    for tap in 0..across.taps {
        for pixel in 0..PIXELS {
            let x = V::load(from.add((pixel * across.stride + tap * across.dilation) * pitch), V::LANES);
            totals[pixel] = match HOW {
                MAXIMUM => x.at_least(totals[pixel]),
                _ => totals[pixel].add_product(x, V::load(weights.add(tap * BLOCK_COLUMNS), V::LANES)),
            };
        }
    }
}

/// Codes less their zero point, as floats. It writes whole vectors.
#[inline(always)]
unsafe fn widen<V: Vector>(from: *const u8, storage: Storage, zero: f32, to: *mut f32, len: usize) {
    let whole = len - len % V::LANES;
    for at in (0..whole).step_by(V::LANES) {
        let codes = load::<V>(from.add(at * element_size(storage)), storage, V::LANES);
        codes.integers_to_floats().add(V::splat(-zero)).store(to.add(at), V::LANES);
    }
    if whole < len {
        let codes = load::<V>(from.add(whole * element_size(storage)), storage, len - whole);
        codes.integers_to_floats().add(V::splat(-zero)).store(to.add(whole), V::LANES);
    }
}
