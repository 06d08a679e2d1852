//! Resize and Upsample, an axis at a time.

use std::ops::Range;

use super::resize_axis::{ResizeAxis, transformation};
use crate::interrupt::heeding;
use crate::ops::arrays::blocks::{in_memory_order, merge_axes};
use crate::ops::arrays::indexing::{rearrange, take};
use crate::ops::arrays::padding::zero;
use crate::ops::prelude::*;
use crate::program::Reduction;
use crate::tensor::{checked_len, listed, reserved};

/// A filter with more taps reads them all in one step, and then sums them.
const MOST_SEPARATE_TAPS: usize = 4;

/// The run of inputs that each output of one axis is a weighted sum of.
struct Filter {
    /// Where each run starts. A position outside the input reads its edge.
    starts: Vec<i64>,
    taps: usize,
    /// `[outputs, taps]`.
    weights: Vec<f64>,
}

impl Filter {
    fn new(node: &Node, is_cubic: bool, axis: ResizeAxis, sources: &[f64]) -> Result<Self> {
        let a = node.attr_or("cubic_coeff_a", -0.75)?;
        let exclude_outside = node.attr_or("exclude_outside", false)?;
        let kernel = |d: f64| match d {
            _ if !is_cubic => (1.0 - d).max(0.0),
            ..=1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            ..2.0 => a * (d - 1.0) * (d - 2.0) * (d - 2.0),
            _ => 0.0,
        };
        let squeeze = if node.attr_or("antialias", false)? { axis.scale().min(1.0) } else { 1.0 };
        let reach = (if is_cubic { 2.0 } else { 1.0 } / squeeze).ceil() as usize;
        let outputs = sources.len();
        let taps = 2 * reach;
        let weights = reserved(checked_len(&[outputs, taps])?);
        let mut filter = Self { starts: reserved(outputs), taps, weights };
        for &source in heeding(sources.iter()) {
            let start = source.floor() as i64 + 1 - reach as i64;
            let weights = (start..start + taps as i64).map(|at| {
                let counts = !exclude_outside || (0..axis.input as i64).contains(&at);
                if counts { kernel((at as f64 - source).abs() * squeeze) } else { 0.0 }
            });
            let total: f64 = weights.clone().sum();
            filter.weights.extend(weights.map(|weight| if total == 0.0 { 0.0 } else { weight / total }));
            filter.starts.push(start);
        }
        Ok(filter)
    }

    /// If the start moves on by one after every `period` outputs, as in upsampling by a whole factor: that
    /// period, and how many outputs the first start lacks.
    fn rhythm(&self) -> Option<(usize, usize)> {
        let mut runs = self.starts.chunk_by(|a, b| a == b).map(<[i64]>::len);
        let first = runs.next()?;
        let period = runs.next()?;
        let lacking = period.checked_sub(first)?;
        let fits = |(at, &start): (usize, &i64)| start == self.starts[0] + ((at + lacking) / period) as i64;
        (period > 1 && self.starts.iter().enumerate().all(fits)).then_some((period, lacking))
    }

    /// Unless it `is_last`, the result may be a part of a larger tensor.
    fn apply(&self, b: &mut Builder, x: &Value, axis: usize, is_last: bool) -> Result<Value> {
        if self.taps > MOST_SEPARATE_TAPS {
            return self.apply_by_sum(b, x, axis);
        }
        match self.rhythm() {
            Some(rhythm) => self.apply_by_views(b, x, axis, rhythm, is_last),
            None => self.apply_tap_by_tap(b, x, axis),
        }
    }

    /// `[outputs, taps]`.
    fn weight_matrix(&self, dtype: DType) -> Result<Value> {
        Value::constant(dtype, &[self.starts.len(), self.taps], self.weights.iter().copied())
    }

    /// Gathers all taps along a new axis, and sums over that.
    fn apply_by_sum(&self, b: &mut Builder, x: &Value, axis: usize) -> Result<Value> {
        let weights = self.weight_matrix(x.dtype())?;
        let positions = self.starts.iter().flat_map(|&start| start..start + self.taps as i64);
        let positions = positions.map(|at| inside(at, x.shape()[axis]));
        let runs = take(b, x, axis, &Value::constant(DType::I32, weights.shape(), positions)?)?;
        let terms = b.map([&runs, &weights.aligned(axis, x.rank() + 1)], |[x, weight]| x * weight)?;
        Ok(b.reduce(Reduction::Sum, &terms, &[axis + 1])?.select(axis + 1, 0))
    }

    fn apply_tap_by_tap(&self, b: &mut Builder, x: &Value, axis: usize) -> Result<Value> {
        let weights = self.weight_matrix(x.dtype())?;
        weighted_sum(b, self.taps, |b, tap| {
            let positions = self.starts.iter().map(|&start| inside(start + tap as i64, x.shape()[axis]));
            let values = rearrange(b, x, &[(axis, listed(self.starts.len(), positions))])?;
            Ok((values, weights.select(1, tap).aligned(axis, x.rank())))
        })
    }

    /// Once the edges are repeated, each tap is a view, and the large result is written by one map.
    fn apply_by_views(
        &self,
        b: &mut Builder,
        x: &Value,
        axis: usize,
        (period, lacking): (usize, usize),
        is_last: bool,
    ) -> Result<Value> {
        let outputs = self.starts.len();
        let rank = x.rank();
        let first = self.starts[0];
        let runs = (lacking + outputs).div_ceil(period);
        let len = runs + self.taps - 1;
        let positions = listed(len, (first..first + len as i64).map(|at| inside(at, x.shape()[axis])));
        let padded = rearrange(b, x, &[(axis, positions)])?;
        let spare = runs * period - lacking - outputs;
        let shifted = std::iter::repeat_n(0.0, lacking * self.taps)
            .chain(self.weights.iter().copied())
            .chain(std::iter::repeat_n(0.0, spare * self.taps));
        let weights = Value::constant(x.dtype(), &[runs, period, self.taps], shifted)?;
        let part = |b: &mut Builder, runs: Range<usize>, phases: Range<usize>| {
            let weights = weights.slice(0, runs.start, runs.len(), 1).slice(1, phases.start, phases.len(), 1);
            weighted_sum(b, self.taps, |_, tap| {
                Ok((
                    padded.slice(axis, runs.start + tap, runs.len(), 1).unsqueeze(axis + 1),
                    weights.select(2, tap).aligned(axis, rank + 1),
                ))
            })
        };
        let with_len = |len: usize| [&x.shape()[..axis], &[len], &x.shape()[axis + 1..]].concat();
        if is_last && lacking > 0 && lacking + spare == period {
            // Each period of the result is the end of one run and the start of the next.
            let parts = [part(b, 0..runs - 1, lacking..period)?, part(b, 1..runs, 0..lacking)?];
            let y = b.concat(&parts, axis + 1)?;
            return b.reshape(&y, &with_len(outputs));
        }
        let y = part(b, 0..runs, 0..period)?;
        Ok(b.reshape(&y, &with_len(runs * period))?.slice(axis, lacking, outputs, 1))
    }
}

/// The position on an axis of `size` that is nearest to `at`.
fn inside(at: i64, size: usize) -> usize {
    at.clamp(0, size as i64 - 1) as usize
}

/// `tap` gives the values and the weights of each of the terms.
fn weighted_sum(
    b: &mut Builder,
    taps: usize,
    tap: impl Fn(&mut Builder, usize) -> Result<(Value, Value)>,
) -> Result<Value> {
    let (x, weight) = tap(b, 0)?;
    let first = b.map([&x, &weight], |[x, weight]| x * weight)?;
    (1..taps).try_fold(first, |sum, index| {
        let (x, weight) = tap(b, index)?;
        b.map([&sum, &x, &weight], |[sum, x, weight]| sum + x * weight)
    })
}

/// Integers are interpolated as floats, then rounded and held in their range.
fn interpolate(b: &mut Builder, x: &Value, mut filters: Vec<(usize, Filter)>) -> Result<Value> {
    let dtype = x.dtype();
    ensure!(dtype.is_float() || dtype.is_integer(), Model, "it cannot interpolate {dtype}");
    let is_short = dtype.bits() <= 16 || dtype == DType::F32;
    let real = b.cast(x, if is_short { DType::F32 } else { DType::F64 })?;
    // Axes that shrink go first, and then inner ones, which cost the most, while the tensor is still small.
    filters.sort_by_key(|(axis, filter)| (filter.starts.len() >= x.shape()[*axis], x.rank() - axis));
    let mut y = real;
    for (index, (axis, filter)) in filters.iter().enumerate() {
        y = filter.apply(b, &y, *axis, index + 1 == filters.len())?;
    }
    if dtype.is_float() {
        return b.cast_unrounded(&y, dtype);
    }
    let (least, greatest) = dtype.extremes();
    b.map([&y], |[y]| y.round().clamp(least, greatest).cast(dtype))
}

fn nearest_positions(node: &Node, axis: ResizeAxis, sources: &[f64]) -> Result<Vec<usize>> {
    let default = match node.opset() {
        ..11 if axis.output < axis.input => "ceil",
        ..11 => "floor",
        _ => "round_prefer_floor",
    };
    let round: fn(f64) -> f64 = match node.attr_or("nearest_mode", default)? {
        "round_prefer_floor" => |at| (at - 0.5).ceil(),
        "round_prefer_ceil" => |at| (at + 0.5).floor(),
        "floor" => f64::floor,
        "ceil" => f64::ceil,
        other => bail!(Model, "`{other}` is not a known way to round"),
    };
    Ok(listed(axis.output, sources.iter().map(|&source| (round(source) as usize).min(axis.input - 1))))
}

/// An axis whose elements all repeat equally often is broadcast, and needs no table.
fn nearest(b: &mut Builder, x: &Value, mut tables: Vec<(usize, Vec<usize>)>) -> Result<Value> {
    let mut repeats = vec![1; x.rank()];
    tables.retain(|(axis, positions)| {
        let factor = positions.len() / x.shape()[*axis];
        let is_regular = positions.len() == factor * x.shape()[*axis]
            && positions.iter().enumerate().all(|(at, &position)| position == at / factor);
        repeats[*axis] = if is_regular { factor } else { 1 };
        !is_regular
    });
    let picked = rearrange(b, x, &tables)?;
    let repeated = (0..x.rank())
        .fold(picked.layout().clone(), |layout, axis| layout.insert_axis(2 * axis + 1, repeats[axis], 0));
    merge_axes(b, &picked.with_layout(repeated), &vec![2; x.rank()], &(0..x.rank()).collect::<Vec<_>>())
}

/// `x` with each of its axes resized as `axes` says.
fn resample(node: &Node, b: &mut Builder, x: &Value, axes: &[ResizeAxis]) -> Result<Value> {
    let mode = node.attr_or("mode", "nearest")?;
    let transformation = transformation(node)?;
    let mut tables = Vec::new();
    let mut filters = Vec::new();
    let mut outside = Vec::new();
    for (index, &axis) in axes.iter().enumerate() {
        let mut sources = axis.sources(transformation)?;
        if axis.input == axis.output && sources.iter().enumerate().all(|(at, &source)| source == at as f64) {
            continue;
        }
        let is_outside = |source: &f64| !(0.0..=(axis.input - 1) as f64).contains(source);
        if transformation == "tf_crop_and_resize" && sources.iter().any(is_outside) {
            let mask = Value::constant(DType::Bool, &[axis.output], sources.iter().map(is_outside))?;
            outside.push(mask.aligned(index, x.rank()));
            sources.iter_mut().filter(|source| is_outside(source)).for_each(|source| *source = 0.0);
        }
        match mode {
            "nearest" => tables.push((index, nearest_positions(node, axis, &sources)?)),
            "linear" | "bilinear" | "cubic" => {
                filters.push((index, Filter::new(node, mode == "cubic", axis, &sources)?))
            }
            other => bail!(Model, "`{other}` is not a known mode"),
        }
    }
    let y = if filters.is_empty() { nearest(b, x, tables)? } else { interpolate(b, x, filters)? };
    let fill = node.attr_or("extrapolation_value", 0.0)?;
    outside.iter().try_fold(y, |y, mask| b.map([mask, &y], |[mask, y]| mask.select(y.literal(fill), y)))
}

fn resize(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let axes = ResizeAxis::all(node, b, x)?;
    let shape: Vec<usize> = axes.iter().map(|axis| axis.output).collect();
    if shape.contains(&0) {
        return zero(x.dtype())?.broadcast_to(&shape);
    }
    ensure!(!x.is_empty(), Model, "it cannot resize {} to {}", show(x.shape()), show(&shape));
    // A mask's scores are blown up from a few classes, which as the innermost axis would fill no vectors.
    let has_odd_channels = x.rank() > 2 && !x.shape()[1].is_multiple_of(8);
    let is_blown_up = shape.iter().product::<usize>() >= 16 * x.len();
    let x = &if has_odd_channels && is_blown_up { b.dense(x)? } else { x.clone() };
    in_memory_order(x, |order| {
        resample(node, b, &x.permute(order), &order.iter().map(|&axis| axes[axis]).collect::<Vec<_>>())
    })
}

pub const OPERATORS: &[Operator] = &[one("Resize", 10, resize), one("Upsample", 1, resize)];
