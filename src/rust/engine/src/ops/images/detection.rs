//! Pooling over a detector's regions of interest.

use super::sampling::{Kernel, Outside, Tap, blend, pixels};
use crate::interrupt;
use crate::ops::arrays::indexing::look_up;
use crate::ops::prelude::*;
use crate::ops::unrolling::check_unrolled;
use crate::program::{Reduction, Unary};
use crate::tensor::checked_len;

/// Regions are pooled in lots that sample at most this many elements, which bounds the memory that they take.
const LARGEST_LOT: usize = 1 << 24;
const MOST_SAMPLES: usize = 1 << 12;

/// Regions are pooled as `[regions, rows, samples, columns, samples, channels]`.
const RANK: usize = 6;
const BIN_AXES: [usize; 2] = [1, 3];
const SAMPLE_AXES: [usize; 2] = [2, 4];

/// The node's image in the shape for pooling, and its regions, which have `width` numbers each.
fn image_and_regions(node: &Node, b: &mut Builder, width: usize) -> Result<(Value, Value)> {
    let x = node.input(0)?;
    let regions = node.input(1)?;
    ensure!(x.rank() == 4, Model, "its input has rank {}, not 4", x.rank());
    let fits = regions.rank() == 2 && regions.shape()[1] == width;
    ensure!(fits, Model, "its regions have shape {}, not n x {width}", show(regions.shape()));
    Ok((pixels(b, x)?.unsqueeze(2).unsqueeze(4), b.cast(regions, x.dtype().compute_type().dtype())?))
}

/// The greatest of some counts, and at least 1. It fixes how many samples each bin has room for.
fn most_samples(b: &mut Builder, counts: &Value) -> Result<usize> {
    let most = b.reduce(Reduction::Max, counts, &(0..counts.rank()).collect::<Vec<_>>())?;
    let most = b.read(&most)?.get(0).to_f64() as usize;
    ensure!(most <= MOST_SAMPLES, Limit, "a region needs {most} samples along one bin");
    Ok(most.max(1))
}

/// Joins what `pool` gives for each lot of regions, as `[regions, channels, rows, columns]`. It is handed a
/// function that takes the lot's part of a value. `samples` is the shape that all regions together sample.
fn in_lots(
    b: &mut Builder,
    dtype: DType,
    samples: [usize; RANK],
    pool: impl Fn(&mut Builder, &dyn Fn(&Value) -> Value) -> Result<Value>,
) -> Result<Value> {
    let [regions, rows, _, columns, _, channels] = samples;
    if samples.contains(&0) {
        return Value::filled(dtype, &[regions, channels, rows, columns], 0);
    }
    checked_len(&[regions, channels, rows, columns])?;
    let lot = (LARGEST_LOT / checked_len(&samples[1..])?).max(1);
    check_unrolled(regions.div_ceil(lot), "lots of regions")?;
    let pooled = |start: usize| {
        interrupt::check()?;
        pool(b, &|value| value.slice(0, start, lot.min(regions - start), 1))
    };
    let parts = (0..regions).step_by(lot).map(pooled).collect::<Result<Vec<_>>>()?;
    Ok(b.concat(&parts, 0)?.permute(&[0, 5, 1, 3]))
}

/// RoiAlign's attributes.
struct Alignment {
    /// Down and across.
    bins: [usize; 2],
    scale: f64,
    /// Samples along a bin, or 0 for one in each pixel.
    ratio: usize,
    shift: f64,
    least_size: f64,
    /// A maximum's sample is the greatest of its four weighted neighbours, not their sum.
    reduction: Reduction,
}

impl Alignment {
    fn of(node: &Node) -> Result<Self> {
        let bins = [node.attr_or("output_height", 1usize)?, node.attr_or("output_width", 1)?];
        let scale = node.attr_or("spatial_scale", 1.0)?;
        let ratio = node.attr_or("sampling_ratio", 0usize)?;
        let default = if node.opset() < 16 { "output_half_pixel" } else { "half_pixel" };
        let (shift, least_size) = match node.attr_or("coordinate_transformation_mode", default)? {
            "half_pixel" => (0.5, f64::NEG_INFINITY),
            "output_half_pixel" => (0.0, 1.0),
            other => bail!(Model, "`{other}` is not a known coordinate transformation"),
        };
        let reduction = match node.attr_or("mode", "avg")? {
            "avg" => Reduction::Sum,
            "max" => Reduction::Max,
            other => bail!(Model, "`{other}` is not a known mode"),
        };
        Ok(Self { bins, scale, ratio, shift, least_size, reduction })
    }

    /// The samples that a bin has room for down (side 0) or across (side 1) an image of `size`, and their taps.
    fn taps(&self, b: &mut Builder, regions: &Value, side: usize, size: usize) -> Result<(usize, Vec<Tap>)> {
        let Self { scale, shift, least_size, .. } = *self;
        let real = regions.dtype();
        let bins = self.bins[side];
        let mut edge =
            |column| b.map([&regions.select(1, column).aligned(0, RANK)], |[at]| at * scale - shift);
        let (start, end) = (edge(1 - side)?, edge(3 - side)?);
        let bin_size = b.map([&start, &end], |[start, end]| (end - start).max(least_size) / bins.max(1))?;
        let counts = match self.ratio {
            0 => b.map([&bin_size], |[size]| size.unary(Unary::Ceil))?,
            ratio => Value::filled(real, bin_size.shape(), ratio)?,
        };
        let samples = most_samples(b, &counts)?;
        let bin = Value::iota(real, bins)?.aligned(BIN_AXES[side], RANK);
        let sample = Value::iota(real, samples)?.aligned(SAMPLE_AXES[side], RANK);
        // A bin with fewer samples than there is room for repeats its last, which no maximum minds.
        let places =
            b.map([&start, &bin_size, &counts, &bin, &sample], |[start, size, count, bin, sample]| {
                start + bin * size + (sample.min(count - 1.0) + 0.5) * size / count.max(1)
            })?;
        let is_mean = self.reduction == Reduction::Sum;
        let shares = b.map([&places, &counts, &sample], |[at, count, sample]| {
            let one = at.literal(1);
            let share = if is_mean { sample.lt(count).select(one / count, 0) } else { one };
            (at.ge(-1) & at.le(size) & count.gt(0)).select(share, 0)
        })?;
        let places = b.map([&places], |[at]| at.clamp(0, size.saturating_sub(1)))?;
        let mut taps = Kernel::Linear.taps(b, &places, size, Outside::Border)?;
        for tap in &mut taps {
            tap.weight = b.map([&tap.weight, &shares], |[weight, share]| weight * share)?;
        }
        Ok((samples, taps))
    }
}

fn roi_align(node: &Node, b: &mut Builder) -> Result<Value> {
    let (image, regions) = image_and_regions(node, b, 4)?;
    let count = regions.shape()[0];
    let real = regions.dtype();
    let images = b.reshape(node.input(2)?, &[count])?.aligned(0, RANK);
    let alignment = Alignment::of(node)?;
    let Alignment { bins, reduction, .. } = alignment;

    let (down, row_taps) = alignment.taps(b, &regions, 0, image.shape()[BIN_AXES[0]])?;
    let (across, column_taps) = alignment.taps(b, &regions, 1, image.shape()[BIN_AXES[1]])?;
    let samples = [count, bins[0], down, bins[1], across, image.shape()[RANK - 1]];
    let mut axes = vec![(BIN_AXES[0], row_taps), (BIN_AXES[1], column_taps)];
    axes.push((0, vec![Tap { weight: Value::filled(real, images.shape(), 1)?, index: images }]));

    in_lots(b, image.dtype(), samples, |b, part| {
        let part_of = |tap: &Tap| Tap { index: part(&tap.index), weight: part(&tap.weight) };
        let axes: Vec<_> =
            axes.iter().map(|(axis, taps)| (*axis, taps.iter().map(part_of).collect())).collect();
        let found = blend(b, &image, &axes, reduction.combiner())?;
        b.reduce(reduction, &found, &SAMPLE_AXES)
    })
}

/// A region is an image's index and two corners, which are rounded to pixels. An empty bin gives 0.
fn max_roi_pool(node: &Node, b: &mut Builder) -> Result<Value> {
    let (image, regions) = image_and_regions(node, b, 5)?;
    let scale = node.attr_or("spatial_scale", 1.0)?;
    let real = regions.dtype();
    let bins: Vec<usize> = node.attr("pooled_shape")?;
    ensure!(bins.len() == 2 && !bins.contains(&0), Model, "it cannot pool to {}", show(&bins));
    let column = |index| regions.select(1, index).aligned(0, RANK);

    let mut samples = [regions.shape()[0], bins[0], 1, bins[1], 1, image.shape()[RANK - 1]];
    let mut indices = vec![(0, b.cast(&column(0), DType::I32)?)];
    let mut counts = Vec::new();
    for (side, (bin_axis, sample_axis)) in BIN_AXES.into_iter().zip(SAMPLE_AXES).enumerate() {
        let size = image.shape()[bin_axis];
        let bins = bins[side];
        let mut corner = |index| b.map([&column(index)], |[at]| round_away(at * scale));
        let (first, last) = (corner(2 - side)?, corner(4 - side)?);
        let bin = Value::iota(real, bins)?.aligned(bin_axis, RANK);
        let mut edge = |after: usize, round: Unary| {
            b.map([&first, &last, &bin], |[first, last, bin]| {
                let reach = (bin + after) * ((last - first + 1.0).max(1) / bins);
                (first + reach.unary(round)).clamp(0, size).cast(DType::I32)
            })
        };
        let (start, end) = (edge(0, Unary::Floor)?, edge(1, Unary::Ceil)?);
        counts.push(b.map([&start, &end], |[start, end]| end - start)?);
        samples[sample_axis] = most_samples(b, &counts[side])?;
        let sample = Value::iota(DType::I32, samples[sample_axis])?.aligned(sample_axis, RANK);
        let index =
            b.map([&start, &end, &sample], |[start, end, sample]| (start + sample).min(end - 1).max(0))?;
        indices.push((bin_axis, index));
    }
    in_lots(b, image.dtype(), samples, |b, part| {
        let indices: Vec<_> = indices.iter().map(|(axis, index)| (*axis, part(index))).collect();
        let found = look_up(b, &image, &indices)?;
        let max = b.reduce(Reduction::Max, &found, &SAMPLE_AXES)?;
        b.map([&max, &part(&counts[0]), &part(&counts[1])], |[max, rows, columns]| {
            rows.min(columns).gt(0).select(max, 0)
        })
    })
}

/// Halves go away from zero.
fn round_away(x: Term) -> Term {
    let size = (x.abs() + 0.5).floor();
    x.lt(0).select(-size, size)
}

pub const OPERATORS: &[Operator] = &[one("MaxRoiPool", 1, max_roi_pool), one("RoiAlign", 10, roi_align)];
