//! One instruction of an epilogue, over a block of elements.

use super::math;
use super::vector::Vector;
use crate::program::{Binary, Expr, Op, Reg, Unary};
use crate::tensor::{DType, Lane, Scalar};

/// Loops take this many elements at a time, so blocks have room up to the next multiple.
pub const CHUNK: usize = 16;

/// Where a value's elements are. A literal is one chunk that never advances.
#[derive(Clone, Copy)]
pub struct Values {
    pub start: *mut u8,
    pub advances: bool,
}

impl Values {
    #[inline(always)]
    unsafe fn chunk<T: Copy>(self, at: usize) -> [T; CHUNK] {
        // SAFETY: the caller stays within the block.
        unsafe { self.start.cast::<T>().add(if self.advances { at } else { 0 }).cast::<[T; CHUNK]>().read() }
    }
}

/// `out[i] = f(args[i]..)`. A macro, because a closure would not be compiled for the instruction set.
macro_rules! each {
    ($out:expr, $len:expr, ($($name:ident: $type:ty = $arg:expr),*) -> $result:ty $body:block) => {{
        $(let $name = $arg;)*
        for at in (0..$len).step_by(CHUNK) {
            $(let $name = $name.chunk::<$type>(at);)*
            let mut chunk = [<$result>::default(); CHUNK];
            for lane in 0..CHUNK {
                $(let $name = $name[lane];)*
                chunk[lane] = $body;
            }
            $out.cast::<$result>().add(at).cast::<[$result; CHUNK]>().write(chunk);
        }
    }};
}

/// Computes `len` elements of instruction `at`, whose arguments are in `values`.
///
/// # Safety
/// `out` and each argument that advances have room for `len` elements, rounded up to whole chunks.
#[inline(always)]
pub unsafe fn compute<V: Vector>(expr: &Expr, at: Reg, values: &[Values], out: *mut u8, len: usize) {
    macro_rules! unary {
        ($x:expr, $from:ty => $to:ty, |$name:ident| $body:expr) => {
            each!(out, len, ($name: $from = values[$x]) -> $to { $body })
        };
    }
    macro_rules! binary {
        ($x:expr, $y:expr, $from:ty => $to:ty, |$a:ident, $b:ident| $body:expr) => {
            each!(out, len, ($a: $from = values[$x], $b: $from = values[$y]) -> $to { $body })
        };
    }
    let lane = |reg: Reg| expr.code[reg].lane;
    // SAFETY: each loop reads and writes the lanes' own types, within the room that the caller promised.
    unsafe {
        match expr.code[at].op {
            Op::Unary(f, x) if lane(x) == Lane::F32 => match f {
                Unary::Neg => unary!(x, f32 => f32, |v| -v),
                Unary::Abs => unary!(x, f32 => f32, |v| v.abs()),
                Unary::Floor => unary!(x, f32 => f32, |v| v.floor()),
                Unary::Round => unary!(x, f32 => f32, |v| v.round_ties_even()),
                Unary::Sqrt => unary!(x, f32 => f32, |v| v.sqrt()),
                Unary::Exp => unary!(x, f32 => f32, |v| math::exp::<V>(v)),
                Unary::Sigmoid => unary!(x, f32 => f32, |v| math::sigmoid::<V>(v)),
                Unary::Tanh => unary!(x, f32 => f32, |v| math::tanh::<V>(v)),
                Unary::Erf => unary!(x, f32 => f32, |v| math::erf::<V>(v)),
                Unary::IsNan => unary!(x, f32 => i32, |v| v.is_nan().into()),
                _ => one_at_a_time(expr, at, values, out, len),
            },
            Op::Binary(f, x, y) => match (lane(x), f) {
                (Lane::F32, Binary::Add) => binary!(x, y, f32 => f32, |a, b| a + b),
                (Lane::F32, Binary::Sub) => binary!(x, y, f32 => f32, |a, b| a - b),
                (Lane::F32, Binary::Mul) => binary!(x, y, f32 => f32, |a, b| a * b),
                (Lane::F32, Binary::Div) => binary!(x, y, f32 => f32, |a, b| a / b),
                (Lane::F32, Binary::Max) => binary!(x, y, f32 => f32, |a, b| math::max(a, b)),
                (Lane::F32, Binary::Min) => binary!(x, y, f32 => f32, |a, b| math::min(a, b)),
                (Lane::F32, Binary::Equal) => binary!(x, y, f32 => i32, |a, b| (a == b).into()),
                (Lane::F32, Binary::Less) => binary!(x, y, f32 => i32, |a, b| (a < b).into()),
                (Lane::F32, Binary::LessEqual) => binary!(x, y, f32 => i32, |a, b| (a <= b).into()),
                (Lane::I32, Binary::Add) => binary!(x, y, i32 => i32, |a, b| a.wrapping_add(b)),
                (Lane::I32, Binary::Sub) => binary!(x, y, i32 => i32, |a, b| a.wrapping_sub(b)),
                (Lane::I32, Binary::Mul) => binary!(x, y, i32 => i32, |a, b| a.wrapping_mul(b)),
                (Lane::I32, Binary::Max) => binary!(x, y, i32 => i32, |a, b| a.max(b)),
                (Lane::I32, Binary::Min) => binary!(x, y, i32 => i32, |a, b| a.min(b)),
                (Lane::I32, Binary::Equal) => binary!(x, y, i32 => i32, |a, b| (a == b).into()),
                (Lane::I32, Binary::Less) => binary!(x, y, i32 => i32, |a, b| (a < b).into()),
                (Lane::I32, Binary::ShiftRight) => {
                    binary!(x, y, u32 => u32, |a, b| if b < 32 { a >> b } else { 0 })
                }
                (Lane::I32, Binary::And) => binary!(x, y, i32 => i32, |a, b| a & b),
                (Lane::I32, Binary::Or) => binary!(x, y, i32 => i32, |a, b| a | b),
                (Lane::I32, Binary::Xor) => binary!(x, y, i32 => i32, |a, b| a ^ b),
                _ => one_at_a_time(expr, at, values, out, len),
            },
            Op::Select(test, x, y) if lane(x).size() == 4 => {
                each!(out, len, (t: i32 = values[test], a: u32 = values[x], b: u32 = values[y]) -> u32 {
                    if t != 0 { a } else { b }
                });
            }
            Op::Convert(x) if (lane(x), lane(at)) == (Lane::I32, Lane::F32) => {
                unary!(x, i32 => f32, |v| v as f32)
            }
            Op::Convert(x) if (lane(x), lane(at)) == (Lane::F32, Lane::I32) => unary!(x, f32 => i32, |v| {
                // `as` saturates too, but does not become vector code.
                let inside = if v.abs() < 2_147_483_648.0 { v } else { 0.0 }.to_int_unchecked();
                if v >= 2_147_483_648.0 { i32::MAX } else if v <= -2_147_483_648.0 { i32::MIN } else { inside }
            }),
            Op::Narrow(DType::U8, x) => unary!(x, i32 => i32, |v| v & 0xff),
            Op::Narrow(DType::I8, x) => unary!(x, i32 => i32, |v| (v as i8).into()),
            _ => one_at_a_time(expr, at, values, out, len),
        }
    }
}

/// The reference meaning, for functions and types that are too rare to have a loop above.
#[inline(never)]
unsafe fn one_at_a_time(expr: &Expr, at: Reg, values: &[Values], out: *mut u8, len: usize) {
    let lane = expr.code[at].lane;
    // SAFETY: `out` has room for `len` elements, and is none of the arguments.
    let out = unsafe { std::slice::from_raw_parts_mut(out, len * lane.size()) };
    for index in 0..len {
        let argument = |reg: Reg| {
            let (Values { start, advances }, lane) = (values[reg], expr.code[reg].lane);
            let at = if advances { index * lane.size() } else { 0 };
            // SAFETY: an argument that advances has `len` elements, and a literal has one at least.
            lane.read(unsafe { std::slice::from_raw_parts(start.add(at), lane.size()) }, 0)
        };
        lane.write(out, index, expr.eval(at, argument, |_| Scalar::Int(0)));
    }
}
