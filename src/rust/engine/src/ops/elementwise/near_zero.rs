//! `ln(1 + x)` and `exp(x) - 1`, which keep the digits of a small `x`.

use crate::ops::prelude::*;

/// Below this, a series takes over. A GPU's logarithm is only accurate in absolute terms near 1.
const SMALL: f64 = 0.25;

/// By Horner's rule, with `coefficient(n)` for each power `n` below `terms`.
fn polynomial(x: Term, terms: u32, coefficient: fn(u32) -> f64) -> Term {
    (0..terms - 1).rev().fold(x.literal(coefficient(terms - 1)), |sum, power| sum * x + coefficient(power))
}

/// `ln(1 + x)` is `2 atanh(x / (2 + x))`, whose series has only odd powers.
pub fn log1p(x: Term) -> Term {
    let terms = if x.dtype() == DType::F64 { 10 } else { 5 };
    let factor = x.literal(2) / (x + 2);
    let ratio = x * factor * 0.5;
    let series = x * factor * polynomial(ratio * ratio, terms, |power| f64::from(2 * power + 1).recip());
    x.abs().lt(SMALL).select(series, (x + 1).ln())
}

fn expm1(x: Term) -> Term {
    let terms = if x.dtype() == DType::F64 { 12 } else { 7 };
    let series = x * polynomial(x, terms, |power| (1..=power + 1).map(f64::from).product::<f64>().recip());
    x.abs().lt(SMALL).select(series, x.exp() - 1)
}

pub const OPERATORS: &[Operator] = &[
    one("Expm1", 29, |node, b| b.map([node.floats(0)?], |[x]| expm1(x))),
    one("Log1p", 29, |node, b| b.map([node.floats(0)?], |[x]| log1p(x))),
];
