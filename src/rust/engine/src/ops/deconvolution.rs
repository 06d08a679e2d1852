//! Transposed convolution, as plain convolutions.
//!
//! Tap `t` of input position `i` lands on output position `i * stride + t * dilation - before`. The outputs
//! of one phase, which are a stride apart, all meet the same taps, and so are one convolution of stride 1.

use super::convolution::add_bias;
use super::prelude::*;
use super::window::per_axis;
use crate::program::WindowAxis;
use crate::tensor::{Layout, checked_len};

/// The window of the convolution that this one is the transpose of, and the sizes of the result.
fn geometry(node: &Node, sizes: &[usize], taps: &[usize]) -> Result<(Vec<WindowAxis>, Vec<usize>)> {
    let rank = sizes.len();
    let (strides, dilations) = (per_axis(node, "strides", rank, 1)?, per_axis(node, "dilations", rank, 1)?);
    let (pads, extras) = (per_axis(node, "pads", 2 * rank, 0)?, per_axis(node, "output_padding", rank, 0)?);
    let auto_pad = node.attr_or("auto_pad", "NOTSET")?;
    // Some exporters list the batch and the channels too.
    let asked: Vec<usize> = node.attr_or("output_shape", Vec::new())?;
    ensure!([0, rank, rank + 2].contains(&asked.len()), Model, "`output_shape` does not have {rank} entries");
    let asked = &asked[asked.len().saturating_sub(rank)..];

    let (mut axes, mut outputs) = (Vec::new(), Vec::new());
    for (axis, &size) in sizes.iter().enumerate() {
        let (taps, stride, dilation) = (taps[axis], strides[axis], dilations[axis]);
        let full = (size * stride + extras[axis] + (taps - 1) * dilation + 1).saturating_sub(stride);
        let centered = |output: usize| {
            let excess = full.saturating_sub(output);
            (if auto_pad == "SAME_UPPER" { excess / 2 } else { excess.div_ceil(2) }, output)
        };
        let (before, output) = match auto_pad {
            "NOTSET" | "" | "VALID" | "SAME_UPPER" | "SAME_LOWER" if !asked.is_empty() => {
                centered(asked[axis])
            }
            "SAME_UPPER" | "SAME_LOWER" => centered(size * stride),
            "VALID" => (0, full),
            "NOTSET" | "" => {
                let cut = pads[axis] + pads[rank + axis];
                ensure!(cut <= full || size == 0, Model, "its pads cut {cut} from an axis of {full}");
                (pads[axis], full.saturating_sub(cut))
            }
            other => bail!(Model, "`{other}` is not a kind of padding"),
        };
        axes.push(WindowAxis { taps, stride, dilation, before: before as isize });
        outputs.push(output);
    }
    Ok((axes, outputs))
}

/// The taps that reach the outputs `phase`, `phase + stride` and so on, last first, and their window.
fn phase_taps(axis: WindowAxis, phase: usize) -> Option<(Vec<usize>, WindowAxis)> {
    let distance = |tap: usize| (tap * axis.dilation) as isize - axis.before - phase as isize;
    let stride = axis.stride as isize;
    let taps: Vec<usize> = (0..axis.taps).rev().filter(|&tap| distance(tap) % stride == 0).collect();
    let before = distance(*taps.first()?) / stride;
    let dilation = taps.get(1).map_or(1, |&next| (before - distance(next) / stride) as usize);
    let window = WindowAxis { taps: taps.len(), stride: 1, dilation, before };
    Some((taps, window))
}

fn conv_transpose(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, w, bias) = (node.input_from_rank(0, 3)?, node.input(1)?, node.optional(2)?);
    let (rank, groups, channels) = (x.rank(), node.attr_or("group", 1usize)?, x.shape()[1]);
    let fits = w.rank() == rank
        && w.shape()[0] == channels
        && groups > 0
        && channels.is_multiple_of(groups)
        && !w.shape()[2..].contains(&0);
    let (input, filter) = (show(x.shape()), show(w.shape()));
    ensure!(
        fits,
        Model,
        "weights of shape {filter} in {groups} group(s) do not fit an input of shape {input}"
    );
    let (taps, filters) = (&w.shape()[2..], groups * w.shape()[1]);
    let (axes, outputs) = geometry(node, &x.shape()[2..], taps)?;
    let shape = [&[x.shape()[0], filters], &outputs[..]].concat();
    if checked_len(&shape)? == 0 {
        return Value::filled(x.dtype(), &shape, 0);
    }

    let w = b.reshape(w, &[&[groups, channels / groups], &w.shape()[1..]].concat())?;
    let w = b.reshape(&w.move_axis(1, 2), &[&[filters, channels / groups], taps].concat())?;
    // All phases share one copy with the channels last.
    let is_ready = channels == 1 || x.layout().strides[1] == 1;
    let x = if is_ready { x.clone() } else { b.copy(&x.move_axis(1, rank - 1))?.move_axis(rank - 1, 1) };

    let whole = Layout::packed(&shape, [0].into_iter().chain(2..rank).chain([1]));
    let mut phases = vec![(w, Vec::new(), whole.clone())];
    let mut has_gaps = false;
    for (index, (&axis, &size)) in (2..).zip(axes.iter().zip(&outputs)) {
        let mut finer = Vec::new();
        for phase in 0..axis.stride.min(size) {
            let Some((taps, window)) = phase_taps(axis, phase) else {
                has_gaps = true;
                continue;
            };
            let step = taps.get(1).map_or(1, |&next| next as isize - taps[0] as isize);
            finer.extend(phases.iter().map(|(w, windows, region)| {
                let region =
                    region.slice(index, phase, (size - phase).div_ceil(axis.stride), axis.stride as isize);
                (w.slice(index, taps[0], taps.len(), step), [&windows[..], &[window]].concat(), region)
            }));
        }
        phases = finer;
    }

    let mut parts = Vec::new();
    if has_gaps {
        let zeros = Value::filled(x.dtype(), &[1, filters], 0)?.aligned(0, rank);
        parts.push((add_bias(b, zeros, bias)?, whole.clone()));
    }
    for (w, windows, region) in phases {
        let y = b.conv(&x, &w, groups, &windows, &region.shape[2..])?;
        parts.push((add_bias(b, y, bias)?, region));
    }
    match &parts[..] {
        [(only, _)] if only.shape() == shape => Ok(only.clone()),
        _ => b.assemble(whole, &parts),
    }
}

pub const OPERATORS: &[Operator] = &[one("ConvTranspose", 1, conv_transpose)];
