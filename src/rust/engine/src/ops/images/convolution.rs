//! Convolution.

use super::window::Window;
use crate::ops::arrays::shape::require_shape;
use crate::ops::prelude::*;
use crate::ops::quantized::qdq::{convolve_codes, reads_codes};

pub fn window_of(node: &Node, x: &Value, w: &Value) -> Result<Window> {
    ensure!(x.rank() > 2 && w.rank() > 2, Model, "its input and weights need three axes or more");
    Window::new(node, &x.shape()[2..], &w.shape()[2..])
}

/// `x` convolved with `w` as the node's attributes say, with no bias.
pub fn convolve(node: &Node, b: &mut Builder, x: &Value, w: &Value) -> Result<Value> {
    let window = window_of(node, x, w)?;
    b.conv(x, w, node.attr_or("group", 1)?, &window.axes, &window.outputs)
}

/// Adds a value for each channel, if there is one.
pub fn add_bias(b: &mut Builder, y: Value, bias: Option<&Value>) -> Result<Value> {
    let Some(bias) = bias else { return Ok(y) };
    require_shape("its bias", bias, &y.shape()[1..2])?;
    b.map([&y, &bias.aligned(1, y.rank())], |[y, bias]| y + bias)
}

fn conv(node: &Node, b: &mut Builder) -> Result<Value> {
    let y = match reads_codes(node) {
        true => convolve_codes(node, b)?,
        false => convolve(node, b, node.input(0)?, node.input(1)?)?,
    };
    add_bias(b, y, node.optional(2)?)
}

/// The weights have their channels last too.
fn channels_last_conv(node: &Node, b: &mut Builder) -> Result<Value> {
    let channels_first = |index| node.input_from_rank(index, 3).map(|x| x.move_axis(x.rank() - 1, 1));
    let y = convolve(node, b, &channels_first(0)?, &channels_first(1)?)?;
    let y = add_bias(b, y, node.optional(2)?)?;
    Ok(y.move_axis(1, y.rank() - 1))
}

pub const OPERATORS: &[Operator] =
    &[one("Conv", 1, conv), one("NhwcConv", 1, channels_last_conv).domain("com.microsoft")];
