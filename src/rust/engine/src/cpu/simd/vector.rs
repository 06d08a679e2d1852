//! What every vector type can do.

use super::Convert;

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
    /// `add_product` with one lane of `a` in place of each.
    unsafe fn add_product_by_lane<const LANE: usize>(self, _a: Self, _b: Self) -> Self {
        unreachable!("this level has no products by lane")
    }
    /// The lanes as int32, plus the dot product of the four signed bytes in one lane of `a` with those in each of `b`.
    unsafe fn add_quad_products_by_lane<const LANE: usize>(self, _a: Self, _b: Self) -> Self {
        unreachable!("this level has no products by lane")
    }
    /// For codes below 16 and signed bytes. Without `DOTS`, each lane holds two sums in int16, each of two products.
    unsafe fn add_code_products<const DOTS: bool>(self, codes: Self, bytes: Self) -> Self;
    /// What `add_code_products` has summed in each lane.
    unsafe fn sums_as_floats<const DOTS: bool>(self) -> Self;
    /// The high or the low four bits of each byte.
    unsafe fn int4_of_bytes(self, high: bool) -> Self;
    /// The four bits of each lane from bit `first` on, as a float.
    unsafe fn int4_as_floats(self, first: u32) -> Self;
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
