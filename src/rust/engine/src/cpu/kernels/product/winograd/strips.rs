//! Tiles of a few outputs along one axis, for filters with 3, 5 or 7 taps along it. The taps along another axis are
//! summed directly, as more depth.

// The routines' own contracts are those of `Tiles`.
#![allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]

use std::ops::Range;
use std::sync::Arc;

use super::outliers::Energy;
use super::points::{backward, filter_factor, forward};
use super::{Sizes, Sums, Target, Tiles, outliers};
use crate::Result;
use crate::cpu::epilogue::head::{Finish, TilePlace};
use crate::cpu::kernel::Context;
use crate::cpu::microkernels::tile::Shape;
use crate::cpu::operands::Resources;
use crate::cpu::simd::strided::Rows;
use crate::cpu::simd::{Routine, Simd, Vector};
use crate::interrupt::skipping_tasks;
use crate::plan::Product;
use crate::plan::packing::Packer;
use crate::program::{Step, WindowAxis};
use crate::tensor::{Block, ComputeType, Elements, filled};

const MOST_POINTS: usize = 8;
/// Below this many channels or filters, the transforms cost more than they save.
const LEAST_CHANNELS: usize = 32;
/// The words of a band's left matrices, which should stay in the second-level cache.
const BAND_WORDS: usize = 48 << 10;

/// One spatial axis of the convolution.
#[derive(Clone, Copy)]
struct Axis {
    window: WindowAxis,
    inputs: usize,
    input_stride: isize,
    outputs: usize,
}

impl Axis {
    const SINGLE: Self = Self {
        window: WindowAxis { taps: 1, stride: 1, dilation: 1, before: 0 },
        inputs: 1,
        input_stride: 0,
        outputs: 1,
    };

    /// `None` in the padding. `tap` may be past the filter's.
    #[inline]
    fn offset(&self, output: usize, tap: usize) -> Option<isize> {
        let position = self.window.position(output, tap);
        ((position as usize) < self.inputs).then_some(position * self.input_stride)
    }
}

/// The grid's rows are stretches of `len`: an image's lines if the strips lie across it, and else whole images. The
/// outputs of a tile are `spacing` rows apart, so that many tiles interleave in a block of rows.
#[derive(Clone, Copy)]
struct Geometry {
    along: Axis,
    other: Axis,
    is_across: bool,
    points: usize,
    /// In a tile.
    outputs: usize,
    len: usize,
    spacing: usize,
    /// In a stretch.
    tiles: usize,
}

impl Geometry {
    fn new([down, across]: [Axis; 2], is_across: bool) -> Option<Self> {
        let (along, other) = if is_across { (across, down) } else { (down, across) };
        let points = match (along.window.taps, along.window.stride) {
            (3, 1) => 6,
            (5 | 7, 1) => 8,
            _ => return None,
        };
        let outputs = points + 1 - along.window.taps;
        let rows_a_step = if is_across { 1 } else { across.outputs };
        let len = along.outputs * rows_a_step;
        let spacing = along.window.dilation * rows_a_step;
        let block = spacing * outputs;
        let tiles = len / block * spacing + spacing.min(len % block);
        Some(Self { along, other, is_across, points, outputs, len, spacing, tiles })
    }

    /// Its time over that of the direct algorithm. A matrix takes no less time than `balance` rows do, since it has
    /// to be read.
    fn cost(&self, product: &Product, balance: usize) -> f64 {
        let tiles = product.rows / self.len * self.tiles;
        let transforms =
            24.0 / product.columns as f64 + 12.0 / (product.channels * self.other.window.taps) as f64;
        let products = self.points * tiles.max(balance);
        (1.0 + transforms / 2.0) * products as f64
            / (self.along.window.taps * product.rows.max(balance)) as f64
    }

    /// The stretch of a tile, and the row of its first output within that.
    #[inline]
    fn place(&self, tile: usize) -> (usize, usize) {
        let within = tile % self.tiles;
        (tile / self.tiles, within / self.spacing * self.spacing * self.outputs + within % self.spacing)
    }
}

pub struct Strips {
    geometry: Geometry,
    tiles: usize,
    channels: usize,
    input_offset: isize,
    image_stride: isize,
    /// `[panel][point][tap of the other axis][channel][width]`.
    weights: Arc<Block>,
    matrix_len: usize,
}

impl Strips {
    pub fn of(
        step: &Step,
        product: &Product,
        shape: Shape,
        resources: &mut Resources,
    ) -> Result<Option<Self>> {
        let Some(geometry) = Self::fastest(step, product, resources.simd) else { return Ok(None) };
        let input = &step.inputs[0].layout;
        Ok(Some(Self {
            geometry,
            tiles: product.rows / geometry.len * geometry.tiles,
            channels: product.channels,
            input_offset: input.offset,
            image_stride: input.strides[0],
            weights: transformed_filters(step, product, geometry, shape.width(), resources)?,
            matrix_len: geometry.other.window.taps * product.channels * shape.width(),
        }))
    }

    fn fastest(step: &Step, product: &Product, simd: Simd) -> Option<Geometry> {
        let window = product.window.as_ref()?;
        let input = &step.inputs[0].layout;
        let axis = |index: usize| Axis {
            window: window[index],
            inputs: input.shape[index + 1],
            input_stride: input.strides[index + 1],
            outputs: step.output.shape()[index + 1],
        };
        let axes = match window.len() {
            1 => [Axis::SINGLE, axis(0)],
            2 => [axis(0), axis(1)],
            _ => return None,
        };
        let suits = step.inputs[1].compute_type() == ComputeType::F32
            && step.inputs[1].constant().is_some()
            && product.batches == 1
            && product.channels.min(product.columns) >= LEAST_CHANNELS;
        let both = [true, false]
            .into_iter()
            .filter(|_| suits)
            .filter_map(|is_across| Geometry::new(axes, is_across));
        let costs = both.map(|geometry| (geometry, geometry.cost(product, 2 * simd.lanes())));
        // The direct algorithm leaves out most padding, so a small gain is none.
        costs.filter(|option| option.1 < 0.85).min_by(|a, b| a.1.total_cmp(&b.1)).map(|option| option.0)
    }

    /// The pixels that a tile reads for each tap of the other axis, with null for padding.
    #[inline]
    fn pixels(&self, input: *const f32, tile: usize) -> impl Iterator<Item = [*const f32; MOST_POINTS]> {
        let Geometry { along, other, is_across, points, .. } = &self.geometry;
        let (stretch, row) = self.geometry.place(tile);
        let (image, own, others) = match is_across {
            true => (stretch / other.outputs, row, stretch % other.outputs),
            false => (stretch, row / other.outputs, row % other.outputs),
        };
        let start = input.wrapping_offset(self.input_offset + image as isize * self.image_stride);
        let offsets: [_; MOST_POINTS] = std::array::from_fn(|i| along.offset(own, i).filter(|_| i < *points));
        (0..other.window.taps).map(move |tap| {
            let line = other.offset(others, tap);
            offsets.map(|offset| {
                offset.zip(line).map_or(std::ptr::null(), |(a, b)| start.wrapping_offset(a + b))
            })
        })
    }

    /// Whether a value dwarfs all in the window of one of the tile's outputs.
    unsafe fn has_outlier(&self, simd: Simd, input: *const f32, tile: usize) -> bool {
        let mut peaks = [0; MOST_POINTS];
        for pixels in self.pixels(input, tile) {
            for (peak, pixel) in peaks.iter_mut().zip(pixels) {
                *peak = outliers::peak(simd, pixel, self.channels).unwrap_or(0).max(*peak);
            }
        }
        let greatest = |peaks: &[u32]| peaks.iter().copied().max().unwrap_or(0);
        let Geometry { along, len, spacing, outputs, .. } = self.geometry;
        let inside = (len - self.geometry.place(tile).1).div_ceil(spacing).min(outputs);
        let least = peaks.windows(along.window.taps).take(inside).map(greatest).min().unwrap_or(0);
        outliers::is_outlier(greatest(&peaks), least)
    }

    /// The tiles from `tiles.start` to the end of its stretch, or of the band.
    fn stretch_from(&self, tiles: Range<usize>) -> Stretch {
        let Geometry { len, spacing, outputs, tiles: in_stretch, .. } = self.geometry;
        let (stretch, row) = self.geometry.place(tiles.start);
        Stretch {
            tiles: tiles.len().min(in_stretch - tiles.start % in_stretch),
            first: stretch * len + row,
            phase: row % spacing,
            end: (stretch + 1) * len,
            spacing,
            outputs,
        }
    }

    unsafe fn run_backward(&self, simd: Simd, job: Job) {
        match self.geometry.along.window.taps {
            3 => simd.run(Backward::<6, 4>(job)),
            5 => simd.run(Backward::<8, 4>(job)),
            _ => simd.run(Backward::<8, 2>(job)),
        }
    }

    /// For a formula that is more than a head. The results of a block's tiles have the order of their rows.
    unsafe fn backward_through_results(&self, stretch: Stretch, mut sums: Sums, target: &mut Target) {
        let mut rest = stretch;
        while rest.tiles > 0 {
            let part = rest.take_blocks();
            let is_whole = part.phase == 0 && part.tiles >= part.spacing;
            let spacing = if is_whole { part.spacing } else { part.tiles };
            let len = match is_whole {
                true => part.end.min(part.first + part.tiles * part.outputs) - part.first,
                false => part.tiles * part.outputs,
            };
            let stretch = Stretch { first: 0, phase: 0, end: len, spacing, ..part };
            let job = Job {
                sums,
                columns: target.columns,
                stretch,
                finish: &Finish::NOTHING,
                output: target.results(),
            };
            self.run_backward(target.epilogue.simd, job);
            if is_whole {
                target.finish(part.first..part.first + len, 0);
            } else {
                part.runs().enumerate().for_each(|(output, rows)| target.finish(rows, output * part.tiles));
            }
            sums.start = sums.at(0, part.tiles, 0);
        }
    }
}

/// Neighbouring tiles within one stretch, whose rows end at `end`.
#[derive(Clone, Copy)]
struct Stretch {
    tiles: usize,
    /// The row of the first tile's first output, and that tile's place in its block.
    first: usize,
    phase: usize,
    end: usize,
    spacing: usize,
    outputs: usize,
}

impl Stretch {
    /// Takes away its first tiles: whole blocks, or else a part of one.
    fn take_blocks(&mut self) -> Self {
        let tiles = match self.phase == 0 && self.tiles >= self.spacing {
            true => self.tiles / self.spacing * self.spacing,
            false => self.tiles.min(self.spacing - self.phase),
        };
        let taken = Self { tiles, ..*self };
        self.tiles -= tiles;
        self.first += (self.phase + tiles) * self.outputs - self.phase;
        self.phase = 0;
        taken
    }

    /// For a part of one block: the rows of its tiles' first outputs, of their second, and so on.
    fn runs(self) -> impl Iterator<Item = Range<usize>> {
        let starts = (self.first..self.end).step_by(self.spacing).take(self.outputs);
        starts.map(move |start| start..self.end.min(start + self.tiles))
    }
}

impl Tiles for Strips {
    fn sizes(&self) -> Sizes {
        let Geometry { points, outputs, other, .. } = self.geometry;
        let depth = other.window.taps * self.channels;
        let band = (BAND_WORDS / (points * depth)).clamp(42, 96);
        Sizes { tiles: self.tiles, points, depth, outputs, band }
    }

    fn right(&self, _: &Context, _: usize, panel: usize, point: usize) -> [*const f32; 2] {
        let weights: &[f32] = bytemuck::cast_slice(&self.weights);
        let matrix = weights[(panel * self.geometry.points + point) * self.matrix_len..].as_ptr();
        [matrix, matrix.wrapping_add(self.matrix_len)]
    }

    unsafe fn forward(&self, simd: Simd, input: *const f32, tile: usize, to: Rows) -> bool {
        let mut is_ordinary = true;
        for (tap, pixels) in self.pixels(input, tile).enumerate() {
            let to = Rows { start: to.at(0, tap * self.channels), ..to };
            let line = Line { pixels: &pixels, channels: self.channels, to, is_ordinary: &mut is_ordinary };
            if self.geometry.points == 6 {
                simd.run(Forward::<6>(line))
            } else {
                simd.run(Forward::<8>(line))
            }
        }
        !is_ordinary && self.has_outlier(simd, input, tile)
    }

    unsafe fn backward(&self, mut tiles: Range<usize>, mut sums: Sums, mut target: Target) {
        while !tiles.is_empty() {
            let stretch = self.stretch_from(tiles.clone());
            if let Some((finish, output)) = &target.direct {
                let job = Job { sums, columns: target.columns, stretch, finish, output: *output };
                self.run_backward(target.epilogue.simd, job);
            } else {
                self.backward_through_results(stretch, sums, &mut target);
            }
            tiles.start += stretch.tiles;
            sums.start = sums.at(0, stretch.tiles, 0);
        }
    }

    fn outputs(&self, tile: usize) -> Vec<Range<usize>> {
        self.stretch_from(tile..tile + 1).runs().collect()
    }
}

fn transformed_filters(
    step: &Step,
    product: &Product,
    geometry: Geometry,
    width: usize,
    resources: &mut Resources,
) -> Result<Arc<Block>> {
    let filters = step.inputs[1].constant().expect("Winograd's weights are constant");
    let Geometry { along, other, is_across, points, .. } = geometry;
    let Resources { strip_weights, pool, .. } = resources;
    strip_weights.get(filters, Some((&product.right, 2 * width + usize::from(is_across))), || {
        let tap_len = product.channels * width;
        let panel_len = points * other.window.taps * tap_len;
        let mut block = Block::lasting(4 * product.columns.div_ceil(width) * panel_len)?;
        let packer = Packer::new(&product.right, width);
        let transform = |source: Elements| {
            pool.for_chunks(bytemuck::cast_slice_mut::<u8, f32>(&mut block), panel_len, |index, panel| {
                let mut plain = filled(product.depth * width, 0);
                packer.fill(source, index, &mut plain);
                transform_panel(
                    bytemuck::cast_slice(&plain),
                    panel,
                    tap_len,
                    [along, other],
                    is_across,
                    points,
                );
            });
        };
        skipping_tasks(|| filters.with_elements(transform))?;
        Ok(Arc::new(block))
    })
}

/// `panel` is full of zeros.
fn transform_panel(
    plain: &[f32],
    panel: &mut [f32],
    tap_len: usize,
    axes: [Axis; 2],
    is_across: bool,
    points: usize,
) {
    let [taps, others] = axes.map(|axis| axis.window.taps);
    for (index, sums) in panel.chunks_mut(tap_len).enumerate() {
        let point = index / others;
        let other = index % others;
        for tap in 0..taps {
            let factor = filter_factor(points, point, tap, taps);
            let position = if is_across { other * taps + tap } else { tap * others + other };
            let weights = &plain[position * tap_len..][..tap_len];
            if factor != 0.0 {
                sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += factor * weight);
            }
        }
    }
}

/// A tile's pixels for one tap of the other axis, and their part of its row in each left matrix.
struct Line<'a> {
    pixels: &'a [*const f32; MOST_POINTS],
    channels: usize,
    to: Rows,
    /// Cleared unless they are too small to hold an outlier.
    is_ordinary: &'a mut bool,
}

struct Forward<'a, const POINTS: usize>(Line<'a>);

impl<const POINTS: usize> Routine for Forward<'_, POINTS> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Line { pixels, channels, to, is_ordinary } = self.0;
        let Some(pixels) = pixels.first_chunk::<POINTS>() else { return };
        let mut energy = Energy::<V>::new();
        for channel in (0..channels).step_by(V::LANES) {
            let len = V::LANES.min(channels - channel);
            let values = forward(energy.load(pixels, channel, len));
            for point in 0..POINTS {
                values[point].store(to.at(point, channel), len);
            }
        }
        *is_ordinary &= energy.is_ordinary();
    }
}

struct Job<'a> {
    sums: Sums,
    columns: usize,
    stretch: Stretch,
    finish: &'a Finish<'a>,
    output: Rows,
}

struct Backward<'a, const POINTS: usize, const OUTPUTS: usize>(Job<'a>);

impl<const POINTS: usize, const OUTPUTS: usize> Routine for Backward<'_, POINTS, OUTPUTS> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Job { sums, columns, stretch, finish, output } = self.0;
        let Stretch { tiles, first: mut row, mut phase, end, spacing, .. } = stretch;
        for tile in 0..tiles {
            let rows =
                if row + (OUTPUTS - 1) * spacing < end { OUTPUTS } else { (end - row).div_ceil(spacing) };
            for column in (0..columns).step_by(V::LANES) {
                let mut products = [V::splat(0.0); POINTS];
                for point in 0..POINTS {
                    products[point] = V::load(sums.at(point, tile, column), V::LANES);
                }
                let outputs: [V; OUTPUTS] = backward(products);
                let place =
                    TilePlace { row, rows, spacing, column, last_len: V::LANES.min(columns - column) };
                finish.store(outputs.map(|output| [output]), place, output);
            }
            row += 1;
            phase += 1;
            if phase == spacing {
                row += (OUTPUTS - 1) * spacing;
                phase = 0;
            }
        }
    }
}
