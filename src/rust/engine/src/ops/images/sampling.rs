//! Reading an image between its pixels, at places that the data gives.

use super::convolution::add_bias;
use super::window::Window;
use crate::interrupt;
use crate::ops::arrays::indexing::{look_up, spread};
use crate::ops::arrays::shape::{require_shape, sizes};
use crate::ops::prelude::*;
use crate::ops::unrolling::check_unrolled;
use crate::program::{Binary, WindowAxis};

/// One of the neighbours of a place along one axis.
pub struct Tap {
    /// An int32 that lies inside the axis.
    pub index: Value,
    pub weight: Value,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kernel {
    Nearest,
    Linear,
    Cubic,
}

/// What lies outside an axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Outside {
    Zeros,
    Border,
    /// The mirrors stand on the outermost pixels, or else just beyond them.
    Reflection {
        on_pixels: bool,
    },
}

impl Kernel {
    /// Of the neighbour that is `offset` after the pixel that a place lies `fraction` past.
    fn weight(self, fraction: Term, offset: i32) -> Term {
        const A: f64 = -0.75;
        let d = (fraction - offset).abs();
        match (self, offset) {
            (Self::Nearest, _) => fraction.literal(1),
            (Self::Linear, _) => -d + 1.0,
            (Self::Cubic, 0 | 1) => (d * (A + 2.0) - (A + 3.0)) * d * d + 1.0,
            (Self::Cubic, _) => (d - 1.0) * (d - 2.0) * (d - 2.0) * A,
        }
    }

    /// The neighbours of `places`, which are in pixels, along an axis of `size`.
    pub fn taps(self, b: &mut Builder, places: &Value, size: usize, outside: Outside) -> Result<Vec<Tap>> {
        let offsets = match self {
            Self::Nearest => 0..1,
            Self::Linear => 0..2,
            Self::Cubic => -1..3,
        };
        let last = size as i64 - 1;
        let pixel = b.map([places], |[at]| {
            (if self == Self::Nearest { at.round() } else { at.floor() }).clamp(-2e9, 2e9).cast(DType::I32)
        })?;
        let tap = |offset: i32| {
            let index = b.map([&pixel], |[pixel]| {
                let at = pixel + offset;
                let Outside::Reflection { on_pixels } = outside else { return at.clamp(0, last) };
                let gap = i64::from(!on_pixels);
                let folded = at.max(-at - gap) % (2 * (last + gap)).max(1);
                folded.min(-folded + (2 * last + gap)).clamp(0, last)
            })?;
            let weight = b.map([places, &pixel], |[at, pixel]| {
                let weight = self.weight(at - at.floor(), offset);
                let pixel = pixel + offset;
                if outside == Outside::Zeros {
                    (pixel.ge(0) & pixel.le(last)).select(weight, 0)
                } else {
                    weight
                }
            })?;
            Ok(Tap { index, weight })
        };
        offsets.map(tap).collect()
    }
}

/// Combines the weighted elements of `x` at each choice of one tap for each of some axes. The taps broadcast
/// with the other axes of `x`.
pub fn blend(b: &mut Builder, x: &Value, axes: &[(usize, Vec<Tap>)], combine: Binary) -> Result<Value> {
    check_unrolled(
        axes.iter().map(|axis| axis.1.len()).fold(1, usize::saturating_mul),
        "neighbours a sample",
    )?;
    let mut corners = vec![(Vec::new(), Value::filled(x.dtype(), &[], 1)?)];
    for (axis, taps) in axes {
        for (indices, weight) in std::mem::take(&mut corners) {
            interrupt::check()?;
            for tap in taps {
                let weight = b.map([&weight, &tap.weight], |[a, b]| a * b)?;
                corners.push(([&indices[..], &[(*axis, tap.index.clone())]].concat(), weight));
            }
        }
    }
    let mut total =
        Value::filled(x.dtype(), &[], if combine == Binary::Max { f64::NEG_INFINITY } else { 0.0 })?;
    for (indices, weight) in corners {
        interrupt::check()?;
        let pixels = look_up(b, x, &indices)?;
        // A pixel with no weight may stand in for the padding, and must not bring a NaN with it.
        total = b.map([&pixels, &weight, &total], |[x, weight, total]| {
            (!weight.equals(0)).select(x * weight, 0).binary(combine, total)
        })?;
    }
    Ok(total)
}

/// `[batch, channels, space..]` as a dense `[batch, space.., channels]`, so that a pixel is read in one run.
pub fn pixels(b: &mut Builder, x: &Value) -> Result<Value> {
    b.dense(&x.move_axis(1, x.rank() - 1))
}

/// The grid gives places from -1 to 1, with the last axis of the image first.
fn grid_sample(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input_from_rank(0, 3)?;
    let grid = node.input(1)?;
    let rank = x.rank();
    let dtype = x.dtype();
    let fits = grid.rank() == rank && grid.shape()[0] == x.shape()[0] && grid.shape()[rank - 1] == rank - 2;
    ensure!(fits, Model, "a grid of shape {} does not fit {}", show(grid.shape()), show(x.shape()));
    ensure!(dtype.is_float() || dtype.is_integer(), Unsupported, "it cannot sample {dtype}");
    let on_pixels = node.attr_or("align_corners", false)?;
    let kernel = match node.attr_or("mode", "linear")? {
        "nearest" => Kernel::Nearest,
        "linear" | "bilinear" => Kernel::Linear,
        "cubic" | "bicubic" => Kernel::Cubic,
        other => bail!(Model, "`{other}` is not a known mode"),
    };
    let outside = match node.attr_or("padding_mode", "zeros")? {
        "zeros" => Outside::Zeros,
        "border" => Outside::Border,
        "reflection" => Outside::Reflection { on_pixels },
        other => bail!(Model, "`{other}` is not a kind of padding"),
    };
    let real = if dtype.is_float() { dtype.compute_type().dtype() } else { DType::F64 };
    let mut axes = Vec::new();
    for (axis, &size) in x.shape().iter().enumerate().skip(2) {
        let places = b.map([&grid.select(rank - 1, rank - 1 - axis).unsqueeze(1)], |[at]| {
            let at = at.cast(real) + 1.0;
            if on_pixels { at * 0.5 * (size as f64 - 1.0) } else { (at * size - 1.0) * 0.5 }
        })?;
        axes.push((axis, kernel.taps(b, &places, size, outside)?));
    }
    let x = b.cast(x, real)?;
    let y = blend(b, &x, &axes, Binary::Add)?;
    b.cast_unrounded(&y, dtype)
}

/// Each sample's matrix, applied to the places of a regular grid from -1 to 1.
fn affine_grid(node: &Node, b: &mut Builder) -> Result<Value> {
    let theta = node.input(0)?;
    let shape = sizes(&node.ints(b, 1)?)?;
    let rank = shape.len();
    let space = shape.len().saturating_sub(2);
    let fits = space > 0 && theta.shape() == [shape[0], space, space + 1];
    ensure!(fits, Model, "matrices of shape {} do not fit {}", show(theta.shape()), show(&shape));
    let on_pixels = node.attr_or("align_corners", false)?;
    let column = |index| (0..space).fold(theta.select(2, index), |column, _| column.unsqueeze(1));
    let mut grid = column(space);
    for (axis, &size) in shape.iter().enumerate().skip(2) {
        let place = |at: usize| match on_pixels {
            true => 2.0 * at as f64 / (size - 1).max(1) as f64 - 1.0,
            false => (2 * at + 1) as f64 / size as f64 - 1.0,
        };
        let places = Value::constant(theta.dtype().compute_type().dtype(), &[size], (0..size).map(place))?;
        let inputs = [&grid, &column(rank - 1 - axis), &places.aligned(axis - 1, rank)];
        grid = b.map(inputs, |[grid, factor, place]| grid + factor * place)?;
    }
    Ok(grid)
}

/// Samples each tap at its shifted place, and convolves what it found.
fn deform_conv(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input_from_rank(0, 3)?;
    let w = node.input_from_rank(1, 3)?;
    let window = Window::new(node, &x.shape()[2..], &w.shape()[2..])?;
    let batch = x.shape()[0];
    let channels = x.shape()[1];
    let space = x.rank() - 2;
    let groups = node.attr_or("offset_group", 1usize)?;
    let taps = w.shape()[2..].iter().product::<usize>();
    ensure!(groups > 0 && channels % groups == 0, Model, "{channels} channels do not make {groups} groups");

    // Everything is laid out as `[batch, space.., taps, groups, channels of a group]`.
    let per_tap = |b: &mut Builder, index: usize, entries: usize| -> Result<Value> {
        let value = node.input(index)?;
        let shape = [&[batch, groups * taps * entries], &window.outputs[..]].concat();
        require_shape(format_args!("input {index}"), value, &shape)?;
        let split = b.reshape(value, &[&[batch, groups, taps, entries], &window.outputs[..]].concat())?;
        Ok(split.permute(&[0].into_iter().chain(4..4 + space).chain([2, 1, 3]).collect::<Vec<_>>()))
    };
    let offsets = per_tap(b, 2, space)?;
    let rank = space + 4;
    let mut axes = Vec::new();
    for (index, axis) in window.axes.iter().enumerate() {
        let outputs = window.outputs[index];
        let inner = w.shape()[index + 3..].iter().product::<usize>();
        let regular =
            (0..outputs * taps).map(|at| axis.position(at / taps, at % taps / inner % axis.taps) as i64);
        let regular = Value::constant(x.dtype().compute_type().dtype(), &[outputs, taps], regular)?;
        let regular = spread(&regular, index + 1, space + 1, rank);
        let places = b.map([&regular, &offsets.slice(rank - 1, index, 1, 1)], |[at, offset]| at + offset)?;
        axes.push((index + 1, Kernel::Linear.taps(b, &places, x.shape()[index + 2], Outside::Zeros)?));
    }
    let image = pixels(b, x)?;
    let image = b.reshape(&image, &[&image.shape()[..=space], &[1, groups, channels / groups]].concat())?;
    let mut found = blend(b, &image, &axes, Binary::Add)?;
    if node.item(4).is_some() {
        let mask = per_tap(b, 4, 1)?;
        found = b.map([&found, &mask], |[found, mask]| found * mask)?;
    }

    convolve_samples(node, b, &found, &window.outputs)
}

/// The end of a deformable convolution. Each output's samples lie side by side, so one axis of windows takes them all.
fn convolve_samples(node: &Node, b: &mut Builder, samples: &Value, output_shape: &[usize]) -> Result<Value> {
    let (x, w) = (node.input(0)?, node.input(1)?);
    let taps = w.shape()[2..].iter().product::<usize>();
    let outputs = output_shape.iter().product();
    let line = b.reshape(samples, &[x.shape()[0], outputs * taps, x.shape()[1]])?.move_axis(2, 1);
    let w = b.reshape(w, &[w.shape()[0], w.shape()[1], taps])?;
    let along = WindowAxis { taps, stride: taps, dilation: 1, before: 0 };
    let y = b.conv(&line, &w, node.attr_or("group", 1)?, &[along], &[outputs])?;
    let y = add_bias(b, y, node.optional(3)?)?;
    b.reshape(&y, &[&y.shape()[..2], output_shape].concat())
}

/// Where `count` samples lie, in pixels, along an axis of `size`. The first and the last are on a box's edges.
fn box_places(b: &mut Builder, [start, end]: [Value; 2], count: usize, size: usize) -> Result<Value> {
    let last = size as f64 - 1.0;
    let inputs = [&start.unsqueeze(1), &end.unsqueeze(1), &Value::iota(DType::F32, count)?];
    let places = b.map(inputs, |[start, end, step]| match count {
        1 => (start + end) * 0.5 * last,
        _ => step
            .equals(count - 1)
            .select(end * last, start * last + step * ((end - start) * last / (count - 1))),
    })?;
    places.broadcast_to(&[start.len(), count])
}

/// Boxes are `[top, left, bottom, right]`, as fractions of the image.
fn crop_and_resize(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, [_, _, height, width]) = node.input_of_rank(0)?;
    let (images, [count]) = node.input_of_rank(2)?;
    let boxes = node.input(1)?;
    require_shape("its list of boxes", boxes, &[count, 4])?;
    let &[rows @ 1..=usize::MAX, columns @ 1..=usize::MAX] = &sizes(&node.ints(b, 3)?)?[..] else {
        bail!(Model, "its `crop_size` is not two positive sizes")
    };
    let is_nearest = match node.attr_or("mode", "bilinear")? {
        "bilinear" => false,
        "nearest" => true,
        other => bail!(Model, "`{other}` is not a known mode"),
    };
    let image = Tap { index: images.aligned(0, 4), weight: Value::filled(x.dtype(), &[], 1)? };
    let mut axes = vec![(0, vec![image])];
    let mut is_inside = Value::filled(DType::Bool, &[], true)?;
    for (axis, samples, size) in [(2, rows, height), (3, columns, width)] {
        let edges = [axis - 2, axis].map(|column| boxes.select(1, column));
        let places = spread(&box_places(b, edges, samples, size)?, 0, axis, 4);
        is_inside =
            b.map([&is_inside, &places], |[inside, at]| inside & at.ge(0) & at.le(size as f64 - 1.0))?;
        // Halves go up, as in TensorFlow.
        let places = if is_nearest { b.map([&places], |[at]| (at + 0.5).floor())? } else { places };
        let kernel = if is_nearest { Kernel::Nearest } else { Kernel::Linear };
        axes.push((axis, kernel.taps(b, &places, size, Outside::Border)?));
    }
    let y = blend(b, x, &axes, Binary::Add)?;
    let outside = node.attr_or("extrapolation_value", 0.0)?;
    b.map([&y, &is_inside], |[y, is_inside]| is_inside.select(y, outside))
}

pub const OPERATORS: &[Operator] = &[
    one("AffineGrid", 20, affine_grid),
    one("CropAndResize", 1, crop_and_resize).domain("com.microsoft"),
    one("DeformConv", 19, deform_conv),
    one("GridSample", 16, grid_sample),
    one("GridSample", 1, grid_sample).domain("com.microsoft"),
];
