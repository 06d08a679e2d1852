//! How the threads share out a dense product. A task is one band of rows of one batch, times a few panels.

use std::ops::Range;

use crate::cpu::microkernels::tile::Shape;
use crate::plan::Product;
use crate::threads::Pool;

/// Rows in a task, which share a panel. They are more where the weights have to come from beyond the cache.
const BAND: usize = 48;
const CACHED_WORDS: usize = 64 << 10;
/// Multiply-adds that are worth a task.
const TASK_WORK: usize = 1 << 17;
/// Multiply-adds below which one thread is done before a second has started.
const PARALLEL_WORK: usize = 1 << 17;

/// All that the sharing depends on.
#[derive(Clone, Copy)]
pub struct Workload<'a> {
    pub product: &'a Product,
    pub shape: Shape,
    /// In words.
    pub depth: usize,
    /// Bytes in an element on the left.
    pub left_size: usize,
    /// Whether tiles read the weights as they are stored.
    pub is_packed: bool,
    /// Whether tiles store straight into the output.
    pub is_direct: bool,
    /// Whether the output's columns have gaps between them.
    pub has_spaced_columns: bool,
}

impl Workload<'_> {
    fn rows_in_band(self) -> usize {
        let is_cached = self.depth * self.product.columns <= CACHED_WORDS && self.is_packed;
        let is_short = is_cached && (!self.is_direct || self.depth > 64) && self.shape.width() > 16;
        if is_short { BAND } else { 3 * BAND }
    }

    fn has_larger_right(self) -> bool {
        let Product { rows, columns, channels, .. } = *self.product;
        self.depth * columns > rows * channels * self.left_size / 4
    }
}

pub struct Tasks {
    /// Of the rows, which are cut before all else.
    parts: usize,
    batches: usize,
    /// In each part.
    bands: usize,
    /// In each batch.
    pub panels: usize,
    panel_groups: usize,
    /// Panels in a group.
    together: usize,
    /// Whether neighbouring tasks have the same panels, and not the same rows.
    by_panel: bool,
    /// Where the batches interleave in the output, as channels do, a thread takes one band of them all. Otherwise
    /// the threads would share each cache line.
    interleaves: bool,
    is_parallel: bool,
}

pub struct Task {
    pub batch: usize,
    /// Among those of all parts.
    pub band: usize,
    pub panels: Range<usize>,
}

impl Tasks {
    pub fn new(workload: Workload, threads: usize) -> Self {
        let Workload { product, shape, depth, .. } = workload;
        let Product { batches, rows, columns, is_grouped, .. } = *product;
        let width = shape.width();
        let panels = columns.div_ceil(width);
        let work = batches * rows.max(8) * panels * width * depth;
        let threads = threads.min(work.div_ceil(2 * TASK_WORK));

        let interleaves = batches > 1 && workload.has_spaced_columns;
        // Whichever operand is larger is walked once, while the other stays in the cache.
        let by_panel = workload.has_larger_right() && !interleaves;
        // A thread that has the same rows in all groups reads less that another core has written.
        let most_parts = if is_grouped && !by_panel { rows / shape.rows } else { 1 };
        let parts = (1..=threads.min(most_parts)).rfind(|&parts| threads.is_multiple_of(parts)).unwrap_or(1);

        // Small products are cut finer, to feed every thread.
        let least_bands = if interleaves { 2 * threads } else { (4 * threads).div_ceil(batches * panels) };
        let most_bands = rows.div_ceil(shape.rows);
        let bands = rows.div_ceil(workload.rows_in_band()).max(least_bands).min(most_bands).div_ceil(parts);

        let worthwhile = TASK_WORK / (rows.div_ceil(parts * bands).max(8) * width * depth);
        let together = worthwhile.min(batches * parts * bands * panels / (4 * threads)).clamp(1, panels);
        let panel_groups = panels.div_ceil(together);
        let is_parallel = work >= PARALLEL_WORK;
        Self { parts, batches, bands, panels, panel_groups, together, by_panel, interleaves, is_parallel }
    }

    /// In each batch.
    pub fn all_bands(&self) -> usize {
        self.parts * self.bands
    }

    fn count(&self) -> usize {
        self.batches * self.all_bands() * self.panel_groups
    }

    /// Calls `task` with the index of each.
    pub fn run(&self, pool: &Pool, task: impl Fn(usize) + Sync) {
        if self.is_parallel {
            pool.run(self.count(), &task);
        } else {
            (0..self.count()).for_each(task);
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Task {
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
        let first_panel = group * self.together;
        let panels = first_panel..self.panels.min(first_panel + self.together);
        Task { batch, band: part * self.bands + band, panels }
    }

    /// Whether this thread is unlikely to have read the task's left rows in an earlier task.
    #[inline]
    pub fn has_new_rows(&self, index: usize, task: &Task, pool: &Pool) -> bool {
        if self.by_panel {
            let first = pool.first_task(self.count());
            (first..first + self.bands).contains(&index)
        } else {
            task.panels.start == 0
        }
    }
}
