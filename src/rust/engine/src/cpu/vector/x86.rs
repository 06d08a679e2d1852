//! The AVX2 and AVX-512 vectors. `max` and `min` give their second operand where either is NaN.

// Each body is one intrinsic or two, under the contract that the `Vector` trait states.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::x86_64::*;

use super::{Routine, Vector};

#[inline(never)]
#[target_feature(enable = "avx2,fma")]
pub unsafe fn enter_avx2<R: Routine>(routine: R) {
    routine.run::<__m256>();
}

#[inline(never)]
#[target_feature(enable = "avx512f,avx512bw,avx512vl,fma")]
pub unsafe fn enter_avx512<R: Routine>(routine: R) {
    routine.run::<__m512>();
}

#[inline(never)]
#[target_feature(enable = "avx2,fma,avxvnni")]
pub unsafe fn enter_avx2_dots<R: Routine>(routine: R) {
    routine.run::<__m256>();
}

#[inline(never)]
#[target_feature(enable = "avx512f,avx512bw,avx512vl,fma,avx512vnni")]
pub unsafe fn enter_avx512_dots<R: Routine>(routine: R) {
    routine.run::<__m512>();
}

pub fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

pub fn has_avx512() -> bool {
    has_avx2() && is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl")
}

/// The methods that differ only in the names of their intrinsics.
macro_rules! arithmetic {
    ($splat:ident, $add:ident, $fmadd:ident, $max:ident, $min:ident) => {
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
        unsafe fn add_product(self, a: Self, b: Self) -> Self {
            $fmadd(a, b, self)
        }

        #[inline(always)]
        unsafe fn at_least(self, bound: Self) -> Self {
            $max(bound, self)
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

    arithmetic!(_mm256_set1_ps, _mm256_add_ps, _mm256_fmadd_ps, _mm256_max_ps, _mm256_min_ps);

    #[inline(always)]
    unsafe fn add_pair_products<const DOTS: bool>(self, a: Self, b: Self) -> Self {
        let (sums, a, b) = (_mm256_castps_si256(self), _mm256_castps_si256(a), _mm256_castps_si256(b));
        _mm256_castsi256_ps(match DOTS {
            true => _mm256_dpwssd_avx_epi32(sums, a, b),
            false => _mm256_add_epi32(sums, _mm256_madd_epi16(a, b)),
        })
    }

    #[inline(always)]
    unsafe fn add_quad_products<const DOTS: bool>(self, a: Self, b: Self) -> Self {
        let (sums, a, b) = (_mm256_castps_si256(self), _mm256_castps_si256(a), _mm256_castps_si256(b));
        _mm256_castsi256_ps(match DOTS {
            true => _mm256_dpbusd_avx_epi32(sums, a, b),
            false => {
                _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_maddubs_epi16(a, b), _mm256_set1_epi16(1)))
            }
        })
    }

    #[inline(always)]
    unsafe fn nibbles(self, first: u32) -> Self {
        let shifted = _mm256_srlv_epi32(_mm256_castps_si256(self), _mm256_set1_epi32(first as i32));
        _mm256_cvtepi32_ps(_mm256_and_si256(shifted, _mm256_set1_epi32(15)))
    }

    #[inline(always)]
    unsafe fn load(from: *const f32, len: usize) -> Self {
        if len == 8 { _mm256_loadu_ps(from) } else { _mm256_maskload_ps(from, first_lanes(len)) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, len: usize) {
        if len == 8 { _mm256_storeu_ps(to, self) } else { _mm256_maskstore_ps(to, first_lanes(len), self) }
    }

    #[inline(always)]
    unsafe fn max(self, other: Self) -> Self {
        _mm256_or_ps(_mm256_max_ps(self, other), _mm256_cmp_ps(self, self, _CMP_UNORD_Q))
    }
}

impl Vector for __m512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    arithmetic!(_mm512_set1_ps, _mm512_add_ps, _mm512_fmadd_ps, _mm512_max_ps, _mm512_min_ps);

    #[inline(always)]
    unsafe fn add_product_if_equal(self, labels: [i32; 2], a: Self, b: Self) -> Self {
        let same = _mm512_cmpeq_epi32_mask(_mm512_set1_epi32(labels[0]), _mm512_set1_epi32(labels[1]));
        _mm512_mask3_fmadd_ps(a, b, self, same)
    }

    #[inline(always)]
    unsafe fn add_pair_products<const DOTS: bool>(self, a: Self, b: Self) -> Self {
        let (sums, a, b) = (_mm512_castps_si512(self), _mm512_castps_si512(a), _mm512_castps_si512(b));
        _mm512_castsi512_ps(match DOTS {
            true => _mm512_dpwssd_epi32(sums, a, b),
            false => _mm512_add_epi32(sums, _mm512_madd_epi16(a, b)),
        })
    }

    #[inline(always)]
    unsafe fn add_quad_products<const DOTS: bool>(self, a: Self, b: Self) -> Self {
        let (sums, a, b) = (_mm512_castps_si512(self), _mm512_castps_si512(a), _mm512_castps_si512(b));
        _mm512_castsi512_ps(match DOTS {
            true => _mm512_dpbusd_epi32(sums, a, b),
            false => {
                _mm512_add_epi32(sums, _mm512_madd_epi16(_mm512_maddubs_epi16(a, b), _mm512_set1_epi16(1)))
            }
        })
    }

    #[inline(always)]
    unsafe fn nibbles(self, first: u32) -> Self {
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
}
