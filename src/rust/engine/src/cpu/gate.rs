//! Activations that are `x` times a curve of `x`: SiLU, GELU, HardSwish, LeakyRelu and their kin.

// Every function needs only `V`'s instructions, unless it says more.
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc, clippy::needless_range_loop)]

use super::elementwise::Values;
use super::exponential::{exp2, polynomial};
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
    /// # Safety
    /// Both sides hold `size`, in rows and columns, of floats, with the columns rounded up to whole vectors.
    #[inline(always)]
    pub unsafe fn apply<V: Vector>(self, from: Values, to: Values, [rows, columns]: [usize; 2]) {
        const TOGETHER: usize = 8;
        let mut next = (0, 0);
        for _ in 0..(rows * columns.div_ceil(V::LANES)).div_ceil(TOGETHER) {
            let mut targets = [std::ptr::null_mut(); TOGETHER];
            let mut values = [V::splat(0.0); TOGETHER];
            for i in 0..TOGETHER {
                let (row, column) = next;
                values[i] = V::load(from.at(row, column), V::LANES);
                targets[i] = to.at(row, column);
                // The last vector is repeated to fill the group.
                if column + V::LANES < columns {
                    next = (row, column + V::LANES);
                } else if row + 1 < rows {
                    next = (row + 1, 0);
                }
            }
            let values = self.of(values);
            for i in 0..TOGETHER {
                values[i].store(targets[i], V::LANES);
            }
        }
    }

    #[inline(always)]
    pub unsafe fn of<V: Vector, const N: usize>(self, mut x: [V; N]) -> [V; N] {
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
            Curve::Ramp { slope, offset, low, high } => {
                for x in &mut x {
                    let line = V::splat(offset).add_product(V::splat(slope), *x);
                    let ramp = line.at_least(V::splat(low)).at_most(V::splat(high));
                    *x = x.mul(V::splat(self.factor)).mul(ramp);
                }
            }
            Curve::Step { below } => {
                for x in &mut x {
                    *x = x.mul(x.if_negative(V::splat(self.factor * below), V::splat(self.factor)));
                }
            }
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
