//! Activations that are `x` times a curve of `x`: SiLU, GELU, HardSwish, LeakyRelu and their kin.

// Every function needs only `V`'s instructions, unless it says more.
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

use super::elementwise::Values;
use super::{BLOCK, CHUNK};
use crate::cpu::simd::exponential::{exp2, polynomial, split_power};
use crate::cpu::simd::{Routine, Simd, Vector};

/// `factor * x * curve(x)`.
#[derive(Clone, Copy, Debug)]
pub struct Gate {
    pub factor: f32,
    pub curve: Curve,
}

#[derive(Clone, Copy, Debug)]
pub enum Curve {
    /// `1 / (1 + 2^(linear * x + cubic * x^3))`.
    Logistic { linear: f32, cubic: f32 },
    /// `1 + erf(slope * x)`.
    Normal { slope: f32 },
    /// `slope * x + offset`, held between the bounds.
    Ramp { slope: f32, offset: f32, low: f32, high: f32 },
    /// `below` where `x` is negative, and else 1.
    Step { below: f32 },
}

impl Gate {
    /// Whether it needs so few registers that a tile's sums can stay in theirs.
    pub fn is_short(self) -> bool {
        matches!(self.curve, Curve::Ramp { .. } | Curve::Step { .. })
    }

    /// For a gate that is short.
    #[inline(always)]
    pub unsafe fn apply_short<V: Vector>(self, values: &mut [V]) {
        match self.curve {
            Curve::Ramp { slope, offset, low, high } => {
                for x in values {
                    let line = V::splat(offset).add_product(V::splat(slope), *x);
                    let ramp = line.at_least(V::splat(low)).at_most(V::splat(high));
                    *x = x.mul(V::splat(self.factor)).mul(ramp);
                }
            }
            Curve::Step { below } => {
                for x in values {
                    *x = x.mul(x.if_negative(V::splat(self.factor * below), V::splat(self.factor)));
                }
            }
            Curve::Logistic { .. } | Curve::Normal { .. } => {}
        }
    }

    /// # Safety
    /// Both sides hold `size`, in rows and columns, of floats, with the columns rounded up to whole chunks. That is
    /// no more than a block.
    #[inline(always)]
    pub unsafe fn apply(self, simd: Simd, from: Values, to: Values, size: [usize; 2]) {
        simd.run(Gating { gate: self, from, to, size });
    }
}

/// It has a function of its own, so that all constants of its loops stay in registers.
struct Gating {
    gate: Gate,
    from: Values,
    to: Values,
    size: [usize; 2],
}

impl Routine for Gating {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Self { gate, from, to, size: [rows, columns] } = self;
        macro_rules! each {
            ($to:expr, |$x:ident $(, $y:ident in $other:ident)?| $value:expr) => {
                for row in 0..rows {
                    for chunk in 0..columns.div_ceil(CHUNK) {
                        for lane in (0..CHUNK / V::LANES).map(|vector| vector * V::LANES) {
                            let at = |values: Values| values.at::<f32>(row, chunk * CHUNK).wrapping_add(lane);
                            let $x = V::load(at(from), V::LANES);
                            $(let $y = V::load(at($other), V::LANES);)?
                            $value.store(at($to), V::LANES);
                        }
                    }
                }
            };
        }
        let factor = V::splat(gate.factor);
        match gate.curve {
            Curve::Logistic { linear, cubic: 0.0 } if gate.factor == 1.0 => {
                each!(to, |x| x.mul(logistic(x.mul(V::splat(linear)))))
            }
            Curve::Logistic { linear, cubic } => each!(to, |x| {
                let slope = V::splat(linear).add_product(x.mul(V::splat(cubic)), x);
                x.mul(factor).mul(logistic(x.mul(slope)))
            }),
            Curve::Normal { slope } => {
                // As one loop it is too long for the processor to overlap with the next, and takes twice the time.
                let mut room = std::mem::MaybeUninit::<Room>::uninit();
                let pitch = 4 * columns.next_multiple_of(CHUNK) as isize;
                let logs = Values { start: room.as_mut_ptr().cast(), pitch, advances: !0 };
                each!(logs, |x| log2_of_erfc(x.mul(V::splat(slope)).abs()));
                each!(to, |x, log in logs| {
                    let tail = exp2(log);
                    x.mul(factor).mul(x.mul(V::splat(slope)).if_negative(tail, V::splat(2.0).sub(tail)))
                });
            }
            Curve::Ramp { .. } | Curve::Step { .. } => each!(to, |x| {
                let mut value = [x];
                gate.apply_short(&mut value);
                value[0]
            }),
        }
    }
}

#[repr(align(64))]
struct Room(#[expect(dead_code, reason = "it gives the size")] [f32; BLOCK]);

/// `1 / (1 + 2^x)`. It needs a division anyway, so the power is a quotient too, which is shorter than a polynomial.
#[inline(always)]
unsafe fn logistic<V: Vector>(x: V) -> V {
    // From -0.5 to 0.5, `2^x` is `(x * x + ODD * x + EVEN) / (x * x - ODD * x + EVEN)`, with a relative error of 5e-7.
    const ODD: f32 = 8.677839;
    const EVEN: f32 = 25.039107;
    let (power, rest) = split_power(x.at_most(V::splat(128.0)));
    let even = V::splat(EVEN).add_product(rest, rest);
    let above = even.add_product(V::splat(ODD), rest);
    let below = even.add_product(V::splat(-ODD), rest);
    below.div(below.add_product(power, above))
}

/// For `x` from 0 on.
#[inline(always)]
unsafe fn log2_of_erfc<V: Vector>(x: V) -> V {
    // A minimax fit that falls for ever, and puts erfc within 3e-8.
    const LOG: [f32; 8] = [
        -3.917_43e-5,
        3.973_246_5e-4,
        -1.343_076_4e-3,
        -9.956_469e-4,
        0.028_428_91,
        -0.148_552_31,
        -0.918_403_57,
        -1.627_909_3,
    ];
    polynomial(x, &LOG).mul(x)
}
