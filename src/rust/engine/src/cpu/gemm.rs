//! Matrix products and convolutions: packed weights, and left rows read in place through a table of pointers.

use std::ops::Range;
use std::sync::OnceLock;

use super::Simd;
use super::compressed::Compressed;
use super::elementwise::CHUNK;
use super::epilogue::{Region, with_results};
use super::head::{Ending, Finish};
use super::kernel::{Context, Kernel, Resources, source_len};
use super::left_rows::{LeftRows, Table};
use super::packed::{Packed, Panel};
use super::sparse::Sparse;
use super::tile::{Arithmetic, Rows, Shape, Tile};
use super::vector::{Routine, Vector};
use crate::Result;
use crate::plan::Product;
use crate::program::Step;
use crate::tensor::DType;

/// Rows in a task, which share a panel. They are more where the weights have to come from beyond the cache.
const BAND: usize = 48;
const CACHED_WORDS: usize = 64 << 10;
/// New left rows are asked for a tile ahead, and no less than this many words.
const LEFT_DISTANCE: usize = 1024;
/// Multiply-adds that are worth a task.
const TASK_WORK: usize = 1 << 17;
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
    left_rows: LeftRows,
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
        let panels = product.right.clone();
        let packed = Packed::of_words(step, panels, shape.width(), arithmetic, product.channels, resources)?;
        Ok(Self::with_right(step, product, shape, Right::Packed(packed), resources.simd))
    }

    pub fn of_compressed(step: &Step, product: Product, right: Compressed, simd: Simd) -> Self {
        Self::with_right(step, product, Shape::choose(simd, right.width), Right::Compressed(right), simd)
    }

    fn with_right(step: &Step, product: Product, shape: Shape, right: Right, simd: Simd) -> Self {
        let has_gaps = right.arithmetic() == Arithmetic::Pairs && product.channels % 2 == 1;
        let may_join = !has_gaps && right.depth() <= shape.deepest();
        Self {
            left_len: source_len(&step.inputs[0]),
            left_rows: LeftRows::new(step, &product, 4 >> right.arithmetic() as usize, may_join),
            ending: Ending::new(step, simd),
            shape,
            right,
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
        let wide = context.source::<i32>(0, self.left_len);
        let size = self.left_size();
        let simd = self.ending.rest.simd;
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
    ///
    /// # Safety
    /// `left` is that of the region's rows, in this run.
    unsafe fn run_panel(&self, context: &Context, region: Region, left: Left, packed: &[f32], index: usize) {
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
            // SAFETY: passed on from the caller.
            unsafe { self.run_region(context, region, left, panel, results) };
        });
    }

    unsafe fn run_region(
        &self,
        context: &Context,
        region: Region,
        left: Left,
        panel: Panel,
        results: &mut [f32],
    ) {
        let finish = self.ending.at(context, region.row, region.column);
        let direct = finish.destination.filter(|_| self.ending.is_direct);
        let output = direct.unwrap_or(Rows::new(results.as_mut_ptr(), region.columns));
        let tile = Tile {
            arithmetic: self.right.arithmetic(),
            left_step: self.product.left_step,
            repeated: panel.repeated,
            carried: panel.start,
            finish,
            ..Tile::new(panel.rows, self.right.depth(), output, [region.rows, region.columns])
        };
        // SAFETY: the caller vouches for the left rows, the right is a panel, and the output holds the region.
        unsafe { self.multiply(region.row, left, &tile) };
        if direct.is_none() {
            self.ending.rest.finish(context, region, results);
        }
    }

    /// `whole` has the rows from `first` on.
    unsafe fn multiply(&self, first: usize, left: Left, whole: &Tile) {
        let shape = self.shape.narrowed(whole.columns);
        if let Some((start, pitch)) = self.left_rows.evenly_spaced(left.source, first) {
            for (_, mut tile) in stretches(whole, 1, shape) {
                if left.is_new && !tile.is_streamed && pitch == 4 * tile.run_len as isize {
                    let distance = (shape.rows * tile.run_len).max(LEFT_DISTANCE);
                    tile.ahead = Rows::new(start.wrapping_add(distance), shape.rows);
                }
                // SAFETY: passed on from the caller.
                unsafe { shape.run_even(start, pitch, &tile) };
            }
            return;
        }
        let mut own = None;
        // SAFETY: passed on from the caller.
        let locate = || unsafe { self.left_rows.locate(left.source, first..first + whole.rows, shape) };
        let table = match left.table.filter(|_| shape.rows == self.shape.rows) {
            // Two threads may both make it, which takes less time than for one to wait.
            Some(shared) => shared.get().unwrap_or_else(|| {
                let made = locate();
                shared.get_or_init(|| made)
            }),
            None => own.insert(locate()),
        };
        let taps = self.product.depth / self.product.channels;
        for (taken, tile) in stretches(whole, taps, shape) {
            for (piece, runs) in table.pieces() {
                // Taps are joined into longer runs only where the whole depth is one stretch.
                let joined = taps / runs.len();
                let runs = &runs[taken.start / joined..taken.end / joined];
                let used = piece.first / shape.rows * taken.len() * tile.run_len;
                let tile =
                    Tile { run_len: tile.run_len * joined, ..tile.part(piece.first, piece.rows, used) };
                // SAFETY: the table points at rows of the left view or at zeros.
                unsafe { shape.run(runs, piece.pitch, &tile) };
            }
        }
    }

    /// The way that leaves out zeros, if it is faster for this run's left rows.
    fn sparse(&self, context: &Context) -> Option<Sparse<'_>> {
        let Right::Packed(packed) = &self.right else { return None };
        let sparse = Sparse {
            product: &self.product,
            left_rows: &self.left_rows,
            ending: &self.ending,
            shape: self.shape,
        };
        let suits = packed.arithmetic() == Arithmetic::Floats && packed.is_constant() && sparse.suits();
        (suits && sparse.has_enough_zeros(context) && packed.is_finite(context.pool)).then_some(sparse)
    }

    fn tasks(&self, threads: usize) -> Tasks {
        let Product { batches, rows, columns, channels, is_grouped, .. } = self.product;
        let depth = self.right.depth();
        let width = self.shape.width();
        let panels = columns.div_ceil(width);
        let is_cached = depth * columns <= CACHED_WORDS && matches!(self.right, Right::Packed(_));
        let band =
            if is_cached && (!self.ending.is_direct || depth > 64) && width > 16 { BAND } else { 3 * BAND };
        let interleaves =
            batches > 1 && self.ending.rest.grid.column_strides.last().is_some_and(|&stride| stride > 1);
        // Whichever operand is larger is walked once, while the other stays in the cache.
        let by_panel = depth * columns > rows * channels * self.left_size() / 4 && !interleaves;
        // A thread that has the same rows in all groups reads less that another core has written.
        let most_parts = if is_grouped && !by_panel { rows / self.shape.rows } else { 1 };
        let parts = (1..=threads.min(most_parts)).rfind(|&parts| threads.is_multiple_of(parts)).unwrap_or(1);

        // Small products are cut finer, to feed every thread.
        let least = if interleaves { 2 * threads } else { (4 * threads).div_ceil(batches * panels) };
        let bands = rows.div_ceil(band).max(least).min(rows.div_ceil(self.shape.rows));
        let bands = bands.div_ceil(parts);
        let worthwhile = TASK_WORK / (rows.div_ceil(parts * bands).max(8) * width * depth);
        let together = worthwhile.min(batches * parts * bands * panels / (4 * threads)).clamp(1, panels);
        Tasks {
            parts,
            batches,
            bands,
            panel_groups: panels.div_ceil(together),
            together,
            by_panel,
            interleaves,
        }
    }
}

/// The left rows of one band of one batch.
#[derive(Clone, Copy)]
struct Left<'a> {
    source: *const f32,
    /// Whether this thread has yet to read them, so that they may be in another core's cache.
    is_new: bool,
    /// For all its panels to share.
    table: Option<&'a OnceLock<Table>>,
}

/// How a product is shared out. A task is one band of rows of one batch, times a few panels.
struct Tasks {
    /// Of the rows, which are cut before all else.
    parts: usize,
    batches: usize,
    /// In each part.
    bands: usize,
    panel_groups: usize,
    /// Panels in a group.
    together: usize,
    by_panel: bool,
    /// Where the batches interleave in the output, as channels do, a thread takes one band of them all. Otherwise
    /// the threads would share each cache line.
    interleaves: bool,
}

impl Tasks {
    fn count(&self) -> usize {
        self.parts * self.batches * self.bands * self.panel_groups
    }

    /// The batch, the band among those of all parts, and the group of panels.
    fn place(&self, index: usize) -> (usize, usize, usize) {
        let in_batch = self.bands * self.panel_groups;
        let part = index / (self.batches * in_batch);
        let index = index % (self.batches * in_batch);
        let (batch, within) = match self.interleaves {
            true => (index % self.batches, index / self.batches),
            false => (index / in_batch, index % in_batch),
        };
        let (band, group) = match self.by_panel {
            true => (within % self.bands, within / self.bands),
            false => (within / self.panel_groups, within % self.panel_groups),
        };
        (batch, part * self.bands + band, group)
    }
}

/// `whole`, which has the depth of all its `runs`, as tiles that carry their sums on. Each comes with its runs.
fn stretches<'a>(
    whole: &Tile<'a>,
    runs: usize,
    shape: Shape,
) -> impl Iterator<Item = (Range<usize>, Tile<'a>)> {
    let run_len = whole.run_len / runs;
    let parts = if whole.rows > 2 { run_len.div_ceil(shape.deepest()) } else { 1 };
    let groups = runs.div_ceil((shape.deepest() / run_len).max(1));
    (0..groups * parts).map(move |index| {
        let group = index / parts;
        let part = index % parts;
        let taken = group * runs / groups..(group + 1) * runs / groups;
        let skipped = part * run_len / parts;
        let end = (part + 1) * run_len / parts;
        let right = whole.right.below(taken.start * run_len + skipped);
        let next = right.at(taken.len() * (end - skipped), 0);
        let mut tile = Tile { right, skipped, run_len: end - skipped, ..*whole }.fetching(next, shape);
        if index > 0 {
            tile.carried = Some(whole.output);
        }
        if index + 1 < groups * parts {
            tile.finish = Finish::NOTHING;
            tile.repeated = &[];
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
        if let Some(sparse) = self.sparse(context) {
            sparse.run(context, packed);
            return Ok(());
        }
        let width = self.shape.width();
        let panels = columns.div_ceil(width);
        let work = batches * rows.max(8) * panels * width * self.right.depth();
        let is_small = work < PARALLEL_WORK;
        let tasks = self.tasks(context.pool.threads().min(work.div_ceil(2 * TASK_WORK)));
        let bands = tasks.parts * tasks.bands;
        let shares_tables = panels > 1 && !self.left_rows.is_evenly_spaced();
        let tables: Vec<_> =
            (0..if shares_tables { batches * bands } else { 0 }).map(|_| OnceLock::new()).collect();

        let first_tasks = || {
            let first = context.pool.first_task(tasks.count());
            first..first + tasks.bands
        };
        let task = |index: usize| {
            let (batch, band, group) = tasks.place(index);
            let own_rows = self.shape.band(rows, band, bands);
            let first_channel = if is_grouped { batch * channels } else { 0 };
            let first_panel = group * tasks.together;
            let mut left = Left {
                is_new: if tasks.by_panel { first_tasks().contains(&index) } else { group == 0 },
                source: self.shifted(self.left(context), first_channel as isize),
                table: tables.get(batch * bands + band),
            };
            for panel in first_panel..panels.min(first_panel + tasks.together) {
                let region = Region {
                    row: own_rows.start + if is_grouped { 0 } else { batch * rows },
                    rows: own_rows.len(),
                    column: panel * width + if is_grouped { batch * columns } else { 0 },
                    columns: width.min(columns - panel * width),
                };
                // SAFETY: `left` is that of this band and batch.
                unsafe { self.run_panel(context, region, left, packed, batch * panels + panel) };
                left.is_new = false;
            }
        };
        if is_small {
            (0..tasks.count()).for_each(task);
        } else {
            context.pool.run(tasks.count(), &task);
        }
        Ok(())
    }
}

/// From int32 to int16, or to bytes with their offset.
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
                *to = (from as u8).wrapping_add(super::vector::LEFT_BYTE_OFFSET);
            }
        } else {
            for (to, &from) in bytemuck::cast_slice_mut(self.to).iter_mut().zip(self.from) {
                *to = from as i16;
            }
        }
    }
}
