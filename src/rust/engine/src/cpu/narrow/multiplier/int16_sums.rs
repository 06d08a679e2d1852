//! Exact products of bytes on processors without VNNI.
//!
//! `vpmaddubsw` adds two products in an int16, and the loop is fastest if it adds several of those before it widens
//! them. So packing works out from the weights a *limit* for each place along the depth: left bytes up to it cannot
//! overflow any column. Each band of left rows is then held within the limits. Activations are seldom large, so what
//! was cut off makes a short list of *outliers*, whose products are added one at a time.
//! Where that list would be long, both sides are widened to int16 instead.

#![allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]

use std::arch::x86_64::*;

use super::{BLOCK_COLUMNS, Candidate, Job, Limits, Multiplier, Operands};
use crate::cpu::Simd;
use crate::cpu::narrow::left::Words;
use crate::cpu::vector::{Vector, prefetch_near};

/// Words whose products may be summed in int16. Each has limits of its own.
const GROUPS: [usize; 3] = [1, 2, 4];
/// Tenths of a cycle on Zen 3, for a word of a row and a whole panel: with each of those groups, with both sides
/// widened, and for an outlier.
const GROUP_COSTS: [usize; 3] = [83, 65, 58];
const WIDENED_COST: usize = 108;
const OUTLIER_COST: usize = 100;
/// The same for cutting, which serves all panels: for a row, for a word, and for an outlier.
const CUT_COSTS: [usize; 3] = [150, 8, 100];
/// In the place of a group: no sums in int16, since both sides are widened to it.
const WIDENED: usize = 0;
const WIDTH: usize = BLOCK_COLUMNS;
/// Words that a vector of AVX2 holds. The depth is a multiple of half as many.
const SCANNED: usize = 8;
/// One row in so many decides the group.
const SAMPLED: usize = 16;
/// Words of the panel between the one in use and the one that is asked for.
const DISTANCE: usize = 1024;

pub static AVX2: Candidate = candidate(multiply_avx2);
pub static AVX512: Candidate = candidate(multiply_avx512);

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

/// A vector whose lanes hold four bytes or two int16.
trait Bytes: Vector {
    /// The even and the odd bytes as int16.
    unsafe fn widened(self, is_signed: bool) -> [Self; 2];
}

macro_rules! instruction_set {
    ($vector:ty, $features:literal, $plain:ident,
        $with_outliers:ident,
        [$to_integers:ident, $to_floats:ident, $shift_left:ident, $logical:ident, $arithmetic:ident]
    ) => {
        impl Bytes for $vector {
            #[inline(always)]
            unsafe fn widened(self, is_signed: bool) -> [Self; 2] {
                let odd = $to_integers(self);
                let even = $shift_left::<8>(odd);
                match is_signed {
                    true => [$to_floats($arithmetic::<8>(even)), $to_floats($arithmetic::<8>(odd))],
                    false => [$to_floats($logical::<8>(even)), $to_floats($logical::<8>(odd))],
                }
            }
        }

        #[target_feature(enable = $features)]
        unsafe fn $plain(job: &Job) {
            multiply::<$vector, WIDENED>(job);
        }

        #[target_feature(enable = $features)]
        unsafe fn $with_outliers(job: &Job, outliers: &Outliers) {
            match outliers.level.map(|level| GROUPS[level]) {
                None => return $plain(&Job { depth: outliers.depth, ..*job }),
                Some(1) => multiply::<$vector, 1>(&Job { depth: outliers.depth, ..*job }),
                Some(2) => multiply::<$vector, 2>(&Job { depth: outliers.depth, ..*job }),
                Some(_) => multiply::<$vector, 4>(job),
            }
            for (outliers, sign) in [(&outliers.above, 1), (&outliers.below, -1)] {
                match job.columns {
                    ..=16 => correct::<$vector, 16>(job, outliers, sign),
                    17..=32 => correct::<$vector, 32>(job, outliers, sign),
                    _ => correct::<$vector, WIDTH>(job, outliers, sign),
                }
            }
        }
    };
}

instruction_set!(
    __m256,
    "avx2,fma",
    multiply_avx2,
    with_outliers_avx2,
    [_mm256_castps_si256, _mm256_castsi256_ps, _mm256_slli_epi16, _mm256_srli_epi16, _mm256_srai_epi16]
);
instruction_set!(
    __m512,
    "avx512f,avx512bw,avx512vl,fma",
    multiply_avx512,
    with_outliers_avx512,
    [_mm512_castps_si512, _mm512_castsi512_ps, _mm512_slli_epi16, _mm512_srli_epi16, _mm512_srai_epi16]
);

/// Writes the limits of four words of the depth for each of `GROUPS`. `rows` has those words of each panel.
///
/// # Safety
/// The processor has AVX2, and each pointer is valid for four rows of a panel.
#[target_feature(enable = "avx2")]
pub unsafe fn write_limits(rows: impl Iterator<Item = *const u32>, limits: &mut Limits) {
    let zero = _mm256_setzero_si256();
    let ones = _mm256_set1_epi8(1);
    // For each sum of words, the greatest total of its positive weights or of its negative ones.
    let mut greatest = [zero; 7];
    for rows in rows {
        for column in (0..WIDTH).step_by(8) {
            let mut positive = [zero; 7];
            let mut negative = [zero; 7];
            for word in 0..4 {
                let weights = _mm256_loadu_si256(rows.add(word * WIDTH + column).cast());
                positive[word] = _mm256_maddubs_epi16(ones, _mm256_max_epi8(weights, zero));
                negative[word] = _mm256_sub_epi16(positive[word], _mm256_maddubs_epi16(ones, weights));
            }
            for sum in 0..3 {
                positive[4 + sum] = _mm256_add_epi16(positive[2 * sum], positive[2 * sum + 1]);
                negative[4 + sum] = _mm256_add_epi16(negative[2 * sum], negative[2 * sum + 1]);
            }
            for sum in 0..7 {
                greatest[sum] =
                    _mm256_max_epi16(greatest[sum], _mm256_max_epi16(positive[sum], negative[sum]));
            }
        }
    }
    // A word's first two bytes go into one int16, and its last two into another.
    let words = greatest.map(|totals| {
        let totals: [[u16; 2]; 8] = bytemuck::cast(totals);
        let limit = |half: usize| {
            let total = totals.iter().fold(1, |greatest, pair| pair[half].max(greatest));
            (i16::MAX as u16 / total).min(255) as u8
        };
        u32::from_le_bytes([limit(0), limit(0), limit(1), limit(1)])
    });
    *limits = [[0, 1, 2, 3], [4, 4, 5, 5], [6; 4]].map(|sums| sums.map(|sum| words[sum]));
}

/// What was cut off one word of one row. Its bytes are below 128, so that their products cannot saturate.
#[derive(Clone, Copy)]
struct Outlier {
    excess: u32,
    row: u32,
    word: u32,
}

/// What a band has lost by being held within limits.
#[derive(Default)]
pub struct Outliers {
    /// Which of `GROUPS` has those limits. Without one, nothing was cut.
    level: Option<usize>,
    /// Words that have any weights.
    depth: usize,
    /// What was taken from every byte first.
    pub shift: u8,
    above: Vec<Outlier>,
    below: Vec<Outlier>,
}

impl Outliers {
    /// Copies left rows, held within limits, to `to`, which may be the same rows, or else leaves them. Returns where
    /// they are. `limits` has what
    /// `write_limits` gave for each four words, and for four more. `zero` is the byte that stands for 0.
    ///
    /// # Safety
    /// The processor has AVX2, and both sides are valid for the rows, with the depth rounded up to 8 words.
    #[target_feature(enable = "avx2")]
    pub unsafe fn cut(
        &mut self,
        from: Words,
        size: [usize; 3],
        limits: &[Limits],
        zero: u8,
        to: Words,
    ) -> Words {
        let [rows, depth, _] = size;
        assert!(limits.len() > depth.div_ceil(4));
        let choice = choose(from, size, limits, zero);
        self.level = choice.map(|choice| choice.0);
        self.shift = choice.map_or(0, |choice| choice.1);
        self.depth = depth;
        let Some(level) = self.level else { return from };
        self.above.clear();
        self.below.clear();
        let shift = _mm256_set1_epi8(self.shift as i8);
        for row in 0..rows {
            for first in (0..depth).step_by(64) {
                let len = 64.min(depth - first);
                let mut excesses = std::mem::MaybeUninit::<[[u32; 2 * SCANNED]; 8]>::uninit();
                let excesses = excesses.as_mut_ptr().cast::<u32>();
                let mut found = 0u64;
                for word in (0..len).step_by(SCANNED) {
                    let bytes = _mm256_loadu_si256(from.start.add(row * from.pitch + first + word).cast());
                    let [held, above, below] = split(bytes, shift, limits_at(limits, level, first + word));
                    _mm256_storeu_si256(to.start.add(row * to.pitch + first + word).cast(), held);
                    _mm256_storeu_si256(excesses.add(word).cast(), above);
                    _mm256_storeu_si256(excesses.add(64 + word).cast(), below);
                    found |= u64::from(nonzero_words(_mm256_or_si256(above, below))) << word;
                }
                found &= u64::MAX >> (64 - len);
                while found != 0 {
                    let word = found.trailing_zeros() as usize;
                    let outlier = |excess| Outlier { excess, row: row as u32, word: (first + word) as u32 };
                    list(&mut self.above, outlier(*excesses.add(word)));
                    list(&mut self.below, outlier(*excesses.add(64 + word)));
                    found &= found - 1;
                }
            }
        }
        to
    }

    /// The sums of the rows that were cut, less `shift` in every byte.
    ///
    /// # Safety
    /// As for [`Multiplier::multiply`]. The job has what `cut` left, and a panel that the limits came from.
    pub unsafe fn multiply(&self, simd: Simd, job: &Job) {
        if simd.lanes() == 16 { with_outliers_avx512(job, self) } else { with_outliers_avx2(job, self) }
    }
}

/// The level and the shift that are fastest for a sample of the rows, or `None` if widening is. All give the same sums.
#[target_feature(enable = "avx2,popcnt")]
unsafe fn choose(
    from: Words,
    [rows, depth, columns]: [usize; 3],
    limits: &[Limits],
    zero: u8,
) -> Option<(usize, u8)> {
    let [row_cost, word_cost, listing_cost] = CUT_COSTS;
    let of_all_panels = |cost: usize| cost * columns.next_multiple_of(8) / WIDTH;
    // These are for one row.
    let widened_cost = depth * of_all_panels(WIDENED_COST);
    let least_costs = [0, 1, 2].map(|level| {
        row_cost
            + depth * word_cost
            + depth.next_multiple_of(GROUPS[level]) * of_all_panels(GROUP_COSTS[level])
    });
    if least_costs.iter().all(|&cost| cost >= widened_cost) {
        return None;
    }
    let sample = ((rows - 1) % SAMPLED / 2..rows).step_by(SAMPLED);
    let shifts = shifts(from, sample.clone(), depth, limits, zero);
    let mut outliers = [0; 3];
    for row in sample.clone() {
        for word in (0..depth).step_by(SCANNED) {
            let bytes = _mm256_loadu_si256(from.start.add(row * from.pitch + word).cast());
            let counted = u8::MAX >> (word + SCANNED).saturating_sub(depth);
            for level in 0..3 {
                let [_, above, below] =
                    split(bytes, _mm256_set1_epi8(shifts[level] as i8), limits_at(limits, level, word));
                outliers[level] +=
                    (nonzero_words(_mm256_or_si256(above, below)) & counted).count_ones() as usize;
            }
        }
    }
    let cost = |&level: &usize| {
        least_costs[level] + outliers[level] * (listing_cost + of_all_panels(OUTLIER_COST)) / sample.len()
    };
    (0..3).min_by_key(cost).filter(|level| cost(level) < widened_cost).map(|level| (level, shifts[level]))
}

/// For each level, where its range starts. That has the zero point in its middle, unless no byte is so far below it.
#[target_feature(enable = "avx2")]
unsafe fn shifts(
    from: Words,
    rows: impl Iterator<Item = usize>,
    depth: usize,
    limits: &[Limits],
    zero: u8,
) -> [u8; 3] {
    if zero == 0 {
        return [0; 3];
    }
    let row = |row: usize| {
        std::slice::from_raw_parts(from.start.add(row * from.pitch).cast::<u8>(), 4 * (depth - 1))
    };
    let least = rows.map(row).fold(zero, |least, bytes| bytes.iter().copied().fold(least, u8::min));
    [0, 1, 2].map(|level| {
        let some = limits[..depth.div_ceil(4)].iter().take(8).map(|limits| limits[level][0] as u8 as usize);
        let usual = (some.clone().sum::<usize>() / some.len()) as u8;
        zero.saturating_sub(usual / 2).max(least).min(255 - usual)
    })
}

#[inline(always)]
unsafe fn limits_at(limits: &[Limits], level: usize, word: usize) -> __m256i {
    let low = limits.as_ptr().add(word / 4).cast::<__m128i>().add(level);
    _mm256_loadu2_m128i(low.add(GROUPS.len()), low)
}

/// `bytes - shift` as what lies between 0 and the limits, plus what is above them, less what is below 0.
#[inline(always)]
unsafe fn split(bytes: __m256i, shift: __m256i, limits: __m256i) -> [__m256i; 3] {
    let shifted = _mm256_subs_epu8(bytes, shift);
    [_mm256_min_epu8(shifted, limits), _mm256_subs_epu8(shifted, limits), _mm256_subs_epu8(shift, bytes)]
}

/// A bit for each word.
#[inline(always)]
unsafe fn nonzero_words(words: __m256i) -> u8 {
    !_mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpeq_epi32(words, _mm256_setzero_si256()))) as u8
}

/// A byte of 128 or more is listed in three parts.
#[inline(always)]
fn list(outliers: &mut Vec<Outlier>, outlier: Outlier) {
    let high_bits = outlier.excess & 0x8080_8080;
    if outlier.excess != 0 {
        outliers.push(Outlier { excess: outlier.excess - high_bits, ..outlier });
    }
    if high_bits != 0 {
        outliers.extend([Outlier { excess: high_bits >> 1, ..outlier }; 2]);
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
        weights[vector] = V::load(from.add(vector * V::LANES), V::LANES).widened(true);
        prefetch_near(from.wrapping_add(DISTANCE + vector * V::LANES));
    }
    for row in 0..job.rows {
        let [even, odd] =
            V::splat(job.left.add(row * job.left_pitch + word).cast::<f32>().read_unaligned()).widened(false);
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
