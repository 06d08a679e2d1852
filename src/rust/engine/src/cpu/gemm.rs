//! Matrix products and convolutions: packed weights, and left rows read in place through a table of pointers.

use std::ops::Range;

use super::Simd;
use super::compressed::Compressed;
use super::elementwise::CHUNK;
use super::epilogue::{Region, with_results};
use super::head::{Ending, Finish};
use super::kernel::{Context, Kernel, Resources, source_len};
use super::packed::{Packed, Panel};
use super::tile::{Arithmetic, MAX_ROWS, Rows, Run, Shape, Tile};
use super::vector::{Routine, Vector};
use super::windows::{Cursor, Window, Windows};
use crate::Result;
use crate::plan::Product;
use crate::program::Step;
use crate::tensor::{DType, listed, reserved};

/// Rows in a task, which share a panel. They are more where the weights have to come from beyond the cache.
const BAND: usize = 48;
const CACHED_WORDS: usize = 64 << 10;
/// A deeper panel is used a stretch at a time, while the next stretch is fetched.
const DEEPEST: usize = 512;
/// Multiply-adds below which one thread is done before a second has started.
const PARALLEL_WORK: usize = 1 << 17;
/// Elements that one task narrows.
const NARROWED: usize = 1 << 13;

pub struct Gemm {
    product: Product,
    shape: Shape,
    right: Right,
    /// Of the left source, which for integers is first narrowed into the scratch space.
    left_len: usize,
    windows: Option<Windows>,
    /// What a tap in the padding points to.
    zeros: Vec<f32>,
    ending: Ending,
}

enum Right {
    Packed(Packed),
    /// Each task widens its panel.
    Compressed(Compressed),
}

impl Right {
    fn arithmetic(&self) -> Arithmetic {
        if let Self::Packed(packed) = self { packed.arithmetic() } else { Arithmetic::Floats }
    }

    fn depth(&self) -> usize {
        match self {
            Self::Packed(packed) => packed.depth(),
            Self::Compressed(compressed) => compressed.depth,
        }
    }

    fn scratch_bytes(&self) -> usize {
        if let Self::Packed(packed) = self { packed.scratch_bytes() } else { 0 }
    }
}

/// Whether a product is of int16, as those of quantised operators are, with left rows that can be read in pairs.
pub fn takes_pairs(step: &Step, product: &Product) -> bool {
    step.inputs.iter().all(|view| matches!(view.dtype, DType::I8 | DType::I16)) && product.left_step == 1
}

impl Gemm {
    pub fn new(step: &Step, product: Product, resources: &mut Resources) -> Result<Self> {
        let has_bytes = step.inputs.iter().all(|view| view.dtype == DType::I8)
            && step.inputs[1].constant().is_some()
            && product.window.is_none()
            && resources.simd.multiplies_bytes();
        let arithmetic = match takes_pairs(step, &product) {
            true if has_bytes => Arithmetic::Quads,
            true => Arithmetic::Pairs,
            false => Arithmetic::Floats,
        };
        let shape = Shape::choose(resources.simd, product.columns);
        let windows = product.window.as_ref().map(|window| Windows::new(step, window));
        let padding = windows.as_ref().map_or(0, |windows| windows.taps()[2] * product.channels);
        Ok(Self {
            shape,
            right: Right::Packed(Packed::of_words(
                step,
                product.right.clone(),
                shape.width(),
                arithmetic,
                product.channels,
                resources,
            )?),
            left_len: source_len(&step.inputs[0]),
            zeros: listed(padding, std::iter::repeat_n(0.0, padding)),
            windows,
            ending: Ending::new(step, resources.simd),
            product,
        })
    }

    pub fn of_compressed(step: &Step, product: Product, right: Compressed, simd: Simd) -> Self {
        Self {
            shape: Shape::choose(simd, right.width),
            right: Right::Compressed(right),
            left_len: source_len(&step.inputs[0]),
            zeros: Vec::new(),
            windows: None,
            ending: Ending::new(step, simd),
            product,
        }
    }

    /// Of an element of the left source, in the form that tiles read.
    fn left_size(&self) -> usize {
        4 >> self.right.arithmetic() as usize
    }

    /// `elements` further on in that source.
    fn shifted(&self, left: *const f32, elements: isize) -> *const f32 {
        left.wrapping_byte_offset(elements * self.left_size() as isize)
    }

    /// The start of that source.
    fn left(&self, context: &Context) -> *mut f32 {
        match self.right.arithmetic() {
            Arithmetic::Floats => context.pointer(0),
            _ => context.scratch::<f32>().wrapping_byte_add(self.right.scratch_bytes()),
        }
    }

    fn narrow_left(&self, context: &Context) {
        let (wide, size, simd) =
            (context.source::<i32>(0, self.left_len), self.left_size(), self.ending.rest.simd);
        // SAFETY: `scratch_bytes` has this room, after the right matrix's.
        let narrow =
            unsafe { std::slice::from_raw_parts_mut(self.left(context).cast::<u8>(), wide.len() * size) };
        context.pool.for_chunks(narrow, NARROWED * size, |index, to| {
            // SAFETY: the routine checks all its accesses.
            unsafe { simd.run(Narrow { from: &wide[index * NARROWED..], to, size }) }
        });
    }

    /// Computes one region, which is within one batch and one panel. `packed` has the panels, unless they are
    /// compressed.
    fn run_panel(&self, context: &Context, region: Region, left: *const f32, packed: &[f32], index: usize) {
        let widened = match &self.right {
            Right::Packed(_) => 0,
            Right::Compressed(right) => (right.depth * right.width).next_multiple_of(CHUNK),
        };
        with_results(widened + region.len(), |room: &mut [f32]| {
            let (widened, results) = room.split_at_mut(widened);
            let panel = match &self.right {
                Right::Packed(right) => right.panel(packed, index),
                Right::Compressed(right) => {
                    right.widen(self.ending.rest.simd, index, widened);
                    Panel { rows: Rows::new(widened.as_ptr(), right.width), repeated: &[], start: None }
                }
            };
            self.run_region(context, region, left, panel, results);
        });
    }

    fn run_region(
        &self,
        context: &Context,
        region: Region,
        left: *const f32,
        panel: Panel,
        results: &mut [f32],
    ) {
        let Finish { addends, bounds, destination } = self.ending.at(context, region.row, region.column);
        let tile = |output| Tile {
            arithmetic: self.right.arithmetic(),
            left_step: self.product.left_step,
            repeated: panel.repeated,
            carried: panel.start,
            destination,
            addends,
            bounds,
            ..Tile::new(panel.rows, self.right.depth(), output, [region.rows, region.columns])
        };
        match destination.filter(|_| self.ending.is_direct) {
            Some(output) => self.multiply(region.row, left, &tile(output)),
            None => {
                self.multiply(region.row, left, &tile(Rows::new(results.as_mut_ptr(), region.columns)));
                self.ending.rest.finish(context, region, results);
            }
        }
    }

    /// `whole` has the rows from `first` on, and its addends and output hold them all.
    fn multiply(&self, first: usize, left: *const f32, whole: &Tile) {
        let (left_rows, shape) = (&self.product.left_rows, self.shape.narrowed(whole.columns));
        if self.windows.is_none() && left_rows.rank() <= 1 {
            let pitch = left_rows.strides.first().map_or(0, |stride| stride * self.left_size() as isize);
            let left = self.shifted(left, left_rows.offset_of(first));
            // SAFETY: the left view has these rows, and the right is a part of a panel.
            return stretches(whole, 1, shape)
                .for_each(|(_, tile)| unsafe { shape.run_even(left, pitch, &tile) });
        }
        let taps = self.product.depth / self.product.channels;
        let (pieces, table) = self.locate(first, whole, left, shape);
        for (taken, tile) in stretches(whole, taps, shape) {
            for piece in &pieces {
                // Taps are joined into longer runs only where the whole depth is one stretch.
                let joined = taps / piece.runs;
                let runs = &table[piece.table..][taken.start / joined..taken.end / joined];
                let used = piece.first / shape.rows * taken.len() * tile.run_len;
                let tile =
                    Tile { run_len: tile.run_len * joined, ..tile.part(piece.first, piece.rows, used) };
                // SAFETY: the table points at rows of the left view or at `zeros`, and the right is a part of a panel.
                unsafe { shape.run(runs, piece.pitch, &tile) };
            }
        }
    }

    /// Cuts the rows into pieces, and finds where their runs start.
    fn locate(&self, first: usize, whole: &Tile, left: *const f32, shape: Shape) -> (Vec<Piece>, Vec<Run>) {
        let (tiles, taps) = (whole.rows.div_ceil(shape.rows), self.product.depth / self.product.channels);
        let (mut pieces, mut table) = (Vec::with_capacity(tiles), reserved(tiles * taps));
        let (mut cursor, mut done) =
            (self.windows.as_ref().map(|windows| (windows, windows.cursor(first))), 0);
        while done < whole.rows {
            let (start, mut rows, mut pitch) = (table.len(), shape.rows.min(whole.rows - done), 0);
            if let Some((windows, cursor)) = &mut cursor {
                let even = windows.whole_windows(cursor).min(whole.rows - done) / shape.rows * shape.rows;
                self.point_at_windows(windows, cursor, rows, left, &mut table);
                if even > rows {
                    windows.skip(cursor, even - rows);
                    (rows, pitch) = (even, windows.pixel_stride() * self.left_size() as isize);
                }
            } else {
                let offset = |i: usize| self.product.left_rows.offset_of(first + done + i.min(rows - 1));
                table.push(std::array::from_fn(|i| self.shifted(left, offset(i))));
            }
            pieces.push(Piece { first: done, rows, table: start, runs: table.len() - start, pitch });
            done += rows;
        }
        (pieces, table)
    }

    /// Adds the runs of the next `rows` pixels to the table.
    fn point_at_windows(
        &self,
        windows: &Windows,
        cursor: &mut Cursor,
        rows: usize,
        left: *const f32,
        table: &mut Vec<Run>,
    ) {
        let (mut taps, strides) = (windows.taps(), windows.tap_strides());
        let padding = || Window { offset: 0, inside: [0..0, 0..0, 0..0] };
        let pixels: [Window; MAX_ROWS] =
            std::array::from_fn(|i| if i < rows { windows.next(cursor) } else { padding() });
        // Where the taps along the last axis are adjacent in memory and none is padding, they make one run.
        let has_gaps = self.right.arithmetic() == Arithmetic::Pairs && self.product.channels % 2 == 1;
        if !has_gaps
            && self.right.depth() <= DEEPEST
            && strides[2] == self.product.channels as isize
            && pixels[..rows].iter().all(|p| p.inside[2].len() == taps[2])
        {
            taps[2] = 1;
        }
        let known = table.len();
        table.resize(known + taps.iter().product::<usize>(), [self.zeros.as_ptr(); MAX_ROWS]);
        let table = &mut table[known..];
        for (row, Window { offset, inside: [planes, lines, points] }) in pixels.into_iter().enumerate() {
            for plane in planes {
                for line in lines.clone() {
                    let start = offset + plane as isize * strides[0] + line as isize * strides[1];
                    for point in points.start..points.end.min(taps[2]) {
                        table[(plane * taps[1] + line) * taps[2] + point][row] =
                            self.shifted(left, start + point as isize * strides[2]);
                    }
                }
            }
        }
    }
}

/// Left rows that one call of the inner loop takes: a tile, or several that are `pitch` bytes a row apart.
struct Piece {
    first: usize,
    rows: usize,
    /// Where its runs start in the table.
    table: usize,
    runs: usize,
    pitch: isize,
}

/// `whole`, which has the depth of all its `runs`, as tiles that carry their sums on. Each comes with its runs.
fn stretches<'a>(
    whole: &Tile<'a>,
    runs: usize,
    shape: Shape,
) -> impl Iterator<Item = (Range<usize>, Tile<'a>)> {
    let run_len = whole.run_len / runs;
    let parts = if whole.rows > 2 { run_len.div_ceil(DEEPEST) } else { 1 };
    let groups = runs.div_ceil((DEEPEST / run_len).max(1));
    (0..groups * parts).map(move |index| {
        let (group, part) = (index / parts, index % parts);
        let taken = group * runs / groups..(group + 1) * runs / groups;
        let (skipped, end) = (part * run_len / parts, (part + 1) * run_len / parts);
        let right = whole.right.below(taken.start * run_len + skipped);
        let next = right.at(taken.len() * (end - skipped), 0);
        let mut tile = Tile { right, skipped, run_len: end - skipped, ..*whole }.fetching(next, shape);
        if index > 0 {
            tile.carried = Some(whole.output);
        }
        if index + 1 < groups * parts {
            (tile.addends, tile.bounds, tile.repeated, tile.destination) = ([None; 2], None, &[], None);
        }
        (taken, tile)
    })
}

impl Kernel for Gemm {
    fn scratch_bytes(&self) -> usize {
        // The last word of a row may reach past it, where the weights have zeros.
        let narrowed = if self.left_size() < 4 { self.left_size() * self.left_len + 4 } else { 0 };
        self.right.scratch_bytes() + narrowed
    }

    fn held_view(&self) -> Option<usize> {
        Some(1)
    }

    fn run(&self, context: &Context) -> Result<()> {
        let Product { batches, rows, columns, is_grouped, channels, .. } = self.product;
        if self.left_size() < 4 {
            self.narrow_left(context);
        }
        let packed = if let Right::Packed(right) = &self.right { right.get(context) } else { &[] };
        let depth = self.right.depth();
        let width = self.shape.width();
        let panels = columns.div_ceil(width);
        // Bands are as equal as whole tiles allow, and small products are cut finer to feed every thread.
        let tiles = rows.div_ceil(self.shape.rows);
        let is_cached = depth * columns <= CACHED_WORDS && matches!(self.right, Right::Packed(_));
        let band =
            if is_cached && (!self.ending.is_direct || depth > 64) && width > 16 { BAND } else { 3 * BAND };
        // Where the batches interleave in the output, as channels do, a thread takes one band of them all. Otherwise
        // the threads would share each cache line.
        let interleaves =
            batches > 1 && self.ending.rest.grid.column_strides.last().is_some_and(|&stride| stride > 1);
        let threads = context.pool.threads();
        let least = if interleaves { 2 * threads } else { (3 * threads).div_ceil(batches * panels) };
        let bands = rows.div_ceil(band).max(least).min(tiles);
        let band_start = |band: usize| (band * tiles / bands * self.shape.rows).min(rows);
        // Whichever operand is larger is walked once, while the other stays in the cache.
        let by_panel = depth * columns > rows * channels * self.left_size() / 4;

        let task = |index: usize| {
            let (batch, within) = match interleaves {
                true => (index % batches, index / batches),
                false => (index / (bands * panels), index % (bands * panels)),
            };
            let (band, panel) = if by_panel && !interleaves {
                (within % bands, within / bands)
            } else {
                (within / panels, within % panels)
            };
            let (row, column) = (band_start(band), panel * width);
            let region = Region {
                row: row + if is_grouped { 0 } else { batch * rows },
                rows: band_start(band + 1) - row,
                column: column + if is_grouped { batch * columns } else { 0 },
                columns: width.min(columns - column),
            };

            let left =
                self.shifted(self.left(context), if is_grouped { batch * channels } else { 0 } as isize);
            self.run_panel(context, region, left, packed, batch * panels + panel);
        };
        let count = batches * bands * panels;
        if batches * rows.max(8) * panels * width * depth < PARALLEL_WORK {
            (0..count).for_each(task);
        } else {
            context.pool.run(count, &task);
        }
        Ok(())
    }
}

/// From int32 to int16, or to bytes that count from -128.
struct Narrow<'a> {
    from: &'a [i32],
    to: &'a mut [u8],
    size: usize,
}

impl Routine for Narrow<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        if self.size == 1 {
            for (to, &from) in self.to.iter_mut().zip(self.from) {
                *to = from as u8 ^ 0x80;
            }
        } else {
            for (to, &from) in bytemuck::cast_slice_mut(self.to).iter_mut().zip(self.from) {
                *to = from as i16;
            }
        }
    }
}
