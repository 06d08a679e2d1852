//! Element-wise arithmetic and the elementary functions.

use crate::ops::prelude::*;
use crate::program::{Binary, Unary};

/// Both inputs. Before opset 7, `axis` says where the second one lines up with the first.
pub fn operands(node: &Node) -> Result<(Value, Value)> {
    let x = node.input(0)?;
    let y = node.input(1)?;
    match node.attr_opt("axis")? {
        Some(axis) if node.attr_or("broadcast", false)? => {
            Ok((x.clone(), y.aligned(x.axis(axis)?, x.rank())))
        }
        _ => Ok((x.clone(), y.clone())),
    }
}

pub fn binary(node: &Node, b: &mut Builder, f: Binary) -> Result<Value> {
    let (x, y) = operands(node)?;
    b.map([&x, &y], |[x, y]| x.binary(f, y))
}

fn unary(node: &Node, b: &mut Builder, f: Unary) -> Result<Value> {
    b.map([node.input(0)?], |[x]| x.unary(f))
}

/// Any number of inputs, combined from the left.
fn variadic(node: &Node, b: &mut Builder, f: Binary) -> Result<Value> {
    let inputs = node.inputs()?;
    inputs[1..]
        .iter()
        .try_fold(inputs[0].clone(), |total, next| b.map([&total, next], |[x, y]| x.binary(f, y)))
}

fn mean(node: &Node, b: &mut Builder) -> Result<Value> {
    let sum = variadic(node, b, Binary::Add)?;
    b.map([&sum], |[sum]| sum / node.input_count())
}

/// The result has the base's type, whatever the exponent's.
fn pow(node: &Node, b: &mut Builder) -> Result<Value> {
    let (base, exponent) = operands(node)?;
    let dtype = base.dtype();
    let known = exponent.uniform().map(|exponent| exponent.to_f64());
    b.map([&base, &exponent], |[x, y]| match known {
        Some(2.0) => x * x,
        Some(3.0) => x * x * x,
        _ if dtype.is_integer() && y.dtype().is_float() => {
            x.cast(DType::F64).binary(Binary::Pow, y.cast(DType::F64)).cast(dtype)
        }
        _ => x.binary(Binary::Pow, y.cast(dtype.compute_type().dtype())),
    })
}

/// With `fmod` the result has the dividend's sign, and without it the divisor's.
fn modulo(node: &Node, b: &mut Builder) -> Result<Value> {
    let fmod = node.attr_or("fmod", false)?;
    b.map([node.input(0)?, node.input(1)?], |[x, y]| if fmod { x % y } else { floored_remainder(x, y) })
}

/// It has the divisor's sign, even where it is a float's zero.
pub fn floored_remainder<'t>(x: Term<'t>, y: Term<'t>) -> Term<'t> {
    let rest = x % y;
    let zero = if x.dtype().is_float() { y.lt(0).select(x.literal(-0.0), 0) } else { rest };
    rest.equals(0).select(zero, (rest.lt(0) ^ y.lt(0)).select(rest + y, rest))
}

/// Zero and NaN stay as they are.
fn sign(node: &Node, b: &mut Builder) -> Result<Value> {
    b.map([node.input(0)?], |[x]| x.gt(0).select(x.literal(1), x.lt(0).select(x.literal(-1), x)))
}

pub const OPERATORS: &[Operator] = &[
    one("Abs", 1, |node, b| unary(node, b, Unary::Abs)),
    one("Acos", 7, |node, b| unary(node, b, Unary::Acos)),
    one("Acosh", 9, |node, b| unary(node, b, Unary::Acosh)),
    one("Add", 1, |node, b| binary(node, b, Binary::Add)),
    one("Asin", 7, |node, b| unary(node, b, Unary::Asin)),
    one("Asinh", 9, |node, b| unary(node, b, Unary::Asinh)),
    one("Atan", 7, |node, b| unary(node, b, Unary::Atan)),
    one("Atanh", 9, |node, b| unary(node, b, Unary::Atanh)),
    one("Ceil", 1, |node, b| unary(node, b, Unary::Ceil)),
    one("Cos", 7, |node, b| unary(node, b, Unary::Cos)),
    one("Cosh", 9, |node, b| unary(node, b, Unary::Cosh)),
    one("Div", 1, |node, b| binary(node, b, Binary::Div)),
    one("Erf", 9, |node, b| unary(node, b, Unary::Erf)),
    one("Exp", 1, |node, b| unary(node, b, Unary::Exp)),
    one("Floor", 1, |node, b| unary(node, b, Unary::Floor)),
    one("Log", 1, |node, b| unary(node, b, Unary::Log)),
    one("Max", 1, |node, b| variadic(node, b, Binary::Max)),
    one("Mean", 1, mean),
    one("Min", 1, |node, b| variadic(node, b, Binary::Min)),
    one("Mod", 10, modulo),
    one("Mul", 1, |node, b| binary(node, b, Binary::Mul)),
    one("Neg", 1, |node, b| unary(node, b, Unary::Neg)),
    one("Pow", 1, pow),
    one("Reciprocal", 1, |node, b| b.map([node.input(0)?], |[x]| x.literal(1) / x)),
    one("Round", 11, |node, b| unary(node, b, Unary::Round)),
    one("Sign", 9, sign),
    one("Sin", 7, |node, b| unary(node, b, Unary::Sin)),
    one("Sinh", 9, |node, b| unary(node, b, Unary::Sinh)),
    one("Sqrt", 1, |node, b| unary(node, b, Unary::Sqrt)),
    one("Sub", 1, |node, b| binary(node, b, Binary::Sub)),
    one("Sum", 1, |node, b| variadic(node, b, Binary::Add)),
    one("Tan", 7, |node, b| unary(node, b, Unary::Tan)),
    one("Tanh", 1, |node, b| unary(node, b, Unary::Tanh)),
];
