//! Fourier transforms, as matrix products. Signals are `[.., samples, parts]`, with one part if they are real
//! and two if they are complex.

use std::f64::consts::FRAC_PI_2;

use crate::ops::arrays::shape::require_shape;
use crate::ops::prelude::*;
use crate::ops::scalars::{read_number, read_size};
use crate::tensor::checked_len;

/// The longest transform that is one product, whose table grows with the square of the length.
const LONGEST_DIRECT: usize = 128;

/// The `n` complex roots of 1, in the direction of a forward or an inverse transform.
#[derive(Clone, Copy)]
struct Roots {
    n: usize,
    inverse: bool,
}

impl Roots {
    /// The real and imaginary parts of a power of the first root, exact at each quarter turn.
    fn power(self, exponent: usize) -> [f64; 2] {
        let quarters = exponent % self.n * 4;
        let (sin, cos) = ((quarters % self.n) as f64 / self.n as f64 * FRAC_PI_2).sin_cos();
        let [re, im] = [[cos, sin], [-sin, cos], [-cos, -sin], [sin, -cos]][quarters / self.n];
        [re, if self.inverse { im } else { -im }]
    }
}

fn samples_axis(x: &Value) -> usize {
    x.rank() - 2
}

/// The shape of `x` with other sizes in place of its last two.
fn ending(x: &Value, sizes: &[usize]) -> Vec<usize> {
    [&x.shape()[..samples_axis(x)], sizes].concat()
}

/// With zeros after it, up to `len` along `axis`.
fn padded(b: &mut Builder, x: &Value, axis: usize, len: usize) -> Result<Value> {
    let mut missing = x.shape().to_vec();
    missing[axis] = len - missing[axis];
    if missing[axis] == 0 {
        Ok(x.clone())
    } else {
        b.concat(&[x.clone(), Value::filled(x.dtype(), &missing, 0)?], axis)
    }
}

/// The product of a signal and complex factors.
fn multiply(b: &mut Builder, x: &Value, factors: &Value) -> Result<Value> {
    let x = padded(b, x, x.rank() - 1, 2)?;
    let [re, im] = [0, 1].map(|part| factors.slice(factors.rank() - 1, part, 1, 1));
    let signs = Value::constant(x.dtype(), &[2], [-1, 1])?;
    b.map([&x, &x.reverse(x.rank() - 1), &re, &im, &signs], |[x, other, re, im, sign]| {
        x * re + other * im * sign
    })
}

/// The first `bins` sums of a transform, unscaled. `x` has `roots.n` samples or fewer.
fn transform(b: &mut Builder, x: &Value, roots: Roots, bins: usize) -> Result<Value> {
    checked_len(&ending(x, &[roots.n, 2]))?;
    if x.is_empty() {
        return Value::filled(x.dtype(), &ending(x, &[bins, 2]), 0);
    }
    if roots.n <= LONGEST_DIRECT {
        return direct(b, x, roots, bins);
    }
    let spectrum = match (2..=roots.n.isqrt()).rfind(|&factor| roots.n.is_multiple_of(factor)) {
        Some(factor) => factored(b, x, roots, factor)?,
        None => by_convolution(b, x, roots)?,
    };
    Ok(spectrum.slice(samples_axis(x), 0, bins, 1))
}

fn direct(b: &mut Builder, x: &Value, roots: Roots, bins: usize) -> Result<Value> {
    let samples = x.shape()[x.rank() - 2];
    let parts = x.shape()[x.rank() - 1];
    let powers: Vec<[f64; 2]> = (0..roots.n).map(|exponent| roots.power(exponent)).collect();
    let entry = |at: usize| {
        let row = at / bins;
        let bin = at % bins;
        let [re, im] = powers[row / parts * bin % roots.n];
        if row.is_multiple_of(parts) { [re, im] } else { [-im, re] }
    };
    let entries = (0..samples * parts * bins).flat_map(entry);
    let basis = Value::constant(x.dtype(), &[samples * parts, bins * 2], entries)?;
    let rows = b.reshape(x, &[x.len() / (samples * parts), samples * parts])?;
    let spectrum = b.matmul(&rows, &basis)?;
    b.reshape(&spectrum, &ending(x, &[bins, 2]))
}

/// Cooley and Tukey's method: the samples form a grid, which is transformed down and then across.
fn factored(b: &mut Builder, x: &Value, roots: Roots, rows: usize) -> Result<Value> {
    let axis = samples_axis(x);
    let columns = roots.n / rows;
    let flip = |grid: Value| grid.move_axis(axis, axis + 1);
    let whole = padded(b, x, axis, roots.n)?;
    let grid = flip(b.reshape(&whole, &ending(x, &[rows, columns, x.shape()[axis + 1]]))?);
    let grid = transform(b, &grid, Roots { n: rows, ..roots }, rows)?;
    let twiddles = (0..roots.n).flat_map(|at| roots.power(at / rows * (at % rows)));
    let grid = flip(multiply(b, &grid, &Value::constant(x.dtype(), &[columns, rows, 2], twiddles)?)?);
    let grid = flip(transform(b, &grid, Roots { n: columns, ..roots }, columns)?);
    b.reshape(&grid, &ending(x, &[roots.n, 2]))
}

/// Bluestein's method, for a prime length: a convolution with a chirp, done by transforms of a power of two.
fn by_convolution(b: &mut Builder, x: &Value, roots: Roots) -> Result<Value> {
    let axis = samples_axis(x);
    let n = roots.n;
    let len = (2 * roots.n).next_power_of_two();
    let chirp_at = |sample: usize| Roots { n: 2 * n, ..roots }.power(sample * sample);
    let chirp = Value::constant(x.dtype(), &[n, 2], (0..n).flat_map(chirp_at))?;
    let tap = |at: usize| {
        let [re, im] = chirp_at(at.min(len - at));
        [re / len as f64, -im / len as f64]
    };
    let filter = Value::constant(x.dtype(), &[len, 2], (0..len).flat_map(tap))?;

    let [forward, backward] = [false, true].map(|inverse| Roots { n: len, inverse });
    let filter = transform(b, &filter, forward, len)?;
    let y = multiply(b, x, &chirp.slice(0, 0, x.shape()[axis], 1))?;
    let y = transform(b, &y, forward, len)?;
    let y = multiply(b, &y, &filter)?;
    let y = transform(b, &y, backward, n)?;
    multiply(b, &y, &chirp)
}

/// In the type that the arithmetic is done in.
fn signal(b: &mut Builder, x: &Value) -> Result<Value> {
    let is_signal = x.dtype().is_float() && x.rank() > 1 && matches!(x.shape().last(), Some(1 | 2));
    ensure!(
        is_signal,
        Model,
        "it needs floats whose last axis has size 1 or 2, but has shape {}",
        show(x.shape())
    );
    b.cast(x, x.dtype().compute_type().dtype())
}

fn dft(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = signal(b, node.input(0)?)?;
    let axis = match node.optional(2)? {
        Some(axis) => read_number(b, axis, "axis")?.to_i64(),
        None => node.attr_or("axis", if node.opset() < 20 { 1 } else { -2 })?,
    };
    let axis = x.axis(axis)?;
    let last = samples_axis(&x);
    ensure!(axis <= last, Model, "its last axis holds the parts of numbers, and cannot be transformed");
    let inverse = node.attr_or("inverse", false)?;
    let onesided = node.attr_or("onesided", false)?;
    let samples = x.shape()[axis];
    let to_real = inverse && onesided;
    let implied = if to_real { 2 * samples.saturating_sub(1) } else { samples };
    let n = node.optional(1)?.map_or(Ok(implied), |n| read_size(b, n, "length"))?;
    ensure!(n > 0, Model, "its length is 0");

    let half = n / 2 + 1;
    let roots = Roots { n, inverse };
    let x = x.move_axis(axis, last).slice(last, 0, samples.min(if to_real { half } else { n }), 1);
    let y = if to_real {
        // Each bin also stands for its mirror image, unless it is its own.
        let weights = (0..x.shape()[last]).map(|bin| if 2 * bin % n == 0 { 1 } else { 2 });
        let weights = Value::constant(x.dtype(), &[x.shape()[last], 1], weights)?;
        let x = b.map([&x, &weights], |[x, weight]| x * weight)?;
        transform(b, &x, roots, n)?.slice(last + 1, 0, 1, 1)
    } else {
        transform(b, &x, roots, if onesided { half } else { n })?
    };
    let y = if inverse { b.map([&y], |[y]| y / n)? } else { y };
    Ok(b.cast_unrounded(&y, node.input(0)?.dtype())?.move_axis(last, axis))
}

fn stft(node: &Node, b: &mut Builder) -> Result<Value> {
    let input = node.input(0)?;
    let window = node.optional(2)?;
    let x = signal(b, &if input.rank() == 2 { input.unsqueeze(2) } else { input.clone() })?;
    let axis = samples_axis(&x);
    let step = read_size(b, node.input(1)?, "step")?;
    let samples = x.shape()[axis];
    let implied = window.map_or(samples, Value::len);
    let n = node.optional(3)?.map_or(Ok(implied), |n| read_size(b, n, "frame length"))?;
    let fits = step > 0 && (1..=samples).contains(&n);
    ensure!(fits, Model, "it cannot cut frames of {n}, {step} apart, from {samples} samples");

    let starts = x.layout().slice(axis, 0, (samples - n) / step + 1, step as isize);
    let mut frames = x.with_layout(starts.insert_axis(axis + 1, n, x.layout().strides[axis]));
    if let Some(window) = window {
        require_shape("its window", window, &[n])?;
        frames = b.map([&frames, &window.unsqueeze(1)], |[x, weight]| x * weight)?;
    }
    let bins = if node.attr_or("onesided", true)? { n / 2 + 1 } else { n };
    let y = transform(b, &frames, Roots { n, inverse: false }, bins)?;
    b.cast_unrounded(&y, input.dtype())
}

pub const OPERATORS: &[Operator] = &[one("DFT", 17, dft), one("STFT", 17, stft)];
