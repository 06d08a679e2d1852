//! Winograd convolution. One thread takes a band of tiles through all three stages while it is in the cache.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::epilogue::{Epilogue, Region, with_results};
use super::kernel::{Context, Kernel, Resources};
use super::packed::Packed;
use super::tile::{Rows, Shape, Tile};
use super::vector::{Routine, Vector};
use super::winograd_outliers::{FindOutlier, Patch, PlainFilters, unfold};
use crate::Result;
use crate::plan::winograd::{ORDINARY, POINTS, PRODUCTS};
use crate::plan::{Product, Winograd};
use crate::program::Step;
use crate::tensor::Layout;

/// With fewer tiles, reading four times the weights takes longer than the direct convolution does.
pub const LEAST_TILES: usize = 12;
/// Tiles in a band.
const BAND: usize = 24;

pub struct WinogradConv {
    geometry: Winograd,
    product: Product,
    shape: Shape,
    right: Packed,
    plain: PlainFilters,
    epilogue: Epilogue,
    input: Layout,
    /// The output's height and width.
    size: [usize; 2],
    before: [isize; 2],
}

impl WinogradConv {
    pub fn new(step: &Step, product: Product, geometry: Winograd, resources: &mut Resources) -> Result<Self> {
        let shape = Shape::choose(resources.simd, product.columns);
        let before = |axis: usize| product.window.as_ref().map_or(0, |window| window[axis].before);
        let filters = step.inputs[1].constant().expect("Winograd's weights are constant");
        Ok(Self {
            plain: PlainFilters::new(filters.clone(), product.right.clone()),
            right: Packed::new(step, geometry.right.clone(), shape.width(), resources)?,
            epilogue: Epilogue::new(step, resources.simd),
            input: step.inputs[0].layout.clone(),
            size: [step.output.shape()[1], step.output.shape()[2]],
            before: [before(0), before(1)],
            geometry,
            product,
            shape,
        })
    }

    /// The image, and the first row and column of the output, of a tile.
    fn place(&self, tile: usize) -> (usize, usize, usize) {
        let Winograd { down, across, .. } = self.geometry;
        (tile / across / down, tile / across % down * 4, tile % across * 4)
    }

    /// Returns the tiles that hold an outlier, whose results are wrong.
    fn run_band(
        &self,
        context: &Context,
        weights: &[f32],
        group: usize,
        tiles: Range<usize>,
        panels: Range<usize>,
    ) -> Vec<usize> {
        let mut spoilt = Vec::new();
        let (Product { channels, columns, .. }, width, simd) =
            (&self.product, self.shape.width(), self.epilogue.simd);
        // One matrix follows another at an odd number of cache lines, so that their rows fall in different sets.
        let pitch = |row_len: usize| (tiles.len() * row_len).next_multiple_of(32) + 16;
        let (left_pitch, sums_pitch, line_len) = (pitch(*channels), pitch(width), 4 * tiles.len() * width);
        with_results(PRODUCTS * (left_pitch + sums_pitch) + 4 * line_len, |scratch: &mut [f32]| {
            let (left, rest) = scratch.split_at_mut(PRODUCTS * left_pitch);
            let (sums, results) = rest.split_at_mut(PRODUCTS * sums_pitch);
            for (index, tile) in tiles.clone().enumerate() {
                let to = left[index * channels..].as_mut_ptr();
                let patch = self.patch(context.pointer::<f32>(0).wrapping_add(group * channels), tile);
                if self.transform(&patch, to, left_pitch) {
                    spoilt.push(tile);
                }
            }

            let (count, panel_len) = (columns.div_ceil(width), channels * width);
            for panel in panels {
                let start = |product: usize| ((group * PRODUCTS + product) * count + panel) * panel_len;
                let (column, columns) = (group * columns + panel * width, width.min(columns - panel * width));
                for product in 0..PRODUCTS {
                    let next = if product + 1 < PRODUCTS { start(product + 1) } else { start(0) + panel_len };
                    let right = [start(product), next].map(|at| weights.as_ptr().wrapping_add(at));
                    let (left, sums) = (&left[product * left_pitch..], &mut sums[product * sums_pitch..]);
                    self.multiply(left, right, sums, tiles.len(), columns);
                }
                let mut tile = tiles.start;
                while tile < tiles.end {
                    // The tiles that are side by side make up to four runs of the output's pixels.
                    let (image, y, x) = self.place(tile);
                    let run = (self.geometry.across - x / 4).min(tiles.end - tile);
                    let from = sums[(tile - tiles.start) * width..].as_ptr();
                    let to = results.as_mut_ptr();
                    // SAFETY: `sums` has these tiles in each matrix, and `results` has four lines of them.
                    unsafe {
                        simd.run(Backward {
                            from,
                            pitch: sums_pitch,
                            width,
                            tiles: run,
                            columns,
                            to,
                            line_len,
                        })
                    };
                    for line in 0..(self.size[0] - y).min(4) {
                        let (row, rows) = (
                            (image * self.size[0] + y + line) * self.size[1] + x,
                            (4 * run).min(self.size[1] - x),
                        );
                        self.epilogue.finish(
                            context,
                            Region { row, rows, column, columns },
                            &results[line * line_len..],
                        );
                    }
                    tile += run;
                }
            }
        });
        spoilt
    }

    /// Writes a patch's row of each left matrix, and returns whether it holds an outlier.
    #[inline]
    fn transform(&self, patch: &Patch, to: *mut f32, pitch: usize) -> bool {
        let channels = self.product.channels;
        let mut is_ordinary = false;
        let mut found = false;
        // SAFETY: the patch points at pixels of the input, and each matrix has a row for it.
        unsafe {
            self.epilogue.simd.run(Forward { patch, channels, to, pitch, is_ordinary: &mut is_ordinary });
            if !is_ordinary {
                self.epilogue.simd.run(FindOutlier { patch, channels, found: &mut found });
            }
        }
        found
    }

    /// Computes one tile of one group again, by the direct algorithm.
    fn run_directly(&self, context: &Context, weights: &[f32], group: usize, tile: usize) {
        let Product { channels, columns, depth, .. } = self.product;
        let width = self.shape.width();
        let panels = columns.div_ceil(width);
        let (image, y, x) = self.place(tile);
        let patch = self.patch(context.pointer::<f32>(0).wrapping_add(group * channels), tile);
        with_results(16 * (depth + width), |scratch: &mut [f32]| {
            let (left, results) = scratch.split_at_mut(16 * depth);
            // SAFETY: the patch points at pixels of the input.
            unsafe { unfold(&patch, channels, left) };
            for panel in 0..panels {
                let right = Rows::new(weights[(group * panels + panel) * depth * width..].as_ptr(), width);
                let column = group * columns + panel * width;
                let columns = width.min(columns - panel * width);
                let product =
                    Tile::new(right, depth, Rows::new(results.as_mut_ptr(), columns), [16, columns]);
                // SAFETY: `left` and `results` have a row for each pixel, and `right` is a whole panel.
                unsafe { self.shape.run_even(left.as_ptr(), 4 * depth as isize, &product) };
                for line in 0..(self.size[0] - y).min(4) {
                    let row = (image * self.size[0] + y + line) * self.size[1] + x;
                    let region = Region { row, rows: (self.size[1] - x).min(4), column, columns };
                    self.epilogue.finish(context, region, &results[4 * line * columns..]);
                }
            }
        });
    }

    fn patch(&self, input: *const f32, tile: usize) -> Patch {
        let ((image, y, x), Layout { shape, strides, offset }) = (self.place(tile), &self.input);
        let along = |axis: usize, first: usize| -> [Option<isize>; 6] {
            let (size, stride) = (shape[axis + 1], strides[axis + 1]);
            let first = first as isize - self.before[axis];
            std::array::from_fn(|i| {
                Some(first + i as isize).filter(|&at| (at as usize) < size).map(|at| at * stride)
            })
        };
        let (start, across) = (input.wrapping_offset(offset + image as isize * strides[0]), along(1, x));
        along(0, y)
            .map(|a| across.map(|b| a.zip(b).map_or(std::ptr::null(), |(a, b)| start.wrapping_offset(a + b))))
    }

    /// One of the 36 products, for one panel that has `columns`.
    fn multiply(
        &self,
        left: &[f32],
        [right, next]: [*const f32; 2],
        sums: &mut [f32],
        tiles: usize,
        columns: usize,
    ) {
        let (depth, output) = (self.product.channels, Rows::new(sums.as_mut_ptr(), self.shape.width()));
        let size = [tiles, self.shape.narrowed(columns).width()];
        let tile =
            Tile::new(Rows::new(right, self.shape.width()), depth, output, size).fetching(next, self.shape);
        // SAFETY: `left` and `sums` have a row for each tile, and `right` is a whole panel.
        unsafe { self.shape.run_even(left.as_ptr(), 4 * depth as isize, &tile) };
    }
}

impl Kernel for WinogradConv {
    fn is_winograd(&self) -> bool {
        true
    }

    fn held_view(&self) -> Option<usize> {
        Some(1)
    }

    fn run(&self, context: &Context) -> Result<()> {
        let (weights, threads) = (self.right.get(context), context.pool.threads());
        let (tiles, groups) = (self.geometry.tiles, self.product.batches);
        let (units, panels) =
            (tiles.div_ceil(self.shape.rows), self.product.columns.div_ceil(self.shape.width()));
        let bands = match tiles.div_ceil(BAND) {
            few if few * groups < threads && panels >= threads => few,
            bands => bands.next_multiple_of(threads.div_ceil(groups)).min(units),
        };
        // With too few bands the threads share out the panels, and each transforms the input for itself.
        let shares = threads.div_ceil(bands * groups).min(panels);
        let first_tile = |band: usize| (band * units / bands * self.shape.rows).min(tiles);
        let spoilt = Mutex::new(Vec::new());
        context.pool.run(groups * bands * shares, &|task| {
            let (group, band, share) = (task / shares / bands, task / shares % bands, task % shares);
            let own_panels = share * panels / shares..(share + 1) * panels / shares;
            let own =
                self.run_band(context, weights, group, first_tile(band)..first_tile(band + 1), own_panels);
            if share == 0 && !own.is_empty() {
                let mut all = spoilt.lock().unwrap_or_else(PoisonError::into_inner);
                all.extend(own.into_iter().map(|tile| (group, tile)));
            }
        });
        let spoilt = spoilt.into_inner().unwrap_or_else(PoisonError::into_inner);
        if !spoilt.is_empty() {
            let plain = self.plain.get(context, self.shape.width())?;
            context.pool.run(spoilt.len(), &|index| {
                let (group, tile) = spoilt[index];
                self.run_directly(context, plain, group, tile);
            });
        }
        Ok(())
    }
}

/// `sum + factor * x`.
#[inline(always)]
unsafe fn plus<V: Vector>(sum: V, factor: f32, x: V) -> V {
    // SAFETY: the caller runs with `V`'s instructions.
    unsafe { sum.add_product(V::splat(factor), x) }
}

#[inline(always)]
unsafe fn forward<V: Vector>(d: [V; 6]) -> [V; 6] {
    let (a, b) = POINTS;
    let (both, sum) = (a * a * b * b, a * a + b * b);
    // SAFETY: the caller runs with `V`'s instructions.
    unsafe {
        let (even_a, odd_a) = (plus(d[4], -b * b, d[2]), plus(d[3], -b * b, d[1]));
        let (even_b, odd_b) = (plus(d[4], -a * a, d[2]), plus(d[3], -a * a, d[1]));
        let (first, last) =
            (plus(plus(d[4], both, d[0]), -sum, d[2]), plus(plus(d[5], both, d[1]), -sum, d[3]));
        [
            first,
            plus(even_a, a, odd_a),
            plus(even_a, -a, odd_a),
            plus(even_b, b, odd_b),
            plus(even_b, -b, odd_b),
            last,
        ]
    }
}

#[inline(always)]
unsafe fn backward<V: Vector>(m: [V; 6]) -> [V; 4] {
    let (a, b) = POINTS;
    // SAFETY: the caller runs with `V`'s instructions.
    unsafe {
        let (even_a, odd_a, even_b, odd_b) =
            (m[1].add(m[2]), plus(m[1], -1.0, m[2]), m[3].add(m[4]), plus(m[3], -1.0, m[4]));
        [
            m[0].add(even_a).add(even_b),
            plus(plus(V::splat(0.0), a, odd_a), b, odd_b),
            plus(plus(V::splat(0.0), a * a, even_a), b * b, even_b),
            plus(plus(m[5], a * a * a, odd_a), b * b * b, odd_b),
        ]
    }
}

#[inline(always)]
fn column_of<V: Vector, const N: usize>(lines: &[[V; N]; 6], j: usize) -> [V; 6] {
    [lines[0][j], lines[1][j], lines[2][j], lines[3][j], lines[4][j], lines[5][j]]
}

/// `len` channels of one line of a patch, transformed. It adds their squares to `energy`.
#[inline(always)]
unsafe fn forward_line<V: Vector>(
    pixels: &[*const f32; 6],
    channel: usize,
    len: usize,
    energy: &mut V,
) -> [V; 6] {
    static PADDING: [f32; 16] = [0.0; 16];
    // SAFETY: the caller vouches for the pixels and for `V`'s instructions.
    unsafe {
        let mut line = [V::splat(0.0); 6];
        for (to, &pixel) in line.iter_mut().zip(pixels) {
            *to = V::load(if pixel.is_null() { PADDING.as_ptr() } else { pixel.add(channel) }, len);
        }
        let mut squares = V::splat(0.0);
        for value in line {
            squares = squares.add_product(value, value);
        }
        *energy = energy.add(squares);
        forward(line)
    }
}

/// From one patch to its row of each of the 36 left matrices.
struct Forward<'a> {
    patch: &'a Patch,
    channels: usize,
    to: *mut f32,
    pitch: usize,
    /// Set if the patch is too small to hold an outlier.
    is_ordinary: &'a mut bool,
}

impl Routine for Forward<'_> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn run<V: Vector>(self) {
        // SAFETY: the caller runs with `V`'s instructions.
        let mut most_energy = unsafe { V::splat(0.0) };
        for channel in (0..self.channels).step_by(V::LANES) {
            let len = V::LANES.min(self.channels - channel);
            // SAFETY: each pixel and each row has `channels` elements.
            unsafe {
                let [a, b, c, d, e, f] = self.patch;
                let mut energy = V::splat(0.0);
                let lines: [[V; 6]; 6] = [
                    forward_line(a, channel, len, &mut energy),
                    forward_line(b, channel, len, &mut energy),
                    forward_line(c, channel, len, &mut energy),
                    forward_line(d, channel, len, &mut energy),
                    forward_line(e, channel, len, &mut energy),
                    forward_line(f, channel, len, &mut energy),
                ];
                most_energy = most_energy.max(energy);
                for j in 0..6 {
                    let values = forward(column_of(&lines, j));
                    for i in 0..6 {
                        values[i].store(self.to.add((i * 6 + j) * self.pitch + channel), len);
                    }
                }
            }
        }
        let mut lanes = [0.0; 16];
        // SAFETY: no vector has more lanes.
        unsafe { most_energy.store(lanes.as_mut_ptr(), V::LANES) };
        *self.is_ordinary = lanes.iter().fold(true, |all, &energy| all & (energy <= ORDINARY * ORDINARY));
    }
}

/// From the 36 matrices of sums to four lines of pixels, for tiles that are side by side.
struct Backward {
    from: *const f32,
    pitch: usize,
    width: usize,
    tiles: usize,
    columns: usize,
    to: *mut f32,
    line_len: usize,
}

impl Routine for Backward {
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn run<V: Vector>(self) {
        for tile in 0..self.tiles {
            for column in (0..self.columns).step_by(V::LANES) {
                let len = V::LANES.min(self.columns - column);
                // SAFETY: a row of sums has `width` elements, and a pixel of results has `columns`.
                unsafe {
                    let mut lines = [[V::splat(0.0); 4]; 6];
                    for i in 0..6 {
                        let mut sums = [V::splat(0.0); 6];
                        for j in 0..6 {
                            sums[j] = V::load(
                                self.from.add((i * 6 + j) * self.pitch + tile * self.width + column),
                                V::LANES,
                            );
                        }
                        lines[i] = backward(sums);
                    }
                    for j in 0..4 {
                        let values = backward(column_of(&lines, j));
                        for i in 0..4 {
                            values[i].store(
                                self.to.add(i * self.line_len + (4 * tile + j) * self.columns + column),
                                len,
                            );
                        }
                    }
                }
            }
        }
    }
}
