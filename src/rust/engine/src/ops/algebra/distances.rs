//! CDist: the distance between each row of one matrix and each row of another.

use crate::ops::prelude::*;
use crate::ops::unrolling::check_unrolled;
use crate::program::Reduction;

/// The differences that are held at once.
const MOST_DIFFERENCES: usize = 1 << 22;

/// It sums the squares of differences. A matrix product would lose the digits of the nearest neighbours.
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
    let together = (MOST_DIFFERENCES / points.len()).max(1);
    check_unrolled(rows.div_ceil(together), "blocks of rows")?;
    let mut parts = Vec::new();
    for start in (0..rows).step_by(together) {
        let block = x.slice(0, start, together.min(rows - start), 1).unsqueeze(1);
        let squares = b.map([&block, points], |[x, point]| (x - point) * (x - point))?;
        let sums = b.reduce(Reduction::Sum, &squares, &[2])?.select(2, 0);
        parts.push(if takes_root { b.map([&sums], |[sum]| sum.sqrt())? } else { sums });
    }
    b.concat(&parts, 0)
}

pub const OPERATORS: &[Operator] = &[one("CDist", 1, distances).domain("com.microsoft")];
