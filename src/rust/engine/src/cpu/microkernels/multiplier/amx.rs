//! Products on AMX's eight tile registers, each of 16 rows of 16 words.
//!
//! Registers 0 to 3 hold a square of 32 x 32 sums, 4 and 5 its left rows, and 6 and 7 its columns of the panel.

#![allow(unsafe_op_in_unsafe_fn)]

use super::{Candidate, Job, Multiplier, Operands};
use crate::cpu::simd::prefetch;

/// Rows, and words in a row, of a register.
pub const SIDE: usize = 16;
const WIDTH: usize = 2 * SIDE;
/// Up to this depth, left rows fit the first-level cache beside a panel. Deeper ones must not evict the panel.
const CACHED_DEPTH: usize = 64;

/// The instructions. Pitches count words.
///
/// # Safety
/// Every method needs the registers to be configured, and pointers that are valid for a register's rows.
#[allow(clippy::missing_safety_doc)]
pub trait Tiles: Default {
    const OPERANDS: Operands;

    unsafe fn zero<const TILE: usize>(&mut self);
    unsafe fn load<const TILE: usize>(&mut self, from: *const u32, pitch: usize);
    /// As `load`, with a hint that the rows need not stay in the first-level cache.
    unsafe fn stream<const TILE: usize>(&mut self, from: *const u32, pitch: usize);
    unsafe fn store<const TILE: usize>(&mut self, to: *mut u32, pitch: usize);
    /// Adds to `SUMS[m][n]` the dot product of `LEFT[m][k]` and `RIGHT[k][n]`, for each `k`.
    unsafe fn add_product<const SUMS: usize, const LEFT: usize, const RIGHT: usize>(&mut self);
}

pub const fn candidate<T: Tiles>(bracket: Option<[unsafe fn(); 2]>) -> Candidate {
    Candidate::new(Multiplier {
        operands: T::OPERANDS,
        width: WIDTH,
        tile_rows: 2 * SIDE,
        row_step: SIDE,
        depth_step: SIDE,
        deepest: 256,
        has_limits: false,
        multiply: multiply::<T>,
        bracket,
    })
}

/// Memory that is fetched into the second-level cache, so many lines for each step along the depth.
struct Ahead {
    next: *const u32,
    lines: usize,
}

unsafe fn multiply<T: Tiles>(job: &Job) {
    let tiles = &mut T::default();
    let lines = if job.fetches { WIDTH.div_ceil(job.rows.div_ceil(2 * SIDE)) } else { 0 };
    let ahead = &mut Ahead { next: job.right.wrapping_add(job.depth * WIDTH), lines };
    for first in (0..job.rows).step_by(2 * SIDE) {
        let left = job.left.add(first * job.left_pitch);
        let part = Job { left, sums: job.sums.add(first * job.sums_pitch), ..*job };
        match (job.rows - first > SIDE, job.columns > SIDE) {
            (true, true) => square::<T, true, true>(tiles, part, ahead),
            (true, false) => square::<T, true, false>(tiles, part, ahead),
            (false, true) => square::<T, false, true>(tiles, part, ahead),
            (false, false) => square::<T, false, false>(tiles, part, ahead),
        }
    }
}

/// The job's first square, or only the upper or the left half of it.
#[inline(always)]
unsafe fn square<T: Tiles, const TALL: bool, const WIDE: bool>(tiles: &mut T, job: Job, ahead: &mut Ahead) {
    let Job { left, left_pitch, right, depth, sums, sums_pitch, carries, .. } = job;
    let lower_sums = sums.wrapping_add(SIDE * sums_pitch);
    start::<T, 0>(tiles, sums, sums_pitch, carries);
    start::<T, 1>(tiles, sums.wrapping_add(SIDE), sums_pitch, carries && WIDE);
    start::<T, 2>(tiles, lower_sums, sums_pitch, carries && TALL);
    start::<T, 3>(tiles, lower_sums.wrapping_add(SIDE), sums_pitch, carries && TALL && WIDE);

    // Tile registers are not renamed, so each load comes as long as it can after the register's last use.
    for word in (0..depth).step_by(SIDE) {
        load_left::<T, 4>(tiles, left.add(word), left_pitch, depth);
        tiles.load::<6>(right.add(word * WIDTH), WIDTH);
        tiles.add_product::<0, 4, 6>();
        if WIDE {
            tiles.load::<7>(right.add(word * WIDTH + SIDE), WIDTH);
            tiles.add_product::<1, 4, 7>();
        }
        if TALL {
            load_left::<T, 5>(tiles, left.add(SIDE * left_pitch + word), left_pitch, depth);
            tiles.add_product::<2, 5, 6>();
        }
        if TALL && WIDE {
            tiles.add_product::<3, 5, 7>();
        }
        for _ in 0..ahead.lines {
            prefetch(ahead.next.cast());
            ahead.next = ahead.next.wrapping_add(16);
        }
    }

    tiles.store::<0>(sums, sums_pitch);
    if WIDE {
        tiles.store::<1>(sums.add(SIDE), sums_pitch);
    }
    if TALL {
        tiles.store::<2>(lower_sums, sums_pitch);
    }
    if TALL && WIDE {
        tiles.store::<3>(lower_sums.add(SIDE), sums_pitch);
    }
}

#[inline(always)]
unsafe fn start<T: Tiles, const TILE: usize>(tiles: &mut T, sums: *const u32, pitch: usize, carries: bool) {
    if carries { tiles.load::<TILE>(sums, pitch) } else { tiles.zero::<TILE>() }
}

#[inline(always)]
unsafe fn load_left<T: Tiles, const TILE: usize>(
    tiles: &mut T,
    from: *const u32,
    pitch: usize,
    depth: usize,
) {
    if depth > CACHED_DEPTH { tiles.stream::<TILE>(from, pitch) } else { tiles.load::<TILE>(from, pitch) }
}
