//! One vector type for each instruction set, and the choice among them at run time.

mod baseline;
mod convert;
pub mod elements;
pub mod exponential;
mod hints;
pub mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
pub mod softmax;
pub mod strided;
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use convert::{Convert, MOST_LANES, round_to_bf16, to_lanes};
pub use hints::{keep_loop, opaque, prefetch, prefetch_near, prefetch_to_write};
pub use vector::{Routine, Vector};

use crate::{Result, bail};

/// An instruction set that this processor has. There is no way to name one that it lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Simd {
    level: Level,
    /// Whether it has dot products of integers: VNNI, or Arm's `sdot`.
    has_dots: bool,
    extension: Extension,
}

/// What multiplies narrow operands, beyond the dot products of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extension {
    None,
    /// AVX-512 bf16, or Arm's `bfdot`.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    Bf16,
    /// AMX for both bytes and bfloat16.
    #[cfg(target_arch = "x86_64")]
    Amx,
    /// Plain code in the place of AVX-512's dot products, for tests.
    DotsStandIn,
    AmxStandIn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    /// Four lanes in plain Rust, for any processor.
    Baseline,
    #[cfg(target_arch = "aarch64")]
    Neon,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Simd {
    /// From the slowest to the fastest.
    pub fn available() -> Vec<Self> {
        let all = [
            (Level::Baseline, true, false),
            #[cfg(target_arch = "aarch64")]
            (Level::Neon, true, neon::has_dots()),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, x86::has_avx2(), is_x86_feature_detected!("avxvnni")),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512, x86::has_avx512(), is_x86_feature_detected!("avx512vnni")),
        ];
        let forms = |(level, plain, dots): (Level, bool, bool)| {
            [false, true]
                .into_iter()
                .filter(move |&with| plain && (dots || !with))
                .map(move |has_dots| Self { level, has_dots, extension: Extension::None })
        };
        let plain: Vec<Self> = all.into_iter().flat_map(forms).collect();
        let fastest = plain[plain.len() - 1];
        #[cfg(target_arch = "x86_64")]
        let extensions = x86::extensions();
        #[cfg(target_arch = "aarch64")]
        let extensions = neon::extensions();
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let extensions = [];
        plain
            .into_iter()
            .chain(extensions.into_iter().map(|extension| Self { extension, ..fastest }))
            .collect()
    }

    /// The fastest, with slow stand-ins for instructions that it may lack.
    pub fn stand_ins() -> [Self; 2] {
        let levels = Self::available();
        [Extension::DotsStandIn, Extension::AmxStandIn]
            .map(|extension| Self { extension, ..levels[levels.len() - 1] })
    }

    /// The one that `VULKONNX_SIMD` names, or else the fastest.
    pub fn chosen() -> Result<Self> {
        let levels = Self::available();
        let wanted = std::env::var("VULKONNX_SIMD").unwrap_or_default();
        let mut known = Self::stand_ins().into_iter().chain(levels.iter().copied());
        match known.rfind(|level| wanted.is_empty() || level.name() == wanted) {
            Some(level) => Ok(level),
            None => {
                let names: Vec<_> = levels.iter().map(|level| level.name()).collect();
                bail!(Device, "VULKONNX_SIMD is `{wanted}`, but this processor has {}", names.join(", "))
            }
        }
    }

    pub fn name(self) -> &'static str {
        match self.extension {
            Extension::None => self.describe().0,
            #[cfg(target_arch = "x86_64")]
            Extension::Bf16 => "avx512-bf16",
            #[cfg(target_arch = "aarch64")]
            Extension::Bf16 => "neon-bf16",
            #[cfg(target_arch = "x86_64")]
            Extension::Amx => "amx",
            Extension::DotsStandIn => "avx512-bf16-stand-in",
            Extension::AmxStandIn => "amx-stand-in",
        }
    }

    pub(super) fn extension(self) -> Extension {
        self.extension
    }

    /// Whether it rounds floats to bfloat16 in one instruction.
    pub(super) fn converts_bf16(self) -> bool {
        !matches!(self.extension, Extension::None | Extension::DotsStandIn | Extension::AmxStandIn)
    }

    pub(super) fn has_dots(self) -> bool {
        self.has_dots
    }

    /// Whether products of bytes can be faster than those of int16.
    pub(super) fn multiplies_bytes(self) -> bool {
        if self.multiplies_by_lane() { self.has_dots } else { self.level != Level::Baseline }
    }

    /// See [`Vector::MULTIPLIES_BY_LANE`].
    pub(super) fn multiplies_by_lane(self) -> bool {
        cfg!(target_arch = "aarch64") && self.level != Level::Baseline
    }

    /// Floats in a vector.
    pub(super) fn lanes(self) -> usize {
        self.describe().1
    }

    pub(super) fn registers(self) -> usize {
        self.describe().2
    }

    fn describe(self) -> (&'static str, usize, usize) {
        match self.level {
            Level::Baseline => ("baseline", 4, <[f32; 4]>::REGISTERS),
            #[cfg(target_arch = "aarch64")]
            Level::Neon => (if self.has_dots { "neon-dot" } else { "neon" }, 4, 32),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => (if self.has_dots { "avx2-vnni" } else { "avx2" }, 8, 16),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => (if self.has_dots { "avx512-vnni" } else { "avx512" }, 16, 32),
        }
    }

    /// Runs `routine` in a function of its own, compiled for this instruction set.
    ///
    /// # Safety
    /// As for the routine's `run`.
    #[inline]
    pub(super) unsafe fn run<R: Routine>(self, routine: R) {
        // SAFETY: the processor has the level, and the caller vouches for the routine.
        unsafe {
            match self.level {
                Level::Baseline => baseline::enter_baseline(routine),
                #[cfg(target_arch = "aarch64")]
                Level::Neon => neon::enter_neon(routine),
                #[cfg(target_arch = "x86_64")]
                Level::Avx2 => x86::enter_avx2(routine),
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 => x86::enter_avx512(routine),
            }
        }
    }

    /// As `run`, with the dot products too, which only the routines that need them are compiled for.
    ///
    /// # Safety
    /// As for the routine's `run`.
    #[inline]
    pub(super) unsafe fn run_with_dots<R: Routine>(self, routine: R) {
        assert!(self.has_dots);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the processor has the level and its dot products, and the caller vouches for the routine.
        unsafe {
            if self.level == Level::Avx2 {
                x86::enter_avx2_dots(routine)
            } else {
                x86::enter_avx512_dots(routine)
            }
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as above.
        unsafe {
            neon::enter_neon(routine)
        }
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let _ = routine;
    }
}
