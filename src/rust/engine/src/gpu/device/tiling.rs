//! The variants of the matrix kernels, as tuning stores them and as plans name them.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::gpu) enum Family {
    /// Through shared memory.
    Tiled,
    /// Straight from memory.
    Direct,
    /// Through shared memory as f16, into cooperative matrices.
    Matrices,
    /// A few rows times narrow weights, which are read 16 bytes at a time.
    Vectors,
}

const FAMILIES: [(Family, &str); 4] = [
    (Family::Tiled, "tiled"),
    (Family::Direct, "direct"),
    (Family::Matrices, "matrices"),
    (Family::Vectors, "vectors"),
];

/// How a product is shared among workgroups and their invocations. All sizes are powers of two, but for
/// `splits`, and the columns of cooperative matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub(in crate::gpu) family: Family,
    /// Of a workgroup's tile.
    pub(in crate::gpu) rows: usize,
    pub(in crate::gpu) columns: usize,
    /// Of an invocation's sums, or a subgroup's where they are cooperative matrices.
    pub(in crate::gpu) thread_rows: usize,
    pub(in crate::gpu) thread_columns: usize,
    /// Sets of invocations within a workgroup that share out the depth, `slice_depth` each at a time.
    pub(in crate::gpu) slices: usize,
    pub(in crate::gpu) slice_depth: usize,
    /// Workgroups that share out the depth. More than one takes a second dispatch.
    pub(in crate::gpu) splits: usize,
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

const fn matrices(tile: [usize; 2], subgroup: [usize; 2], slices: usize, slice_depth: usize) -> Tiling {
    Tiling { family: Family::Matrices, ..tiled(tile, subgroup, slices, slice_depth) }
}

const fn vectors(tile: [usize; 2], slices: usize, slice_depth: usize) -> Tiling {
    Tiling { family: Family::Vectors, ..tiled(tile, [tile[0], 8], slices, slice_depth) }
}

pub(in crate::gpu) const FOR_GPUS: &[Tiling] = &[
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
    matrices([256, 128], [64, 64], 1, 32),
    matrices([128, 128], [64, 64], 1, 32),
    matrices([128, 128], [64, 64], 1, 64),
    matrices([128, 128], [32, 64], 1, 32),
    matrices([128, 96], [64, 48], 1, 32),
    matrices([128, 96], [32, 48], 1, 32),
    matrices([256, 64], [64, 64], 1, 32),
    matrices([128, 64], [32, 64], 1, 32),
    matrices([128, 64], [32, 64], 1, 64),
    matrices([128, 64], [32, 32], 1, 32),
    matrices([64, 128], [32, 64], 1, 64),
    matrices([128, 32], [32, 32], 1, 32),
    matrices([64, 64], [32, 32], 1, 32),
    matrices([64, 64], [32, 32], 1, 64),
    matrices([64, 64], [32, 32], 2, 64),
    matrices([64, 32], [32, 32], 4, 32),
    matrices([32, 64], [32, 32], 4, 32),
    matrices([32, 64], [16, 32], 1, 64),
    matrices([32, 32], [32, 32], 8, 32),
    matrices([32, 32], [16, 32], 4, 32),
    matrices([32, 32], [16, 16], 1, 64),
    matrices([16, 32], [16, 32], 8, 32),
    vectors([4, 32], 32, 16),
    vectors([2, 32], 32, 16),
    vectors([1, 32], 32, 16),
    vectors([1, 32], 64, 32),
    vectors([1, 16], 64, 32),
    vectors([1, 16], 128, 16),
    vectors([1, 32], 128, 16),
    vectors([1, 16], 128, 32),
    vectors([1, 16], 256, 16),
];

/// A software driver runs a row in each SIMD compute_type, and gains nothing from shared memory.
pub(in crate::gpu) const FOR_SOFTWARE: &[Tiling] = &[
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
    pub(in crate::gpu) fn depth(self) -> usize {
        self.slices * self.slice_depth
    }

    fn is_valid(self) -> bool {
        let Self { family, rows, columns, thread_rows, thread_columns, slices, slice_depth, splits } = self;
        let is_size = |size: usize| size.is_power_of_two() && size <= 256;
        let has_sizes = [rows, thread_rows, slices, slice_depth].into_iter().all(is_size)
            && (1..=256).contains(&splits)
            && thread_rows <= rows
            && (4..=256).contains(&thread_columns)
            && columns.is_multiple_of(thread_columns)
            && is_size(columns / thread_columns)
            && (family == Family::Matrices || is_size(columns))
            && slice_depth >= 4;
        has_sizes
            && match family {
                Family::Tiled => self.threads() >= (self.depth() / 4).max(columns / 4),
                Family::Direct => true,
                Family::Matrices => {
                    [thread_rows, thread_columns, slice_depth].iter().all(|size| size % 16 == 0)
                }
                Family::Vectors => {
                    thread_rows == rows
                        && rows <= 4
                        && thread_columns == 8
                        && slice_depth >= 16
                        && slices >= 32
                }
            }
    }

    /// Invocations, or for cooperative matrices subgroups.
    pub(in crate::gpu) fn threads(self) -> usize {
        self.rows / self.thread_rows * self.columns / self.thread_columns * self.slices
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
        let tiling = Self { family, splits, ..tiled([r, c], [tr, tc], slices, depth) };
        tiling.is_valid().then_some(tiling).ok_or(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Method {
    pub is_winograd: bool,
    /// Of the product itself, or else of Winograd's products.
    pub tiling: Tiling,
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", if self.is_winograd { "winograd:" } else { "" }, self.tiling)
    }
}

impl FromStr for Method {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let inner = text.strip_prefix("winograd:");
        Ok(Self { is_winograd: inner.is_some(), tiling: inner.unwrap_or(text).parse()? })
    }
}
