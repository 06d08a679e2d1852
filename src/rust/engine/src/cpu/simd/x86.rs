//! The AVX2 and AVX-512 vectors. `max` and `min` give their second operand where either is NaN.

// Each body is one intrinsic or two, under the contract that the `Vector` trait states.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::x86_64::*;
use std::sync::OnceLock;

use super::{Extension, Routine, Vector};

#[inline(never)]
#[target_feature(enable = "avx2,f16c,fma")]
pub unsafe fn enter_avx2<R: Routine>(routine: R) {
    routine.run::<__m256>();
}

#[inline(never)]
#[target_feature(enable = "avx512f,avx512bw,avx512vl,fma")]
pub unsafe fn enter_avx512<R: Routine>(routine: R) {
    routine.run::<__m512>();
}

#[inline(never)]
#[target_feature(enable = "avx2,f16c,fma,avxvnni")]
pub unsafe fn enter_avx2_dots<R: Routine>(routine: R) {
    routine.run::<__m256>();
}

#[inline(never)]
#[target_feature(enable = "avx512f,avx512bw,avx512vl,fma,avx512vnni")]
pub unsafe fn enter_avx512_dots<R: Routine>(routine: R) {
    routine.run::<__m512>();
}

pub fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") && is_x86_feature_detected!("fma")
}

pub fn has_avx512() -> bool {
    has_avx2() && is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl")
}

/// From the slowest to the fastest. Intel's `vdpbf16ps` is no faster than float32, so it counts only beside AMX, where
/// it can still be tested.
#[allow(unused_unsafe)]
pub fn extensions() -> Vec<Extension> {
    const AMD: u32 = u32::from_le_bytes(*b"Auth");
    const AMX_BF16_TILE_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
    const TILE_STATE: u64 = 1 << 17 | 1 << 18;
    if !has_avx512() || !is_x86_feature_detected!("avx512bf16") {
        return Vec::new();
    }
    // A virtual machine takes long over each `cpuid`.
    static FOUND: OnceLock<Vec<Extension>> = OnceLock::new();
    // SAFETY: a processor with AVX-512 has leaf 7 of `cpuid`, and `xgetbv`.
    let find = || unsafe {
        let has_amx = __cpuid_count(7, 0).edx & AMX_BF16_TILE_INT8 == AMX_BF16_TILE_INT8;
        if has_amx && _xgetbv(0) & TILE_STATE == TILE_STATE {
            vec![Extension::Bf16, Extension::Amx]
        } else {
            Vec::from_iter((__cpuid(0).ebx == AMD).then_some(Extension::Bf16))
        }
    };
    FOUND.get_or_init(find).clone()
}

/// The methods that differ only in the names of their intrinsics.
macro_rules! arithmetic {
    ($splat:ident, $add:ident, $mul:ident, $fmadd:ident, $max:ident, $min:ident) => {
        const FUSES: bool = true;

        #[inline(always)]
        unsafe fn splat(x: f32) -> Self {
            $splat(x)
        }

        #[inline(always)]
        unsafe fn add(self, other: Self) -> Self {
            $add(self, other)
        }

        #[inline(always)]
        unsafe fn mul(self, other: Self) -> Self {
            $mul(self, other)
        }

        #[inline(always)]
        unsafe fn add_product(self, a: Self, b: Self) -> Self {
            $fmadd(a, b, self)
        }

        #[inline(always)]
        unsafe fn at_least(self, bound: Self) -> Self {
            $max(bound, self)
        }

        #[inline(always)]
        unsafe fn greater_or(self, other: Self) -> Self {
            $max(self, other)
        }

        #[inline(always)]
        unsafe fn at_most(self, bound: Self) -> Self {
            $min(bound, self)
        }
    };
}

#[inline(always)]
unsafe fn first_lanes(len: usize) -> __m256i {
    _mm256_cmpgt_epi32(_mm256_set1_epi32(len as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))
}

impl Vector for __m256 {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;

    arithmetic!(_mm256_set1_ps, _mm256_add_ps, _mm256_mul_ps, _mm256_fmadd_ps, _mm256_max_ps, _mm256_min_ps);

    #[inline(always)]
    unsafe fn sub(self, other: Self) -> Self {
        _mm256_sub_ps(self, other)
    }

    #[inline(always)]
    unsafe fn div(self, other: Self) -> Self {
        _mm256_div_ps(self, other)
    }

    #[inline(always)]
    unsafe fn nonzeros(self) -> u64 {
        u64::from(_mm256_movemask_ps(_mm256_cmp_ps(self, _mm256_setzero_ps(), _CMP_NEQ_UQ)) as u32)
    }

    #[inline(always)]
    unsafe fn abs(self) -> Self {
        _mm256_andnot_ps(_mm256_set1_ps(-0.0), self)
    }

    #[inline(always)]
    unsafe fn bits_to_exponent(self) -> Self {
        _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self)))
    }

    #[inline(always)]
    unsafe fn if_negative(self, below: Self, other: Self) -> Self {
        _mm256_blendv_ps(other, below, _mm256_cmp_ps(self, _mm256_setzero_ps(), _CMP_LT_OQ))
    }

    #[inline(always)]
    unsafe fn add_pair_products<const DOTS: bool>(self, a: Self, b: Self) -> Self {
        let sums = _mm256_castps_si256(self);
        let a = _mm256_castps_si256(a);
        let b = _mm256_castps_si256(b);
        _mm256_castsi256_ps(match DOTS {
            true => _mm256_dpwssd_avx_epi32(sums, a, b),
            false => _mm256_add_epi32(sums, _mm256_madd_epi16(a, b)),
        })
    }

    #[inline(always)]
    unsafe fn add_code_products<const DOTS: bool>(self, codes: Self, bytes: Self) -> Self {
        let [sums, codes, bytes] =
            [_mm256_castps_si256(self), _mm256_castps_si256(codes), _mm256_castps_si256(bytes)];
        _mm256_castsi256_ps(match DOTS {
            true => _mm256_dpbusd_avx_epi32(sums, codes, bytes),
            false => _mm256_add_epi16(sums, _mm256_maddubs_epi16(codes, bytes)),
        })
    }

    #[inline(always)]
    unsafe fn sums_as_floats<const DOTS: bool>(self) -> Self {
        let sums = _mm256_castps_si256(self);
        _mm256_cvtepi32_ps(if DOTS { sums } else { _mm256_madd_epi16(sums, _mm256_set1_epi16(1)) })
    }

    #[inline(always)]
    unsafe fn int4_of_bytes(self, high: bool) -> Self {
        let bytes = _mm256_castps_si256(self);
        let shifted = if high { _mm256_srli_epi16::<4>(bytes) } else { bytes };
        _mm256_castsi256_ps(_mm256_and_si256(shifted, _mm256_set1_epi8(15)))
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u16) -> Self {
        _mm256_cvtph_ps(_mm_loadu_si128(from.cast()))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u16) -> Self {
        _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))))
    }

    #[inline(always)]
    unsafe fn int4_as_floats(self, first: u32) -> Self {
        let shifted = _mm256_srlv_epi32(_mm256_castps_si256(self), _mm256_set1_epi32(first as i32));
        _mm256_cvtepi32_ps(_mm256_and_si256(shifted, _mm256_set1_epi32(15)))
    }

    #[inline(always)]
    unsafe fn load(from: *const f32, len: usize) -> Self {
        if len == 8 { _mm256_loadu_ps(from) } else { _mm256_maskload_ps(from, first_lanes(len)) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, len: usize) {
        if len == 8 {
            return _mm256_storeu_ps(to, self);
        }
        // A masked store takes AMD's processors a dozen cycles or more.
        let mut rest = _mm256_castps256_ps128(self);
        if len & 4 != 0 {
            _mm_storeu_ps(to, rest);
            rest = _mm256_extractf128_ps::<1>(self);
        }
        if len & 2 != 0 {
            _mm_storeu_si64(to.add(len & 4).cast(), _mm_castps_si128(rest));
            rest = _mm_movehl_ps(rest, rest);
        }
        if len & 1 != 0 {
            _mm_store_ss(to.add(len - 1), rest);
        }
    }

    #[inline(always)]
    unsafe fn max(self, other: Self) -> Self {
        _mm256_or_ps(_mm256_max_ps(self, other), _mm256_cmp_ps(self, self, _CMP_UNORD_Q))
    }

    #[inline(always)]
    unsafe fn totals([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        let halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
        bytemuck::cast(_mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves)))
    }
}

impl Vector for __m512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    arithmetic!(_mm512_set1_ps, _mm512_add_ps, _mm512_mul_ps, _mm512_fmadd_ps, _mm512_max_ps, _mm512_min_ps);

    #[inline(always)]
    unsafe fn sub(self, other: Self) -> Self {
        _mm512_sub_ps(self, other)
    }

    #[inline(always)]
    unsafe fn div(self, other: Self) -> Self {
        _mm512_div_ps(self, other)
    }

    #[inline(always)]
    unsafe fn nonzeros(self) -> u64 {
        _mm512_cmp_ps_mask(self, _mm512_setzero_ps(), _CMP_NEQ_UQ).into()
    }

    #[inline(always)]
    unsafe fn abs(self) -> Self {
        _mm512_abs_ps(self)
    }

    #[inline(always)]
    unsafe fn bits_to_exponent(self) -> Self {
        _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self)))
    }

    #[inline(always)]
    unsafe fn if_negative(self, below: Self, other: Self) -> Self {
        _mm512_mask_blend_ps(_mm512_cmp_ps_mask(self, _mm512_setzero_ps(), _CMP_LT_OQ), other, below)
    }

    #[inline(always)]
    unsafe fn add_product_if_equal(self, labels: [i32; 2], a: Self, b: Self) -> Self {
        let same = _mm512_cmpeq_epi32_mask(_mm512_set1_epi32(labels[0]), _mm512_set1_epi32(labels[1]));
        _mm512_mask3_fmadd_ps(a, b, self, same)
    }

    #[inline(always)]
    unsafe fn add_pair_products<const DOTS: bool>(self, a: Self, b: Self) -> Self {
        let sums = _mm512_castps_si512(self);
        let a = _mm512_castps_si512(a);
        let b = _mm512_castps_si512(b);
        _mm512_castsi512_ps(match DOTS {
            true => _mm512_dpwssd_epi32(sums, a, b),
            false => _mm512_add_epi32(sums, _mm512_madd_epi16(a, b)),
        })
    }

    #[inline(always)]
    unsafe fn add_code_products<const DOTS: bool>(self, codes: Self, bytes: Self) -> Self {
        let [sums, codes, bytes] =
            [_mm512_castps_si512(self), _mm512_castps_si512(codes), _mm512_castps_si512(bytes)];
        _mm512_castsi512_ps(match DOTS {
            true => _mm512_dpbusd_epi32(sums, codes, bytes),
            false => _mm512_add_epi16(sums, _mm512_maddubs_epi16(codes, bytes)),
        })
    }

    #[inline(always)]
    unsafe fn sums_as_floats<const DOTS: bool>(self) -> Self {
        let sums = _mm512_castps_si512(self);
        _mm512_cvtepi32_ps(if DOTS { sums } else { _mm512_madd_epi16(sums, _mm512_set1_epi16(1)) })
    }

    #[inline(always)]
    unsafe fn int4_of_bytes(self, high: bool) -> Self {
        let bytes = _mm512_castps_si512(self);
        let shifted = if high { _mm512_srli_epi16::<4>(bytes) } else { bytes };
        _mm512_castsi512_ps(_mm512_and_si512(shifted, _mm512_set1_epi8(15)))
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u16) -> Self {
        _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u16) -> Self {
        _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))))
    }

    #[inline(always)]
    unsafe fn int4_as_floats(self, first: u32) -> Self {
        let shifted = _mm512_srlv_epi32(_mm512_castps_si512(self), _mm512_set1_epi32(first as i32));
        _mm512_cvtepi32_ps(_mm512_and_si512(shifted, _mm512_set1_epi32(15)))
    }

    #[inline(always)]
    unsafe fn load(from: *const f32, len: usize) -> Self {
        _mm512_maskz_loadu_ps(((1u32 << len) - 1) as u16, from)
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, len: usize) {
        _mm512_mask_storeu_ps(to, ((1u32 << len) - 1) as u16, self);
    }

    #[inline(always)]
    unsafe fn max(self, other: Self) -> Self {
        _mm512_mask_max_ps(self, _mm512_cmp_ps_mask(self, self, _CMP_ORD_Q), self, other)
    }

    #[inline(always)]
    unsafe fn totals([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        __m256::totals([add_halves(a), add_halves(b), add_halves(c), add_halves(d)])
    }
}

#[inline(always)]
unsafe fn add_halves(x: __m512) -> __m256 {
    let high = _mm256_castpd_ps(_mm512_extractf64x4_pd::<1>(_mm512_castps_pd(x)));
    _mm256_add_ps(_mm512_castps512_ps256(x), high)
}
