//! Exact products of bytes on processors without VNNI.
//!
//! `vpmaddubsw` adds two products in an int16, and the loop is fastest if it adds several of those before it widens
//! them. So packing works out from the weights a *limit* for each place along the depth: left bytes up to it cannot
//! overflow any column. Each band of left rows is then held within the limits. Activations are seldom large, so what
//! was cut off makes a short list of *outliers*, whose products are added one at a time.
//! Where that list would be long, both sides are widened to int16 instead.

#![allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]

use std::arch::x86_64::*;

use super::int16_sums::{multiply_avx2, multiply_avx512};
use super::{BLOCK_COLUMNS as WIDTH, Job, Limits, Words};
use crate::cpu::simd::Simd;

/// Words whose products may be summed in int16. Each has limits of its own.
const GROUPS: [usize; 3] = [1, 2, 4];
/// Tenths of a cycle on Zen 3, for a word of a row and a whole panel: with each of those groups, with both sides
/// widened, and for an outlier.
const GROUP_COSTS: [usize; 3] = [83, 65, 58];
const WIDENED_COST: usize = 108;
const OUTLIER_COST: usize = 100;
/// The same for cutting, which serves all panels: for a row, for a word, and for an outlier.
const CUT_COSTS: [usize; 3] = [150, 8, 100];
/// Words that a vector of AVX2 holds. The depth is a multiple of half as many.
const SCANNED: usize = 8;
/// One row in so many decides the group.
const SAMPLED: usize = 16;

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
pub struct Outlier {
    pub excess: u32,
    pub row: u32,
    pub word: u32,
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
    pub(super) above: Vec<Outlier>,
    pub(super) below: Vec<Outlier>,
}

impl Outliers {
    /// How many words may be summed in int16.
    pub(super) fn group(&self) -> Option<usize> {
        self.level.map(|level| GROUPS[level])
    }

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
    /// As for [`super::Multiplier::multiply`]. The job has what `cut` left, and a panel that the limits came from.
    pub unsafe fn multiply(&self, simd: Simd, job: &Job) {
        let job = Job { depth: self.depth, ..*job };
        let outliers = self.level.is_some().then_some(self);
        if simd.lanes() == 16 { multiply_avx512(&job, outliers) } else { multiply_avx2(&job, outliers) }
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
