//! Finds the parts of a formula that can take one pass: SiLU, GELU, HardSwish and their kin, however they are
//! spelled, and the saturating cast that ends a quantisation.

use std::f64::consts::LOG2_E;

use super::gate::{Curve, Gate};
use crate::program::{Binary, Expr, Op, Reg, Unary};
use crate::tensor::{ComputeType, Scalar};

/// A function of one earlier value.
#[derive(Clone, Copy, Debug)]
pub struct Fused {
    pub x: Reg,
    pub function: Function,
}

#[derive(Clone, Copy, Debug)]
pub enum Function {
    Gate(Gate),
    /// `x` held between the bounds, as an integer, less a number.
    Saturate {
        low: f32,
        high: f32,
        less: i32,
    },
}

impl Fused {
    /// The one that instruction `at` completes.
    pub fn ending_at(expr: &Expr, at: Reg) -> Option<Self> {
        let matcher = Matcher(expr);
        if let Op::Narrow(..) = matcher.op(at) {
            return matcher.saturation(at);
        }
        if let Some(leaky) = matcher.leaky(at).filter(|_| expr.code[at].compute_type == ComputeType::F32) {
            return Some(leaky);
        }
        if expr.code[at].compute_type != ComputeType::F32
            || !matches!(matcher.op(at), Op::Binary(Binary::Mul | Binary::Div, ..))
        {
            return None;
        }
        matcher.factors(at, None).1.into_iter().find_map(|gate| {
            let (x, gain, curve) = matcher.curve(gate)?;
            let (factor, others) = matcher.factors(at, Some(x));
            let factor = (factor * gain) as f32;
            ((others == [x, gate] || others == [gate, x]) && factor.is_normal())
                .then_some(Self { x, function: Function::Gate(Gate { factor, curve }) })
        })
    }
}

#[derive(Clone, Copy)]
struct Matcher<'a>(&'a Expr);

impl Matcher<'_> {
    fn op(self, reg: Reg) -> Op {
        self.0.code[reg].op
    }

    /// Only a moderate one, so that gathering several overflows nothing.
    fn number(self, reg: Reg) -> Option<f64> {
        let Op::Literal(number) = self.op(reg) else { return None };
        Some(number.to_f64()).filter(|x| *x == 0.0 || (1e-4..1e4).contains(&x.abs()))
    }

    /// The other argument and the number, if `reg` is `f` of the two in either order.
    fn with_number(self, f: Binary, reg: Reg) -> Option<(Reg, f64)> {
        match self.op(reg) {
            Op::Binary(found, a, b) if found == f => {
                Some(a).zip(self.number(b)).or(Some(b).zip(self.number(a)))
            }
            _ => None,
        }
    }

    /// `if x < 0 { slope * x } else { x }`.
    fn leaky(self, reg: Reg) -> Option<Fused> {
        let Op::Select(test, below, x) = self.op(reg) else { return None };
        let Op::Binary(Binary::Less, tested, zero) = self.op(test) else { return None };
        let (scaled, slope) = self.with_number(Binary::Mul, below)?;
        let gate = Gate { factor: 1.0, curve: Curve::Step { below: slope as f32 } };
        (tested == x && scaled == x && self.number(zero) == Some(0.0))
            .then_some(Fused { x, function: Function::Gate(gate) })
    }

    /// A cast whose bounds make each narrowing after it needless.
    fn saturation(self, mut reg: Reg) -> Option<Fused> {
        let mut less = 0.0;
        let mut narrowings = Vec::new();
        let capped = loop {
            reg = match self.op(reg) {
                Op::Narrow(dtype, x) if self.0.code[reg].compute_type == ComputeType::I32 => {
                    narrowings.push((dtype.extremes(), less));
                    x
                }
                Op::Binary(Binary::Sub, x, number) => {
                    less += self.number(number)?;
                    x
                }
                Op::Convert(x) if self.0.code[x].compute_type == ComputeType::F32 => break x,
                _ => return None,
            };
        };
        let (floored, high) = self.with_number(Binary::Min, capped)?;
        let (x, low) = self.with_number(Binary::Max, floored)?;
        // NaN becomes 0.
        let holds = |&((least, greatest), later): &((Scalar, Scalar), f64)| {
            [low, high, 0.0]
                .iter()
                .all(|end| (least.to_f64()..=greatest.to_f64()).contains(&(end - less + later)))
        };
        let function = Function::Saturate { low: low as f32, high: high as f32, less: less as i32 };
        narrowings.iter().all(holds).then_some(Fused { x, function })
    }

    /// `reg` as a number times a few values. `whole` is not taken apart.
    fn factors(self, reg: Reg, whole: Option<Reg>) -> (f64, Vec<Reg>) {
        let mut number = 1.0;
        let mut values = Vec::new();
        let mut waiting = vec![reg];
        while let Some(reg) = waiting.pop() {
            match self.op(reg) {
                _ if Some(reg) == whole || values.len() + waiting.len() > 8 => values.push(reg),
                Op::Binary(Binary::Mul, a, b) => waiting.extend([a, b]),
                Op::Binary(Binary::Div, a, b) if self.number(b).is_some() => {
                    number /= self.number(b).unwrap_or(1.0);
                    waiting.push(a);
                }
                _ => match self.number(reg) {
                    Some(factor) => number *= factor,
                    None => values.push(reg),
                },
            }
        }
        (number, values)
    }

    /// `reg` as one value times a number.
    fn scaled(self, reg: Reg) -> (Reg, f64) {
        let quotient = match self.op(reg) {
            Op::Binary(Binary::Div, a, b) => self.number(b).map(|divisor| (a, 1.0 / divisor)),
            _ => None,
        };
        self.with_number(Binary::Mul, reg)
            .or(quotient)
            .filter(|scaled| scaled.1.is_normal())
            .unwrap_or((reg, 1.0))
    }

    /// `reg` as a number times a curve of some value: that value, the number and the curve.
    fn curve(self, reg: Reg) -> Option<(Reg, f64, Curve)> {
        if let Op::Unary(Unary::Sigmoid, inner) = self.op(reg) {
            return Some(self.logistic(inner, 1.0));
        }
        if let Some((capped, high)) = self.with_number(Binary::Min, reg) {
            let (line, low) = self.with_number(Binary::Max, capped)?;
            let (sloped, offset) = self.with_number(Binary::Add, line)?;
            let (x, slope) = self.scaled(sloped);
            let [slope, offset, low, high] = [slope, offset, low, high].map(|number| number as f32);
            return Some((x, 1.0, Curve::Ramp { slope, offset, low, high }));
        }
        match self.op(self.with_number(Binary::Add, reg).filter(|sum| sum.1 == 1.0)?.0) {
            Op::Unary(Unary::Tanh, inner) => Some(self.logistic(inner, 2.0)),
            Op::Unary(Unary::Erf, inner) => {
                let (x, slope) = self.scaled(inner);
                Some((x, 1.0, Curve::Normal { slope: slope as f32 }))
            }
            _ => None,
        }
    }

    /// `gain * sigmoid(gain * inner)`, which for 2 is `1 + tanh(inner)`.
    fn logistic(self, inner: Reg, gain: f64) -> (Reg, f64, Curve) {
        let (sum, slope) = self.scaled(inner);
        let cube_of = |x: Reg, term: Reg| {
            Some(self.factors(term, Some(x))).filter(|found| found.1 == [x; 3]).map(|found| (x, found.0))
        };
        let (x, cubic) = match self.op(sum) {
            Op::Binary(Binary::Add, a, b) => cube_of(a, b).or(cube_of(b, a)).unwrap_or((sum, 0.0)),
            _ => (sum, 0.0),
        };
        let linear = -LOG2_E * gain * slope;
        (x, gain, Curve::Logistic { linear: linear as f32, cubic: (linear * cubic) as f32 })
    }
}
