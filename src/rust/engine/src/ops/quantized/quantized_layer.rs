//! onnxruntime's QLinear operators other than the products: a float operator between quantised values.

use super::quantization::Scaling;
use crate::ops::arrays::shape::as_matrix;
use crate::ops::images::window::Window;
use crate::ops::prelude::*;
use crate::program::{Binary, Reduction, RowOp};

/// The floats that input `index` stands for. Its scale and its zero point follow it.
fn real_input(node: &Node, b: &mut Builder, index: usize) -> Result<Value> {
    let x = node.input(index)?;
    Scaling::per_tensor(node, index + 1, x.dtype())?.dequantize(b, x)
}

fn unary(
    node: &Node,
    b: &mut Builder,
    f: impl FnOnce(&mut Builder, &Value) -> Result<Value>,
) -> Result<Value> {
    let x = real_input(node, b, 0)?;
    let y = f(b, &x)?;
    Scaling::per_tensor(node, 3, node.input(0)?.dtype())?.quantize(b, &y)
}

fn binary(node: &Node, b: &mut Builder, f: Binary) -> Result<Value> {
    let x = real_input(node, b, 0)?;
    let y = real_input(node, b, 3)?;
    let z = b.map([&x, &y], |[x, y]| x.binary(f, y))?;
    Scaling::per_tensor(node, 6, node.input(0)?.dtype())?.quantize(b, &z)
}

fn sigmoid(node: &Node, b: &mut Builder) -> Result<Value> {
    unary(node, b, |b, x| b.map([x], |[x]| x.sigmoid()))
}

fn leaky_relu(node: &Node, b: &mut Builder) -> Result<Value> {
    let alpha = node.attr_or("alpha", 0.01)?;
    unary(node, b, |b, x| b.map([x], |[x]| x.lt(0).select(x * alpha, x)))
}

/// Its `opset` is that of the Softmax it stands for, which before 13 took all axes from `axis` as one.
fn softmax(node: &Node, b: &mut Builder) -> Result<Value> {
    unary(node, b, |b, x| {
        let axis = x.axis(node.attr_or("axis", -1)?)?;
        if node.attr::<i64>("opset")? >= 13 {
            return b.rows(RowOp::Softmax, x, axis);
        }
        let matrix = as_matrix(b, x, axis)?;
        let y = b.rows(RowOp::Softmax, &matrix, 1)?;
        b.reshape(&y, x.shape())
    })
}

/// `f` sees the channels on axis 1, wherever the node has them.
fn pool(
    node: &Node,
    b: &mut Builder,
    f: impl FnOnce(&mut Builder, &Value) -> Result<Value>,
) -> Result<Value> {
    let last = node.input_from_rank(0, 3)?.rank() - 1;
    let channels = if node.attr_or("channels_last", false)? { last } else { 1 };
    unary(node, b, |b, x| Ok(f(b, &x.move_axis(channels, 1))?.move_axis(1, channels)))
}

/// With `count_include_pad` every window counts in full, even one that `ceil_mode` lets past the padding.
fn average_pool(node: &Node, b: &mut Builder) -> Result<Value> {
    pool(node, b, |b, x| {
        let taps: Vec<usize> = node.attr("kernel_shape")?;
        let window = Window::new(node, &x.shape()[2..], &taps)?;
        let sums = b.pool(Reduction::Sum, x, &window.axes, &window.outputs)?;
        let counts = if node.attr_or("count_include_pad", false)? {
            Value::filled(x.dtype(), &[], taps.iter().map(|&taps| taps as f64).product::<f64>())?
        } else {
            let ones = Value::filled(x.dtype(), &[&[1, 1], &x.shape()[2..]].concat(), 1)?;
            b.pool(Reduction::Sum, &ones, &window.axes, &window.outputs)?
        };
        b.map([&sums, &counts], |[sum, count]| sum / count)
    })
}

fn global_average_pool(node: &Node, b: &mut Builder) -> Result<Value> {
    pool(node, b, |b, x| b.mean(x, &(2..x.rank()).collect::<Vec<_>>()))
}

/// The output's scale and zero point come first, and then the parts.
fn concat(node: &Node, b: &mut Builder) -> Result<Value> {
    let first = node.input(2)?;
    let to = Scaling::per_tensor(node, 0, first.dtype())?;
    let axis = first.axis(node.attr("axis")?)?;
    let part = |index| real_input(node, b, index).and_then(|part| to.quantize(b, &part));
    let parts: Vec<Value> = (2..node.input_count()).step_by(3).map(part).collect::<Result<_>>()?;
    b.concat(&parts, axis)
}

fn select(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = real_input(node, b, 1)?;
    let y = real_input(node, b, 4)?;
    let z = b.map([node.input(0)?, &x, &y], |[test, x, y]| test.select(x, y))?;
    Scaling::per_tensor(node, 7, node.input(1)?.dtype())?.quantize(b, &z)
}

pub const OPERATORS: &[Operator] = &[
    one("QLinearAdd", 1, |node, b| binary(node, b, Binary::Add)).domain("com.microsoft"),
    one("QLinearAveragePool", 1, average_pool).domain("com.microsoft"),
    one("QLinearConcat", 1, concat).domain("com.microsoft"),
    one("QLinearGlobalAveragePool", 1, global_average_pool).domain("com.microsoft"),
    one("QLinearLeakyRelu", 1, leaky_relu).domain("com.microsoft"),
    one("QLinearMul", 1, |node, b| binary(node, b, Binary::Mul)).domain("com.microsoft"),
    one("QLinearSigmoid", 1, sigmoid).domain("com.microsoft"),
    one("QLinearSoftmax", 1, softmax).domain("com.microsoft"),
    one("QLinearWhere", 1, select).domain("com.microsoft"),
];
