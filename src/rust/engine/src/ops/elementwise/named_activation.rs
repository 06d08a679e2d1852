//! The activations that a node may name in an attribute, as recurrent layers and fused products do.

use super::activation::{elu, softplus};
use crate::ops::prelude::*;

/// Of an element and two parameters, which it may ignore.
pub type Formula = for<'t> fn(Term<'t>, f64, f64) -> Term<'t>;

const ACTIVATIONS: &[(&str, &[f64], Formula)] = &[
    ("Affine", &[1.0, 0.0], |x, alpha, beta| x * alpha + beta),
    ("Clip", &[f64::NEG_INFINITY, f64::INFINITY], |x, low, high| x.clamp(low, high)),
    ("Elu", &[1.0], |x, alpha, _| elu(x, alpha)),
    ("HardSigmoid", &[0.2, 0.5], |x, alpha, beta| (x * alpha + beta).clamp(0, 1)),
    ("HardSwish", &[], |x, _, _| x * (x / 6.0 + 0.5).clamp(0, 1)),
    ("LeakyRelu", &[0.01], |x, alpha, _| x.lt(0).select(x * alpha, x)),
    ("Relu", &[], |x, _, _| x.max(0)),
    ("ScaledTanh", &[1.0, 1.0], |x, alpha, beta| (x * beta).tanh() * alpha),
    ("Selu", &[1.673_263_2, 1.050_701], |x, alpha, gamma| elu(x, alpha) * gamma),
    ("Sigmoid", &[], |x, _, _| x.sigmoid()),
    ("Softplus", &[], |x, _, _| softplus(x)),
    ("Softsign", &[], |x, _, _| x / (x.abs() + 1)),
    ("Tanh", &[], |x, _, _| x.tanh()),
    ("ThresholdedRelu", &[1.0], |x, alpha, _| x.gt(alpha).select(x, 0)),
];

/// The formula and its parameters. `given` is asked only for those that the formula takes.
pub fn find_activation(
    name: &str,
    mut given: impl FnMut(usize) -> Option<f64>,
) -> Option<(Formula, [f64; 2])> {
    let &(_, defaults, formula) = ACTIVATIONS.iter().find(|row| row.0.eq_ignore_ascii_case(name))?;
    Some((formula, [0, 1].map(|index| defaults.get(index).map_or(0.0, |&own| given(index).unwrap_or(own)))))
}
