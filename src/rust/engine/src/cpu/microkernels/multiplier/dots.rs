//! A tile of sums in vector registers, for any instruction that adds a dot product of two words to each lane.

#![allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]

use super::{Candidate, Job, Multiplier, Operands};
use crate::cpu::simd::{prefetch, prefetch_near};

const TILE_ROWS: usize = 6;
/// Words of the panel between the one in use and the one that is asked for from the second-level cache.
const CACHED_DISTANCE: usize = 256;
/// The same with a row or two, when weights are used as fast as memory gives them.
const STREAMING_DISTANCE: usize = 1024;

/// # Safety
/// Every method needs the instruction set, and pointers that are valid for a vector.
#[allow(clippy::missing_safety_doc)]
pub trait Dot: Sized {
    type Vector: Copy;
    const OPERANDS: Operands;
    /// Vectors across a tile: 4 with 32 registers, and 2 with 16.
    const VECTORS: usize;
    const LANES: usize = size_of::<Self::Vector>() / 4;
    /// Whether a vector has four lanes, any of which the instruction can take in place of a splat.
    const BY_LANE: bool = false;

    unsafe fn splat(word: u32) -> Self::Vector;
    unsafe fn add_dots(sums: Self::Vector, left: Self::Vector, right: Self::Vector) -> Self::Vector;
    unsafe fn add_dots_by_lane<const LANE: usize>(
        _: Self::Vector,
        _: Self::Vector,
        _: Self::Vector,
    ) -> Self::Vector {
        unreachable!("the instruction has no form by lane")
    }
    /// Calls [`tiles`] from a function that is compiled for the instruction set.
    unsafe fn enter<const ROWS: usize, const VECTORS: usize>(job: &Job);
}

pub const fn candidate<D: Dot>() -> Candidate {
    Candidate::new(Multiplier {
        operands: D::OPERANDS,
        width: D::VECTORS * D::LANES,
        tile_rows: TILE_ROWS,
        row_step: 1,
        depth_step: 1,
        deepest: 512,
        has_limits: false,
        multiply: multiply::<D>,
        bracket: None,
    })
}

unsafe fn multiply<D: Dot>(job: &Job) {
    match job.columns.div_ceil(D::LANES) {
        1 => by_rows::<D, 1>(*job),
        2 => by_rows::<D, 2>(*job),
        3 if D::VECTORS > 2 => by_rows::<D, 3>(*job),
        _ if D::VECTORS > 2 => by_rows::<D, 4>(*job),
        _ => unreachable!("a job is no wider than a panel"),
    }
}

unsafe fn by_rows<D: Dot, const VECTORS: usize>(mut job: Job) {
    while job.rows > 0 {
        let (enter, rows): (unsafe fn(&Job), _) = match job.rows {
            1 => (D::enter::<1, VECTORS>, 1),
            2 | 3 => (D::enter::<2, VECTORS>, 2),
            4 | 5 => (D::enter::<4, VECTORS>, 4),
            rows => (D::enter::<TILE_ROWS, VECTORS>, rows - rows % TILE_ROWS),
        };
        enter(&Job { rows, ..job });
        job.left = job.left.wrapping_add(rows * job.left_pitch);
        job.sums = job.sums.wrapping_add(rows * job.sums_pitch);
        job.rows -= rows;
    }
}

/// A job whose rows are whole tiles.
///
/// # Safety
/// As for [`Multiplier::multiply`].
#[inline(always)]
pub unsafe fn tiles<D: Dot, const ROWS: usize, const VECTORS: usize>(job: &Job) {
    let Job { left, left_pitch, rows, right, depth, sums, sums_pitch, carries, .. } = *job;
    let width = D::VECTORS * D::LANES;
    let distance = if ROWS > 2 { CACHED_DISTANCE } else { STREAMING_DISTANCE };
    // The processor fetches cache lines in pairs.
    let ahead_step = if job.fetches { (width * ROWS).div_ceil(rows).min(32) } else { 0 };
    let mut ahead = right.wrapping_add(depth * width);
    for first in (0..rows).step_by(ROWS) {
        let place = |row: usize| sums.add((first + row) * sums_pitch).cast::<D::Vector>();
        let mut tile = [[D::splat(0); VECTORS]; ROWS];
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                if carries {
                    tile[row][vector] = place(row).add(vector).read_unaligned();
                }
            }
        }
        let mut fetch = |panel_row: *const u32| {
            for line in 0..(VECTORS * D::LANES).div_ceil(16) {
                prefetch_near(panel_row.wrapping_add(distance + 16 * line).cast());
            }
            if ROWS > 2 {
                prefetch(ahead.cast());
                ahead = ahead.wrapping_add(ahead_step);
            }
        };
        let by_lane = if D::BY_LANE { depth / 4 * 4 } else { 0 };
        for word in (0..by_lane).step_by(4) {
            let panel_rows = right.add(word * width);
            add_four_words::<D, ROWS, VECTORS>(
                &mut tile,
                left.add(first * left_pitch + word),
                left_pitch,
                panel_rows,
            );
            for lane in 0..4 {
                fetch(panel_rows.add(lane * width));
            }
        }
        for word in by_lane..depth {
            let panel_row = right.add(word * width);
            add_word::<D, ROWS, VECTORS>(
                &mut tile,
                left.add(first * left_pitch + word),
                left_pitch,
                panel_row,
            );
            fetch(panel_row);
        }
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                place(row).add(vector).write_unaligned(tile[row][vector]);
            }
        }
    }
}

/// Adds one word of each left row times one row of the panel.
#[inline(always)]
unsafe fn add_word<D: Dot, const ROWS: usize, const VECTORS: usize>(
    tile: &mut [[D::Vector; VECTORS]; ROWS],
    left: *const u32,
    left_pitch: usize,
    panel_row: *const u32,
) {
    let mut weights = [D::splat(0); VECTORS];
    for vector in 0..VECTORS {
        weights[vector] = panel_row.cast::<D::Vector>().add(vector).read_unaligned();
    }
    for row in 0..ROWS {
        let values = D::splat(left.add(row * left_pitch).read_unaligned());
        for vector in 0..VECTORS {
            tile[row][vector] = D::add_dots(tile[row][vector], values, weights[vector]);
        }
    }
}

/// The same for four words, which one load brings, and four rows of the panel.
#[inline(always)]
unsafe fn add_four_words<D: Dot, const ROWS: usize, const VECTORS: usize>(
    tile: &mut [[D::Vector; VECTORS]; ROWS],
    left: *const u32,
    left_pitch: usize,
    panel_rows: *const u32,
) {
    let mut words = [D::splat(0); ROWS];
    for row in 0..ROWS {
        words[row] = left.add(row * left_pitch).cast::<D::Vector>().read_unaligned();
    }
    add_lane::<D, ROWS, VECTORS, 0>(tile, &words, panel_rows);
    add_lane::<D, ROWS, VECTORS, 1>(tile, &words, panel_rows);
    add_lane::<D, ROWS, VECTORS, 2>(tile, &words, panel_rows);
    add_lane::<D, ROWS, VECTORS, 3>(tile, &words, panel_rows);
}

/// Adds one lane of each row's `words` times that row of `panel_rows`.
#[inline(always)]
unsafe fn add_lane<D: Dot, const ROWS: usize, const VECTORS: usize, const LANE: usize>(
    tile: &mut [[D::Vector; VECTORS]; ROWS],
    words: &[D::Vector; ROWS],
    panel_rows: *const u32,
) {
    for vector in 0..VECTORS {
        let weights = panel_rows.cast::<D::Vector>().add(LANE * D::VECTORS + vector).read_unaligned();
        for row in 0..ROWS {
            tile[row][vector] = D::add_dots_by_lane::<LANE>(tile[row][vector], words[row], weights);
        }
    }
}
