//! Winograd convolution. One thread takes a band of tiles through all three stages while it is in the cache: their
//! inputs go to a few points, each point has a matrix product, and the sums come back as outputs.
//!
//! `squares` transforms both axes of a 3x3 filter, and `strips` one axis of a longer filter or of a small image.

mod outliers;
mod points;
mod squares;
mod strips;

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use outliers::PlainFilters;
use squares::Squares;
use strips::Strips;

use super::left_rows::LeftRows;
use crate::Result;
use crate::cpu::epilogue::head::{DirectEnding, Finish};
use crate::cpu::epilogue::{CHUNK, Epilogue, Rect, with_results};
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::microkernels::tile::{Shape, Tile};
use crate::cpu::operands::Resources;
use crate::cpu::simd::Simd;
use crate::cpu::simd::strided::Rows;
use crate::plan::Product;
use crate::program::Step;

/// A way to cut a convolution's output into tiles.
trait Tiles: Sync {
    fn sizes(&self) -> Sizes;

    /// One point's matrix for one panel, and the one that is needed after it.
    fn right(&self, context: &Context, group: usize, panel: usize, point: usize) -> [*const f32; 2];

    /// Writes a tile's row of each point's left matrix, and returns whether it has met an outlier.
    ///
    /// # Safety
    /// `input` is the start of a group in the step's input, and `to` has a row of the depth for each point.
    unsafe fn forward(&self, simd: Simd, input: *const f32, tile: usize, to: Rows) -> bool;

    /// Turns the sums of some tiles into outputs.
    ///
    /// # Safety
    /// `sums` has those tiles.
    unsafe fn backward(&self, tiles: Range<usize>, sums: Sums, target: Target);

    /// A tile's outputs, as runs of the grid's rows.
    fn outputs(&self, tile: usize) -> Vec<Range<usize>>;
}

#[derive(Clone, Copy)]
struct Sizes {
    tiles: usize,
    points: usize,
    /// Of each point's product.
    depth: usize,
    /// In a tile.
    outputs: usize,
    /// The most tiles that a thread takes through the stages at once.
    band: usize,
}

/// For each point, a matrix with a row for each tile.
#[derive(Clone, Copy)]
struct Sums {
    start: *const f32,
    /// Between points.
    pitch: usize,
    /// Between tiles.
    width: usize,
}

impl Sums {
    #[inline(always)]
    fn at(self, point: usize, tile: usize, column: usize) -> *const f32 {
        self.start.wrapping_add(point * self.pitch + tile * self.width + column)
    }
}

/// Where the outputs of one panel go.
struct Target<'a> {
    /// From the grid's first row on, and with the output, if the head is all of the formula.
    direct: Option<(Finish<'a>, Rows)>,
    /// Otherwise they pass through here. It has room for all outputs of the tiles.
    results: &'a mut [f32],
    epilogue: &'a Epilogue,
    context: &'a Context<'a>,
    column: usize,
    columns: usize,
}

impl Target<'_> {
    fn results(&mut self) -> Rows {
        Rows::new(self.results.as_mut_ptr(), self.columns)
    }

    /// These rows of the grid are in the results, from row `first` on.
    fn finish(&self, rows: Range<usize>, first: usize) {
        let rect = Rect { row: rows.start, rows: rows.len(), column: self.column, columns: self.columns };
        self.epilogue.finish(self.context, rect, &self.results[first * self.columns..]);
    }
}

pub fn kernel(step: &Step, product: &Product, resources: &mut Resources) -> Result<Option<Box<dyn Kernel>>> {
    let shape = Shape::choose(resources.simd, product.columns);
    let tiles: Box<dyn Tiles> = if let Some(squares) = Squares::of(step, product, shape, resources)? {
        Box::new(squares)
    } else if let Some(strips) = Strips::of(step, product, shape, resources)? {
        Box::new(strips)
    } else {
        return Ok(None);
    };
    let filters = step.inputs[1].constant().expect("Winograd's weights are constant");
    Ok(Some(Box::new(WinogradConv {
        sizes: tiles.sizes(),
        tiles,
        product: Product::new(step),
        shape,
        plain: PlainFilters::new(filters.clone(), product.right.clone()),
        windows: LeftRows::new(step, product, size_of::<f32>(), false),
        epilogue: Epilogue::new(step, resources.simd),
        direct: DirectEnding::of(step, resources.simd),
    })))
}

struct WinogradConv {
    tiles: Box<dyn Tiles>,
    sizes: Sizes,
    product: Product,
    shape: Shape,
    /// These two are for tiles with outliers.
    plain: PlainFilters,
    windows: LeftRows,
    /// The whole formula.
    epilogue: Epilogue,
    direct: Option<DirectEnding>,
}

impl WinogradConv {
    /// Returns the tiles that hold an outlier, whose results are wrong.
    fn run_band(
        &self,
        context: &Context,
        group: usize,
        tiles: Range<usize>,
        panels: Range<usize>,
    ) -> Vec<usize> {
        let Sizes { points, depth, outputs, .. } = self.sizes;
        let width = self.shape.width();
        // One matrix follows another at an odd number of cache lines, so that their rows fall in different sets.
        let pitch = |row_len: usize| (tiles.len() * row_len).next_multiple_of(2 * CHUNK) + CHUNK;
        let len = points * (pitch(depth) + pitch(width)) + outputs * tiles.len() * width;
        with_results(len, |scratch: &mut [f32]| {
            let (left, rest) = scratch.split_at_mut(points * pitch(depth));
            let (sums, results) = rest.split_at_mut(points * pitch(width));
            let is_spoilt = |&tile: &usize| {
                let to = Rows::new(left[(tile - tiles.start) * depth..].as_mut_ptr(), pitch(depth));
                // SAFETY: each left matrix has a row for each of the band's tiles.
                unsafe { self.tiles.forward(self.epilogue.simd, self.input(context, group), tile, to) }
            };
            let spoilt = tiles.clone().filter(is_spoilt).collect();
            for panel in panels {
                let target = self.target(context, group, panel, results);
                let matrices = left.chunks(pitch(depth)).zip(sums.chunks_mut(pitch(width)));
                for (point, (left, sums)) in matrices.enumerate() {
                    let [right, next] = self.tiles.right(context, group, panel, point);
                    let size = [tiles.len(), self.shape.narrowed(target.columns).width()];
                    let sums = Rows::new(sums.as_mut_ptr(), width);
                    let tile =
                        Tile::new(Rows::new(right, width), depth, sums, size).fetching(next, self.shape);
                    // SAFETY: `left` and `sums` have a row for each tile, and `right` is a whole panel.
                    unsafe { self.shape.run_even(left.as_ptr(), 4 * depth as isize, &tile) };
                }
                let sums = Sums { start: sums.as_ptr(), pitch: pitch(width), width };
                // SAFETY: they were just computed for these tiles.
                unsafe { self.tiles.backward(tiles.clone(), sums, target) };
            }
            spoilt
        })
    }

    fn input(&self, context: &Context, group: usize) -> *const f32 {
        context.pointer::<f32>(0).wrapping_add(group * self.product.channels)
    }

    fn target<'a>(
        &'a self,
        context: &'a Context,
        group: usize,
        panel: usize,
        results: &'a mut [f32],
    ) -> Target<'a> {
        let first = panel * self.shape.width();
        let column = group * self.product.columns + first;
        Target {
            direct: self.direct.as_ref().map(|ending| ending.at(context, column)),
            results,
            epilogue: &self.epilogue,
            context,
            column,
            columns: self.shape.width().min(self.product.columns - first),
        }
    }

    /// `spoilt` has the group and the number of each tile that holds an outlier.
    fn redo_directly(&self, context: &Context, spoilt: &[(usize, usize)]) -> Result<()> {
        if spoilt.is_empty() {
            return Ok(());
        }
        let plain = self.plain.get(context, self.shape.width())?;
        context.pool.run(spoilt.len(), &|index| {
            let (group, tile) = spoilt[index];
            for rows in self.tiles.outputs(tile) {
                self.run_directly(context, plain, group, rows);
            }
        });
        Ok(())
    }

    /// Computes some rows of one group again, by the direct algorithm.
    fn run_directly(&self, context: &Context, weights: &[f32], group: usize, rows: Range<usize>) {
        let Product { channels, columns, depth, .. } = self.product;
        let width = self.shape.width();
        let panels = columns.div_ceil(width);
        assert!(rows.len() <= 4, "it is less than any tile");
        // SAFETY: the rows are those of a tile.
        let table = unsafe { self.windows.locate(self.input(context, group), rows.clone(), self.shape) };
        with_results(rows.len() * width, |results: &mut [f32]| {
            for panel in 0..panels {
                let mut target = self.target(context, group, panel, results);
                let right = Rows::new(weights[(group * panels + panel) * depth * width..].as_ptr(), width);
                let whole = Tile::new(right, channels, target.results(), [rows.len(), target.columns]);
                for (piece, runs) in table.pieces() {
                    let tile = whole.part(piece.first, piece.rows, 0);
                    // SAFETY: the table points at the input or at zeros, and has one tile.
                    unsafe { self.shape.narrowed(target.columns).run(runs, piece.pitch, &tile) };
                }
                target.finish(rows.clone(), 0);
            }
        });
    }
}

impl Kernel for WinogradConv {
    fn share_of_work(&self) -> f64 {
        let Sizes { tiles, points, depth, .. } = self.sizes;
        (tiles * points * depth) as f64 / (self.product.rows * self.product.depth) as f64
    }

    fn held_view(&self) -> Option<usize> {
        Some(1)
    }

    fn run(&self, context: &Context) -> Result<()> {
        let Sizes { tiles, band, .. } = self.sizes;
        let threads = context.pool.threads();
        let groups = self.product.batches;
        let panels = self.product.columns.div_ceil(self.shape.width());
        let bands = match tiles.div_ceil(band) {
            few if few * groups < threads && panels >= threads => few,
            bands => bands.next_multiple_of(threads.div_ceil(groups)).min(tiles.div_ceil(self.shape.rows)),
        };
        // With too few bands the threads share out the panels, and each transforms the input for itself.
        let shares = threads.div_ceil(bands * groups).min(panels);
        let spoilt = Mutex::new(Vec::new());
        context.pool.run(groups * bands * shares, &|task| {
            let group = task / shares / bands;
            let band = task / shares % bands;
            let share = task % shares;
            let own_panels = share * panels / shares..(share + 1) * panels / shares;
            let own = self.run_band(context, group, self.shape.band(tiles, band, bands), own_panels);
            if share == 0 && !own.is_empty() {
                let mut all = spoilt.lock().unwrap_or_else(PoisonError::into_inner);
                all.extend(own.into_iter().map(|tile| (group, tile)));
            }
        });
        let spoilt = spoilt.into_inner().unwrap_or_else(PoisonError::into_inner);
        self.redo_directly(context, &spoilt)
    }
}
