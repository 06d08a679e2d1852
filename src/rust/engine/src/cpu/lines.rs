//! Depthwise convolution of images with small filters: a run of a line's pixels at a time, so that each input is
//! loaded once for all the windows that hold it.

use std::ops::Range;

use super::elementwise::CHUNK;
use super::epilogue::Region;
use super::head::{Block, Ending, Finish};
use super::kernel::{Context, Kernel, Resources};
use super::packed::Packed;
use super::tile::Rows;
use super::vector::{Routine, Vector, prefetch};
use crate::Result;
use crate::plan::Product;
use crate::program::{Step, WindowAxis};
use crate::tensor::Layout;

/// Pixels in a run. Their sums and a line of the filter fit in 16 registers.
const RUN: usize = 7;
/// The most taps along an axis, and inputs that a run reaches along a line.
const TAPS: usize = 7;
const REACH: usize = 2 * RUN + 3;
/// The most channels in a region.
const CHANNELS: usize = 128;

pub struct Lines {
    input: Layout,
    window: [WindowAxis; 2],
    /// Of the output.
    height: usize,
    width: usize,
    /// One panel, with this many columns.
    weights: Packed,
    pitch: usize,
    ending: Ending,
}

/// Whether a depthwise convolution is one of those.
pub fn suits(step: &Step, window: &[WindowAxis]) -> bool {
    let &[down, across] = window else { return false };
    matches!((across.taps, across.stride, across.dilation), (3 | 5, 1 | 2, 1) | (7, 1, 1))
        && down.taps <= TAPS
        && (4..=1024).contains(&step.output.shape()[2])
}

impl Lines {
    pub fn new(
        step: &Step,
        product: &Product,
        window: &[WindowAxis],
        resources: &mut Resources,
    ) -> Result<Self> {
        let pitch = product.batches.next_multiple_of(CHUNK);
        Ok(Self {
            input: step.inputs[0].layout.clone(),
            window: [window[0], window[1]],
            height: step.output.shape()[1],
            width: step.output.shape()[2],
            weights: Packed::new(step, product.right.depthwise(), pitch, resources)?,
            pitch,
            ending: Ending::new(step, resources.simd),
        })
    }
}

impl Kernel for Lines {
    fn scratch_bytes(&self) -> usize {
        self.weights.scratch_bytes()
    }

    fn held_view(&self) -> Option<usize> {
        Some(1)
    }

    fn run(&self, context: &Context) -> Result<()> {
        let (weights, simd, [down, across]) = (self.weights.get(context), self.ending.rest.simd, self.window);
        let line = self.width * self.ending.rest.grid.columns.min(CHANNELS);
        let (largest, work) = (line * (4096 / line).max(1), (down.taps * across.taps).div_ceil(4));
        self.ending.rest.for_regions(context, CHANNELS, largest, work, |region, results: &mut [f32]| {
            let finish = self.ending.at(context, region.row, region.column);
            let direct = finish.destination.filter(|_| self.ending.is_direct);
            let output = direct.unwrap_or(Rows::new(results.as_mut_ptr(), region.columns));
            let slide = Slide {
                lines: self,
                region,
                input: context.pointer::<f32>(0).wrapping_add(region.column),
                weights: weights[region.column..].as_ptr(),
                finish,
                output,
            };
            // SAFETY: the region is made of whole lines, the panel has a row for each tap, and the output holds it.
            unsafe {
                match (across.taps, across.stride) {
                    (3, 1) => simd.run(Sized::<3, 1>(slide)),
                    (3, _) => simd.run(Sized::<3, 2>(slide)),
                    (5, 1) => simd.run(Sized::<5, 1>(slide)),
                    (5, _) => simd.run(Sized::<5, 2>(slide)),
                    _ => simd.run(Sized::<7, 1>(slide)),
                }
            }
            // SAFETY: the output holds the region.
            unsafe { finish.apply_gate(simd, output, [region.rows, region.columns]) };
            if direct.is_none() {
                self.ending.rest.finish(context, region, results);
            }
        });
        Ok(())
    }
}

struct Slide<'a> {
    lines: &'a Lines,
    region: Region,
    input: *const f32,
    weights: *const f32,
    finish: Finish<'a>,
    output: Rows,
}

/// For one line of the filter: its weights, and each input that the run reaches.
type Line = (*const f32, [*const f32; REACH]);

static ZEROS: [f32; CHANNELS] = [0.0; CHANNELS];

struct Sized<'a, const POINTS: usize, const STRIDE: usize>(Slide<'a>);

#[allow(clippy::needless_range_loop)]
impl<const POINTS: usize, const STRIDE: usize> Routine for Sized<'_, POINTS, STRIDE> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Slide { lines, region, input, weights, .. } = self.0;
        let (Layout { shape, strides, offset }, [down, across]) = (&lines.input, lines.window);
        let (size, strides) = ([shape[1], shape[2]], [strides[0], strides[1], strides[2]]);
        let (whole, ahead) = (region.columns / V::LANES * V::LANES, down.stride as isize * strides[1]);
        let mut table: [Line; TAPS] = [(weights, [ZEROS.as_ptr(); REACH]); TAPS];
        for done in (0..region.rows).step_by(lines.width) {
            let line = (region.row + done) / lines.width;
            let (image, y) = (line / lines.height, line % lines.height);
            let (mut starts, mut count) = ([input; TAPS], 0);
            for tap in (0..down.taps).filter(|&tap| (down.position(y, tap) as usize) < size[0]) {
                starts[count] = input.wrapping_offset(
                    offset + image as isize * strides[0] + down.position(y, tap) * strides[1],
                );
                table[count].0 = weights.wrapping_add(tap * POINTS * lines.pitch);
                count += 1;
            }
            for x in (0..lines.width).step_by(RUN) {
                let first = across.position(x, 0);
                let is_inside = first >= 0 && first as usize + Self::REACH <= size[1];
                for (start, (_, inputs)) in starts.iter().zip(&mut table[..count]) {
                    for at in 0..Self::REACH {
                        inputs[at] = start.wrapping_offset((first + at as isize) * strides[2]);
                    }
                    for at in (0..if is_inside { 0 } else { Self::REACH })
                        .filter(|&at| (first + at as isize) as usize >= size[1])
                    {
                        inputs[at] = ZEROS.as_ptr();
                    }
                }
                let rows = done + x..done + lines.width.min(x + RUN);
                // SAFETY: each entry of the table has the region's channels, and the output has the run's pixels.
                unsafe {
                    for channel in (0..whole).step_by(V::LANES) {
                        self.vector::<V>(&table[..count], channel, V::LANES, rows.clone(), ahead);
                    }
                    if whole < region.columns {
                        self.vector::<V>(&table[..count], whole, region.columns - whole, rows, ahead);
                    }
                }
            }
        }
    }
}

#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
impl<const POINTS: usize, const STRIDE: usize> Sized<'_, POINTS, STRIDE> {
    const REACH: usize = (RUN - 1) * STRIDE + POINTS;

    /// `len` channels of one run. The next line's new inputs are `ahead` of this one's last.
    #[inline(always)]
    unsafe fn vector<V: Vector>(
        &self,
        table: &[Line],
        channel: usize,
        len: usize,
        rows: Range<usize>,
        ahead: isize,
    ) {
        for (_, inputs) in
            table[table.len().saturating_sub(STRIDE)..].iter().filter(|_| channel.is_multiple_of(16))
        {
            for at in 0..RUN * STRIDE {
                prefetch(inputs[at + POINTS / 2].wrapping_add(channel).wrapping_offset(ahead));
            }
        }
        let (mut sums, pitch) = ([[V::splat(0.0)]; RUN], self.0.lines.pitch);
        for (weights, inputs) in table {
            for point in 0..POINTS {
                let weight = V::load(weights.add(point * pitch + channel), V::LANES);
                for pixel in 0..RUN {
                    // The compiler loads each input once, since nothing is stored in between.
                    sums[pixel][0] = sums[pixel][0]
                        .add_product(V::load(inputs[pixel * STRIDE + point].add(channel), len), weight);
                }
            }
        }
        let Slide { finish, output, .. } = self.0;
        let block = Block { row: rows.start, rows: rows.len(), column: channel, last_len: len };
        finish.apply(&mut sums, block);
        block.store(&sums, output);
    }
}
