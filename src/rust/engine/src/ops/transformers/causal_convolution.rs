//! CausalConvWithState: a depthwise convolution over the tokens so far, which hands on those that it will need again.

use crate::ops::arrays::shape::require_shape;
use crate::ops::elementwise::activation::silu;
use crate::ops::images::convolution::add_bias;
use crate::ops::prelude::*;
use crate::program::WindowAxis;
use crate::tensor::{Layout, checked_len};

/// The result and the next state. All are `[batch, channels, tokens]`.
fn convolve(node: &Node, b: &mut Builder, x: &Value, past: Option<&Value>) -> Result<[Value; 2]> {
    let &[batch, channels, tokens] = x.shape() else {
        bail!(Model, "its input has shape {}, not batch x channels x tokens", show(x.shape()))
    };
    let (w, [_, _, taps]) = node.input_of_rank(1)?;
    require_shape("its filter", w, &[channels, 1, taps])?;
    let dilation = node.attr_or("dilation", 1usize)?;
    ensure!(taps > 0 && dilation > 0, Model, "it has {taps} taps that are {dilation} apart");
    let held = (taps - 1) * dilation;
    let shape = [batch, channels, held + tokens];
    checked_len(&shape)?;
    let past = past.cloned().map_or_else(|| Value::filled(x.dtype(), &[batch, channels, held], 0), Ok)?;
    require_shape("its state", &past, &[batch, channels, held])?;
    if x.is_empty() {
        return Ok([x.clone(), past]);
    }

    // The channels lie last, as a convolution reads them.
    let whole = Layout::packed(&shape, [0, 2, 1].into_iter());
    let parts = [(past, whole.slice(2, 0, held, 1)), (x.clone(), whole.slice(2, held, tokens, 1))];
    let all = b.assemble(whole, &parts)?;
    let y = b.conv(&all, w, channels, &[WindowAxis { taps, stride: 1, dilation, before: 0 }], &[tokens])?;
    let y = add_bias(b, y, node.optional(2)?)?;
    let y = match node.attr_or("activation", "none")? {
        "none" => y,
        "silu" | "swish" => b.map([&y], |[y]| silu(y))?,
        other => bail!(Model, "`{other}` is not a known activation"),
    };
    Ok([y, all.slice(2, tokens, held, 1)])
}

/// The same for `[batch, tokens, channels..]`.
fn convolve_channels_last(node: &Node, b: &mut Builder, x: &Value) -> Result<[Value; 2]> {
    let mut channels_first = |x: &Value| {
        ensure!(x.rank() > 2, Model, "shape {} is not batch x tokens x channels", show(x.shape()));
        let channels = x.shape()[2..].iter().product();
        Ok(b.reshape(x, &[x.shape()[0], x.shape()[1], channels])?.move_axis(2, 1))
    };
    let past = node.optional(3)?.map(&mut channels_first).transpose()?;
    let flat = channels_first(x)?;
    let [y, state] = convolve(node, b, &flat, past.as_ref())?.map(|y| {
        let shape = [&[y.shape()[0], y.shape()[2]], &x.shape()[2..]].concat();
        b.reshape(&y.move_axis(1, 2), &shape)
    });
    Ok([y?, state?])
}

fn causal_conv(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    ensure!(node.attr_or("ndim", 1i64)? == 1, Unsupported, "only one spatial axis is supported");
    ensure!(node.attr_or("state_window", 0i64)? == 0, Unsupported, "a window of states is not supported");
    let x = node.floats(0)?;
    let outputs = if node.attr_or("channels_last", false)? {
        convolve_channels_last(node, b, x)?
    } else {
        convolve(node, b, x, node.optional(3)?)?
    };
    Ok(outputs.map(Item::from).into())
}

pub const OPERATORS: &[Operator] = &[
    many("CausalConvWithState", 27, causal_conv),
    many("CausalConvWithState", 1, causal_conv).domain("com.microsoft"),
];
