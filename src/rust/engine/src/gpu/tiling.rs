//! The variants of the matrix kernels.

use std::fmt;
use std::str::FromStr;

use minijinja::{Value, context};

use super::device::Target;
use crate::tensor::Lane;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Family {
    /// Through shared memory.
    Tiled,
    /// Straight from memory.
    Direct,
    /// Through shared memory as half floats, into cooperative matrices.
    Matrices,
}

const FAMILIES: [(Family, &str); 3] =
    [(Family::Tiled, "tiled"), (Family::Direct, "direct"), (Family::Matrices, "matrices")];

/// How a product is shared among workgroups and their invocations. All sizes but `splits` are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub(super) family: Family,
    /// Of a workgroup's tile.
    pub(super) rows: usize,
    pub(super) columns: usize,
    /// Of an invocation's sums.
    pub(super) thread_rows: usize,
    pub(super) thread_columns: usize,
    /// Teams within a workgroup that share out the depth, `slice_depth` each at a time.
    pub(super) slices: usize,
    pub(super) slice_depth: usize,
    /// Workgroups that share out the depth. More than one takes a second dispatch.
    pub(super) splits: usize,
}

const fn tiled(tile: [usize; 2], thread: [usize; 2], slices: usize, slice_depth: usize) -> Tiling {
    let ([rows, columns], [thread_rows, thread_columns]) = (tile, thread);
    Tiling {
        family: Family::Tiled,
        rows,
        columns,
        thread_rows,
        thread_columns,
        slices,
        slice_depth,
        splits: 1,
    }
}

const fn direct(tile: [usize; 2], thread: [usize; 2], slices: usize, slice_depth: usize) -> Tiling {
    Tiling { family: Family::Direct, ..tiled(tile, thread, slices, slice_depth) }
}

const fn matrices(tile: [usize; 2], thread: [usize; 2], depth: usize) -> Tiling {
    Tiling { family: Family::Matrices, ..tiled(tile, thread, 1, depth) }
}

pub(super) const FOR_GPUS: &[Tiling] = &[
    tiled([128, 128], [8, 8], 1, 16),
    tiled([128, 128], [8, 8], 1, 8),
    tiled([128, 64], [8, 8], 1, 16),
    tiled([128, 64], [8, 8], 1, 8),
    tiled([64, 128], [8, 8], 1, 16),
    tiled([128, 64], [8, 4], 1, 16),
    tiled([64, 64], [8, 4], 1, 16),
    tiled([64, 64], [4, 4], 1, 32),
    tiled([128, 32], [8, 4], 1, 16),
    tiled([64, 32], [4, 4], 2, 16),
    tiled([32, 32], [4, 4], 4, 16),
    tiled([32, 32], [4, 4], 2, 16),
    tiled([16, 32], [4, 4], 8, 8),
    tiled([16, 16], [4, 4], 16, 8),
    direct([64, 16], [2, 4], 1, 8),
    direct([16, 32], [4, 4], 8, 8),
    direct([8, 32], [4, 4], 16, 8),
    direct([4, 32], [4, 4], 32, 8),
    direct([1, 32], [1, 4], 32, 16),
    direct([1, 8], [1, 4], 64, 8),
    matrices([128, 128], [8, 8], 32),
    matrices([128, 64], [8, 8], 32),
    matrices([64, 64], [8, 4], 32),
    matrices([64, 64], [4, 4], 64),
    matrices([32, 32], [2, 4], 64),
];

/// A software driver runs a row in each SIMD lane, and gains nothing from shared memory.
pub(super) const FOR_SOFTWARE: &[Tiling] = &[
    direct([32, 4], [4, 4], 1, 4),
    direct([8, 32], [1, 32], 1, 4),
    direct([32, 16], [4, 16], 1, 4),
    direct([16, 32], [2, 32], 1, 4),
    direct([8, 4], [1, 4], 1, 4),
];

impl Tiling {
    /// Every variant that the rule or the tuner can pick, unsplit.
    pub fn variants() -> Vec<Self> {
        [FOR_GPUS, FOR_SOFTWARE].concat()
    }

    /// Those of them that are for real GPUs.
    pub fn for_gpus() -> Vec<Self> {
        FOR_GPUS.into()
    }

    pub fn with_splits(self, splits: usize) -> Self {
        Self { splits, ..self }
    }

    /// What a workgroup takes of the depth in one round.
    pub(super) fn depth(self) -> usize {
        self.slices * self.slice_depth
    }

    pub(super) fn threads(self) -> usize {
        self.rows / self.thread_rows * self.columns / self.thread_columns * self.slices
    }

    pub(super) fn template(self) -> &'static str {
        match self.family {
            Family::Tiled => "gemm_tiled",
            Family::Direct => "gemm_direct",
            Family::Matrices => "gemm_matrices",
        }
    }

    /// Vectors of shared memory. The slices' sums reuse those of the operands.
    fn shared_vectors(self) -> usize {
        let operands = self.rows * (self.depth() / 4 + 1) + self.depth() * self.columns / 4;
        let sums = if self.slices > 1 { self.slices * self.rows * self.columns / 4 } else { 0 };
        if self.family == Family::Direct { sums } else { operands.max(sums) }
    }

    /// The side of a cooperative matrix, and how many subgroups lie down and across the tile.
    pub(super) fn teams(self, target: &Target) -> Option<(usize, [usize; 2])> {
        let (side, count) = (target.info.has.matrix_side?, self.threads() / target.info.has.subgroup?);
        let grids = (0..=count.checked_ilog2()?).map(|power| [1 << power, count >> power]);
        let fitting =
            grids.filter(|[down, across]| down * side <= self.rows && across * side <= self.columns);
        let squarest = fitting.min_by_key(|[down, across]| self.rows / down + self.columns / across)?;
        (self.slices == 1 && self.slice_depth >= side).then_some((side, squarest))
    }

    /// Whether the device can run it on operands of `lane`.
    pub(super) fn fits(self, lane: Lane, allows_halves: bool, target: &Target) -> bool {
        let shared = match (self.family, self.teams(target).filter(|_| allows_halves)) {
            (Family::Matrices, None) => return false,
            (Family::Matrices, Some((side, [down, across]))) => {
                let halves = self.rows * (self.depth() + 8) + self.depth() * (self.columns + 8);
                2 * halves + 4 * down * across * side * side
            }
            _ => self.shared_vectors() * 4 * lane.size(),
        };
        shared <= target.info.max_shared_bytes && self.threads() <= target.info.max_threads
    }

    pub(super) fn facts(self) -> Value {
        let Self { rows, columns, thread_rows, thread_columns, slices, slice_depth, .. } = self;
        let (depth, threads, shared) = (self.depth(), self.threads(), self.shared_vectors());
        context! { rows, columns, depth, thread_rows, thread_quads => thread_columns / 4, slices, slice_depth, threads, shared }
    }
}

/// `FAMILY:ROWSxCOLUMNS:ROWSxCOLUMNS:SLICES:SLICE_DEPTH:SPLITS`, for a workgroup and then an invocation, as in
/// `tiled:64x64:4x4:1:16:1`.
impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { family, rows, columns, thread_rows, thread_columns, slices, slice_depth, splits } = *self;
        let family = FAMILIES[family as usize].1;
        write!(f, "{family}:{rows}x{columns}:{thread_rows}x{thread_columns}:{slices}:{slice_depth}:{splits}")
    }
}

impl FromStr for Tiling {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (name, numbers) = text.split_once(':').ok_or(())?;
        let family = FAMILIES.iter().find(|entry| entry.1 == name).ok_or(())?.0;
        let numbers =
            numbers.split([':', 'x']).map(|number| number.parse::<u16>().map(usize::from).map_err(drop));
        let [r, c, tr, tc, slices, depth, splits] = numbers.collect::<Result<Vec<_>, _>>()?[..] else {
            return Err(());
        };
        let t = Self { family, splits, ..tiled([r, c], [tr, tc], slices, depth) };
        let is_valid =
            [r, c, tr, tc, slices, depth].iter().all(|size| size.is_power_of_two() && *size <= 256)
                && (1..=256).contains(&splits)
                && tr <= r
                && (4..=c).contains(&tc)
                && depth >= 4
                && (family == Family::Direct || t.threads() >= (t.depth() / 4).max(c / 4));
        is_valid.then_some(t).ok_or(())
    }
}
