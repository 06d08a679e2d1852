//! Depthwise passes, a tile of one image and a block of channels at a time.
//!
//! Each tile's operands are copied into the second-level cache with their channels last, whatever their layout.

use std::ops::Range;

use super::pack::{Part, are_finite, copy_labels};
use super::row::{BY_SUM, BY_TAP, PLAIN, Patch, RUN, Row, Tile, wide_block};
use crate::Result;
use crate::cpu::epilogue::{Epilogue, Rect, close_rows, with_results};
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::simd::Simd;
use crate::plan::Correlation;
use crate::program::Step;
use crate::tensor::Block;

/// The most rows and columns in a tile. Filters of up to `NARROW` columns leave room for twice the columns.
const SIDE: usize = 32;
const NARROW: usize = 13;
/// A filter's gradient is summed in parts to make this many tasks. It does not depend on the threads, so neither
/// does the result.
const FILTER_TASKS: usize = 96;

pub struct Tiled {
    job: Correlation,
    epilogue: Epilogue,
    /// Channels in a block.
    width: usize,
    /// The rows and columns of a tile, which is a part of the output, or for a filter's gradient of the taps.
    tile: [usize; 2],
    /// A constant filter, in blocks.
    packed: Option<Block>,
}

/// A thread's memory for one tile.
struct Room<'a> {
    sums: &'a mut [f32],
    pixels: &'a mut [f32],
    weights: &'a mut [f32],
    labels: [&'a mut [i32]; 2],
}

impl Tiled {
    pub fn new(step: &Step, job: Correlation, simd: Simd) -> Result<Self> {
        let widest = if job.window.label_at(job.taps, job.outputs)[1] <= NARROW { 2 * SIDE } else { SIDE };
        let [rows, columns] = job.window.label_at(job.outputs, job.taps);
        let tile = [rows.div_ceil(rows.div_ceil(SIDE)), columns.min(widest)];
        let lanes = simd.lanes();
        let width = if job.filters > lanes { wide_block(lanes, job.labels.is_some()) } else { lanes };
        let epilogue = Epilogue::new(step, simd);
        let mut kernel = Self { job, epilogue, width, tile, packed: None };
        if !kernel.job.is_of_filter()
            && let Some(constant) = kernel.job.weights.constant()
        {
            let mut packed = Block::zeroed(4 * kernel.blocks() * kernel.filter_len())?;
            let blocks = bytemuck::cast_slice_mut(&mut packed).chunks_mut(kernel.filter_len());
            for (block, to) in blocks.enumerate() {
                kernel.pack_filter(constant.as_slice().as_ptr(), block, to);
            }
            kernel.packed = Some(packed);
        }
        Ok(kernel)
    }

    fn blocks(&self) -> usize {
        self.job.filters.div_ceil(self.width)
    }

    fn channels(&self, block: usize) -> usize {
        self.width.min(self.job.filters - block * self.width)
    }

    /// Floats in one block of the filter, or of its gradient.
    fn filter_len(&self) -> usize {
        self.job.window.label_at(self.job.taps, self.job.outputs).iter().product::<usize>() * self.width
    }

    /// In all images.
    fn tiles(&self) -> usize {
        let [rows, columns] = self.job.window.label_at(self.job.outputs, self.job.taps);
        self.job.batch * self.job.depth * rows.div_ceil(self.tile[0]) * columns.div_ceil(self.tile[1])
    }

    /// The image, the rows and the columns of a tile.
    fn place(&self, index: usize) -> (usize, [Range<usize>; 2]) {
        let whole = self.job.window.label_at(self.job.outputs, self.job.taps);
        let [down, across] = [0, 1].map(|axis| whole[axis].div_ceil(self.tile[axis]));
        let part = |axis: usize, at: usize| at * self.tile[axis]..whole[axis].min((at + 1) * self.tile[axis]);
        (index / across / down, [part(0, index / across % down), part(1, index % across)])
    }

    fn parts(&self) -> usize {
        FILTER_TASKS.div_ceil(self.blocks()).min(self.tiles()).min(self.job.most_parts())
    }

    fn with_room(&self, task: impl FnOnce(&mut Room)) {
        let filter = self.job.window.label_at(self.job.taps, self.job.outputs);
        let [rows, columns] = self.tile;
        let pixels = (rows + filter[0] - 1).min(self.job.image[0]) * (columns + filter[1] + RUN);
        let weights = if self.job.is_of_filter() { rows * columns } else { filter[0] * filter[1] };
        // The sums come last, since the epilogue reads a little past them.
        let lens = [pixels * self.width, weights * self.width, pixels + RUN, rows * columns + RUN];
        let lens = lens.map(|len| len.next_multiple_of(16));
        with_results(lens.iter().sum::<usize>() + (2 * SIDE + RUN) * self.width, |mut sums: &mut [f32]| {
            let [pixels, weights, inner, outer] =
                lens.map(|len| sums.split_off_mut(..len).expect("the lengths were added up"));
            task(&mut Room { sums, pixels, weights, labels: [inner, outer].map(bytemuck::cast_slice_mut) });
        });
    }

    /// All taps of one block.
    fn pack_filter(&self, source: *const f32, block: usize, to: &mut [f32]) {
        self.pack_weights(source, 0, block, &self.job.taps.map(|n| 0..n), to);
    }

    fn pack_weights(
        &self,
        source: *const f32,
        depth: usize,
        block: usize,
        taps: &[Range<usize>; 2],
        to: &mut [f32],
    ) {
        let layout = &self.job.weights.layout;
        let size = [taps[0].len(), taps[1].len(), self.channels(block)];
        let offset = layout.offset_at([taps[0].start, taps[1].start, block * self.width, depth]);
        let from = Part { start: source.wrapping_offset(offset), strides: &layout.strides[..3], size };
        // SAFETY: the taps and the block's channels are inside the view.
        unsafe { from.pack(self.epilogue.simd, to, 0, size[1], self.width) };
    }

    /// Copies the data and the labels of one tile. Its weights are for the caller to copy into the room, unless
    /// they are `packed`.
    fn load(
        &self,
        context: &Context,
        index: usize,
        block: usize,
        packed: Option<&[f32]>,
        room: &mut Room,
    ) -> Tile {
        let job = &self.job;
        let (image, part) = self.place(index);
        let size = [part[0].len(), part[1].len()];
        let corner = [part[0].start, part[1].start];
        let ((outputs, taps), (batch, depth)) = match job.is_of_filter() {
            true => ((job.outputs, size), (0, image)),
            false => ((size, job.taps), (image, 0)),
        };
        let origin = [0, 1].map(|axis| corner[axis] as isize - job.window.axes[axis].before);
        let inside = [0, 1].map(|axis| -origin[axis]..job.image[axis] as isize - origin[axis]);
        let held = Tile::reach(outputs, taps, &inside);
        let pitch = held[1].len();
        let layout = &job.data.layout;
        let bound = |column: isize| (column - held[1].start).clamp(0, pitch as isize) as usize;
        let columns = bound(inside[1].start)..bound(inside[1].end);
        let rows = if columns.is_empty() { 0 } else { held[0].len() };
        let first = [held[0].start, held[1].start + columns.start as isize];
        let [y, x] = [0, 1].map(|axis| (origin[axis] + first[axis]).max(0) as usize);
        let offset = layout.offset_at([batch, y, x, block * self.width, depth]);
        let from = Part {
            start: context.pointer::<f32>(0).wrapping_offset(offset),
            strides: &layout.strides[1..4],
            size: [held[0].len(), columns.len(), self.channels(block)],
        };
        // SAFETY: the held rows, those columns and the block's channels are inside the view.
        unsafe { from.pack(self.epilogue.simd, room.pixels, columns.start, pitch, self.width) };

        let mut labels = [std::ptr::null(); 3];
        if let Some([inner, own]) = &job.labels {
            for line in 0..rows {
                let to = &mut room.labels[0][line * pitch..][columns.clone()];
                // SAFETY: the row is inside the view.
                unsafe { copy_labels(context.pointer(2), &inner.layout, [batch, y + line, x, depth], to) };
            }
            for (to, y) in room.labels[1].chunks_exact_mut(size[1]).zip(part[0].clone()) {
                // SAFETY: the row is inside the view.
                unsafe { copy_labels(context.pointer(3), &own.layout, [batch, y, corner[1], depth], to) };
            }
            labels[0] = room.labels[0].as_ptr();
            labels[job.window.label_at(2, 1)] = room.labels[1].as_ptr();
        }
        Tile {
            pixels: Patch { values: room.pixels.as_ptr(), labels: labels[0], pitch },
            weights: Patch {
                values: packed.unwrap_or(room.weights).as_ptr(),
                labels: labels[1],
                pitch: taps[1],
            },
            own: Patch { values: std::ptr::null(), labels: labels[2], pitch: size[1] },
            outputs,
            taps,
            inside,
            held,
        }
    }

    /// `is_finite` says whether all the tile's weights are.
    fn row(&self, tile: &Tile, y: usize, is_finite: bool, sums: &mut [f32]) {
        let columns = tile.outputs[1];
        assert!(sums.len() >= (columns + RUN) * self.width);
        // SAFETY: `load` made the tile, and the sums have room and start at a block.
        unsafe {
            match &self.job.labels {
                _ if !is_finite => tile.careful_row(y, self.width, sums),
                None => self.fast_row::<PLAIN>(tile, y, sums.as_mut_ptr()),
                Some(_) if self.job.is_of_filter() => self.fast_row::<BY_TAP>(tile, y, sums.as_mut_ptr()),
                Some(_) => self.fast_row::<BY_SUM>(tile, y, sums.as_mut_ptr()),
            }
        }
    }

    /// # Safety
    /// As for [`Row`].
    unsafe fn fast_row<const MASK: u8>(&self, tile: &Tile, y: usize, sums: *mut f32) {
        // Networks' images are often a multiple of seven wide.
        let takes_seven = tile.outputs[1].div_ceil(RUN - 1) == tile.outputs[1].div_ceil(RUN);
        // SAFETY: the caller's promise.
        unsafe {
            match (self.job.filters > self.epilogue.simd.lanes(), takes_seven) {
                (false, _) => self.epilogue.simd.run(Row::<RUN, false, MASK> { tile, y, sums }),
                (true, false) => self.epilogue.simd.run(Row::<RUN, true, MASK> { tile, y, sums }),
                (true, true) => self.epilogue.simd.run(Row::<{ RUN - 1 }, true, MASK> { tile, y, sums }),
            }
        }
    }

    /// Hands the epilogue whole blocks of `sums` for some pixels of the output.
    fn finish(&self, context: &Context, pixels: Range<usize>, block: usize, sums: &mut [f32]) {
        let columns = self.channels(block);
        close_rows(sums, pixels.len(), columns, self.width);
        let rect = Rect { row: pixels.start, rows: pixels.len(), column: block * self.width, columns };
        self.epilogue.finish(context, rect, sums);
    }

    /// The forward pass or the input's gradient. A task keeps one block of the filter for several tiles.
    fn run_images(&self, context: &Context) {
        let tiles = self.tiles();
        let shares = (16 * context.pool.threads()).div_ceil(self.blocks()).min(tiles);
        context.pool.run(shares * self.blocks(), &|task| {
            let share = task / self.blocks();
            let block = task % self.blocks();
            let len = self.filter_len();
            self.with_room(|room| {
                let packed = self.packed.as_ref().map(|all| &bytemuck::cast_slice(all)[block * len..][..len]);
                if packed.is_none() {
                    self.pack_filter(context.pointer(1), block, room.weights);
                }
                let is_finite = are_finite(self.epilogue.simd, packed.unwrap_or(&room.weights[..len]));
                for index in share * tiles / shares..(share + 1) * tiles / shares {
                    let tile = self.load(context, index, block, packed, room);
                    self.write_tile(context, &tile, index, block, is_finite, room.sums);
                }
            });
        });
    }

    /// Computes the rows of a tile of the output, and hands them to the epilogue.
    fn write_tile(
        &self,
        context: &Context,
        tile: &Tile,
        index: usize,
        block: usize,
        is_finite: bool,
        sums: &mut [f32],
    ) {
        let [rows, columns] = self.job.outputs;
        let (image, [own_rows, own_columns]) = self.place(index);
        let width = own_columns.len();
        // Short rows that follow one another in the output go to the epilogue together.
        let together = if width == columns { 2 * SIDE / width } else { 1 };
        for first in (0..own_rows.len()).step_by(together) {
            let lines = together.min(own_rows.len() - first);
            for line in 0..lines {
                self.row(tile, first + line, is_finite, &mut sums[line * width * self.width..]);
            }
            let start = (image * rows + own_rows.start + first) * columns + own_columns.start;
            self.finish(context, start..start + lines * width, block, sums);
        }
    }

    /// Elements in the filter's gradient.
    fn gradient_len(&self) -> usize {
        self.job.outputs[0] * self.job.outputs[1] * self.job.filters
    }

    /// Each part of the tiles leaves its sums in the scratch space, and the parts are then added in order.
    fn run_filter(&self, context: &Context) {
        let tiles = self.tiles();
        let parts = self.parts();
        let blocks = self.blocks();
        let [rows, columns] = self.job.outputs;
        context.pool.run(parts * blocks, &|task| {
            let part = task / blocks;
            let block = task % blocks;
            let start =
                context.scratch::<f32>().wrapping_add(part * self.gradient_len() + block * self.filter_len());
            // SAFETY: the scratch space has a gradient for each part, and these floats are this block's alone.
            let totals =
                unsafe { std::slice::from_raw_parts_mut(start, rows * columns * self.channels(block)) };
            totals.fill(0.0);
            self.with_room(|room| {
                for index in part * tiles / parts..(part + 1) * tiles / parts {
                    self.add_tile(context, index, block, room, totals);
                }
            });
        });
        self.add_parts(context);
    }

    /// Adds what one tile gives to one block of the filter's gradient.
    fn add_tile(&self, context: &Context, index: usize, block: usize, room: &mut Room, totals: &mut [f32]) {
        let channels = self.channels(block);
        let (image, taps) = self.place(index);
        self.pack_weights(context.pointer(1), image, block, &taps, room.weights);
        let weights = &room.weights[..taps[0].len() * taps[1].len() * self.width];
        let is_finite = are_finite(self.epilogue.simd, weights);
        let tile = self.load(context, index, block, None, room);
        for (y, row) in totals.chunks_exact_mut(self.job.outputs[1] * channels).enumerate() {
            self.row(&tile, y, is_finite, room.sums);
            for (totals, sums) in row.chunks_exact_mut(channels).zip(room.sums.chunks(self.width)) {
                totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
            }
        }
    }

    fn add_parts(&self, context: &Context) {
        let parts = self.parts();
        let len = self.gradient_len();
        let filters = self.job.filters;
        self.epilogue.for_rects(context, self.width, SIDE * self.width, parts, |rect, sums: &mut [f32]| {
            // SAFETY: the tasks that wrote it have ended.
            let totals = unsafe { std::slice::from_raw_parts(context.scratch::<f32>(), parts * len) };
            let start = rect.column * (len / filters) + rect.row * rect.columns;
            sums[..rect.len()].fill(0.0);
            for part in totals.chunks_exact(len) {
                sums.iter_mut().zip(&part[start..][..rect.len()]).for_each(|(sum, total)| *sum += total);
            }
            self.epilogue.finish(context, rect, sums);
        });
    }
}

impl Kernel for Tiled {
    fn scratch_bytes(&self) -> usize {
        if self.job.is_of_filter() { 4 * self.parts() * self.gradient_len() } else { 0 }
    }

    fn run(&self, context: &Context) -> Result<()> {
        if self.job.is_of_filter() {
            self.run_filter(context)
        } else {
            self.run_images(context)
        }
        Ok(())
    }
}
