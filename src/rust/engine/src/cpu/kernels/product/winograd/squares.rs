//! Tiles of 4x4 outputs of a 3x3 filter, as `plan/winograd.rs` describes them.

// The routines' own contracts are those of `Tiles`.
#![allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]

use std::ops::Range;

use super::outliers::Energy;
use super::points::{backward, forward};
use super::{Sizes, Sums, Target, Tiles, outliers};
use crate::Result;
use crate::cpu::epilogue::head::{Finish, TilePlace};
use crate::cpu::kernel::Context;
use crate::cpu::microkernels::tile::Shape;
use crate::cpu::operands::Resources;
use crate::cpu::operands::packed::Packed;
use crate::cpu::simd::strided::Rows;
use crate::cpu::simd::{Routine, Simd, Vector};
use crate::plan::winograd::PRODUCTS;
use crate::plan::{Product, Winograd};
use crate::program::Step;
use crate::tensor::Layout;

/// With fewer tiles, reading four times the weights takes longer than the direct convolution does.
const LEAST_TILES: usize = 12;
const BAND: usize = 24;

/// The 6x6 pixels that a tile reads, with null for padding.
type Patch = [[*const f32; 6]; 6];

pub struct Squares {
    geometry: Winograd,
    channels: usize,
    right: Packed,
    panels: usize,
    panel_len: usize,
    input: Layout,
    /// The output's.
    height: usize,
    width: usize,
    before: [isize; 2],
}

impl Squares {
    pub fn of(
        step: &Step,
        product: &Product,
        shape: Shape,
        resources: &mut Resources,
    ) -> Result<Option<Self>> {
        let geometry = Winograd::of(step, product).filter(|geometry| geometry.tiles >= LEAST_TILES);
        let (Some(geometry), Some(window)) = (geometry, &product.window) else { return Ok(None) };
        Ok(Some(Self {
            right: Packed::new(step, geometry.right.clone(), shape.width(), resources)?,
            channels: product.channels,
            panels: product.columns.div_ceil(shape.width()),
            panel_len: product.channels * shape.width(),
            input: step.inputs[0].layout.clone(),
            height: step.output.shape()[1],
            width: step.output.shape()[2],
            before: [window[0].before, window[1].before],
            geometry,
        }))
    }

    /// The image, and the first line and column of the output, of a tile.
    fn place(&self, tile: usize) -> (usize, usize, usize) {
        let Winograd { down, across, .. } = self.geometry;
        (tile / across / down, tile / across % down * 4, tile % across * 4)
    }

    /// Of some tiles that are side by side.
    fn pixels(&self, tiles: Range<usize>) -> Pixels {
        let (image, y, x) = self.place(tiles.start);
        Pixels {
            first: (image * self.height + y) * self.width + x,
            lines: (self.height - y).min(4),
            len: (self.width - x).min(4 * tiles.len()),
            spacing: self.width,
        }
    }

    fn patch(&self, input: *const f32, tile: usize) -> Patch {
        let (image, y, x) = self.place(tile);
        let Layout { shape, strides, offset } = &self.input;
        let along = |axis: usize, first: usize| -> [Option<isize>; 6] {
            let size = shape[axis + 1];
            let stride = strides[axis + 1];
            let first = first as isize - self.before[axis];
            std::array::from_fn(|i| {
                Some(first + i as isize).filter(|&at| (at as usize) < size).map(|at| at * stride)
            })
        };
        let start = input.wrapping_offset(offset + image as isize * strides[0]);
        let across = along(1, x);
        along(0, y)
            .map(|a| across.map(|b| a.zip(b).map_or(std::ptr::null(), |(a, b)| start.wrapping_offset(a + b))))
    }
}

/// A few lines of `len` rows, which start `spacing` apart.
#[derive(Clone, Copy)]
struct Pixels {
    first: usize,
    lines: usize,
    len: usize,
    spacing: usize,
}

impl Pixels {
    fn line(self, line: usize) -> Range<usize> {
        let start = self.first + line * self.spacing;
        start..start + self.len
    }
}

impl Tiles for Squares {
    fn sizes(&self) -> Sizes {
        Sizes { tiles: self.geometry.tiles, points: PRODUCTS, depth: self.channels, outputs: 16, band: BAND }
    }

    fn right(&self, context: &Context, group: usize, panel: usize, point: usize) -> [*const f32; 2] {
        let start = |point: usize| ((group * PRODUCTS + point) * self.panels + panel) * self.panel_len;
        let next = if point + 1 < PRODUCTS { start(point + 1) } else { start(0) + self.panel_len };
        let weights = self.right.get(context).as_ptr();
        [start(point), next].map(|at| weights.wrapping_add(at))
    }

    unsafe fn forward(&self, simd: Simd, input: *const f32, tile: usize, to: Rows) -> bool {
        let patch = self.patch(input, tile);
        let mut is_ordinary = false;
        simd.run(Forward { patch: &patch, channels: self.channels, to, is_ordinary: &mut is_ordinary });
        if is_ordinary {
            return false;
        }
        let peaks = patch.map(|line| line.map(|pixel| outliers::peak(simd, pixel, self.channels)));
        let greatest = peaks.as_flattened().iter().flatten().copied().max().unwrap_or(0);
        outliers::is_outlier(greatest, least_central(&peaks))
    }

    unsafe fn backward(&self, tiles: Range<usize>, sums: Sums, mut target: Target) {
        let simd = target.epilogue.simd;
        let mut tile = tiles.start;
        while tile < tiles.end {
            let end = tiles.end.min((tile + 1).next_multiple_of(self.geometry.across));
            let pixels = self.pixels(tile..end);
            let sums = Sums { start: sums.at(0, tile - tiles.start, 0), ..sums };
            let columns = target.columns;
            if let Some((finish, output)) = &target.direct {
                simd.run(Backward { sums, columns, pixels, finish, output: *output });
            } else {
                let dense = Pixels { first: 0, spacing: pixels.len, ..pixels };
                simd.run(Backward {
                    sums,
                    columns,
                    pixels: dense,
                    finish: &Finish::NOTHING,
                    output: target.results(),
                });
                (0..pixels.lines).for_each(|line| target.finish(pixels.line(line), line * pixels.len));
            }
            tile = end;
        }
    }

    fn outputs(&self, tile: usize) -> Vec<Range<usize>> {
        let pixels = self.pixels(tile..tile + 1);
        (0..pixels.lines).map(|line| pixels.line(line)).collect()
    }
}

/// The least of the four central pixels. For one in the padding, the nearest pixel of the image stands in.
fn least_central(peaks: &[[Option<u32>; 6]; 6]) -> u32 {
    const BY_DISTANCE: [[usize; 6]; 2] = [[2, 1, 3, 0, 4, 5], [3, 2, 4, 1, 5, 0]];
    let nearest = |rows: [usize; 6], columns: [usize; 6]| {
        rows.iter().find_map(|&row| columns.iter().find_map(|&column| peaks[row][column])).unwrap_or(0)
    };
    let of_row = |rows| BY_DISTANCE.map(|columns| nearest(rows, columns));
    BY_DISTANCE.into_iter().flat_map(of_row).min().unwrap_or(0)
}

#[inline(always)]
fn column_of<V: Vector, const N: usize>(lines: &[[V; N]; 6], j: usize) -> [V; 6] {
    [lines[0][j], lines[1][j], lines[2][j], lines[3][j], lines[4][j], lines[5][j]]
}

/// From one patch to its row of each of the 36 left matrices.
struct Forward<'a> {
    patch: &'a Patch,
    channels: usize,
    to: Rows,
    /// Set if the patch is too small to hold an outlier.
    is_ordinary: &'a mut bool,
}

impl Routine for Forward<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let mut energy = Energy::<V>::new();
        for channel in (0..self.channels).step_by(V::LANES) {
            let len = V::LANES.min(self.channels - channel);
            let mut lines = [[V::splat(0.0); 6]; 6];
            for i in 0..6 {
                lines[i] = forward(energy.load(&self.patch[i], channel, len));
            }
            for j in 0..6 {
                let values = forward(column_of(&lines, j));
                for i in 0..6 {
                    values[i].store(self.to.at(i * 6 + j, channel), len);
                }
            }
        }
        *self.is_ordinary = energy.is_ordinary();
    }
}

/// From the 36 matrices of sums to the pixels of tiles that are side by side.
struct Backward<'a> {
    sums: Sums,
    columns: usize,
    pixels: Pixels,
    finish: &'a Finish<'a>,
    output: Rows,
}

impl Routine for Backward<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Pixels { first, lines: rows, len, spacing } = self.pixels;
        for tile in 0..len.div_ceil(4) {
            for column in (0..self.columns).step_by(V::LANES) {
                let mut lines = [[V::splat(0.0); 4]; 6];
                for i in 0..6 {
                    let mut sums = [V::splat(0.0); 6];
                    for j in 0..6 {
                        sums[j] = V::load(self.sums.at(i * 6 + j, tile, column), V::LANES);
                    }
                    lines[i] = backward(sums);
                }
                let last_len = V::LANES.min(self.columns - column);
                for j in 0..(len - 4 * tile).min(4) {
                    let [a, b, c, d] = backward(column_of(&lines, j));
                    let place = TilePlace { row: first + 4 * tile + j, rows, spacing, column, last_len };
                    self.finish.store([[a], [b], [c], [d]], place, self.output);
                }
            }
        }
    }
}
