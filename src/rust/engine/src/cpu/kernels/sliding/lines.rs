//! Depthwise convolution of images with small filters: a run of a line's pixels at a time, so that each input is
//! loaded once for all the windows that hold it.
//!
//! It also takes groups that fit in a vector. A group of `n` channels is `n` depthwise passes, between which the sums
//! move on by one lane within each group, so that each sum meets each input channel once.

use crate::Result;
use crate::cpu::epilogue::head::{Ending, Finish, TilePlace};
use crate::cpu::epilogue::{CHUNK, Rect};
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::operands::Resources;
use crate::cpu::operands::packed::Packed;
use crate::cpu::simd::strided::Rows;
use crate::cpu::simd::{Routine, Simd, Vector, prefetch};
use crate::plan::Product;
use crate::program::{Slots, Step, WindowAxis};
use crate::tensor::{ComputeType, Layout, listed};

/// Pixels in a run. Their sums and a line of the filter fit in 16 registers.
const RUN: usize = 7;
/// The most taps along an axis, and inputs that a run reaches along a line.
const TAPS: usize = 7;
const REACH: usize = 2 * RUN + 3;
/// The most channels in a rectangle.
const CHANNELS: usize = 128;

pub struct Lines {
    input: Layout,
    window: [WindowAxis; 2],
    /// Of the output.
    height: usize,
    width: usize,
    /// Channels in a group.
    group: usize,
    /// They have a row of `pitch` for each tap of each pass.
    weights: Weights,
    pitch: usize,
    ending: Ending,
}

enum Weights {
    Depthwise(Box<Packed>),
    Grouped(Vec<f32>),
}

/// Whether a depthwise convolution is one of those.
pub fn suits(step: &Step, window: &[WindowAxis]) -> bool {
    let &[down, across] = window else { return false };
    matches!((across.taps, across.stride, across.dilation), (3 | 5, 2, 1) | (3 | 5 | 7, 1, _))
        && down.taps <= TAPS
        && (4..=1024).contains(&step.output.shape()[2])
}

/// The same for a convolution with several channels in a group.
pub fn suits_groups(step: &Step, product: &Product, window: &[WindowAxis], simd: Simd) -> bool {
    step.inputs[0].compute_type() == ComputeType::F32
        && step.inputs[1].constant().is_some()
        && product.batches > 1
        && product.channels == product.columns
        && product.channels > 1
        && simd.lanes().is_multiple_of(product.channels)
        && suits(step, window)
}

/// In each pass, a channel's lane holds the sum for the filter that is `pass + 1` further on in its group.
fn grouped_weights(step: &Step, product: &Product, pitch: usize) -> Result<Vec<f32>> {
    let dense = step.inputs[1].read(&Slots::default())?;
    let group = product.channels;
    let taps = product.depth / group;
    dense.with_bytes(|bytes| {
        let weights: &[[u8; 4]] = bytemuck::cast_slice(bytes);
        let weight = |index: usize| {
            let pass = index / pitch / taps;
            let tap = index / pitch % taps;
            let channel = index % pitch;
            let row = (channel / group * taps + tap) * group + channel % group;
            weights
                .get(row * group + (channel + pass + 1) % group)
                .map_or(0.0, |&bytes| f32::from_ne_bytes(bytes))
        };
        listed(group * taps * pitch, (0..group * taps * pitch).map(weight))
    })
}

impl Lines {
    pub fn new(
        step: &Step,
        product: &Product,
        window: &[WindowAxis],
        resources: &mut Resources,
    ) -> Result<Self> {
        let pitch = (product.batches * product.channels).next_multiple_of(CHUNK);
        let weights = match product.is_depthwise() {
            true => {
                Weights::Depthwise(Packed::new(step, product.right.depthwise(), pitch, resources)?.into())
            }
            false => Weights::Grouped(grouped_weights(step, product, pitch)?),
        };
        Ok(Self {
            input: step.inputs[0].layout.clone(),
            window: [window[0], window[1]],
            height: step.output.shape()[1],
            width: step.output.shape()[2],
            group: product.channels,
            weights,
            pitch,
            ending: Ending::new(step, resources.simd),
        })
    }
}

impl Kernel for Lines {
    fn scratch_bytes(&self) -> usize {
        if let Weights::Depthwise(packed) = &self.weights { packed.scratch_bytes() } else { 0 }
    }

    fn held_view(&self) -> Option<usize> {
        Some(1)
    }

    fn run(&self, context: &Context) -> Result<()> {
        let weights = match &self.weights {
            Weights::Depthwise(packed) => packed.get(context),
            Weights::Grouped(weights) => weights,
        };
        let simd = self.ending.rest.simd;
        let [down, across] = self.window;
        let widest = self.ending.rest.even_width(CHANNELS, context.pool.threads());
        let line = self.width * self.ending.rest.grid.columns.min(widest);
        let largest = line * (4096 / line).max(1);
        let work = (self.group * down.taps * across.taps).div_ceil(4);
        self.ending.rest.for_rects(context, widest, largest, work, |rect, results: &mut [f32]| {
            self.ending.run(context, rect, results, |finish, to| {
                let input = context.pointer::<f32>(0).wrapping_add(rect.column);
                let weights = weights[rect.column..].as_ptr();
                let slide = Slide { lines: self, rect, input, weights, finish, output: to.output };
                // SAFETY: `rect` is made of whole lines, the panel has a row for each tap, and the output holds it.
                unsafe {
                    match (across.taps, across.stride) {
                        (3, 1) => simd.run(Convolve::<3, 1>(slide)),
                        (3, _) => simd.run(Convolve::<3, 2>(slide)),
                        (5, 1) => simd.run(Convolve::<5, 1>(slide)),
                        (5, _) => simd.run(Convolve::<5, 2>(slide)),
                        _ => simd.run(Convolve::<7, 1>(slide)),
                    }
                }
            });
        });
        Ok(())
    }
}

struct Slide<'a> {
    lines: &'a Lines,
    rect: Rect,
    input: *const f32,
    weights: *const f32,
    finish: Finish<'a>,
    output: Rows,
}

/// For one line of the filter: its weights, and each input that the run reaches.
type Line = (*const f32, [*const f32; REACH]);

static ZEROS: [f32; CHANNELS] = [0.0; CHANNELS];

/// The pixels of a line of the image that a run reads.
#[derive(Clone, Copy)]
struct Reach {
    first: isize,
    spacing: usize,
    /// Of the image.
    width: usize,
    pixel_stride: isize,
}

impl Reach {
    /// Points at each of them in the line at `start`, or at zeros where it is padding.
    #[inline(always)]
    fn point(self, start: *const f32, inputs: &mut [*const f32]) {
        let pixel = |at: usize| self.first + (at * self.spacing) as isize;
        for (at, input) in inputs.iter_mut().enumerate() {
            *input = start.wrapping_offset(pixel(at) * self.pixel_stride);
        }
        if self.first >= 0 && (pixel(inputs.len() - 1) as usize) < self.width {
            return;
        }
        for (at, input) in inputs.iter_mut().enumerate() {
            if pixel(at) as usize >= self.width {
                *input = ZEROS.as_ptr();
            }
        }
    }
}

struct Convolve<'a, const POINTS: usize, const STRIDE: usize>(Slide<'a>);

#[allow(clippy::needless_range_loop)]
impl<const POINTS: usize, const STRIDE: usize> Routine for Convolve<'_, POINTS, STRIDE> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Slide { lines, rect, input, weights, .. } = self.0;
        let [down, across] = lines.window;
        let width = lines.input.shape[2];
        let pixel_stride = lines.input.strides[2];
        let whole = rect.columns / V::LANES * V::LANES;
        let ahead = down.stride as isize * lines.input.strides[1];
        let mut starts = [input; TAPS];
        let mut table: [Line; TAPS] = [(weights, [ZEROS.as_ptr(); REACH]); TAPS];
        for done in (0..rect.rows).step_by(lines.width) {
            let count = self.find_lines((rect.row + done) / lines.width, &mut starts, &mut table);
            // The pixels of a run are as far apart as its taps, and so still share their inputs.
            let spacing = across.dilation;
            let firsts =
                (0..lines.width).step_by(RUN * spacing).flat_map(|x| x..lines.width.min(x + spacing));
            for x in firsts {
                let reach = Reach { first: across.position(x, 0), spacing, width, pixel_stride };
                for (&start, (_, inputs)) in starts.iter().zip(&mut table[..count]) {
                    reach.point(start, &mut inputs[..Self::REACH]);
                }
                let rows = RUN.min((lines.width - x).div_ceil(spacing));
                let place = TilePlace { row: done + x, rows, spacing, column: 0, last_len: V::LANES };
                // SAFETY: each entry of the table has the rectangle's channels, and the output has the run's pixels.
                unsafe {
                    for channel in (0..whole).step_by(V::LANES) {
                        self.vector::<V>(&table[..count], TilePlace { column: channel, ..place }, ahead);
                    }
                    if whole < rect.columns {
                        let rest = TilePlace { column: whole, last_len: rect.columns - whole, ..place };
                        self.vector::<V>(&table[..count], rest, ahead);
                    }
                }
            }
        }
    }
}

#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
impl<const POINTS: usize, const STRIDE: usize> Convolve<'_, POINTS, STRIDE> {
    const REACH: usize = (RUN - 1) * STRIDE + POINTS;

    /// For each line of the filter that meets the image at this line of the output, finds where that line of the image
    /// starts, and the filter's weights. Returns how many there are.
    #[inline(always)]
    fn find_lines(&self, line: usize, starts: &mut [*const f32; TAPS], table: &mut [Line; TAPS]) -> usize {
        let Slide { lines, input, weights, .. } = self.0;
        let Layout { shape, strides, offset } = &lines.input;
        let (height, line_stride) = (shape[1], strides[1]);
        let down = lines.window[0];
        let image = input.wrapping_offset(offset + (line / lines.height) as isize * strides[0]);
        let mut count = 0;
        for tap in 0..down.taps {
            let y = down.position(line % lines.height, tap);
            if (y as usize) < height {
                starts[count] = image.wrapping_offset(y * line_stride);
                table[count].0 = weights.wrapping_add(tap * POINTS * lines.pitch);
                count += 1;
            }
        }
        count
    }

    /// One vector of channels of one run. The next line's new inputs are `ahead` of this one's last.
    #[inline(always)]
    unsafe fn vector<V: Vector>(&self, table: &[Line], place: TilePlace, ahead: isize) {
        let channel = place.column;
        if channel.is_multiple_of(16) {
            for (_, inputs) in &table[table.len().saturating_sub(STRIDE)..] {
                for at in 0..RUN * STRIDE {
                    prefetch(inputs[at + POINTS / 2].wrapping_add(channel).wrapping_offset(ahead));
                }
            }
        }
        let Slide { lines, ref finish, output, .. } = self.0;
        let mut sums = [[V::splat(0.0)]; RUN];
        self.add_pass(&mut sums, table, 0, place);
        for pass in 1..lines.group {
            match lines.group {
                2 => rotate::<V, 2>(&mut sums),
                4 => rotate::<V, 4>(&mut sums),
                8 => rotate::<V, 8>(&mut sums),
                _ => rotate::<V, 16>(&mut sums),
            }
            self.add_pass(&mut sums, table, pass, place);
        }
        finish.store(sums, place, output);
    }

    #[inline(always)]
    unsafe fn add_pass<V: Vector>(
        &self,
        sums: &mut [[V; 1]; RUN],
        table: &[Line],
        pass: usize,
        place: TilePlace,
    ) {
        let Lines { pitch, window: [down, _], .. } = *self.0.lines;
        let first = pass * down.taps * POINTS * pitch + place.column;
        for (weights, inputs) in table {
            for point in 0..POINTS {
                let weight = V::load(weights.add(first + point * pitch), V::LANES);
                for pixel in 0..RUN {
                    // The compiler loads each input once, since nothing is stored in between.
                    let input = V::load(inputs[pixel * STRIDE + point].add(place.column), place.last_len);
                    sums[pixel][0] = sums[pixel][0].add_product(input, weight);
                }
            }
        }
    }
}

/// Each lane takes the value of the next in its group. The compiler makes one shuffle of each vector.
#[inline(always)]
#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
unsafe fn rotate<V: Vector, const GROUP: usize>(sums: &mut [[V; 1]; RUN]) {
    for [sum] in sums {
        let mut lanes = [0.0; 16];
        sum.store(lanes.as_mut_ptr(), V::LANES);
        let mut moved = [0.0; 16];
        for lane in 0..V::LANES {
            moved[lane] = lanes[lane / GROUP * GROUP + (lane + 1) % GROUP];
        }
        *sum = V::load(moved.as_ptr(), V::LANES);
    }
}
