//! Plain code in the place of AVX-512's dot products and of AMX, with their widths. It lets any processor test the
//! packing and the loops that are written for them.

#![allow(unsafe_op_in_unsafe_fn)]

use super::amx::{SIDE, Tiles};
use super::dots::Dot;
use super::{Candidate, Job, Operands, amx, dots};

pub static DOTS: [Candidate; 2] = [dots::candidate::<PlainDot<false>>(), dots::candidate::<PlainDot<true>>()];
pub static AMX: [Candidate; 2] =
    [amx::candidate::<PlainTiles<false>>(None), amx::candidate::<PlainTiles<true>>(None)];

/// What each of the instructions does to one sum.
#[inline(always)]
pub fn add_dot(operands: Operands, sum: u32, left: u32, right: u32) -> u32 {
    let byte = |word: u32, index: u32| (word >> (8 * index)) as u8;
    let add_bytes = |widen_left: fn(u8) -> i32| {
        let product = |index| widen_left(byte(left, index)) * i32::from(byte(right, index) as i8);
        sum.wrapping_add_signed(product(0) + product(1) + product(2) + product(3))
    };
    match operands {
        Operands::UnsignedBytes => add_bytes(i32::from),
        Operands::SignedBytes => add_bytes(|byte| i32::from(byte as i8)),
        Operands::Int16 => {
            let product = |shift: u32| i32::from((left >> shift) as i16) * i32::from((right >> shift) as i16);
            sum.wrapping_add_signed(product(0)).wrapping_add_signed(product(16))
        }
        Operands::Bf16 => {
            let high = f32::from_bits(left & !0xffff) * f32::from_bits(right & !0xffff);
            let low = f32::from_bits(left << 16) * f32::from_bits(right << 16);
            (f32::from_bits(sum) + high + low).to_bits()
        }
    }
}

struct PlainDot<const BF16: bool>;

impl<const BF16: bool> Dot for PlainDot<BF16> {
    type Vector = [u32; 16];
    const OPERANDS: Operands = if BF16 { Operands::Bf16 } else { Operands::UnsignedBytes };
    const VECTORS: usize = 4;

    unsafe fn splat(word: u32) -> [u32; 16] {
        [word; 16]
    }

    #[inline(never)]
    unsafe fn add_dots(sums: [u32; 16], left: [u32; 16], right: [u32; 16]) -> [u32; 16] {
        std::array::from_fn(|lane| add_dot(Self::OPERANDS, sums[lane], left[lane], right[lane]))
    }

    unsafe fn enter<const ROWS: usize, const VECTORS: usize>(job: &Job) {
        dots::tiles::<Self, ROWS, VECTORS>(job);
    }
}

#[derive(Default)]
struct PlainTiles<const BF16: bool>([[[u32; SIDE]; SIDE]; 8]);

impl<const BF16: bool> Tiles for PlainTiles<BF16> {
    const OPERANDS: Operands = PlainDot::<BF16>::OPERANDS;

    unsafe fn zero<const TILE: usize>(&mut self) {
        self.0[TILE] = Default::default();
    }

    #[inline(never)]
    unsafe fn load<const TILE: usize>(&mut self, from: *const u32, pitch: usize) {
        self.0[TILE] =
            std::array::from_fn(|row| from.add(row * pitch).cast::<[u32; SIDE]>().read_unaligned());
    }

    unsafe fn stream<const TILE: usize>(&mut self, from: *const u32, pitch: usize) {
        self.load::<TILE>(from, pitch);
    }

    #[inline(never)]
    unsafe fn store<const TILE: usize>(&mut self, to: *mut u32, pitch: usize) {
        for (row, words) in self.0[TILE].into_iter().enumerate() {
            to.add(row * pitch).cast::<[u32; SIDE]>().write_unaligned(words);
        }
    }

    #[inline(never)]
    unsafe fn add_product<const SUMS: usize, const LEFT: usize, const RIGHT: usize>(&mut self) {
        for (row, word) in (0..SIDE).flat_map(|row| (0..SIDE).map(move |word| (row, word))) {
            let left = [self.0[LEFT][row][word]; SIDE];
            self.0[SUMS][row] = PlainDot::<BF16>::add_dots(self.0[SUMS][row], left, self.0[RIGHT][word]);
        }
    }
}
