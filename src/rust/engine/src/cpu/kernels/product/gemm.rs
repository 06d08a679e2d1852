//! Matrix products and convolutions: packed weights, and left rows read in place through a table of pointers.

use std::ops::Range;
use std::sync::OnceLock;

use super::compressed::Compressed;
use super::get_or_make;
use super::left_rows::{LeftRows, Table};
use super::sparse::Sparse;
use super::tasks::{Tasks, Workload};
use crate::Result;
use crate::cpu::epilogue::head::{Ending, Finish};
use crate::cpu::epilogue::{CHUNK, Rect, with_results};
use crate::cpu::kernel::{Context, Kernel, source_len};
use crate::cpu::microkernels::tile::{Arithmetic, Shape, Tile};
use crate::cpu::operands::Resources;
use crate::cpu::operands::packed::Packed;
use crate::cpu::simd::strided::Rows;
use crate::cpu::simd::{Routine, Simd, Vector};
use crate::plan::Product;
use crate::program::Step;
use crate::tensor::DType;

/// New left rows are asked for a tile ahead, and no less than this many words.
const LEFT_DISTANCE: usize = 1024;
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
    /// Whether its sizes and its weights allow it to leave out zeros.
    may_be_sparse: bool,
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
        let arithmetic = if takes_pairs(step, &product) { Arithmetic::Pairs } else { Arithmetic::Floats };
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
        let left_rows = LeftRows::new(step, &product, right.arithmetic().element_size(), may_join);
        let ending = Ending::new(step, simd);
        let has_constant_floats = matches!(&right, Right::Packed(packed) if packed.is_constant())
            && right.arithmetic() == Arithmetic::Floats;
        let sparse = Sparse { product: &product, left_rows: &left_rows, ending: &ending, shape };
        let may_be_sparse = has_constant_floats && sparse.suits();
        Self {
            product,
            shape,
            right,
            left_len: source_len(&step.inputs[0]),
            left_rows,
            ending,
            may_be_sparse,
        }
    }

    /// The start of the left source, in the form that tiles read.
    fn left(&self, context: &Context) -> *mut f32 {
        match self.right.arithmetic() {
            Arithmetic::Floats => context.pointer(0),
            Arithmetic::Pairs => context.scratch::<f32>().wrapping_byte_add(self.right.scratch_bytes()),
        }
    }

    fn narrow_left(&self, context: &Context) {
        let wide = context.source::<i32>(0, self.left_len);
        let simd = self.ending.rest.simd;
        // SAFETY: `scratch_bytes` has this room, after the right matrix's.
        let narrow = unsafe { std::slice::from_raw_parts_mut(self.left(context).cast::<i16>(), wide.len()) };
        context.pool.for_chunks(narrow, NARROWED, |index, to| {
            // SAFETY: the routine checks all its accesses.
            unsafe { simd.run(Narrow { from: &wide[index * NARROWED..], to }) }
        });
    }

    /// Computes one rectangle, which is within one batch and one panel. `packed` has the panels, unless they are
    /// compressed.
    ///
    /// # Safety
    /// `left` is that of the rectangle's rows, in this run.
    unsafe fn run_panel(&self, context: &Context, rect: Rect, left: Left, packed: &[f32], index: usize) {
        let widened = match &self.right {
            Right::Packed(_) => 0,
            Right::Compressed(right) => (right.depth * right.width).next_multiple_of(CHUNK),
        };
        with_results(widened + rect.len(), |room: &mut [f32]| {
            let (widened, results) = room.split_at_mut(widened);
            let panel = match &self.right {
                Right::Packed(right) => right.panel(packed, index),
                Right::Compressed(right) => {
                    right.widen(self.ending.rest.simd, index, widened);
                    Rows::new(widened.as_ptr(), right.width)
                }
            };
            self.ending.run(context, rect, results, |finish, to| {
                let tile = Tile {
                    arithmetic: self.right.arithmetic(),
                    left_step: self.product.left_step,
                    finish,
                    ..Tile::new(panel, self.right.depth(), to.output, [rect.rows, rect.columns])
                };
                // SAFETY: the caller vouches for the left rows, the right is a panel, and the output holds `rect`.
                unsafe { self.multiply(rect.row, left, &tile) };
            });
        });
    }

    /// `whole` has the rows from `first` on.
    unsafe fn multiply(&self, first: usize, left: Left, whole: &Tile) {
        let shape = self.shape.narrowed(whole.columns);
        // SAFETY: passed on from the caller.
        unsafe {
            match self.left_rows.evenly_spaced(left.source, first) {
                Some((start, pitch)) => multiply_even_rows(start, pitch, left.is_new, whole, shape),
                None => self.multiply_by_table(first, left, whole, shape),
            }
        }
    }

    unsafe fn multiply_by_table(&self, first: usize, left: Left, whole: &Tile, shape: Shape) {
        let mut own = None;
        // SAFETY: passed on from the caller.
        let locate = || unsafe { self.left_rows.locate(left.source, first..first + whole.rows, shape) };
        let table = match left.table.filter(|_| shape.rows == self.shape.rows) {
            Some(shared) => get_or_make(shared, locate),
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
        (self.may_be_sparse && sparse.has_enough_zeros(context) && packed.is_finite(context.pool))
            .then_some(sparse)
    }

    fn workload(&self) -> Workload<'_> {
        let output_stride = self.ending.rest.grid.column_strides.last();
        Workload {
            product: &self.product,
            shape: self.shape,
            depth: self.right.depth(),
            left_size: self.right.arithmetic().element_size(),
            is_packed: matches!(self.right, Right::Packed(_)),
            is_direct: self.ending.is_direct(),
            has_spaced_columns: output_stride.is_some_and(|&stride| stride > 1),
        }
    }

    /// `tables` has a place for each band of each batch, if panels share them.
    fn run_task(
        &self,
        context: &Context,
        tasks: &Tasks,
        index: usize,
        packed: &[f32],
        tables: &[OnceLock<Table>],
    ) {
        let Product { rows, columns, channels, is_grouped, .. } = self.product;
        let width = self.shape.width();
        let task = tasks.get(index);
        let own_rows = self.shape.band(rows, task.band, tasks.all_bands());
        // Groups lie side by side, and other batches one below another.
        let (group, matrix) = if is_grouped { (task.batch, 0) } else { (0, task.batch) };
        let mut left = Left {
            is_new: tasks.has_new_rows(index, &task, context.pool),
            source: self.left_rows.shifted(self.left(context), (group * channels) as isize),
            table: tables.get(task.batch * tasks.all_bands() + task.band),
        };
        for panel in task.panels {
            let rect = Rect {
                row: matrix * rows + own_rows.start,
                rows: own_rows.len(),
                column: group * columns + panel * width,
                columns: width.min(columns - panel * width),
            };
            // SAFETY: `left` is that of this band and batch.
            unsafe { self.run_panel(context, rect, left, packed, task.batch * tasks.panels + panel) };
            left.is_new = false;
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

/// For left rows that are `pitch` bytes apart.
///
/// # Safety
/// As for [`Shape::run_even`].
unsafe fn multiply_even_rows(start: *const f32, pitch: isize, are_new: bool, whole: &Tile, shape: Shape) {
    for (_, mut tile) in stretches(whole, 1, shape) {
        if are_new && !tile.is_streamed && pitch == 4 * tile.run_len as isize {
            let distance = (shape.rows * tile.run_len).max(LEFT_DISTANCE);
            tile.ahead = Rows::new(start.wrapping_add(distance), shape.rows);
        }
        // SAFETY: passed on from the caller.
        unsafe { shape.run_even(start, pitch, &tile) };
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
        }
        (taken, tile)
    })
}

impl Kernel for Gemm {
    fn scratch_bytes(&self) -> usize {
        let narrowed = match self.right.arithmetic() {
            Arithmetic::Floats => 0,
            // The last word of a row may reach past it, where the weights have zeros.
            Arithmetic::Pairs => size_of::<i16>() * self.left_len + 4,
        };
        self.right.scratch_bytes() + narrowed
    }

    fn held_view(&self) -> Option<usize> {
        Some(1)
    }

    fn run(&self, context: &Context) -> Result<()> {
        if self.right.arithmetic() == Arithmetic::Pairs {
            self.narrow_left(context);
        }
        let packed = if let Right::Packed(right) = &self.right { right.get(context) } else { &[] };
        if let Some(sparse) = self.sparse(context) {
            sparse.run(context, packed);
            return Ok(());
        }
        let tasks = Tasks::new(self.workload(), context.pool.threads());
        let mut tables = Vec::new();
        if tasks.panels > 1 && !self.left_rows.is_evenly_spaced() {
            tables.resize_with(self.product.batches * tasks.all_bands(), OnceLock::new);
        }
        tasks.run(context.pool, |index| self.run_task(context, &tasks, index, packed, &tables));
        Ok(())
    }
}

/// From int32 to int16.
struct Narrow<'a> {
    from: &'a [i32],
    to: &'a mut [i16],
}

impl Routine for Narrow<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        for (to, &from) in self.to.iter_mut().zip(self.from) {
            *to = from as i16;
        }
    }
}
