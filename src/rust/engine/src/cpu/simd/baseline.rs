//! A vector of four lanes in plain Rust, for any processor.

use super::{Routine, Vector, math};

#[inline(never)]
pub unsafe fn enter_baseline<R: Routine>(routine: R) {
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
        from.cast::<[u16; 4]>().read_unaligned().map(math::widen_f16)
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
    unsafe fn int4_of_bytes(self, _: bool) -> Self {
        unreachable!("this level multiplies codes as floats")
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        let lane = |i: usize| math::multiply_add::<Self>(a[i], b[i], self[i]);
        [lane(0), lane(1), lane(2), lane(3)]
    }

    #[inline(always)]
    unsafe fn int4_as_floats(self, first: u32) -> Self {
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
        zip(self, other, math::max)
    }

    #[inline(always)]
    unsafe fn totals(four: [Self; 4]) -> [f32; 4] {
        four.map(|[a, b, c, d]| (a + b) + (c + d))
    }
}
