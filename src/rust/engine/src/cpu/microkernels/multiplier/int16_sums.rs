//! Products of bytes on processors without VNNI. `outliers.rs` says what keeps their sums in int16 exact.

#![allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]

use std::arch::x86_64::*;

use super::outliers::{Outlier, Outliers};
use super::{BLOCK_COLUMNS, Candidate, Job, Multiplier, Operands};
use crate::cpu::simd::{Vector, prefetch_near};

/// In the place of a group: no sums in int16, since both sides are widened to it.
const WIDENED: usize = 0;
const WIDTH: usize = BLOCK_COLUMNS;
/// Words of the panel between the one in use and the one that is asked for.
const DISTANCE: usize = 1024;

// SAFETY: passed on from the caller of `Multiplier::multiply`.
pub static AVX2: Candidate = candidate(|job| unsafe { multiply_avx2(job, None) });
// SAFETY: as above.
pub static AVX512: Candidate = candidate(|job| unsafe { multiply_avx512(job, None) });

const fn candidate(multiply: unsafe fn(&Job)) -> Candidate {
    Candidate::new(Multiplier {
        operands: Operands::UnsignedBytes,
        width: WIDTH,
        tile_rows: 1,
        row_step: 1,
        depth_step: 4,
        deepest: usize::MAX,
        has_limits: true,
        multiply,
        bracket: None,
    })
}

/// A vector whose lanes hold four bytes.
trait Bytes: Vector {
    /// The even and the odd bytes, which are unsigned, as int16.
    unsafe fn widened(self) -> [Self; 2];
}

impl Bytes for __m256 {
    #[inline(always)]
    unsafe fn widened(self) -> [Self; 2] {
        let bytes = _mm256_castps_si256(self);
        let even = _mm256_and_si256(bytes, _mm256_set1_epi16(255));
        [_mm256_castsi256_ps(even), _mm256_castsi256_ps(_mm256_srli_epi16::<8>(bytes))]
    }
}

impl Bytes for __m512 {
    #[inline(always)]
    unsafe fn widened(self) -> [Self; 2] {
        let bytes = _mm512_castps_si512(self);
        let even = _mm512_and_si512(bytes, _mm512_set1_epi16(255));
        [_mm512_castsi512_ps(even), _mm512_castsi512_ps(_mm512_srli_epi16::<8>(bytes))]
    }
}

/// Without outliers, the left rows were left as they are.
#[target_feature(enable = "avx2,fma")]
pub unsafe fn multiply_avx2(job: &Job, outliers: Option<&Outliers>) {
    multiply_exactly::<__m256>(job, outliers);
}

#[target_feature(enable = "avx512f,avx512bw,avx512vl,fma")]
pub unsafe fn multiply_avx512(job: &Job, outliers: Option<&Outliers>) {
    multiply_exactly::<__m512>(job, outliers);
}

#[inline(always)]
unsafe fn multiply_exactly<V: Bytes>(job: &Job, outliers: Option<&Outliers>) {
    let Some(outliers) = outliers else { return multiply::<V, WIDENED>(job) };
    match outliers.group() {
        Some(1) => multiply::<V, 1>(job),
        Some(2) => multiply::<V, 2>(job),
        _ => multiply::<V, 4>(job),
    }
    for (outliers, sign) in [(&outliers.above, 1), (&outliers.below, -1)] {
        match job.columns {
            ..=16 => correct::<V, 16>(job, outliers, sign),
            17..=32 => correct::<V, 32>(job, outliers, sign),
            _ => correct::<V, WIDTH>(job, outliers, sign),
        }
    }
}

/// The weights of a group of words stay in registers while all rows pass, and the sums stay in the first-level cache.
#[inline(always)]
unsafe fn multiply<V: Bytes, const GROUP: usize>(job: &Job) {
    let job = *job;
    if !job.carries {
        add_group::<V, GROUP, false>(job, 0);
    }
    let step = GROUP.max(1);
    for word in (if job.carries { 0 } else { step }..job.depth).step_by(step) {
        add_group::<V, GROUP, true>(job, word);
    }
}

#[inline(always)]
unsafe fn add_group<V: Bytes, const GROUP: usize, const CARRIES: bool>(job: Job, word: usize) {
    let most = (V::REGISTERS / 2 / if GROUP == WIDENED { 2 } else { GROUP }).min(WIDTH / V::LANES);
    let mut column = 0;
    while column < job.columns {
        column += match (job.columns - column).div_ceil(V::LANES) {
            8.. if most >= 8 => add_columns::<V, GROUP, 8, CARRIES>(job, word, column),
            4.. if most >= 4 => add_columns::<V, GROUP, 4, CARRIES>(job, word, column),
            3 if most >= 4 => add_columns::<V, GROUP, 3, CARRIES>(job, word, column),
            2.. => add_columns::<V, GROUP, 2, CARRIES>(job, word, column),
            _ => add_columns::<V, GROUP, 1, CARRIES>(job, word, column),
        };
    }
}

/// Returns how many columns it did.
#[inline(always)]
unsafe fn add_columns<V: Bytes, const GROUP: usize, const VECTORS: usize, const CARRIES: bool>(
    job: Job,
    word: usize,
    column: usize,
) -> usize {
    if GROUP == WIDENED {
        return add_widened::<V, VECTORS, CARRIES>(job, word, column);
    }
    let zero = V::splat(0.0);
    let ones = V::splat(f32::from_bits(0x0001_0001));
    let mut weights = [[zero; VECTORS]; GROUP];
    for own in 0..GROUP {
        let from = job.right.add((word + own) * WIDTH + column).cast::<f32>();
        for vector in 0..VECTORS {
            weights[own][vector] = V::load(from.add(vector * V::LANES), V::LANES);
        }
        for line in 0..(VECTORS * V::LANES).div_ceil(16) {
            prefetch_near(from.wrapping_add(DISTANCE + 16 * line));
        }
    }
    let mut left = job.left.add(word).cast::<f32>();
    let mut sums = job.sums.add(column).cast::<f32>();
    for _ in 0..job.rows {
        let mut pairs = [zero; VECTORS];
        for own in 0..GROUP {
            let bytes = V::splat(left.add(own).read_unaligned());
            for vector in 0..VECTORS {
                pairs[vector] = pairs[vector].add_code_products::<false>(bytes, weights[own][vector]);
            }
        }
        for vector in 0..VECTORS {
            let place = sums.add(vector * V::LANES);
            let before = if CARRIES { V::load(place, V::LANES) } else { zero };
            before.add_pair_products::<false>(pairs[vector], ones).store(place, V::LANES);
        }
        left = left.wrapping_add(job.left_pitch);
        sums = sums.wrapping_add(job.sums_pitch);
    }
    VECTORS * V::LANES
}

#[inline(always)]
unsafe fn add_widened<V: Bytes, const VECTORS: usize, const CARRIES: bool>(
    job: Job,
    word: usize,
    column: usize,
) -> usize {
    let from = job.right.add(word * WIDTH + column).cast::<f32>();
    let mut weights = [[V::splat(0.0); 2]; VECTORS];
    for vector in 0..VECTORS {
        // Products with 1 and 0 widen the signed bytes. The compiler would move shifts into the loop below.
        let bytes = V::load(from.add(vector * V::LANES), V::LANES);
        for (half, ones) in [0x0001_0001, 0x0100_0100].into_iter().enumerate() {
            weights[vector][half] =
                V::splat(0.0).add_code_products::<false>(V::splat(f32::from_bits(ones)), bytes);
        }
        prefetch_near(from.wrapping_add(DISTANCE + vector * V::LANES));
    }
    for row in 0..job.rows {
        let [even, odd] =
            V::splat(job.left.add(row * job.left_pitch + word).cast::<f32>().read_unaligned()).widened();
        for vector in 0..VECTORS {
            let place = job.sums.add(row * job.sums_pitch + column + vector * V::LANES).cast::<f32>();
            let before = if CARRIES { V::load(place, V::LANES) } else { V::splat(0.0) };
            let sums = before.add_pair_products::<false>(even, weights[vector][0]);
            sums.add_pair_products::<false>(odd, weights[vector][1]).store(place, V::LANES);
        }
    }
    VECTORS * V::LANES
}

/// Adds the products of outliers to the sums, or takes them away.
#[inline(always)]
unsafe fn correct<V: Vector, const COLUMNS: usize>(job: &Job, outliers: &[Outlier], sign: i16) {
    let Job { right, sums, sums_pitch, .. } = *job;
    let signs = V::splat(bytemuck::cast([sign; 2]));
    for outlier in outliers {
        let excess = V::splat(f32::from_bits(outlier.excess));
        let weights = right.add(outlier.word as usize * WIDTH).cast::<f32>();
        let sums = sums.add(outlier.row as usize * sums_pitch).cast::<f32>();
        for vector in 0..COLUMNS / V::LANES {
            let place = sums.add(vector * V::LANES);
            let weights = V::load(weights.add(vector * V::LANES), V::LANES);
            let pairs = V::splat(0.0).add_code_products::<false>(excess, weights);
            V::load(place, V::LANES).add_pair_products::<false>(pairs, signs).store(place, V::LANES);
        }
    }
}
