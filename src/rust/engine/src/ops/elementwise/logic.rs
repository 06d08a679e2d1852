//! Comparisons, and operations on bools and bits.

use super::arithmetic::{binary, operands};
use crate::ops::prelude::*;
use crate::program::Binary;

/// A comparison with its sides swapped.
fn mirrored(node: &Node, b: &mut Builder, f: Binary) -> Result<Value> {
    let (x, y) = operands(node)?;
    b.map([&x, &y], |[x, y]| y.binary(f, x))
}

fn not(node: &Node, b: &mut Builder) -> Result<Value> {
    b.map([node.input(0)?], |[x]| !x)
}

/// Copies of the sign come in from the left.
fn shift_right<'t>(x: Term<'t>, count: Term<'t>) -> Term<'t> {
    let shifted = x.binary(Binary::ShiftRight, count);
    if x.dtype().is_signed() {
        x.lt(0).select(!(!x).binary(Binary::ShiftRight, count), shifted)
    } else {
        shifted
    }
}

fn bit_shift(node: &Node, b: &mut Builder) -> Result<Value> {
    match node.attr("direction")? {
        "LEFT" => binary(node, b, Binary::ShiftLeft),
        "RIGHT" => b.map([node.input(0)?, node.input(1)?], |[x, count]| shift_right(x, count)),
        other => bail!(Model, "`{other}` is not a direction"),
    }
}

fn is_inf(node: &Node, b: &mut Builder) -> Result<Value> {
    // Nothing equals NaN.
    let sought =
        |name, infinity| node.attr_or(name, true).map(|detect| if detect { infinity } else { f64::NAN });
    let low = sought("detect_negative", f64::NEG_INFINITY)?;
    let high = sought("detect_positive", f64::INFINITY)?;
    b.map([node.input(0)?], |[x]| x.equals(low) | x.equals(high))
}

fn select(node: &Node, b: &mut Builder) -> Result<Value> {
    b.map([node.input(0)?, node.input(1)?, node.input(2)?], |[test, yes, no]| test.select(yes, no))
}

pub const OPERATORS: &[Operator] = &[
    one("And", 1, |node, b| binary(node, b, Binary::And)),
    one("BitShift", 11, bit_shift),
    one("BitwiseAnd", 18, |node, b| binary(node, b, Binary::And)),
    one("BitwiseNot", 18, not),
    one("BitwiseOr", 18, |node, b| binary(node, b, Binary::Or)),
    one("BitwiseXor", 18, |node, b| binary(node, b, Binary::Xor)),
    one("Equal", 1, |node, b| binary(node, b, Binary::Equal)),
    one("Greater", 1, |node, b| mirrored(node, b, Binary::Less)),
    one("GreaterOrEqual", 12, |node, b| mirrored(node, b, Binary::LessEqual)),
    one("IsInf", 10, is_inf),
    one("IsNaN", 9, |node, b| b.map([node.input(0)?], |[x]| x.is_nan())),
    one("Less", 1, |node, b| binary(node, b, Binary::Less)),
    one("LessOrEqual", 12, |node, b| binary(node, b, Binary::LessEqual)),
    one("Not", 1, not),
    one("Or", 1, |node, b| binary(node, b, Binary::Or)),
    one("Where", 9, select),
    one("Xor", 1, |node, b| binary(node, b, Binary::Xor)),
];
