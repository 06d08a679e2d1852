//! Depthwise convolution of images with small filters: a run of a line's pixels at a time, so that each input is
//! loaded once for all the windows that hold it.

use super::elementwise::CHUNK;
use super::epilogue::{Epilogue, Region};
use super::kernel::{Context, Kernel, Resources};
use super::packed::Packed;
use super::vector::{Routine, Vector};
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
    epilogue: Epilogue,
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
            epilogue: Epilogue::new(step, resources.simd),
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
        let (weights, simd, [down, across]) = (self.weights.get(context), self.epilogue.simd, self.window);
        let line = self.width * self.epilogue.grid.columns.min(CHANNELS);
        let (largest, work) = (line * (4096 / line).max(1), (down.taps * across.taps).div_ceil(4));
        self.epilogue.for_regions(context, CHANNELS, largest, work, |region, results: &mut [f32]| {
            let slide = Slide {
                lines: self,
                region,
                input: context.pointer::<f32>(0).wrapping_add(region.column),
                weights: weights[region.column..].as_ptr(),
                results: results.as_mut_ptr(),
            };
            // SAFETY: the region is made of whole lines, the panel has a row for each tap, and `results` holds it.
            unsafe {
                match (across.taps, across.stride) {
                    (3, 1) => simd.run(Sized::<3, 1>(slide)),
                    (3, _) => simd.run(Sized::<3, 2>(slide)),
                    (5, 1) => simd.run(Sized::<5, 1>(slide)),
                    (5, _) => simd.run(Sized::<5, 2>(slide)),
                    _ => simd.run(Sized::<7, 1>(slide)),
                }
            }
            self.epilogue.finish(context, region, results);
        });
        Ok(())
    }
}

struct Slide<'a> {
    lines: &'a Lines,
    region: Region,
    input: *const f32,
    weights: *const f32,
    results: *mut f32,
}

/// For one line of the filter: its weights, and each input that the run reaches.
type Line = (*const f32, [*const f32; REACH]);

static ZEROS: [f32; CHANNELS] = [0.0; CHANNELS];

struct Sized<'a, const POINTS: usize, const STRIDE: usize>(Slide<'a>);

#[allow(clippy::needless_range_loop)]
impl<const POINTS: usize, const STRIDE: usize> Routine for Sized<'_, POINTS, STRIDE> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Slide { lines, region, input, weights, results } = self.0;
        let (Layout { shape, strides, offset }, [down, across]) = (&lines.input, lines.window);
        let mut table: [Line; TAPS] = [(weights, [ZEROS.as_ptr(); REACH]); TAPS];
        for done in (0..region.rows).step_by(lines.width) {
            let line = (region.row + done) / lines.width;
            let (image, y) = (line / lines.height, line % lines.height);
            for x in (0..lines.width).step_by(RUN) {
                let mut count = 0;
                for tap in (0..down.taps).filter(|&tap| (down.position(y, tap) as usize) < shape[1]) {
                    let start = offset + image as isize * strides[0] + down.position(y, tap) * strides[1];
                    table[count].0 = weights.wrapping_add(tap * POINTS * lines.pitch);
                    for at in 0..Self::REACH {
                        let position = across.position(x, 0) + at as isize;
                        let pixel = input.wrapping_offset(start + position * strides[2]);
                        table[count].1[at] =
                            if (position as usize) < shape[2] { pixel } else { ZEROS.as_ptr() };
                    }
                    count += 1;
                }
                let (pixels, whole) = (RUN.min(lines.width - x), region.columns / V::LANES * V::LANES);
                let results = results.wrapping_add((done + x) * region.columns);
                // SAFETY: each entry of the table has the region's channels, and the results have the run's pixels.
                unsafe {
                    for channel in (0..whole).step_by(V::LANES) {
                        self.vector::<V>(&table[..count], channel, V::LANES, results, pixels);
                    }
                    if whole < region.columns {
                        self.vector::<V>(&table[..count], whole, region.columns - whole, results, pixels);
                    }
                }
            }
        }
    }
}

#[allow(clippy::needless_range_loop, unsafe_op_in_unsafe_fn)]
impl<const POINTS: usize, const STRIDE: usize> Sized<'_, POINTS, STRIDE> {
    const REACH: usize = (RUN - 1) * STRIDE + POINTS;

    /// `len` channels of one run.
    #[inline(always)]
    unsafe fn vector<V: Vector>(
        &self,
        table: &[Line],
        channel: usize,
        len: usize,
        results: *mut f32,
        pixels: usize,
    ) {
        let mut sums = [V::splat(0.0); RUN];
        for (weights, inputs) in table {
            for point in 0..POINTS {
                let weight = V::load(weights.add(point * self.0.lines.pitch + channel), V::LANES);
                for pixel in 0..RUN {
                    // The compiler loads each input once, since nothing is stored in between.
                    sums[pixel] = sums[pixel]
                        .add_product(V::load(inputs[pixel * STRIDE + point].add(channel), len), weight);
                }
            }
        }
        for pixel in 0..RUN {
            if pixel < pixels {
                sums[pixel].store(results.add(pixel * self.0.region.columns + channel), len);
            }
        }
    }
}
