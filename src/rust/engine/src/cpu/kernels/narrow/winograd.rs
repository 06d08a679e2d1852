//! Winograd's F(4x4, 3x3) in integers, for processors that multiply int16 nearly as fast as bytes.
//!
//! With the points 0, 1, -1, 2, -2 and infinity, patches and filters transform to whole numbers that fit an int16. The
//! result is 576 times the convolution, modulo 2^32. That gives the convolution itself exactly while it is below 2^25,
//! which packing proves from the weights.

#![allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]

use std::arch::x86_64::*;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::band::{Band, new_run, with_band};
use super::finish::Finisher;
use super::left::pitch_for;
use crate::Result;
use crate::cpu::epilogue::{Rect, with_results};
use crate::cpu::kernel::{Context, Kernel, source_len};
use crate::cpu::microkernels::multiplier::{BLOCK_COLUMNS, Job, Multiplier, Words};
use crate::cpu::operands::Resources;
use crate::cpu::simd::strided::{Strided, copy};
use crate::interrupt::skipping_tasks;
use crate::plan::winograd::PRODUCTS;
use crate::plan::{Panels, Product};
use crate::program::{Step, Storage, View};
use crate::tensor::{Block, Elements, Layout, filled, listed};
use crate::threads::Pool;

/// What each of a filter's taps adds to its value at each point. The last row is a quarter of what the others' scale
/// would make it, so that all fit, and the output's transform makes up for that.
const FILTER_POINTS: [[i16; 3]; 6] = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]];
const GREATEST_WEIGHT: i32 = i16::MAX as i32 / 144;
const GREATEST_TOTAL: i64 = (1 << 25) / 255;
const INVERSE_OF_NINE: i32 = 0x38e3_8e39;
/// With fewer, the time goes into reading weights that are eight times as large.
const LEAST_TILES: usize = 12;
const BAND_TILES: usize = 18;
/// Channels in a vector of int16. There are two vectors of them at least, and as many filters.
const CHANNELS: usize = 16;

pub struct IntegerWinograd {
    multiplier: &'static Multiplier,
    /// `[panel][product][pair of channels][width]`.
    weights: Arc<Block>,
    /// `[images, lines, pixels, channels]`, and the padding before the first two of those.
    input: Layout,
    before: [isize; 2],
    is_signed: bool,
    zero_point: View,
    /// `[images, lines, pixels, filters]`.
    outputs: [usize; 4],
    finisher: Finisher,
}

impl IntegerWinograd {
    /// `None` unless a product of bytes is such a convolution, and would gain from it.
    pub fn new(step: &Step, product: &Product, resources: &mut Resources) -> Result<Option<Self>> {
        let (Some(window), Ok(outputs), [x, w, zero_point, zeros]) =
            (&product.window, <[usize; 4]>::try_from(step.output.shape()), &step.inputs[..])
        else {
            return Ok(None);
        };
        let [images, lines, pixels, filters] = outputs;
        let tiles = lines.div_ceil(4) * pixels.div_ceil(4);
        let suits = window.iter().all(|axis| (axis.taps, axis.stride, axis.dilation) == (3, 1, 1))
            && product.batches == 1
            && product.channels.is_multiple_of(CHANNELS)
            && product.channels.min(filters) >= 2 * CHANNELS
            && images * tiles >= LEAST_TILES
            && 5 * PRODUCTS * tiles <= 2 * 9 * lines * pixels
            && x.storage() != Storage::Full
            && zeros.constant().is_some();
        let Some(tensor) = w.constant().filter(|_| suits) else { return Ok(None) };
        let multiplier = Multiplier::of_int16(resources.simd);
        let zeros = zeros.read(&Default::default())?;
        let zeros = zeros.as_slice::<i32>();
        // Nodes may share weights and differ in their zero points.
        if zeros.iter().any(|&zero| zero != zeros[0]) {
            return Ok(None);
        }
        let form = (256 + zeros[0]) as usize * 4 + 3;
        let Resources { narrow_weights, pool, .. } = resources;
        let weights = narrow_weights.get(tensor, Some((&product.right, form)), || {
            let pack = |source: Elements| pack(pool, source, &product.right, zeros[0], multiplier.width);
            skipping_tasks(|| tensor.with_elements(pack)?).map(Arc::new)
        })?;
        Ok((!weights.is_empty()).then(|| Self {
            multiplier,
            weights,
            input: x.layout.clone(),
            before: [window[0].before, window[1].before],
            is_signed: x.storage() == Storage::I8,
            zero_point: zero_point.clone(),
            outputs,
            finisher: Finisher::new(step, resources.simd),
        }))
    }

    /// A tile's image, and its first line and pixel in the output.
    fn corner(&self, tile: usize) -> [usize; 3] {
        let (down, across) = (self.outputs[1].div_ceil(4), self.outputs[2].div_ceil(4));
        [tile / across / down, tile / across % down * 4, tile % across * 4]
    }

    /// Where the channels of each of a tile's inputs start.
    #[inline]
    fn patch(&self, tile: usize, source: *const u8, padding: *const u8) -> [[*const u8; 6]; 6] {
        let [image, top, left] = self.corner(tile);
        let (lines, pixels) = (self.input.shape[1], self.input.shape[2]);
        let mut patch = [[padding; 6]; 6];
        for (i, row) in patch.iter_mut().enumerate() {
            for (j, start) in row.iter_mut().enumerate() {
                let line = (top + i).wrapping_add_signed(-self.before[0]);
                let pixel = (left + j).wrapping_add_signed(-self.before[1]);
                if line < lines && pixel < pixels {
                    *start = source.wrapping_offset(self.input.offset_at([image, line, pixel]));
                }
            }
        }
        patch
    }

    /// Gives the band a row for each product and each tile.
    #[target_feature(enable = "avx2")]
    unsafe fn prepare(&self, source: *const u8, zero: i32, tiles: Range<usize>, band: &mut Band) {
        let channels = self.input.shape[3];
        let pitch = pitch_for(channels / 2);
        band.words = Words { start: band.room(PRODUCTS * tiles.len() * pitch), pitch };
        let padding = filled(channels, zero as u8);
        let zero = _mm256_set1_epi16(zero as i16);
        for (index, tile) in tiles.clone().enumerate() {
            let patch = self.patch(tile, source, padding.as_ptr());
            for channel in (0..channels).step_by(CHANNELS) {
                let mut across = [[zero; 6]; 6];
                for i in 0..6 {
                    for j in 0..6 {
                        across[i][j] =
                            _mm256_sub_epi16(load_bytes(patch[i][j].add(channel), self.is_signed), zero);
                    }
                    across[i] = to_points(across[i]);
                }
                for j in 0..6 {
                    let [a, b, c, d, e, f] = &across;
                    for (i, points) in to_points([a[j], b[j], c[j], d[j], e[j], f[j]]).into_iter().enumerate()
                    {
                        let row = (6 * i + j) * tiles.len() + index;
                        _mm256_storeu_si256(band.words.start.add(row * pitch + channel / 2).cast(), points);
                    }
                }
            }
        }
    }

    fn run_block(&self, context: &Context, band: &Band, tiles: Range<usize>, columns: Range<usize>) {
        let width = self.multiplier.width;
        // Each product's sums start on another set of the cache.
        let product_len = tiles.len() * width + 16;
        let line_len = 4 * tiles.len() * BLOCK_COLUMNS;
        with_results(PRODUCTS * product_len + 4 * line_len, |room: &mut [u32]| {
            let (products, lines) = room.split_at_mut(PRODUCTS * product_len);
            for column in columns.clone().step_by(width) {
                let own = width.min(columns.end - column);
                for (index, sums) in products.chunks_mut(product_len).enumerate() {
                    self.multiply(band, tiles.len(), index, column..column + own, sums);
                }
                for tile in 0..tiles.len() {
                    for first in (0..own).step_by(8) {
                        let from = products[tile * width + first..].as_ptr();
                        let to =
                            lines[4 * tile * BLOCK_COLUMNS + column - columns.start + first..].as_mut_ptr();
                        // SAFETY: the processor has AVX2, and both sides have a vector at each place of the tile.
                        unsafe { to_outputs(from, product_len, to, line_len) };
                    }
                }
            }
            self.finish(context, tiles, columns, bytemuck::cast_slice_mut(lines));
        });
    }

    /// One of the 36 products, for all `tiles` of the band and the columns of one panel.
    #[inline]
    fn multiply(&self, band: &Band, tiles: usize, product: usize, columns: Range<usize>, sums: &mut [u32]) {
        let width = self.multiplier.width;
        let depth = self.input.shape[3] / 2;
        let weights = bytemuck::cast_slice::<u8, u32>(&self.weights);
        let panel = &weights[(columns.start * PRODUCTS + product * width) * depth..][..width * depth];
        let job = Job {
            left: band.words.start.wrapping_add(product * tiles * band.words.pitch),
            left_pitch: band.words.pitch,
            rows: tiles,
            right: panel.as_ptr(),
            depth,
            columns: columns.len(),
            sums: sums[..tiles * width].as_mut_ptr(),
            sums_pitch: width,
            carries: false,
            fetches: true,
        };
        // SAFETY: the band has these rows, and the sums have room for them.
        unsafe { self.multiplier.multiply(&job) };
    }

    /// `lines` has the first line of all tiles, then the second, and so on.
    fn finish(&self, context: &Context, tiles: Range<usize>, columns: Range<usize>, lines: &mut [i32]) {
        let [_, height, width, _] = self.outputs;
        let mut done = 0;
        while done < tiles.len() {
            let [image, top, left] = self.corner(tiles.start + done);
            let pixels = (width - left).min(4 * (tiles.len() - done));
            for line in 0..4.min(height - top) {
                let row = (image * height + top + line) * width + left;
                let rect = Rect { row, rows: pixels, column: columns.start, columns: columns.len() };
                let sums = &mut lines[4 * (line * tiles.len() + done) * BLOCK_COLUMNS..];
                self.finisher.finish(context, rect, sums, None);
            }
            done += pixels.div_ceil(4);
        }
    }
}

/// Sixteen of them, as int16.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn load_bytes(from: *const u8, is_signed: bool) -> __m256i {
    let bytes = _mm_loadu_si128(from.cast());
    if is_signed { _mm256_cvtepi8_epi16(bytes) } else { _mm256_cvtepu8_epi16(bytes) }
}

impl Kernel for IntegerWinograd {
    fn share_of_work(&self) -> f64 {
        crate::plan::winograd::share_of_work(&self.outputs[1..3])
    }

    fn held_view(&self) -> Option<usize> {
        Some(1)
    }

    fn run(&self, context: &Context) -> Result<()> {
        let [images, lines, pixels, filters] = self.outputs;
        let zero =
            context.source::<i32>(2, source_len(&self.zero_point))[self.zero_point.layout.offset as usize];
        let tiles = images * lines.div_ceil(4) * pixels.div_ceil(4);
        let blocks = filters.div_ceil(BLOCK_COLUMNS);
        let most_bands = tiles.div_ceil(self.multiplier.tile_rows);
        let is_even = |bands: &usize| (bands * blocks).is_multiple_of(context.pool.threads());
        let bands = (tiles.div_ceil(BAND_TILES)..most_bands).find(is_even).unwrap_or(most_bands);
        let run = new_run();
        context.pool.run(bands * blocks, &|task| {
            let band = task / blocks;
            let own = band * tiles / bands..(band + 1) * tiles / bands;
            let column = task % blocks * BLOCK_COLUMNS;
            with_band(
                (run, band),
                // SAFETY: the processor has AVX2, and the pointer is to the input's source.
                |band| unsafe { self.prepare(context.pointer(0), zero, own.clone(), band) },
                |band| {
                    self.run_block(context, band, own.clone(), column..filters.min(column + BLOCK_COLUMNS))
                },
            );
        });
        Ok(())
    }
}

/// Six neighbours of a patch as the values at the points. They grow by a factor of 10 at most.
#[inline(always)]
unsafe fn to_points([a, b, c, d, e, f]: [__m256i; 6]) -> [__m256i; 6] {
    use {_mm256_add_epi16 as add, _mm256_slli_epi16 as shift, _mm256_sub_epi16 as sub};
    let (even, odd) = (sub(e, shift::<2>(c)), sub(d, shift::<2>(b)));
    let even_step = sub(e, c);
    let odd_step = sub(d, b);
    [
        add(shift::<2>(sub(a, c)), even_step),
        add(even, odd),
        sub(even, odd),
        add(even_step, shift::<1>(odd_step)),
        sub(even_step, shift::<1>(odd_step)),
        sub(sub(f, d), shift::<2>(odd_step)),
    ]
}

#[inline(always)]
unsafe fn from_points([a, b, c, d, e, f]: [__m256i; 6]) -> [__m256i; 4] {
    use {_mm256_add_epi32 as add, _mm256_slli_epi32 as shift, _mm256_sub_epi32 as sub};
    let near_sum = add(b, c);
    let near_difference = sub(b, c);
    let far_sum = add(d, e);
    let far_difference = sub(d, e);
    [
        add(add(a, near_sum), far_sum),
        add(near_difference, shift::<1>(far_difference)),
        add(near_sum, shift::<2>(far_sum)),
        add(add(near_difference, shift::<3>(far_difference)), shift::<2>(f)),
    ]
}

/// Eight channels of one tile.
#[target_feature(enable = "avx2")]
unsafe fn to_outputs(products: *const u32, product_len: usize, to: *mut u32, line_len: usize) {
    let mut across = [[_mm256_setzero_si256(); 4]; 6];
    for i in 0..6 {
        let mut points = [_mm256_setzero_si256(); 6];
        for j in 0..6 {
            points[j] = _mm256_loadu_si256(products.add((6 * i + j) * product_len).cast());
        }
        across[i] = from_points(points);
    }
    for j in 0..4 {
        let [a, b, c, d, e, f] = &across;
        for (i, scaled) in from_points([a[j], b[j], c[j], d[j], e[j], f[j]]).into_iter().enumerate() {
            let sums = _mm256_srai_epi32::<6>(_mm256_mullo_epi32(scaled, _mm256_set1_epi32(INVERSE_OF_NINE)));
            _mm256_storeu_si256(to.add(i * line_len + j * BLOCK_COLUMNS).cast(), sums);
        }
    }
}

/// It is empty if the weights are too large for exact results.
fn pack(pool: &Pool, source: Elements, panels: &Panels, zero: i32, width: usize) -> Result<Block> {
    let channels = panels.depths.len() / 9;
    let depth = PRODUCTS * channels / 2;
    let mut block = Block::lasting(4 * depth * panels.columns.next_multiple_of(width))?;
    let rows = listed(9 * channels, panels.depths.offsets().map(|offset| offset as isize));
    let fits = AtomicBool::new(true);
    pool.for_chunks(bytemuck::cast_slice_mut::<u8, u32>(&mut block), depth * width, |index, panel| {
        let mut columns = filled(depth * width, 0u32);
        for (column, words) in (index * width..panels.columns).zip(columns.chunks_mut(depth)) {
            let start = panels.batches.offset + column as isize * panels.column_stride;
            let taps = listed(
                rows.len(),
                rows.iter().map(|row| (source.word((start + row) as usize) - zero) as i16),
            );
            let sizes = taps.iter().map(|&weight| i32::from(weight).abs());
            if sizes.clone().max() > Some(GREATEST_WEIGHT)
                || sizes.map(i64::from).sum::<i64>() >= GREATEST_TOTAL
            {
                return fits.store(false, Ordering::Relaxed);
            }
            transform_filter(&taps, bytemuck::cast_slice_mut(words));
        }
        let from = Strided { start: columns.as_mut_ptr(), row_stride: 1, column_stride: depth as isize };
        // SAFETY: both sides have a whole panel.
        unsafe { copy(from, Strided::dense(panel.as_mut_ptr(), width), depth, width) };
    });
    if fits.into_inner() { Ok(block) } else { Block::zeroed(0) }
}

/// From `[3][3][channel]` to `[6][6][channel]`.
fn transform_filter(taps: &[i16], points: &mut [i16]) {
    let channels = taps.len() / 9;
    let mix = |[a, b, c]: [i16; 3], three: &[i16], sums: &mut [i16]| {
        let [x, y, z] = [0, 1, 2].map(|part| &three[part * sums.len()..][..sums.len()]);
        sums.iter_mut().zip(x).zip(y).zip(z).for_each(|(((sum, x), y), z)| *sum = a * x + b * y + c * z);
    };
    let mut line = filled(3 * channels, 0);
    for (down, points) in FILTER_POINTS.into_iter().zip(points.chunks_mut(6 * channels)) {
        mix(down, taps, &mut line);
        for (across, points) in FILTER_POINTS.into_iter().zip(points.chunks_mut(channels)) {
            mix(across, &line, points);
        }
    }
}
