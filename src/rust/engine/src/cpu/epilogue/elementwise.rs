//! One instruction of an epilogue, over a block of elements.

use super::CHUNK;
use super::fusion::{Function, Fused};
use crate::cpu::simd::{Simd, Vector, math};
use crate::program::{Binary, Expr, Op, Reg, Unary};
use crate::tensor::{ComputeType, DType, Scalar};

/// Where a value's elements are, in rows that are `pitch` bytes apart. A number is one chunk that never advances.
#[derive(Clone, Copy)]
pub struct Values {
    pub start: *mut u8,
    pub pitch: isize,
    /// All ones, or 0 for a number.
    pub advances: usize,
}

impl Values {
    /// Rows of `row_bytes`, one after another.
    #[inline(always)]
    pub fn dense(start: *mut u8, row_bytes: usize) -> Self {
        Self { start, pitch: row_bytes as isize, advances: !0 }
    }

    #[inline(always)]
    pub fn number(start: *mut u8) -> Self {
        Self { start, pitch: 0, advances: 0 }
    }

    #[inline(always)]
    pub fn at<T>(self, row: usize, column: usize) -> *mut T {
        let start = self.start.wrapping_offset(row as isize * self.pitch).cast::<T>();
        start.wrapping_add(column & self.advances)
    }
}

/// `out[i] = f(args[i]..)`. A macro, because a closure would not be compiled for the instruction set.
macro_rules! each {
    ($out:expr, $size:expr, ($($name:ident: $type:ty = $arg:expr),*) -> $result:ty $body:block) => {{
        $(let $name = $arg;)*
        for row in 0..$size[0] {
let out = $out.at::<$result>(row, 0);
let mut at = 0;
            while at < $size[1] {
                $(let $name = $name.at::<$type>(row, at).cast::<[$type; CHUNK]>().read();)*
                let mut chunk = [<$result>::default(); CHUNK];
                for lane in 0..CHUNK {
                    $(let $name = $name[lane];)*
                    chunk[lane] = $body;
                }
                out.add(at).cast::<[$result; CHUNK]>().write(chunk);
                at += CHUNK;
            }
        }
    }};
}

/// `x as i32` between bounds that an int32 holds, in a form that becomes vector code.
#[inline(always)]
fn truncate(x: f32, low: f32, high: f32) -> i32 {
    let number = f32::from_bits(math::clamp(x, low, high).to_bits() & u32::from(!x.is_nan()).wrapping_neg());
    // SAFETY: it is 0, or else between the bounds.
    unsafe { number.to_int_unchecked() }
}

/// # Safety
/// As for [`compute`].
#[inline(always)]
pub unsafe fn fused(
    simd: Simd,
    Fused { x, function }: Fused,
    values: &[Values],
    out: Values,
    size: [usize; 2],
) {
    // SAFETY: the sides hold the function's types, within the room that the caller promised.
    unsafe {
        match function {
            Function::Gate(gate) => gate.apply(simd, values[x], out, size),
            Function::Saturate { low, high, less } => {
                each!(out, size, (v: f32 = values[x]) -> i32 { truncate(v, low, high) - less });
            }
        }
    }
}

/// Computes `size`, in rows and columns, of instruction `at`, whose arguments are in `values`.
///
/// # Safety
/// `out` and each argument that advances have room for them, with the columns rounded up to whole chunks.
#[inline(always)]
pub unsafe fn compute<V: Vector>(expr: &Expr, at: Reg, values: &[Values], out: Values, size: [usize; 2]) {
    macro_rules! unary {
        ($x:expr, $from:ty => $to:ty, |$name:ident| $body:expr) => {
            each!(out, size, ($name: $from = values[$x]) -> $to { $body })
        };
    }
    macro_rules! binary {
        ($x:expr, $y:expr, $from:ty => $to:ty, |$a:ident, $b:ident| $body:expr) => {
            each!(out, size, ($a: $from = values[$x], $b: $from = values[$y]) -> $to { $body })
        };
    }
    let type_of = |reg: Reg| expr.code[reg].compute_type;
    // SAFETY: each loop reads and writes the compute types of its instruction, within the room that the caller
    // promised.
    unsafe {
        match expr.code[at].op {
            Op::Unary(f, x) if type_of(x) == ComputeType::F32 => match f {
                Unary::Neg => unary!(x, f32 => f32, |v| -v),
                Unary::Abs => unary!(x, f32 => f32, |v| v.abs()),
                Unary::Floor => unary!(x, f32 => f32, |v| v.floor()),
                Unary::Ceil => unary!(x, f32 => f32, |v| v.ceil()),
                Unary::Round => unary!(x, f32 => f32, |v| v.round_ties_even()),
                Unary::Sqrt => unary!(x, f32 => f32, |v| v.sqrt()),
                Unary::Exp => unary!(x, f32 => f32, |v| math::exp::<V>(v)),
                Unary::Sigmoid => unary!(x, f32 => f32, |v| math::sigmoid::<V>(v)),
                Unary::Tanh => unary!(x, f32 => f32, |v| math::tanh::<V>(v)),
                Unary::Erf => unary!(x, f32 => f32, |v| math::erf::<V>(v)),
                Unary::Log => by_call(values[x], values[x], out, size, |v, _| v.ln()),
                // MinGW's own are wrong for large angles.
                Unary::Sin if cfg!(windows) => by_call(values[x], values[x], out, size, |v, _| libm::sinf(v)),
                Unary::Cos if cfg!(windows) => by_call(values[x], values[x], out, size, |v, _| libm::cosf(v)),
                Unary::Sin => by_call(values[x], values[x], out, size, |v, _| v.sin()),
                Unary::Cos => by_call(values[x], values[x], out, size, |v, _| v.cos()),
                Unary::IsNan => unary!(x, f32 => i32, |v| v.is_nan().into()),
                _ => one_at_a_time(expr, at, values, out, size),
            },
            Op::Binary(f, x, y) => match (type_of(x), f) {
                (ComputeType::F32, Binary::Add) => binary!(x, y, f32 => f32, |a, b| a + b),
                (ComputeType::F32, Binary::Sub) => binary!(x, y, f32 => f32, |a, b| a - b),
                (ComputeType::F32, Binary::Mul) => binary!(x, y, f32 => f32, |a, b| a * b),
                (ComputeType::F32, Binary::Div) => binary!(x, y, f32 => f32, |a, b| a / b),
                (ComputeType::F32, Binary::Max) => binary!(x, y, f32 => f32, |a, b| math::max(a, b)),
                (ComputeType::F32, Binary::Min) => binary!(x, y, f32 => f32, |a, b| math::min(a, b)),
                (ComputeType::F32, Binary::Equal) => binary!(x, y, f32 => i32, |a, b| (a == b).into()),
                (ComputeType::F32, Binary::Less) => binary!(x, y, f32 => i32, |a, b| (a < b).into()),
                (ComputeType::F32, Binary::LessEqual) => binary!(x, y, f32 => i32, |a, b| (a <= b).into()),
                (ComputeType::F32, Binary::Pow) => by_call(values[x], values[y], out, size, f32::powf),
                (ComputeType::F64, Binary::Add) => binary!(x, y, f64 => f64, |a, b| a + b),
                (ComputeType::F64, Binary::Sub) => binary!(x, y, f64 => f64, |a, b| a - b),
                (ComputeType::F64, Binary::Mul) => binary!(x, y, f64 => f64, |a, b| a * b),
                (ComputeType::F64, Binary::Div) => binary!(x, y, f64 => f64, |a, b| a / b),
                (ComputeType::I64, Binary::Add) => binary!(x, y, i64 => i64, |a, b| a.wrapping_add(b)),
                (ComputeType::I64, Binary::Sub) => binary!(x, y, i64 => i64, |a, b| a.wrapping_sub(b)),
                (ComputeType::I64, Binary::Equal) => binary!(x, y, i64 => i32, |a, b| (a == b).into()),
                (ComputeType::I64, Binary::Less) => binary!(x, y, i64 => i32, |a, b| (a < b).into()),
                (ComputeType::I64, Binary::LessEqual) => binary!(x, y, i64 => i32, |a, b| (a <= b).into()),
                (ComputeType::I32, Binary::Add) => binary!(x, y, i32 => i32, |a, b| a.wrapping_add(b)),
                (ComputeType::I32, Binary::Sub) => binary!(x, y, i32 => i32, |a, b| a.wrapping_sub(b)),
                (ComputeType::I32, Binary::Mul) => binary!(x, y, i32 => i32, |a, b| a.wrapping_mul(b)),
                (ComputeType::I32, Binary::Max) => binary!(x, y, i32 => i32, |a, b| a.max(b)),
                (ComputeType::I32, Binary::Min) => binary!(x, y, i32 => i32, |a, b| a.min(b)),
                (ComputeType::I32, Binary::Equal) => binary!(x, y, i32 => i32, |a, b| (a == b).into()),
                (ComputeType::I32, Binary::Less) => binary!(x, y, i32 => i32, |a, b| (a < b).into()),
                (ComputeType::I32, Binary::ShiftRight) => {
                    binary!(x, y, u32 => u32, |a, b| if b < 32 { a >> b } else { 0 })
                }
                (ComputeType::I32, Binary::And) => binary!(x, y, i32 => i32, |a, b| a & b),
                (ComputeType::I32, Binary::Or) => binary!(x, y, i32 => i32, |a, b| a | b),
                (ComputeType::I32, Binary::Xor) => binary!(x, y, i32 => i32, |a, b| a ^ b),
                _ => one_at_a_time(expr, at, values, out, size),
            },
            Op::Select(test, x, y) if type_of(x).size() == 4 => {
                each!(out, size, (t: i32 = values[test], a: u32 = values[x], b: u32 = values[y]) -> u32 {
                    if t != 0 { a } else { b }
                });
            }
            Op::Convert(x) => match (type_of(x), type_of(at)) {
                (ComputeType::I32, ComputeType::F32) => unary!(x, i32 => f32, |v| v as f32),
                (ComputeType::F32, ComputeType::I32) => unary!(x, f32 => i32, |v| {
                    // The greatest float below 2^31 is 127 short of the greatest int32.
                    truncate(v, -2_147_483_648.0, 2_147_483_520.0) | (i32::from(v >= 2_147_483_648.0) * 127)
                }),
                (ComputeType::I32, ComputeType::I64) => unary!(x, i32 => i64, |v| v.into()),
                (ComputeType::I64, ComputeType::I32) => unary!(x, i64 => i32, |v| v as i32),
                (ComputeType::I64, ComputeType::F32) => unary!(x, i64 => f32, |v| v as f32),
                (ComputeType::F32, ComputeType::F64) => unary!(x, f32 => f64, |v| v.into()),
                (ComputeType::F64, ComputeType::F32) => unary!(x, f64 => f32, |v| v as f32),
                _ => one_at_a_time(expr, at, values, out, size),
            },
            Op::Narrow(DType::F16, x) => unary!(x, f32 => f32, |v| math::round_to_f16(v)),
            Op::Narrow(DType::U8, x) => unary!(x, i32 => i32, |v| v & 0xff),
            Op::Narrow(DType::I16, x) => unary!(x, i32 => i32, |v| (v as i16).into()),
            Op::Narrow(DType::I8, x) => unary!(x, i32 => i32, |v| (v as i8).into()),
            _ => one_at_a_time(expr, at, values, out, size),
        }
    }
}

/// For the functions of floats that the system's library computes.
#[inline(never)]
unsafe fn by_call(a: Values, b: Values, out: Values, size: [usize; 2], f: fn(f32, f32) -> f32) {
    for row in 0..size[0] {
        // SAFETY: the elements are within the room that the caller promised.
        (0..size[1]).for_each(|at| unsafe { *out.at(row, at) = f(*a.at(row, at), *b.at(row, at)) });
    }
}

/// The reference meaning, for functions and types that are too rare to have a loop above.
#[inline(never)]
unsafe fn one_at_a_time(expr: &Expr, at: Reg, values: &[Values], out: Values, size: [usize; 2]) {
    for (row, column) in (0..size[0]).flat_map(|row| (0..size[1]).map(move |column| (row, column))) {
        let type_of = |reg: Reg| expr.code[reg].compute_type;
        let place = |values: Values, reg: Reg| {
            let bytes = type_of(reg).size();
            std::ptr::slice_from_raw_parts_mut(values.at::<u8>(row, column * bytes), bytes)
        };
        // SAFETY: the element is within the room that the caller promised.
        let argument = |reg: Reg| type_of(reg).read(unsafe { &*place(values[reg], reg) }, 0);
        let value = expr.eval(at, argument, |_| Scalar::Int(0));
        // SAFETY: as above, and the arguments have been read.
        type_of(at).write(unsafe { &mut *place(out, at) }, 0, value);
    }
}
