//! The variants of the matrix kernel, and the rule that picks one.

use std::str::FromStr;

use minijinja::{Value, context};

use super::device::Target;
use crate::plan::Product;
use crate::tensor::Lane;

/// How a product is shared among workgroups and their invocations. All sizes but `splits` are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// Without shared memory. A software driver runs a row in each SIMD lane, and gains nothing from it.
    pub(super) is_direct: bool,
    /// Of a workgroup's tile.
    pub(super) rows: usize,
    pub(super) columns: usize,
    /// Of an invocation's sums.
    thread_rows: usize,
    thread_columns: usize,
    /// Teams within a workgroup that share out the depth, `slice_depth` each at a time.
    slices: usize,
    slice_depth: usize,
    /// Workgroups that share out the depth. More than one takes a second dispatch.
    pub(super) splits: usize,
}

const fn tiled(tile: [usize; 2], thread: [usize; 2], slices: usize, slice_depth: usize) -> Tiling {
    let ([rows, columns], [thread_rows, thread_columns]) = (tile, thread);
    Tiling { is_direct: false, rows, columns, thread_rows, thread_columns, slices, slice_depth, splits: 1 }
}

const fn direct(lanes: usize, thread_rows: usize, columns: usize) -> Tiling {
    Tiling { is_direct: true, ..tiled([lanes * thread_rows, columns], [thread_rows, columns], 1, 4) }
}

/// The variants for real GPUs, from the largest tile to the smallest.
const TILED: &[Tiling] = &[
    tiled([128, 128], [8, 8], 1, 16),
    tiled([128, 64], [8, 8], 1, 16),
    tiled([64, 64], [4, 4], 1, 16),
    tiled([64, 32], [4, 4], 2, 16),
    tiled([32, 32], [4, 4], 4, 16),
    tiled([16, 16], [4, 4], 16, 8),
    tiled([4, 16], [1, 4], 16, 16),
];

impl Tiling {
    /// Every variant that the rule can pick, unsplit.
    pub fn variants() -> Vec<Self> {
        [TILED, &[direct(8, 4, 16), direct(8, 2, 32), direct(8, 1, 32), direct(8, 4, 4)]].concat()
    }

    pub fn with_splits(self, splits: usize) -> Self {
        Self { splits, ..self }
    }

    /// What a workgroup takes of the depth in one round.
    pub(super) fn depth(self) -> usize {
        self.slices * self.slice_depth
    }

    fn threads(self) -> usize {
        self.rows / self.thread_rows * self.columns / self.thread_columns * self.slices
    }

    /// Vectors of shared memory. The slices' sums reuse those of the operands.
    fn shared_vectors(self) -> usize {
        let operands = self.rows * (self.depth() / 4 + 1) + self.depth() * self.columns / 4;
        operands.max(if self.slices > 1 { self.slices * self.rows * self.columns / 4 } else { 0 })
    }

    pub(super) fn facts(self) -> Value {
        let Self { rows, columns, thread_rows, thread_columns, slices, slice_depth, .. } = self;
        let (depth, threads, shared) = (self.depth(), self.threads(), self.shared_vectors());
        context! { rows, columns, depth, thread_rows, thread_quads => thread_columns / 4, slices, slice_depth, threads, shared }
    }

    pub(super) fn choose(product: &Product, lane: Lane, target: &Target) -> Self {
        let fits = |tiling: &Self| {
            tiling.is_direct || tiling.shared_vectors() * 4 * lane.size() <= target.info.max_shared_bytes
        };
        let chosen = target.tiling.filter(fits).or_else(|| {
            let candidates =
                TILED.iter().copied().filter(|tiling| !target.info.is_software() && fits(tiling));
            let candidates = candidates
                .flat_map(|tiling| [1, 2, 3, 4, 6, 8, 12, 16].map(|splits| tiling.with_splits(splits)));
            candidates.min_by(|a, b| a.estimate(product, target).total_cmp(&b.estimate(product, target)))
        });
        let chosen = chosen.unwrap_or_else(|| match (product.rows, product.columns) {
            (_, ..=4) => direct(8, 4, 4),
            (..=8, _) => direct(8, 1, 32),
            (_, ..=16) => direct(8, 4, 16),
            _ => direct(8, 2, 32),
        });
        // The partial sums must fit one binding, and no loop may run longer than the driver allows.
        let partial_bytes =
            product.batches * product.rows * product.columns.next_multiple_of(4) * lane.size();
        let most = (target.info.max_binding_bytes / partial_bytes).max(1);
        chosen.with_splits(
            chosen.splits.min(most).max((product.depth / chosen.depth()).div_ceil(target.max_iterations())),
        )
    }

    /// The rough time of a product of floats on a real GPU, in microseconds.
    pub(super) fn best_time(product: &Product, target: &Target) -> f64 {
        Self::choose(product, Lane::F32, target).estimate(product, target)
    }

    /// A rough time in microseconds.
    fn estimate(self, product: &Product, target: &Target) -> f64 {
        let tiles =
            product.batches * product.rows.div_ceil(self.rows) * product.columns.div_ceil(self.columns);
        let rounds = product.depth.div_ceil(self.splits).div_ceil(self.depth()) as f64;
        let per_core = (tiles * self.splits).div_ceil(target.cores) as f64;
        let loads =
            (self.thread_rows + self.thread_columns) as f64 / (self.thread_rows * self.thread_columns) as f64;
        let work = (self.rows * self.columns * self.depth()) as f64 * (1.0 + 3.0 * loads) / 250e3;
        let second = if self.splits > 1 {
            3.0 + (self.splits * tiles * self.rows * self.columns) as f64 / 3e5
        } else {
            0.0
        };
        (rounds + 1.0) * (per_core * work).max(0.5) + second
    }
}

/// `ROWSxCOLUMNS:ROWSxCOLUMNS:SLICES:SLICE_DEPTH:SPLITS` for a workgroup and an invocation, as in
/// `64x64:4x4:1:16:1`, or `direct:LANES:ROWSxCOLUMNS`.
impl FromStr for Tiling {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let numbers = text.trim_start_matches("direct:").split([':', 'x']).map(str::parse::<u8>);
        let numbers: Vec<usize> =
            numbers.map(|number| number.map(usize::from).map_err(drop)).collect::<Result<_, _>>()?;
        let t = match numbers[..] {
            [lanes, rows, columns] if text.starts_with("direct:") => direct(lanes, rows, columns),
            [r, c, tr, tc, slices, depth, splits] if splits > 0 => {
                tiled([r, c], [tr, tc], slices, depth).with_splits(splits)
            }
            _ => return Err(()),
        };
        let sizes = [t.rows, t.columns, t.thread_rows, t.thread_columns, t.slices, t.slice_depth];
        let is_valid = sizes.iter().all(|size| size.is_power_of_two())
            && t.thread_rows <= t.rows
            && (4..=t.columns).contains(&t.thread_columns)
            && t.slice_depth >= 4
            && t.threads() <= 1024
            && (t.is_direct || t.threads() >= (t.depth() / 4).max(t.columns / 4));
        is_valid.then_some(t).ok_or(())
    }
}
