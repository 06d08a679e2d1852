//! Arm's dot products of bytes and of bfloat16.

// Each body is one instruction, under the contract that its trait states.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::aarch64::{float32x4_t, vdupq_n_u32, vreinterpretq_f32_u32};
use std::arch::asm;

use super::dots::Dot;
use super::{Candidate, Job, Operands, dots};
use crate::cpu::simd::{Extension, Simd, Vector};

static BYTES: Candidate = dots::candidate::<Neon<false>>();
static BF16: Candidate = dots::candidate::<Neon<true>>();

pub fn candidates(simd: Simd) -> Vec<&'static Candidate> {
    let mut found = Vec::new();
    if simd.extension() == Extension::Bf16 {
        found.push(&BF16);
    }
    if simd.has_dots() {
        found.push(&BYTES);
    }
    found
}

struct Neon<const IS_BF16: bool>;

impl<const IS_BF16: bool> Dot for Neon<IS_BF16> {
    type Vector = float32x4_t;
    const OPERANDS: Operands = if IS_BF16 { Operands::Bf16 } else { Operands::SignedBytes };
    const VECTORS: usize = 4;
    const BY_LANE: bool = true;

    #[inline(always)]
    unsafe fn splat(word: u32) -> float32x4_t {
        vreinterpretq_f32_u32(vdupq_n_u32(word))
    }

    #[inline(always)]
    unsafe fn add_dots(sums: float32x4_t, left: float32x4_t, right: float32x4_t) -> float32x4_t {
        Self::add_dots_by_lane::<0>(sums, left, right)
    }

    #[inline(always)]
    unsafe fn add_dots_by_lane<const LANE: usize>(
        mut sums: float32x4_t,
        left: float32x4_t,
        right: float32x4_t,
    ) -> float32x4_t {
        if !IS_BF16 {
            return sums.add_quad_products_by_lane::<LANE>(left, right);
        }
        asm!(
            ".arch_extension bf16",
            "bfdot {sums:v}.4s, {right:v}.8h, {left:v}.2h[{lane}]",
            sums = inout(vreg) sums,
            left = in(vreg) left,
            right = in(vreg) right,
            lane = const LANE,
            options(nomem, nostack, preserves_flags),
        );
        sums
    }

    unsafe fn enter<const ROWS: usize, const VECTORS: usize>(job: &Job) {
        dots::tiles::<Self, ROWS, VECTORS>(job);
    }
}
