//! One vector type for each instruction set, and the choice among them at run time.

mod convert;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use convert::{Convert, MOST_LANES, round_to_bf16, to_lanes};

use crate::{Result, bail};

/// What is added to a signed byte on the left of a dot product. x86 takes unsigned bytes there, and Arm signed ones.
pub const LEFT_BYTE_OFFSET: u8 = if cfg!(target_arch = "aarch64") { 0 } else { 128 };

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
                Level::Baseline => enter_baseline(routine),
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

/// Code written once for all vector types. `run`, and all that it calls, must be `#[inline(always)]`: only
/// then is it compiled for the instruction set.
pub trait Routine {
    /// # Safety
    /// The processor has `V`'s instructions, and the routine's own pointers are valid.
    unsafe fn run<V: Vector>(self);
}

/// # Safety
/// Every method needs the type's instruction set, and pointers that are valid for the lanes they touch.
#[allow(clippy::missing_safety_doc)]
pub trait Vector: Convert {
    const LANES: usize;
    const REGISTERS: usize;
    /// Whether a multiply-add is one instruction.
    const FUSES: bool;
    /// Whether a multiply-add takes an operand from any lane of a register, so that one load serves for `LANES`
    /// splats. Only then does it have the methods that end in `by_lane`.
    const MULTIPLIES_BY_LANE: bool = false;

    unsafe fn splat(x: f32) -> Self;
    /// The first `len` lanes, and zeros after them.
    unsafe fn load(from: *const f32, len: usize) -> Self;
    unsafe fn store(self, to: *mut f32, len: usize);
    unsafe fn load_f16(from: *const u16) -> Self;
    unsafe fn load_bf16(from: *const u16) -> Self;
    unsafe fn add(self, other: Self) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    unsafe fn div(self, other: Self) -> Self;
    unsafe fn abs(self) -> Self;
    /// The low nine bits of each lane, as the sign and the exponent field of a float.
    unsafe fn bits_to_exponent(self) -> Self;
    /// A bit for each lane that is not 0.
    #[inline(always)]
    unsafe fn nonzeros(self) -> u64 {
        let mut lanes = [0.0; 16];
        // SAFETY: no vector has more lanes.
        unsafe { self.store(lanes.as_mut_ptr(), Self::LANES) };
        lanes.iter().rfold(0, |bits, &lane| bits << 1 | u64::from(lane != 0.0))
    }
    /// `below` in the lanes that are less than 0, and `other` in the rest.
    unsafe fn if_negative(self, below: Self, other: Self) -> Self;
    /// `self + a * b`.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    /// `self + a * b` if the two labels are equal, and else `self`. It has no branch only where there are 16 lanes.
    #[inline(always)]
    unsafe fn add_product_if_equal(self, labels: [i32; 2], a: Self, b: Self) -> Self {
        // SAFETY: the contract is the same.
        if labels[0] == labels[1] { unsafe { self.add_product(a, b) } } else { self }
    }
    /// The lanes as int32, plus the two products of the pairs of int16 that `a` and `b` hold in each lane.
    unsafe fn add_pair_products<const DOTS: bool>(self, a: Self, b: Self) -> Self;
    /// The same for four bytes of `a`, with [`LEFT_BYTE_OFFSET`], and four signed ones of `b`. Without `DOTS`, which
    /// only `run_with_dots` allows, each two neighbouring products must add up to an int16.
    unsafe fn add_quad_products<const DOTS: bool>(self, a: Self, b: Self) -> Self;
    /// `add_product` with one lane of `a` in place of each.
    unsafe fn add_product_by_lane<const LANE: usize>(self, _a: Self, _b: Self) -> Self {
        unreachable!("this level has no products by lane")
    }
    /// The same for `add_quad_products`, where the processor has dot products.
    unsafe fn add_quad_products_by_lane<const LANE: usize>(self, _a: Self, _b: Self) -> Self {
        unreachable!("this level has no products by lane")
    }
    /// For codes below 16 and signed bytes. Without `DOTS`, each lane holds two sums in int16, each of two products.
    unsafe fn add_code_products<const DOTS: bool>(self, codes: Self, bytes: Self) -> Self;
    /// What `add_code_products` has summed in each lane.
    unsafe fn sums_as_floats<const DOTS: bool>(self) -> Self;
    /// The high or the low four bits of each byte.
    unsafe fn half_bytes(self, high: bool) -> Self;
    /// The four bits of each lane from bit `first` on, as a float.
    unsafe fn nibbles(self, first: u32) -> Self;
    /// NaN if `self` is. `bound` is never NaN.
    unsafe fn at_least(self, bound: Self) -> Self;
    unsafe fn at_most(self, bound: Self) -> Self;
    /// `self` where it is greater than `other`, and `other` in the rest, as where `self` is NaN.
    #[inline(always)]
    unsafe fn greater_or(self, other: Self) -> Self {
        // SAFETY: the contract is the same.
        unsafe { other.sub(self).if_negative(self, other) }
    }
    /// NaN if either is.
    unsafe fn max(self, other: Self) -> Self;
    /// The sum of each one's lanes.
    unsafe fn totals(four: [Self; 4]) -> [f32; 4];
}

/// The same number, of which the compiler knows nothing.
#[inline(always)]
pub fn opaque(mut number: usize) -> usize {
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) number, options(pure, nomem, nostack, preserves_flags))
    };
    number
}

/// Asks for a cache line ahead of its use. The address need not be valid.
#[inline(always)]
pub fn prefetch(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T1);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    let _ = address;
}

/// The same for a line that will be written, which other cores then have to give up.
#[inline(always)]
pub fn prefetch_to_write(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and a processor that lacks this one skips it.
    unsafe {
        std::arch::asm!("prefetchw [{0}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    prefetch(address);
}

/// The same for the first-level cache.
#[inline(always)]
pub fn prefetch_near(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    let _ = address;
}

#[inline(never)]
unsafe fn enter_baseline<R: Routine>(routine: R) {
    // SAFETY: arrays need no instructions, and the caller vouches for the routine.
    unsafe { routine.run::<[f32; 4]>() }
}

#[inline(always)]
fn zip(a: [f32; 4], b: [f32; 4], f: impl Fn(f32, f32) -> f32) -> [f32; 4] {
    [f(a[0], b[0]), f(a[1], b[1]), f(a[2], b[2]), f(a[3], b[3])]
}

/// The compiler turns these into the 128-bit instructions that every processor of the target has.
#[allow(unsafe_op_in_unsafe_fn)]
impl Vector for [f32; 4] {
    const LANES: usize = 4;
    const REGISTERS: usize = if cfg!(target_arch = "aarch64") { 32 } else { 16 };
    const FUSES: bool = cfg!(target_arch = "aarch64");

    #[inline(always)]
    unsafe fn splat(x: f32) -> Self {
        [x; 4]
    }

    #[inline(always)]
    unsafe fn load(from: *const f32, len: usize) -> Self {
        if len == 4 {
            return from.cast::<Self>().read_unaligned();
        }
        let lane = |i: usize| if i < len { from.add(i).read() } else { 0.0 };
        [lane(0), lane(1), lane(2), 0.0]
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, len: usize) {
        if len == 4 {
            to.cast::<Self>().write_unaligned(self)
        } else {
            to.copy_from_nonoverlapping({ self }.as_ptr(), len)
        }
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        zip(self, other, |a, b| a + b)
    }

    #[inline(always)]
    unsafe fn mul(self, other: Self) -> Self {
        zip(self, other, |a, b| a * b)
    }

    #[inline(always)]
    unsafe fn sub(self, other: Self) -> Self {
        zip(self, other, |a, b| a - b)
    }

    #[inline(always)]
    unsafe fn div(self, other: Self) -> Self {
        zip(self, other, |a, b| a / b)
    }

    #[inline(always)]
    unsafe fn abs(self) -> Self {
        zip(self, self, |x, _| x.abs())
    }

    #[inline(always)]
    unsafe fn bits_to_exponent(self) -> Self {
        zip(self, self, |x, _| f32::from_bits(x.to_bits() << 23))
    }

    #[inline(always)]
    unsafe fn if_negative(self, below: Self, other: Self) -> Self {
        let lane = |i: usize| if self[i] < 0.0 { below[i] } else { other[i] };
        [lane(0), lane(1), lane(2), lane(3)]
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u16) -> Self {
        from.cast::<[u16; 4]>().read_unaligned().map(super::math::widen_f16)
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u16) -> Self {
        from.cast::<[u16; 4]>().read_unaligned().map(|bits| f32::from_bits(u32::from(bits) << 16))
    }

    #[inline(always)]
    unsafe fn add_code_products<const DOTS: bool>(self, _: Self, _: Self) -> Self {
        unreachable!("this level multiplies codes as floats")
    }

    #[inline(always)]
    unsafe fn sums_as_floats<const DOTS: bool>(self) -> Self {
        unreachable!("this level multiplies codes as floats")
    }

    #[inline(always)]
    unsafe fn half_bytes(self, _: bool) -> Self {
        unreachable!("this level multiplies codes as floats")
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        let lane = |i: usize| super::math::multiply_add::<Self>(a[i], b[i], self[i]);
        [lane(0), lane(1), lane(2), lane(3)]
    }

    #[inline(always)]
    unsafe fn add_quad_products<const DOTS: bool>(self, _: Self, _: Self) -> Self {
        unreachable!("this level multiplies bytes as int16")
    }

    #[inline(always)]
    unsafe fn nibbles(self, first: u32) -> Self {
        zip(self, self, |word, _| (word.to_bits() >> first & 15) as i32 as f32)
    }

    #[inline(always)]
    unsafe fn add_pair_products<const DOTS: bool>(self, a: Self, b: Self) -> Self {
        let [a, b]: [[i16; 8]; 2] = bytemuck::cast([a, b]);
        let sums: [i32; 4] = bytemuck::cast(self);
        let product = |i: usize| i32::from(a[i]) * i32::from(b[i]);
        let lane = |i: usize| sums[i].wrapping_add(product(2 * i)).wrapping_add(product(2 * i + 1));
        bytemuck::cast([lane(0), lane(1), lane(2), lane(3)])
    }

    #[inline(always)]
    unsafe fn at_least(self, bound: Self) -> Self {
        zip(self, bound, |x, bound| if bound > x { bound } else { x })
    }

    #[inline(always)]
    unsafe fn at_most(self, bound: Self) -> Self {
        zip(self, bound, |x, bound| if bound < x { bound } else { x })
    }

    #[inline(always)]
    unsafe fn max(self, other: Self) -> Self {
        zip(self, other, super::math::max)
    }

    #[inline(always)]
    unsafe fn totals(four: [Self; 4]) -> [f32; 4] {
        four.map(|[a, b, c, d]| (a + b) + (c + d))
    }
}
