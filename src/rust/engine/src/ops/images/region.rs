//! Region-restricted convolution and its two gradients, in the domain `vulkonnx`.
//!
//! Each takes two tensors, then the labels of the convolution's input and output, and has Conv's attributes.

use super::convolution::add_bias;
use super::window::{Window, per_axis};
use crate::lower::Convolution;
use crate::ops::arrays::shape::require_shape;
use crate::ops::prelude::*;
use crate::tensor::ComputeType;

/// X, W, RIN, ROUT and B.
fn forward(node: &Node, b: &mut Builder) -> Result<Value> {
    let [x, w] = operands(node)?;
    let (conv, [.., rows, columns]) = convolution(node, x.shape(), w.shape(), None)?;
    let y = b.region_conv(&conv, x, w, [rows, columns])?;
    add_bias(b, y, node.optional(4)?)
}

/// dY, W, RIN and ROUT. Without labels, the input is the smallest that gives an output of dY's size.
fn input_gradient(node: &Node, b: &mut Builder) -> Result<Value> {
    let [grad, w] = operands(node)?;
    let sizes = match node.optional(2)?.map(Value::shape) {
        Some(&[_, rows, columns]) => [rows, columns],
        _ => smallest_input(node, &grad.shape()[2..], &w.shape()[2..])?,
    };
    let input = [grad.shape()[0], w.shape()[1] * node.attr_or::<usize>("group", 1)?, sizes[0], sizes[1]];
    let (conv, _) = convolution(node, &input, w.shape(), Some(grad))?;
    b.region_conv_input(&conv, grad, w, sizes)
}

/// X, dY, RIN and ROUT.
fn filter_gradient(node: &Node, b: &mut Builder) -> Result<Value> {
    let [x, grad] = operands(node)?;
    let taps: Vec<usize> = node.attr("kernel_shape")?;
    let filter =
        [&[grad.shape()[1], x.shape()[1] / node.attr_or::<usize>("group", 1)?.max(1)], &taps[..]].concat();
    let (conv, _) = convolution(node, x.shape(), &filter, Some(grad))?;
    b.region_conv_filter(&conv, x, grad)
}

fn operands<'a>(node: &Node<'a>) -> Result<[&'a Value; 2]> {
    let first = node.input(0)?;
    let second = node.input(1)?;
    ensure!(first.rank() == 4 && second.rank() == 4, Model, "its first two inputs need four axes each");
    let a = first.dtype();
    let b = second.dtype();
    ensure!(a.is_float() && a == b, Model, "its first two inputs are {a} and {b}, not floats of one type");
    Ok([first, second])
}

/// The node's convolution for an input and a filter of these shapes, and the shape of its output.
fn convolution<'a>(
    node: &Node<'a>,
    input: &[usize],
    filter: &[usize],
    grad: Option<&Value>,
) -> Result<(Convolution<'a>, [usize; 4])> {
    let groups: usize = node.attr_or("group", 1)?;
    let fits = groups > 0 && filter[1] * groups == input[1] && filter[0].is_multiple_of(groups);
    ensure!(
        fits,
        Model,
        "weights of shape {} in {groups} group(s) do not fit an input of shape {}",
        show(filter),
        show(input)
    );

    let Window { axes, outputs, .. } = Window::new(node, &input[2..], &filter[2..])?;
    let output = [input[0], filter[0], outputs[0], outputs[1]];
    grad.iter().try_for_each(|grad| require_shape("its gradient", grad, &output))?;
    let labels = match (node.optional(2)?, node.optional(3)?) {
        (None, None) => None,
        (Some(inner), Some(outer)) => Some([labels(inner, "RIN", input)?, labels(outer, "ROUT", &output)?]),
        _ => bail!(Model, "it needs both RIN and ROUT, or neither"),
    };
    Ok((Convolution { groups, axes: [axes[0], axes[1]], labels }, output))
}

fn labels<'a>(labels: &'a Value, name: &str, images: &[usize]) -> Result<&'a Value> {
    let dtype = labels.dtype();
    let shape = [images[0], images[2], images[3]];
    ensure!(
        dtype.is_integer() && dtype.compute_type() == ComputeType::I32,
        Model,
        "{name} is {dtype}, not int32 or uint8"
    );
    require_shape(name, labels, &shape)?;
    Ok(labels)
}

fn smallest_input(node: &Node, outputs: &[usize], taps: &[usize]) -> Result<[usize; 2]> {
    let strides = per_axis(node, "strides", 2, 1)?;
    let dilations = per_axis(node, "dilations", 2, 1)?;
    let pads = per_axis(node, "pads", 4, 0)?;
    let auto_pad = node.attr_or("auto_pad", "NOTSET")?;
    Ok([0, 1].map(|axis| {
        let overhang = taps[axis].saturating_sub(1) * dilations[axis];
        let padding = match auto_pad {
            "SAME_UPPER" | "SAME_LOWER" => overhang,
            "VALID" => 0,
            _ => pads[axis] + pads[axis + 2],
        };
        outputs[axis]
            .checked_sub(1)
            .map_or(0, |last| (last * strides[axis] + overhang).saturating_sub(padding) + 1)
    }))
}

pub const OPERATORS: &[Operator] = &[
    one("RegionConv", 1, forward).domain("vulkonnx"),
    one("RegionConvGradFilter", 1, filter_gradient).domain("vulkonnx"),
    one("RegionConvGradInput", 1, input_gradient).domain("vulkonnx"),
];
