//! Conversions between a vector's 32-bit lanes and narrow elements in memory.

// Each body is a few loads, stores or intrinsics, under the contract that the trait states.
#![allow(unsafe_op_in_unsafe_fn)]

use std::array::from_fn;

/// The most lanes that a vector has.
pub const MOST_LANES: usize = 16;

/// The nearest bfloat16, with ties going to even.
#[inline(always)]
pub fn round_to_bf16(x: f32) -> u16 {
    let bits = x.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if x.is_nan() { 0x7fc0 } else { rounded >> 16 }) as u16
}

/// The lanes of a vector, and zeros after them.
#[inline(always)]
pub unsafe fn to_lanes<V: Convert, T: bytemuck::Pod>(vector: V) -> [T; MOST_LANES] {
    let mut lanes = [T::zeroed(); MOST_LANES];
    lanes.as_mut_ptr().cast::<V>().write_unaligned(vector);
    lanes
}

#[inline(always)]
unsafe fn from_lanes<V: Convert, T>(lanes: [T; MOST_LANES]) -> V {
    lanes.as_ptr().cast::<V>().read_unaligned()
}

/// A lane holds a float or an int32. Each method has a plain form, which a vector type may replace with a faster one.
///
/// # Safety
/// Every method needs the type's instruction set, and pointers that are valid for an element of each lane.
#[allow(clippy::missing_safety_doc)]
pub trait Convert: Copy {
    /// To int32.
    #[inline(always)]
    unsafe fn load_bytes(from: *const u8, is_signed: bool) -> Self {
        let byte = |lane: usize| if lane < size_of::<Self>() / 4 { *from.add(lane) } else { 0 };
        match is_signed {
            true => from_lanes(from_fn(|lane| i32::from(byte(lane) as i8))),
            false => from_lanes(from_fn(|lane| i32::from(byte(lane)))),
        }
    }

    /// The lowest byte of each lane.
    #[inline(always)]
    unsafe fn store_bytes(self, to: *mut u8) {
        let bytes = to_lanes::<Self, u32>(self).map(|lane| lane as u8);
        to.copy_from_nonoverlapping(bytes.as_ptr(), size_of::<Self>() / 4);
    }

    #[inline(always)]
    unsafe fn store_bytes_of_four(four: [Self; 4], to: *mut u8) {
        for (index, vector) in four.into_iter().enumerate() {
            vector.store_bytes(to.add(index * size_of::<Self>() / 4));
        }
    }

    /// With `has_instruction`, the processor has AVX-512 bf16, or Arm's bf16.
    #[inline(always)]
    unsafe fn store_bf16(self, to: *mut u16, _has_instruction: bool) {
        let rounded = to_lanes(self).map(round_to_bf16);
        to.copy_from_nonoverlapping(rounded.as_ptr(), size_of::<Self>() / 4);
    }

    #[inline(always)]
    unsafe fn integers_to_floats(self) -> Self {
        from_lanes(to_lanes::<Self, i32>(self).map(|lane| lane as f32))
    }

    /// For whole numbers that an int32 holds.
    #[inline(always)]
    unsafe fn floats_to_integers(self) -> Self {
        from_lanes(to_lanes::<Self, f32>(self).map(|lane| lane as i32))
    }

    #[inline(always)]
    unsafe fn add_integers(self, other: Self) -> Self {
        let [a, b] = [self, other].map(|vector| to_lanes::<Self, i32>(vector));
        from_lanes(from_fn(|lane| a[lane].wrapping_add(b[lane])))
    }
}

impl Convert for [f32; 4] {}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::*;

    use super::Convert;

    impl Convert for __m256 {
        #[inline(always)]
        unsafe fn load_bytes(from: *const u8, is_signed: bool) -> Self {
            let bytes = _mm_loadl_epi64(from.cast());
            _mm256_castsi256_ps(if is_signed {
                _mm256_cvtepi8_epi32(bytes)
            } else {
                _mm256_cvtepu8_epi32(bytes)
            })
        }

        #[inline(always)]
        unsafe fn store_bytes(self, to: *mut u8) {
            let halves = _mm256_shuffle_epi8(_mm256_castps_si256(self), _mm256_set1_epi32(0x0c08_0400));
            let bytes =
                _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
            _mm_storel_epi64(to.cast(), bytes);
        }

        #[inline(always)]
        unsafe fn store_bytes_of_four([a, b, c, d]: [Self; 4], to: *mut u8) {
            let bytes = _mm256_packus_epi16(
                _mm256_packus_epi32(low_bytes(a), low_bytes(b)),
                _mm256_packus_epi32(low_bytes(c), low_bytes(d)),
            );
            // Packing works within each half of a vector.
            let order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
            _mm256_storeu_si256(to.cast(), _mm256_permutevar8x32_epi32(bytes, order));
        }

        #[inline(always)]
        unsafe fn store_bf16(self, to: *mut u16, _: bool) {
            let bits = _mm256_castps_si256(self);
            let is_odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
            let rounded = _mm256_add_epi32(_mm256_add_epi32(bits, is_odd), _mm256_set1_epi32(0x7fff));
            let is_nan = _mm256_castps_si256(_mm256_cmp_ps(self, self, _CMP_UNORD_Q));
            let halves = _mm256_srli_epi32::<16>(_mm256_or_si256(rounded, is_nan));
            let packed =
                _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
            _mm_storeu_si128(to.cast(), packed);
        }

        #[inline(always)]
        unsafe fn integers_to_floats(self) -> Self {
            _mm256_cvtepi32_ps(_mm256_castps_si256(self))
        }

        #[inline(always)]
        unsafe fn floats_to_integers(self) -> Self {
            _mm256_castsi256_ps(_mm256_cvttps_epi32(self))
        }

        #[inline(always)]
        unsafe fn add_integers(self, other: Self) -> Self {
            _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(self), _mm256_castps_si256(other)))
        }
    }

    #[inline(always)]
    unsafe fn low_bytes(lanes: __m256) -> __m256i {
        _mm256_and_si256(_mm256_castps_si256(lanes), _mm256_set1_epi32(255))
    }

    impl Convert for __m512 {
        #[inline(always)]
        unsafe fn load_bytes(from: *const u8, is_signed: bool) -> Self {
            let bytes = _mm_loadu_si128(from.cast());
            _mm512_castsi512_ps(if is_signed {
                _mm512_cvtepi8_epi32(bytes)
            } else {
                _mm512_cvtepu8_epi32(bytes)
            })
        }

        #[inline(always)]
        unsafe fn store_bytes(self, to: *mut u8) {
            _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(_mm512_castps_si512(self)));
        }

        #[inline(always)]
        unsafe fn store_bf16(self, to: *mut u16, has_instruction: bool) {
            if has_instruction {
                return _mm256_storeu_si256(to.cast(), round_to_bf16(self));
            }
            let high = _mm256_castpd_ps(_mm512_extractf64x4_pd::<1>(_mm512_castps_pd(self)));
            _mm512_castps512_ps256(self).store_bf16(to, false);
            high.store_bf16(to.add(8), false);
        }

        #[inline(always)]
        unsafe fn integers_to_floats(self) -> Self {
            _mm512_cvtepi32_ps(_mm512_castps_si512(self))
        }

        #[inline(always)]
        unsafe fn floats_to_integers(self) -> Self {
            _mm512_castsi512_ps(_mm512_cvttps_epi32(self))
        }

        #[inline(always)]
        unsafe fn add_integers(self, other: Self) -> Self {
            _mm512_castsi512_ps(_mm512_add_epi32(_mm512_castps_si512(self), _mm512_castps_si512(other)))
        }
    }

    /// The intrinsic could not be inlined into routines that are compiled for all processors with AVX-512. The
    /// assembly is not marked pure, so that it stays behind the test for the instruction.
    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn round_to_bf16(floats: __m512) -> __m256i {
        let rounded;
        asm!(
            "vcvtneps2bf16 {rounded}, {floats}",
            rounded = lateout(ymm_reg) rounded,
            floats = in(zmm_reg) floats,
            options(nomem, nostack, preserves_flags),
        );
        rounded
    }
}
