//! The instructions of VNNI, AVX-512 bf16 and AMX.

// Each body is one instruction, under the contract that its trait states.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::amx::{SIDE, Tiles};
use super::dots::Dot;
use super::{Candidate, Job, Operands, amx, dots, int16_sums};
use crate::cpu::simd::{Extension, Simd};

static AMX: [Candidate; 2] = [
    amx::candidate::<Amx<false>>(Some([configure_tiles, release_tiles])),
    amx::candidate::<Amx<true>>(Some([configure_tiles, release_tiles])),
];
static AVX512_BF16: Candidate = dots::candidate::<Avx512Bf16>();
static AVX512_VNNI: Candidate = dots::candidate::<Avx512Vnni>();
static AVX2_VNNI: Candidate = dots::candidate::<Avx2Vnni>();
pub static INT16: [Candidate; 2] = [dots::candidate::<Avx2Int16>(), dots::candidate::<Avx512Int16>()];

/// From the fastest.
pub fn candidates(simd: Simd) -> Vec<&'static Candidate> {
    let mut found = Vec::new();
    if simd.extension() == Extension::Amx && may_use_tiles() {
        found.extend(&AMX);
    }
    if simd.extension() == Extension::Bf16 {
        found.push(&AVX512_BF16);
    }
    match (simd.lanes(), simd.has_dots()) {
        (16, true) => found.extend([&AVX512_VNNI, &int16_sums::AVX512]),
        (16, false) => found.push(&int16_sums::AVX512),
        (8, true) => found.extend([&AVX2_VNNI, &int16_sums::AVX2]),
        (8, false) => found.push(&int16_sums::AVX2),
        _ => {}
    }
    found
}

macro_rules! dot {
    ($name:ident, $features:literal, $operands:ident, $vectors:literal x $vector:ty, $splat:ident, $add_dots:ident) => {
        struct $name;

        impl Dot for $name {
            type Vector = $vector;
            const OPERANDS: Operands = Operands::$operands;
            const VECTORS: usize = $vectors;

            #[inline(always)]
            unsafe fn splat(word: u32) -> $vector {
                $splat(word as i32)
            }

            #[inline(always)]
            unsafe fn add_dots(sums: $vector, left: $vector, right: $vector) -> $vector {
                $add_dots(sums, left, right)
            }

            #[target_feature(enable = $features)]
            unsafe fn enter<const ROWS: usize, const VECTORS: usize>(job: &Job) {
                dots::tiles::<Self, ROWS, VECTORS>(job);
            }
        }
    };
}

dot!(Avx2Vnni, "avx2,avxvnni", UnsignedBytes, 2 x __m256i, _mm256_set1_epi32, _mm256_dpbusd_avx_epi32);
dot!(Avx512Vnni, "avx512f,avx512vnni", UnsignedBytes, 4 x __m512i, _mm512_set1_epi32, _mm512_dpbusd_epi32);
dot!(Avx512Bf16, "avx512f,avx512bf16", Bf16, 4 x __m512i, _mm512_set1_epi32, add_bf16_dots);
dot!(Avx2Int16, "avx2", Int16, 2 x __m256i, _mm256_set1_epi32, add_int16_dots);
dot!(Avx512Int16, "avx512f,avx512bw", Int16, 4 x __m512i, _mm512_set1_epi32, add_wide_int16_dots);

#[inline(always)]
unsafe fn add_int16_dots(sums: __m256i, left: __m256i, right: __m256i) -> __m256i {
    _mm256_add_epi32(sums, _mm256_madd_epi16(left, right))
}

#[inline(always)]
unsafe fn add_wide_int16_dots(sums: __m512i, left: __m512i, right: __m512i) -> __m512i {
    _mm512_add_epi32(sums, _mm512_madd_epi16(left, right))
}

#[inline(always)]
unsafe fn add_bf16_dots(sums: __m512i, left: __m512i, right: __m512i) -> __m512i {
    let left = transmute::<__m512i, __m512bh>(left);
    let right = transmute::<__m512i, __m512bh>(right);
    _mm512_castps_si512(_mm512_dpbf16_ps(_mm512_castsi512_ps(sums), left, right))
}

/// Linux lends the tile registers only to a process that has asked, which holds for all its threads and its forks.
/// Asking makes signal frames larger, so it waits until a model needs them.
#[cfg(target_os = "linux")]
fn may_use_tiles() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    static IS_GRANTED: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    // SAFETY: the call takes two numbers, and touches no memory of ours.
    let ask = || unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 };
    *IS_GRANTED.get_or_init(ask)
}

#[cfg(not(target_os = "linux"))]
fn may_use_tiles() -> bool {
    cfg!(windows)
}

/// The operand of `ldtilecfg`. The entries past the eighth must be 0.
#[repr(C, align(64))]
struct TileConfig {
    palette: u8,
    start_row: u8,
    reserved: [u8; 14],
    row_bytes: [[u16; 8]; 2],
    rows: [[u8; 8]; 2],
}

/// Other libraries may have used this thread's registers since our last task.
unsafe fn configure_tiles() {
    static CONFIG: TileConfig = TileConfig {
        palette: 1,
        start_row: 0,
        reserved: [0; 14],
        row_bytes: [[4 * SIDE as u16; 8], [0; 8]],
        rows: [[SIDE as u8; 8], [0; 8]],
    };
    asm!("ldtilecfg [{}]", in(reg) &raw const CONFIG, options(readonly, nostack, preserves_flags));
}

unsafe fn release_tiles() {
    asm!("tilerelease", options(nomem, nostack, preserves_flags));
}

/// The compiler never uses the tile registers, and keeps assembly that is not marked pure in its order.
#[derive(Default)]
struct Amx<const BF16: bool>;

impl<const BF16: bool> Tiles for Amx<BF16> {
    const OPERANDS: Operands = if BF16 { Operands::Bf16 } else { Operands::UnsignedBytes };

    #[inline(always)]
    unsafe fn zero<const TILE: usize>(&mut self) {
        asm!("tilezero tmm{}", const TILE, options(nomem, nostack, preserves_flags));
    }

    #[inline(always)]
    unsafe fn load<const TILE: usize>(&mut self, from: *const u32, pitch: usize) {
        asm!(
            "tileloadd tmm{}, [{} + 4 * {}]",
            const TILE, in(reg) from, in(reg) pitch,
            options(readonly, nostack, preserves_flags),
        );
    }

    #[inline(always)]
    unsafe fn stream<const TILE: usize>(&mut self, from: *const u32, pitch: usize) {
        asm!(
            "tileloaddt1 tmm{}, [{} + 4 * {}]",
            const TILE, in(reg) from, in(reg) pitch,
            options(readonly, nostack, preserves_flags),
        );
    }

    #[inline(always)]
    unsafe fn store<const TILE: usize>(&mut self, to: *mut u32, pitch: usize) {
        asm!(
            "tilestored [{} + 4 * {}], tmm{}",
            in(reg) to, in(reg) pitch, const TILE,
            options(nostack, preserves_flags),
        );
    }

    #[inline(always)]
    unsafe fn add_product<const SUMS: usize, const LEFT: usize, const RIGHT: usize>(&mut self) {
        macro_rules! multiply {
            ($instruction:literal) => {
                asm!($instruction, const SUMS, const LEFT, const RIGHT, options(nomem, nostack, preserves_flags))
            };
        }
        if BF16 {
            multiply!("tdpbf16ps tmm{}, tmm{}, tmm{}")
        } else {
            multiply!("tdpbusd tmm{}, tmm{}, tmm{}")
        }
    }
}
