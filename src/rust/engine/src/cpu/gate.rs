//! Activations that are `x` times a curve of `x`: SiLU, GELU, HardSwish, LeakyRelu and their kin.

// Every function needs only `V`'s instructions, unless it says more.
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc, clippy::needless_range_loop)]

use super::elementwise::{CHUNK, Values};
use super::exponential::{TOGETHER, exp2, polynomial};
use super::vector::Vector;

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
    /// Both sides hold `size`, in rows and columns, of floats, with the columns rounded up to whole chunks.
    #[inline(always)]
    pub unsafe fn apply<V: Vector>(self, from: Values, to: Values, [rows, columns]: [usize; 2]) {
        let chunks = columns.div_ceil(CHUNK);
        let mut row = 0;
        let mut chunk = 0;
        for _ in 0..(rows * chunks).div_ceil(TOGETHER * V::LANES / CHUNK) {
            let mut targets = [std::ptr::null_mut(); TOGETHER];
            let mut values = [V::splat(0.0); TOGETHER];
            for i in 0..TOGETHER {
                let within = i * V::LANES % CHUNK;
                values[i] = V::load(from.at::<f32>(row, chunk * CHUNK).add(within), V::LANES);
                targets[i] = to.at::<f32>(row, chunk * CHUNK).add(within);
                // The last chunk is repeated to fill the group.
                if within + V::LANES == CHUNK && chunk + 1 < chunks {
                    chunk += 1;
                } else if within + V::LANES == CHUNK && row + 1 < rows {
                    row += 1;
                    chunk = 0;
                }
            }
            let values = self.of(values);
            for i in 0..TOGETHER {
                values[i].store(targets[i], V::LANES);
            }
        }
    }

    #[inline(always)]
    unsafe fn of<V: Vector, const N: usize>(self, mut x: [V; N]) -> [V; N] {
        match self.curve {
            Curve::Logistic { linear, cubic } => {
                let denominators = logistic_denominators(x, linear, cubic);
                for i in 0..N {
                    x[i] = x[i].mul(V::splat(self.factor)).div(denominators[i]);
                }
            }
            Curve::Normal { slope } => {
                let curves = one_plus_erf(x, slope);
                for i in 0..N {
                    x[i] = x[i].mul(V::splat(self.factor)).mul(curves[i]);
                }
            }
            Curve::Ramp { .. } | Curve::Step { .. } => self.apply_short(&mut x),
        }
        x
    }
}

#[inline(always)]
unsafe fn logistic_denominators<V: Vector, const N: usize>(x: [V; N], linear: f32, cubic: f32) -> [V; N] {
    let mut slopes = [V::splat(linear); N];
    if cubic != 0.0 {
        for i in 0..N {
            slopes[i] = slopes[i].add_product(x[i].mul(V::splat(cubic)), x[i]);
        }
    }
    let mut exponents = x;
    for i in 0..N {
        exponents[i] = x[i].mul(slopes[i]).at_most(V::splat(128.0));
    }
    let mut powers = exp2(exponents);
    for power in &mut powers {
        *power = power.add(V::splat(1.0));
    }
    powers
}

/// `1 + erf(slope * x)`, with no division.
#[inline(always)]
unsafe fn one_plus_erf<V: Vector, const N: usize>(mut x: [V; N], slope: f32) -> [V; N] {
    // A minimax fit of log2(erfc) that falls for ever, and puts erfc within 3e-8.
    const LOG: [f32; 9] = [
        -3.917_43e-5,
        3.973_246_5e-4,
        -1.343_076_4e-3,
        -9.956_469e-4,
        0.028_428_91,
        -0.148_552_31,
        -0.918_403_57,
        -1.627_909_3,
        0.0,
    ];
    let mut sizes = x;
    for i in 0..N {
        x[i] = x[i].mul(V::splat(slope));
        sizes[i] = x[i].abs();
    }
    let mut tails = exp2(polynomial(sizes, &LOG));
    for i in 0..N {
        tails[i] = x[i].if_negative(tails[i], V::splat(2.0).sub(tails[i]));
    }
    tails
}
