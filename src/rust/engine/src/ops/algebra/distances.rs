//! CDist: the distance between each row of one matrix and each row of another.

use crate::ops::prelude::*;
use crate::ops::unrolling::check_unrolled;
use crate::program::Reduction;
use crate::tensor::checked_len;

/// The differences that are held at once.
const MOST_DIFFERENCES: usize = 1 << 22;

/// `[1, rows, points]`, from differences, since a matrix product would lose the digits of the nearest neighbours.
/// Each block of features starts from the sums so far, so no back end holds two blocks at once.
fn squared_distances(b: &mut Builder, x: &Value, points: &Value) -> Result<Value> {
    let features = x.shape()[1];
    let together = (MOST_DIFFERENCES / checked_len(&[x.shape()[0], points.shape()[0]])?).max(1);
    check_unrolled(features.div_ceil(together), "blocks of features")?;
    let x = x.permute(&[1, 0]).unsqueeze(2);
    let points = b.dense(&points.permute(&[1, 0]))?.unsqueeze(1);
    let mut sums = Value::filled(x.dtype(), &[], 0)?;
    for start in (0..features).step_by(together) {
        let len = together.min(features - start);
        let places = Value::iota(DType::I32, len)?.aligned(0, 3);
        let inputs = [&x.slice(0, start, len, 1), &points.slice(0, start, len, 1), &sums, &places];
        let terms = b.map(inputs, |[x, point, sum, place]| {
            (x - point) * (x - point) + place.equals(0).select(sum, 0)
        })?;
        sums = if len == 1 { terms } else { b.reduce(Reduction::Sum, &terms, &[0])? };
    }
    Ok(sums)
}

fn distances(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, [rows, features]) = node.input_of_rank(0)?;
    let (points, [count, their_features]) = node.input_of_rank(1)?;
    ensure!(features == their_features, Model, "it mixes rows of {features} and {their_features} features");
    let dtype = node.floats(0)?.dtype();
    let takes_root = match node.attr_or("metric", "sqeuclidean")? {
        "euclidean" => true,
        "sqeuclidean" => false,
        other => bail!(Unsupported, "the metric `{other}` is not supported"),
    };
    if x.is_empty() || points.is_empty() {
        return Value::filled(dtype, &[rows, count], 0);
    }
    let sums = squared_distances(b, x, points)?.select(0, 0);
    if takes_root { b.map([&sums], |[sum]| sum.sqrt()) } else { Ok(sums) }
}

pub const OPERATORS: &[Operator] = &[one("CDist", 1, distances).domain("com.microsoft")];
