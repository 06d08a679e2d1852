//! Pooling over windows, and over whole images.

use super::prelude::*;
use super::window::Window;
use crate::program::Reduction;

fn window(node: &Node, x: &Value) -> Result<Window> {
    Window::new(node, &x.shape()[2..], &node.attr::<Vec<usize>>("kernel_shape")?)
}

fn max_pool(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    ensure!(!node.wants(1), Unsupported, "its `Indices` output is not supported");
    let x = node.input_from_rank(0, 3)?;
    let window = window(node, x)?;
    Ok(vec![b.pool(Reduction::Max, x, &window.axes, &window.outputs)?.into()])
}

/// Each sum is divided by the taps that lie in the input or, with `count_include_pad`, in its padding.
fn average_pool(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input_from_rank(0, 3)?;
    let window = window(node, x)?;
    let with_padding = node.attr_or("count_include_pad", false)?;
    let mut mean = b.pool(Reduction::Sum, x, &window.axes, &window.outputs)?;
    let mut shared = 1.0;
    for (index, axis) in window.axes.iter().enumerate() {
        let size = x.shape()[index + 2] as isize;
        let counted = if with_padding { -axis.before..size + window.after[index] as isize } else { 0..size };
        let count =
            |output| (0..axis.taps).filter(|&tap| counted.contains(&axis.position(output, tap))).count();
        let counts: Vec<usize> = (0..window.outputs[index]).map(count).collect();
        if counts.iter().all(|&count| count == axis.taps) {
            shared *= axis.taps as f64;
        } else {
            let counts = Value::constant(x.dtype().lane().dtype(), &[counts.len()], counts)?;
            mean = b.map([&mean, &counts.aligned(index + 2, x.rank())], |[sum, count]| sum / count)?;
        }
    }
    b.map([&mean], |[sum]| sum * shared.recip())
}

fn spatial_axes(x: &Value) -> Vec<usize> {
    (2..x.rank()).collect()
}

fn global_average_pool(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    b.mean(x, &spatial_axes(x))
}

fn global_max_pool(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    b.reduce(Reduction::Max, x, &spatial_axes(x))
}

pub const OPERATORS: &[Operator] = &[
    one("AveragePool", 1, average_pool),
    one("GlobalAveragePool", 1, global_average_pool),
    one("GlobalMaxPool", 1, global_max_pool),
    many("MaxPool", 1, max_pool),
];
