//! Transposed convolution, as plain convolutions.
//!
//! Tap `t` of input position `i` lands on output position `i * stride + t * dilation - before`. The outputs
//! of one phase, which are a stride apart, all meet the same taps, and so are one convolution of stride 1.

use super::convolution::add_bias;
use super::window::{per_axis, require_kernel_shape};
use crate::interrupt;
use crate::ops::arrays::blocks::merge_axes;
use crate::ops::arrays::slicing::part_sizes;
use crate::ops::prelude::*;
use crate::ops::unrolling::check_unrolled;
use crate::program::WindowAxis;
use crate::tensor::{Layout, checked_len};

/// Joining phases in one convolution costs a copy when there are several axes, which pays above this many.
const MOST_SEPARATE_PHASES: usize = 16;

/// The window of the convolution that this one is the transpose of, and the sizes of the result.
fn geometry(
    node: &Node,
    sizes: &[usize],
    taps: &[usize],
    pads: &[usize],
) -> Result<(Vec<WindowAxis>, Vec<usize>)> {
    let rank = sizes.len();
    require_kernel_shape(node, taps)?;
    let strides = per_axis(node, "strides", rank, 1)?;
    let dilations = per_axis(node, "dilations", rank, 1)?;
    let extras = per_axis(node, "output_padding", rank, 0)?;
    let auto_pad = node.attr_or("auto_pad", "NOTSET")?;
    // Some exporters list the batch and the channels too.
    let asked: Vec<usize> = node.attr_or("output_shape", Vec::new())?;
    ensure!([0, rank, rank + 2].contains(&asked.len()), Model, "`output_shape` does not have {rank} entries");
    let asked = &asked[asked.len().saturating_sub(rank)..];

    let mut axes = Vec::new();
    let mut outputs = Vec::new();
    for (axis, &size) in sizes.iter().enumerate() {
        let taps = taps[axis];
        let stride = strides[axis];
        let dilation = dilations[axis];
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

/// The outputs `start`, `start + stride` and so on, along one axis.
struct Phase {
    start: usize,
    /// The last tap that reaches them, and the distance back to each other one.
    last_tap: usize,
    spacing: usize,
    window: WindowAxis,
}

/// The phases of an axis of `size` outputs that any tap reaches, in order.
fn reached_phases(axis: WindowAxis, size: usize) -> Result<Vec<Phase>> {
    let common = greatest_common_divisor(axis.stride, axis.dilation);
    let spacing = axis.stride / common;
    let stride = axis.stride as isize;
    check_unrolled(spacing.min(axis.taps), "phases")?;
    let phase = |last_tap: usize| {
        let landing = axis.position(0, last_tap);
        let taps = last_tap / spacing + 1;
        let dilation = if taps > 1 { axis.dilation / common } else { 1 };
        let window = WindowAxis { taps, stride: 1, dilation, before: landing.div_euclid(stride) };
        Phase { start: landing.rem_euclid(stride) as usize, last_tap, spacing, window }
    };
    let all = (axis.taps.saturating_sub(spacing)..axis.taps).map(phase);
    let mut phases: Vec<Phase> = all.filter(|phase| phase.start < size).collect();
    phases.sort_by_key(|phase| phase.start);
    Ok(phases)
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

fn conv_transpose(node: &Node, b: &mut Builder) -> Result<Value> {
    let space = node.input_from_rank(0, 3)?.rank() - 2;
    transposed_convolution(node, b, &per_axis(node, "pads", 2 * space, 0)?, 2)
}

fn with_dynamic_pads(node: &Node, b: &mut Builder) -> Result<Value> {
    let needed = 2 * (node.input_from_rank(0, 3)?.rank() - 2);
    let pads = if node.item(2).is_some() { part_sizes(&node.ints(b, 2)?)? } else { vec![0; needed] };
    ensure!(pads.len() == needed, Model, "it has {} pads, but needs {needed}", pads.len());
    transposed_convolution(node, b, &pads, 3)
}

fn transposed_convolution(node: &Node, b: &mut Builder, pads: &[usize], bias_input: usize) -> Result<Value> {
    let x = node.input_from_rank(0, 3)?;
    let w = node.input(1)?;
    let rank = x.rank();
    let groups = node.attr_or("group", 1usize)?;
    let channels = x.shape()[1];
    let fits = w.rank() == rank
        && w.shape()[0] == channels
        && groups > 0
        && channels.is_multiple_of(groups)
        && !w.shape()[2..].contains(&0);
    let input = show(x.shape());
    let filter = show(w.shape());
    ensure!(
        fits,
        Model,
        "weights of shape {filter} in {groups} group(s) do not fit an input of shape {input}"
    );
    let taps = &w.shape()[2..];
    let filters = groups * w.shape()[1];
    let (axes, outputs) = geometry(node, &x.shape()[2..], taps, pads)?;
    let shape = [&[x.shape()[0], filters], &outputs[..]].concat();
    if checked_len(&shape)? == 0 {
        return Value::filled(x.dtype(), &shape, 0);
    }

    let grouped = b.reshape(w, &[&[groups, channels / groups], &w.shape()[1..]].concat())?.move_axis(1, 2);
    let is_even = axes.iter().all(|axis| axis.dilation == 1 && axis.taps.is_multiple_of(axis.stride));
    let phases = axes.iter().map(|axis| axis.stride).fold(1, usize::saturating_mul);
    let transposed = Transposed { node, bias_input, w: &grouped, axes: &axes, shape: &shape };
    if is_even && phases > 1 && (rank == 3 || phases > MOST_SEPARATE_PHASES) {
        phases_together(b, transposed)
    } else {
        phases_apart(b, transposed)
    }
}

struct Transposed<'a> {
    node: &'a Node<'a>,
    bias_input: usize,
    /// `[groups, filters, channels, taps..]`.
    w: &'a Value,
    axes: &'a [WindowAxis],
    /// The result's.
    shape: &'a [usize],
}

/// Where all phases have the same window, they are the filters of one convolution.
fn phases_together(
    b: &mut Builder,
    Transposed { node, bias_input, w, axes, shape }: Transposed,
) -> Result<Value> {
    let groups = w.shape()[0];
    let filters = w.shape()[1];
    let space = axes.len();
    let strides: Vec<usize> = axes.iter().map(|axis| axis.stride).collect();
    let taps: Vec<usize> = axes.iter().map(|axis| axis.taps / axis.stride).collect();
    let channels = [&[groups], &strides[..], &[filters]].concat();
    let all_filters = strides.iter().product::<usize>() * shape[1];
    let w = node.derived(b, 0, &[1], |b| {
        let by_phase = w.with_layout(filters_by_phase(w.layout(), &strides, &taps));
        b.reshape(&by_phase, &[&[all_filters, w.shape()[2]], &taps[..]].concat())
    })?;
    let full_window = |&taps: &usize| WindowAxis { taps, stride: 1, dilation: 1, before: taps as isize - 1 };
    let window: Vec<WindowAxis> = taps.iter().map(full_window).collect();
    let blocks_along =
        |(axis, size): (&WindowAxis, &usize)| (axis.before as usize + size).div_ceil(axis.stride);
    let blocks: Vec<usize> = axes.iter().zip(&shape[2..]).map(blocks_along).collect();
    let mut y = b.conv(node.input(0)?, &w, groups, &window, &blocks)?;
    if let Some(bias) = node.optional(bias_input)? {
        let bias = node.derived(b, 1, &[bias_input], |b| {
            let grouped = b.reshape(bias, &[&[groups], &vec![1; space][..], &[filters]].concat())?;
            b.reshape(&grouped.broadcast_to(&channels)?, &[all_filters])
        })?;
        y = add_bias(b, y, Some(&bias))?;
    }

    let split = b.reshape(&y, &[&shape[..1], &channels, &blocks].concat())?;
    let mut y = interleave_phases(b, &split, space)?;
    for (index, axis) in (2..).zip(axes) {
        y = y.slice(index, axis.before as usize, shape[index], 1);
    }
    Ok(y)
}

/// From `[groups, filters, channels, taps..]` to `[groups, phases.., filters, channels, taps of a phase..]`, with
/// those taps in reverse.
fn filters_by_phase(filters: &Layout, strides: &[usize], taps: &[usize]) -> Layout {
    let mut split = filters.clone();
    for (index, &stride) in strides.iter().enumerate() {
        // Each phase axis that is inserted moves the taps on by one.
        let axis = 3 + 2 * index;
        let phase_stride = split.strides[axis];
        split = split.slice(axis, (taps[index] - 1) * stride, taps[index], -(stride as isize));
        split = split.insert_axis(1 + index, stride, phase_stride);
    }
    split
}

/// From `[batch, groups, phases.., filters, blocks..]` to an image, of `space` axes, in which each block has its phases.
fn interleave_phases(b: &mut Builder, y: &Value, space: usize) -> Result<Value> {
    let mut order = vec![0, 1, space + 2];
    for index in 0..space {
        order.extend([space + 3 + index, 2 + index]);
    }
    let merged = [&[1], &vec![2; space + 1][..]].concat();
    merge_axes(b, &y.permute(&order), &merged, &channels_last(space + 2))
}

/// One of the convolutions that make up a transposed one.
struct PhaseConv {
    w: Value,
    window: Vec<WindowAxis>,
    /// Its outputs, among those of the result.
    place: Layout,
}

impl PhaseConv {
    /// Its part that is one phase along a further axis of the result.
    fn narrowed(&self, axis: usize, stride: usize, phase: &Phase) -> Self {
        let Phase { start, last_tap, spacing, window } = *phase;
        let outputs = (self.place.shape[axis] - start).div_ceil(stride);
        Self {
            w: self.w.slice(axis, last_tap, window.taps, -(spacing as isize)),
            window: [&self.window[..], &[window]].concat(),
            place: self.place.slice(axis, start, outputs, stride as isize),
        }
    }
}

fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// One convolution for each phase, which writes its own part of the result.
fn phases_apart(
    b: &mut Builder,
    Transposed { node, bias_input, w, axes, shape }: Transposed,
) -> Result<Value> {
    let x = node.input(0)?;
    let bias = node.optional(bias_input)?;
    let rank = x.rank();
    let groups = w.shape()[0];
    let filters = shape[1];
    let w = node.derived(b, 0, &[1], |b| b.reshape(w, &[&[filters], &w.shape()[2..]].concat()))?;
    // All phases share one copy with the channels last.
    let is_ready = x.shape()[1] == 1 || x.layout().strides[1] == 1;
    let x = if is_ready { x.clone() } else { b.copy(&x.move_axis(1, rank - 1))?.move_axis(rank - 1, 1) };

    let whole = Layout::packed(shape, channels_last(rank).into_iter());
    let mut phases = vec![PhaseConv { w, window: Vec::new(), place: whole.clone() }];
    let mut has_gaps = false;
    for (index, (&axis, &size)) in (2..).zip(axes.iter().zip(&shape[2..])) {
        let reached = reached_phases(axis, size)?;
        let mut finer = Vec::new();
        check_unrolled(phases.len() * reached.len(), "phases")?;
        has_gaps |= reached.len() < axis.stride.min(size);
        for phase in &reached {
            finer.extend(phases.iter().map(|conv| conv.narrowed(index, axis.stride, phase)));
        }
        phases = finer;
    }

    let mut parts = Vec::new();
    if has_gaps {
        let zeros = Value::filled(x.dtype(), &[1, filters], 0)?.aligned(0, rank);
        parts.push((add_bias(b, zeros, bias)?, whole.clone()));
    }
    for PhaseConv { w, window, place } in phases {
        interrupt::check()?;
        let y = b.conv(&x, &w, groups, &window, &place.shape[2..])?;
        parts.push((add_bias(b, y, bias)?, place));
    }
    match &parts[..] {
        [(only, _)] if only.shape() == shape => Ok(only.clone()),
        _ => b.assemble(whole, &parts),
    }
}

pub const OPERATORS: &[Operator] = &[
    one("ConvTranspose", 1, conv_transpose),
    one("ConvTransposeWithDynamicPads", 1, with_dynamic_pads).domain("com.microsoft"),
];
