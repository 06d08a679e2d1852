//! The NEON vector of 64-bit Arm. Its multiply-adds take one operand from any lane of a register.
//!
//! Rust has no stable intrinsics for 16-bit floats or dot products, so those instructions are written in assembly.
//! Each names the extension that it needs, and so no function is compiled for more than NEON. Assembly that is not
//! marked `pure` stays in its written order, which is what lets a tile use all 32 registers with no spill.

// Each body is one instruction or a few, under the contract that the `Vector` trait states.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::aarch64::*;
use std::arch::asm;

use super::{Convert, Extension, Routine, Vector};

#[inline(never)]
pub unsafe fn enter_neon<R: Routine>(routine: R) {
    routine.run::<float32x4_t>();
}

/// Whether the processor has dot products of bytes, as all of Apple's and most since 2018 do.
pub fn has_dots() -> bool {
    std::arch::is_aarch64_feature_detected!("dotprod")
}

/// Apple's cores have bfloat16 products, but make fewer of them a second than of float32's.
pub fn extensions() -> Vec<Extension> {
    // Linux on a Mac, as in Docker, shows Apple's number, 0x61, in the core's identity.
    let identity = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1");
    let is_apples =
        cfg!(target_vendor = "apple") || identity.is_ok_and(|text| text.starts_with("0x0000000061"));
    let gains = std::arch::is_aarch64_feature_detected!("bf16") && !is_apples;
    if gains { vec![Extension::Bf16] } else { Vec::new() }
}

impl Vector for float32x4_t {
    const LANES: usize = 4;
    const REGISTERS: usize = 32;
    const FUSES: bool = true;
    const MULTIPLIES_BY_LANE: bool = true;

    #[inline(always)]
    unsafe fn splat(x: f32) -> Self {
        vdupq_n_f32(x)
    }

    #[inline(always)]
    unsafe fn load(from: *const f32, len: usize) -> Self {
        let zeros = vdupq_n_f32(0.0);
        match len {
            4 => vld1q_f32(from),
            3 => vld1q_lane_f32::<2>(from.add(2), vcombine_f32(vld1_f32(from), vget_low_f32(zeros))),
            2 => vcombine_f32(vld1_f32(from), vget_low_f32(zeros)),
            1 => vld1q_lane_f32::<0>(from, zeros),
            _ => zeros,
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, len: usize) {
        if len == 4 {
            return vst1q_f32(to, self);
        }
        if len >= 2 {
            vst1_f32(to, vget_low_f32(self));
        }
        match len {
            3 => vst1q_lane_f32::<2>(to.add(2), self),
            1 => vst1q_lane_f32::<0>(to, self),
            _ => {}
        }
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u16) -> Self {
        let floats;
        asm!(
            "fcvtl {floats:v}.4s, {halves:v}.4h",
            floats = lateout(vreg) floats,
            halves = in(vreg) vld1_u16(from),
            options(pure, nomem, nostack, preserves_flags),
        );
        floats
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u16) -> Self {
        vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from)))
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        vaddq_f32(self, other)
    }

    #[inline(always)]
    unsafe fn mul(self, other: Self) -> Self {
        vmulq_f32(self, other)
    }

    #[inline(always)]
    unsafe fn sub(self, other: Self) -> Self {
        vsubq_f32(self, other)
    }

    #[inline(always)]
    unsafe fn div(self, other: Self) -> Self {
        vdivq_f32(self, other)
    }

    #[inline(always)]
    unsafe fn abs(self) -> Self {
        vabsq_f32(self)
    }

    #[inline(always)]
    unsafe fn bits_to_exponent(self) -> Self {
        vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(self)))
    }

    #[inline(always)]
    unsafe fn if_negative(self, below: Self, other: Self) -> Self {
        vbslq_f32(vcltzq_f32(self), below, other)
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        vfmaq_f32(self, a, b)
    }

    #[inline(always)]
    unsafe fn add_product_by_lane<const LANE: usize>(mut self, a: Self, b: Self) -> Self {
        asm!(
            "fmla {sums:v}.4s, {b:v}.4s, {a:v}.s[{lane}]",
            sums = inout(vreg) self,
            a = in(vreg) a,
            b = in(vreg) b,
            lane = const LANE,
            options(nomem, nostack, preserves_flags),
        );
        self
    }

    #[inline(always)]
    unsafe fn add_pair_products<const DOTS: bool>(mut self, a: Self, b: Self) -> Self {
        asm!(
            "smlal {sums:v}.4s, {a:v}.4h, {b:v}.4h",
            "smlal2 {sums:v}.4s, {a:v}.8h, {b:v}.8h",
            sums = inout(vreg) self,
            a = in(vreg) firsts_then_seconds(a),
            b = in(vreg) firsts_then_seconds(b),
            options(nomem, nostack, preserves_flags),
        );
        self
    }

    #[inline(always)]
    unsafe fn add_quad_products_by_lane<const LANE: usize>(mut self, a: Self, b: Self) -> Self {
        asm!(
            ".arch_extension dotprod",
            "sdot {sums:v}.4s, {b:v}.16b, {a:v}.4b[{lane}]",
            sums = inout(vreg) self,
            a = in(vreg) a,
            b = in(vreg) b,
            lane = const LANE,
            options(nomem, nostack, preserves_flags),
        );
        self
    }

    #[inline(always)]
    unsafe fn add_code_products<const DOTS: bool>(mut self, codes: Self, bytes: Self) -> Self {
        assert!(DOTS, "this level multiplies codes as floats");
        asm!(
            ".arch_extension dotprod",
            "sdot {sums:v}.4s, {a:v}.16b, {b:v}.16b",
            sums = inout(vreg) self,
            a = in(vreg) codes,
            b = in(vreg) bytes,
            options(nomem, nostack, preserves_flags),
        );
        self
    }

    #[inline(always)]
    unsafe fn sums_as_floats<const DOTS: bool>(self) -> Self {
        vcvtq_f32_s32(vreinterpretq_s32_f32(self))
    }

    #[inline(always)]
    unsafe fn int4_of_bytes(self, high: bool) -> Self {
        let bytes = vreinterpretq_u8_f32(self);
        vreinterpretq_f32_u8(if high { vshrq_n_u8::<4>(bytes) } else { vandq_u8(bytes, vdupq_n_u8(15)) })
    }

    #[inline(always)]
    unsafe fn int4_as_floats(self, first: u32) -> Self {
        let shifted = vshlq_u32(vreinterpretq_u32_f32(self), vdupq_n_s32(-(first as i32)));
        vcvtq_f32_u32(vandq_u32(shifted, vdupq_n_u32(15)))
    }

    #[inline(always)]
    unsafe fn at_least(self, bound: Self) -> Self {
        vmaxq_f32(self, bound)
    }

    #[inline(always)]
    unsafe fn at_most(self, bound: Self) -> Self {
        vminq_f32(self, bound)
    }

    #[inline(always)]
    unsafe fn max(self, other: Self) -> Self {
        vmaxq_f32(self, other)
    }

    #[inline(always)]
    unsafe fn totals([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        let mut totals = [0.0; 4];
        vst1q_f32(totals.as_mut_ptr(), vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d)));
        totals
    }
}

impl Convert for float32x4_t {
    #[inline(always)]
    unsafe fn load_bytes(from: *const u8, is_signed: bool) -> Self {
        let bytes = vcreate_u8(from.cast::<u32>().read_unaligned().into());
        match is_signed {
            true => vreinterpretq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u8(bytes))))),
            false => vreinterpretq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes)))),
        }
    }

    #[inline(always)]
    unsafe fn store_bytes(self, to: *mut u8) {
        let halves = vmovn_u32(vreinterpretq_u32_f32(self));
        let bytes = vmovn_u16(vcombine_u16(halves, halves));
        to.cast::<u32>().write_unaligned(vget_lane_u32::<0>(vreinterpret_u32_u8(bytes)));
    }

    #[inline(always)]
    unsafe fn store_bytes_of_four([a, b, c, d]: [Self; 4], to: *mut u8) {
        let first = vuzp1q_u8(vreinterpretq_u8_f32(a), vreinterpretq_u8_f32(b));
        let second = vuzp1q_u8(vreinterpretq_u8_f32(c), vreinterpretq_u8_f32(d));
        vst1q_u8(to, vuzp1q_u8(first, second));
    }

    #[inline(always)]
    unsafe fn store_bf16(self, to: *mut u16, has_instruction: bool) {
        let rounded: uint16x4_t;
        if has_instruction {
            asm!(
                ".arch_extension bf16",
                "bfcvtn {rounded:v}.4h, {floats:v}.4s",
                rounded = lateout(vreg) rounded,
                floats = in(vreg) self,
                options(nomem, nostack, preserves_flags),
            );
        } else {
            let bits = vreinterpretq_u32_f32(self);
            let is_odd = vandq_u32(vshrq_n_u32::<16>(bits), vdupq_n_u32(1));
            let nearest = vaddq_u32(vaddq_u32(bits, is_odd), vdupq_n_u32(0x7fff));
            // NaN gets all bits set.
            rounded = vshrn_n_u32::<16>(vornq_u32(nearest, vceqq_f32(self, self)));
        }
        vst1_u16(to, rounded);
    }

    #[inline(always)]
    unsafe fn integers_to_floats(self) -> Self {
        vcvtq_f32_s32(vreinterpretq_s32_f32(self))
    }

    #[inline(always)]
    unsafe fn floats_to_integers(self) -> Self {
        vreinterpretq_f32_s32(vcvtq_s32_f32(self))
    }

    #[inline(always)]
    unsafe fn add_integers(self, other: Self) -> Self {
        vreinterpretq_f32_s32(vaddq_s32(vreinterpretq_s32_f32(self), vreinterpretq_s32_f32(other)))
    }
}

/// The first int16 of each lane, and then the second of each.
#[inline(always)]
unsafe fn firsts_then_seconds(pairs: float32x4_t) -> int16x8_t {
    const ORDER: [u8; 16] = [0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15];
    vreinterpretq_s16_u8(vqtbl1q_u8(vreinterpretq_u8_f32(pairs), vld1q_u8(ORDER.as_ptr())))
}
