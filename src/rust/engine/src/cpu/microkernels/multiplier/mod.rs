//! The inner loops of products of bytes and of bfloat16, and the choice of one for a processor.
//!
//! All read *words* of 32 bits, which hold four bytes, two int16 or two bfloat16 that are neighbours along the depth.
//! All sum in 32 bits.

mod amx;
mod dots;
#[cfg(target_arch = "x86_64")]
mod int16_sums;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod outliers;
mod stand_in;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::OnceLock;

#[cfg(target_arch = "x86_64")]
pub use outliers::{Outliers, write_limits};

use crate::cpu::simd::elements::narrow_run;
use crate::cpu::simd::{Extension, Routine, Simd, Vector, round_to_bf16};
use crate::program::Storage;

/// Columns whose sums go to an epilogue together. Every multiplier's width divides it.
pub const BLOCK_COLUMNS: usize = 64;

/// For four words of the depth, the greatest left bytes that cannot overflow sums of one, two and four words in int16.
pub type Limits = [[u32; 4]; 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operands {
    /// Unsigned bytes on the left, signed bytes on the right, and sums in int32.
    UnsignedBytes,
    /// Signed bytes on both sides.
    SignedBytes,
    /// Two to a word, with sums in int32.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Int16,
    /// With sums in float32.
    Bf16,
}

impl Operands {
    /// Bytes in one.
    pub fn size(self) -> usize {
        if matches!(self, Self::Bf16 | Self::Int16) { 2 } else { 1 }
    }
}

/// Rows of words, `pitch` apart.
#[derive(Clone, Copy, Default)]
pub struct Words {
    pub start: *mut u32,
    pub pitch: usize,
}

/// Some left rows times one panel. Pitches and the depth count words.
#[derive(Clone, Copy)]
pub struct Job {
    pub left: *const u32,
    pub left_pitch: usize,
    pub rows: usize,
    /// A row of the multiplier's width for each word of the depth.
    pub right: *const u32,
    pub depth: usize,
    /// The sums that are needed. Those of the rest of the width may be written too.
    pub columns: usize,
    pub sums: *mut u32,
    pub sums_pitch: usize,
    /// Whether the sums go on from what is there.
    pub carries: bool,
    /// Whether what follows the panel is needed next, and is likely to be beyond the cache.
    pub fetches: bool,
}

/// One inner loop, and the form of the operands that it reads.
pub struct Multiplier {
    pub operands: Operands,
    /// Columns in a panel.
    pub width: usize,
    /// Rows that it takes at once.
    pub tile_rows: usize,
    /// It reads and writes rows up to a multiple of this.
    pub row_step: usize,
    /// The depth is a multiple of so many words.
    pub depth_step: usize,
    /// A greater depth is taken in stretches, whose part of a panel stays in the cache.
    pub deepest: usize,
    /// Whether it has a faster way, through `Outliers`, for which packing must work out limits.
    pub has_limits: bool,
    multiply: unsafe fn(&Job),
    /// What a thread does before and after its products.
    bracket: Option<[unsafe fn(); 2]>,
}

/// A multiplier that is tried before its first use, since few machines have been there to test it.
pub struct Candidate {
    multiplier: Multiplier,
    is_right: OnceLock<bool>,
}

impl Candidate {
    const fn new(multiplier: Multiplier) -> Self {
        Self { multiplier, is_right: OnceLock::new() }
    }
}

/// Those that an instruction set has, from the fastest.
fn candidates(simd: Simd) -> Vec<&'static Candidate> {
    match simd.extension() {
        Extension::DotsStandIn => stand_in::DOTS.iter().collect(),
        Extension::AmxStandIn => stand_in::AMX.iter().collect(),
        #[cfg(target_arch = "x86_64")]
        _ => x86::candidates(simd),
        #[cfg(target_arch = "aarch64")]
        _ => neon::candidates(simd),
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        _ => Vec::new(),
    }
}

impl Multiplier {
    pub fn of_bytes(simd: Simd) -> Option<&'static Self> {
        Self::fastest(simd, 1)
    }

    pub fn of_bf16(simd: Simd) -> Option<&'static Self> {
        Self::fastest(simd, 2)
    }

    /// For an instruction set whose multiplier of bytes has limits.
    #[cfg(target_arch = "x86_64")]
    pub fn of_int16(simd: Simd) -> &'static Self {
        assert!(simd.lanes() >= 8);
        &x86::INT16[usize::from(simd.lanes() == 16)].multiplier
    }

    fn fastest(simd: Simd, size: usize) -> Option<&'static Self> {
        let mut suitable = candidates(simd).into_iter().filter(|one| one.multiplier.operands.size() == size);
        let is_right = |one: &&Candidate| *one.is_right.get_or_init(|| one.multiplier.passes_trial(simd));
        suitable.find(is_right).map(|one| &one.multiplier)
    }

    /// Whether it is many times as fast as vectors of float32, and not just twice.
    pub fn is_matrix_unit(&self) -> bool {
        self.row_step > 1
    }

    /// The depth that so many elements take.
    pub fn words(&self, elements: usize) -> usize {
        (elements * self.operands.size()).div_ceil(4).next_multiple_of(self.depth_step)
    }

    /// Calls `work`, within which this thread may call `multiply`.
    pub fn in_use<R>(&self, work: impl FnOnce() -> R) -> R {
        let Some([begin, end]) = self.bracket else { return work() };
        // SAFETY: a multiplier is given out only where the processor has its instructions.
        unsafe { begin() };
        let result = work();
        // SAFETY: as above.
        unsafe { end() };
        result
    }

    /// # Safety
    /// The call is within `in_use`. The job's pointers are valid for its sizes, with the rows rounded up to `row_step`
    /// and the columns to the width. Its depth is a multiple of `depth_step`, and not 0.
    pub unsafe fn multiply(&self, job: &Job) {
        let stretch = job.depth.div_ceil(job.depth.div_ceil(self.deepest)).next_multiple_of(self.depth_step);
        for done in (0..job.depth).step_by(stretch) {
            // SAFETY: the stretch is a part of what the caller vouched for.
            unsafe {
                (self.multiply)(&Job {
                    left: job.left.add(done),
                    right: job.right.add(done * self.width),
                    depth: stretch.min(job.depth - done),
                    carries: job.carries || done > 0,
                    ..*job
                });
            }
        }
    }

    /// Whether a small product, which takes every shape of tile, equals that of the plain stand-in.
    fn passes_trial(&self, simd: Simd) -> bool {
        let rows = 2 * self.tile_rows + self.row_step.max(3);
        let depth = 2 * self.depth_step.max(4);
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = |len: usize| (0..len).map(|_| self.trial_word(&mut random)).collect::<Vec<_>>();
        let left = draw(rows * depth);
        let right = draw(depth * self.width);
        let mut sums = vec![!0; rows * self.width];
        let job = Job {
            left: left.as_ptr(),
            left_pitch: depth,
            rows,
            right: right.as_ptr(),
            depth,
            columns: self.width,
            sums: sums.as_mut_ptr(),
            sums_pitch: self.width,
            carries: false,
            fetches: true,
        };
        // SAFETY: the three matrices have the job's sizes, which are whole steps.
        self.in_use(|| unsafe {
            self.multiply(&job);
            self.multiply(&Job { carries: true, ..job });
        });
        let expected = |at: usize| {
            let pair =
                |k: usize| (left[at / self.width * depth + k], right[k * self.width + at % self.width]);
            let pairs = (0..depth).chain(0..depth).map(pair);
            pairs.fold(0, |sum, (left, right)| stand_in::add_dot(self.operands, sum, left, right))
        };
        (0..sums.len()).map(expected).eq(sums) && (self.operands != Operands::Bf16 || rounds_rightly(simd))
    }

    /// Its sums are exact in any order.
    fn trial_word(&self, random: &mut fastrand::Rng) -> u32 {
        match self.operands {
            Operands::Bf16 => bytemuck::cast([(); 2].map(|()| round_to_bf16(random.i8(..).into()))),
            _ => random.u32(..),
        }
    }
}

/// Whether the instruction set's rounding to bfloat16 equals the plain one, at ties and on both sides of them.
fn rounds_rightly(simd: Simd) -> bool {
    struct Round<'a>(&'a [f32; 16], &'a mut [u16; 16], bool);

    impl Routine for Round<'_> {
        #[inline(always)]
        unsafe fn run<V: Vector>(self) {
            // SAFETY: both sides have 16 elements.
            unsafe { narrow_run::<V>(self.0.as_ptr(), self.1.as_mut_ptr().cast(), Storage::BF16, 16, self.2) }
        }
    }

    let floats = std::array::from_fn(|lane| 256.0 + lane as f32 / 2.0);
    let mut rounded = [0; 16];
    // SAFETY: the routine has no pointers of its own.
    unsafe { simd.run(Round(&floats, &mut rounded, simd.converts_bf16())) };
    rounded == floats.map(round_to_bf16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_trial_passes_what_this_processor_has() {
        for simd in Simd::available().into_iter().chain(Simd::stand_ins()) {
            assert!(candidates(simd).iter().all(|one| one.multiplier.passes_trial(simd)), "{}", simd.name());
        }
    }

    #[test]
    fn the_trial_refuses_an_instruction_with_another_meaning() {
        for Candidate { multiplier, .. } in stand_in::DOTS.iter().chain(&stand_in::AMX) {
            let mistaken = Multiplier { operands: Operands::SignedBytes, ..*multiplier };
            assert!(!mistaken.passes_trial(Simd::available()[0]));
        }
    }
}
