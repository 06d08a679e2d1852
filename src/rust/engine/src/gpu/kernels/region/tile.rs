//! The shape of a workgroup of `region_tiled.wgsl`, and what it holds in shared memory.

use crate::gpu::device::Target;
use crate::gpu::launch::Launch;
use crate::gpu::launch::THREADS;
use crate::plan::Correlation;

/// The most rows and columns of outputs.
const SIDE: usize = 32;
/// Shared memory for a workgroup: what lets enough of them run at once, and the most that is ever taken.
const BUDGETS: [usize; 2] = [32 << 10, 48 << 10];

#[derive(Clone, Copy)]
pub struct Tile {
    rows: usize,
    runs: usize,
    run: usize,
    slices: usize,
    /// The lines and columns of taps in a round.
    pub lines: usize,
    taps: usize,
}

impl Tile {
    /// For rounds of `taps` columns. `None` if no tile fits the device.
    pub fn choose(job: &Correlation, taps: usize, target: &Target) -> Option<Self> {
        let fitting = |side: usize, longest_run: usize, budget: usize| {
            let budget = budget.min(target.info.max_shared_bytes);
            let shape = Self::shaped(job, taps, side, target.longest_run.unwrap_or(longest_run));
            let slices = (0..=shape.slices.ilog2()).map(|halvings| shape.slices >> halvings);
            let lines =
                (1..=job.taps[0].div_ceil(4).min(SIDE)).map(|rounds| job.taps[0].min(SIDE).div_ceil(rounds));
            let tiles =
                slices.flat_map(|slices| lines.clone().map(move |lines| Self { slices, lines, ..shape }));
            let is_busy = |tile: &Self| {
                tile.lines >= 4.min(job.taps[0]) && tile.lines >= tile.slices / tile.planes(job)
            };
            tiles.filter(is_busy).find(|tile| tile.shared_bytes(job) <= budget && tile.threads() <= THREADS)
        };
        // Long runs load less for each product, but need large filters to gain by it, and make few invocations.
        let gains = |tile: &Self| {
            let parts = if job.is_of_filter() { job.depth } else { 1 };
            taps.min(job.outputs[1]) > 8 && tile.groups(job) * parts * tile.threads() >= 256 * target.cores
        };
        (fitting(SIDE, 16, BUDGETS[0]).filter(gains)).or_else(|| {
            [32, 16, 8].into_iter().find_map(|side| BUDGETS.into_iter().find_map(|b| fitting(side, 8, b)))
        })
    }

    /// With at most `side` rows, and as many slices as are useful.
    fn shaped(job: &Correlation, taps: usize, side: usize, longest_run: usize) -> Self {
        let [height, width] = job.outputs;
        let rows = height.div_ceil(height.div_ceil(side));
        // A few idle rows keep each subgroup within one column of runs.
        let rows = if rows * 8 >= rows.next_power_of_two() * 7 { rows.next_power_of_two() } else { rows };
        let all_runs = width.div_ceil(longest_run);
        let run = if all_runs > 1 { width.div_ceil(all_runs).next_multiple_of(2) } else { width };
        let runs = all_runs.div_ceil(all_runs.div_ceil((SIDE / run).clamp(1, 4)));
        let threads = THREADS.min(1280 / run);
        let most = if job.is_of_filter() { SIDE } else { job.filters.div_ceil(4).next_power_of_two() };
        let slices = 1 << (threads / (rows * runs)).clamp(1, most).ilog2();
        Self { rows, runs, run, slices, lines: 0, taps }
    }

    fn threads(self) -> usize {
        self.rows * self.runs * self.slices
    }

    fn columns(self) -> usize {
        self.runs * self.run
    }

    /// How many times four channels it takes.
    fn planes(self, job: &Correlation) -> usize {
        job.window.label_at(self.slices, 1)
    }

    /// For one part of the sums.
    pub fn groups(self, job: &Correlation) -> usize {
        let tiles = job.outputs[0].div_ceil(self.rows) * job.outputs[1].div_ceil(self.columns());
        job.batch * tiles * job.filters.div_ceil(4 * self.planes(job))
    }

    /// The rows and columns of pixels. Padding is never held.
    fn held(self, job: &Correlation) -> [usize; 2] {
        [job.image[0].min(self.rows + self.lines - 1), job.image[1].min(self.columns() + self.taps - 1)]
    }

    /// Vectors in the array that has the pixels, and at the end the sums.
    fn held_len(self, job: &Correlation) -> usize {
        let [rows, columns] = self.held(job);
        (self.planes(job) * rows * (columns | 1)).max(self.slices * self.rows * (self.columns() | 1))
    }

    fn shared_bytes(self, job: &Correlation) -> usize {
        let ([rows, columns], factors) = (self.held(job), self.lines * (self.taps | 1));
        let labels =
            if job.labels.is_some() { rows * (columns | 1) + job.window.label_at(0, factors) } else { 0 };
        16 * (self.held_len(job) + self.planes(job) * factors) + 4 * labels + 32
    }

    pub fn declare(self, job: &Correlation, launch: &mut Launch) {
        let Self { rows, runs, run, slices, lines, taps } = self;
        let [held_rows, held_columns] = self.held(job);
        // The image's edges, and the start of every run, fall between chunks of columns.
        let is_whole = |chunk: &usize| {
            job.image[1].is_multiple_of(*chunk) && (run >= job.outputs[1] || run.is_multiple_of(*chunk))
        };
        let chunk = [4, 2].into_iter().find(is_whole).unwrap_or(1);
        let lead = (-job.window.axes[1].before).rem_euclid(chunk as isize) as usize;
        let sizes = [
            ("rows", rows),
            ("runs", runs),
            ("run", run),
            ("slices", slices),
            ("lines", lines),
            ("taps", taps),
            ("chunk", chunk),
            ("lead", lead),
            ("held_rows", held_rows),
            ("held_columns", held_columns),
            ("held_len", self.held_len(job)),
            ("pitch", held_columns | 1),
            ("line_pitch", taps | 1),
            ("sums_pitch", self.columns() | 1),
        ];
        sizes.into_iter().for_each(|(name, value)| launch.define(name, value as i64));
        launch.define("holds_all_rows", held_rows == job.image[0]);
        launch.variant = format!("region_tiled:{rows}x{runs}x{run}:{slices}:{lines}");
    }
}
