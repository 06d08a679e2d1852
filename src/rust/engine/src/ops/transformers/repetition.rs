//! NGramRepeatBlock: bars the tokens that would repeat a run of those so far.

use crate::ops::arrays::shape::require_shape;
use crate::ops::prelude::*;
use crate::program::{Binary, Reduction};
use crate::tensor::{Layout, checked_len};

fn block_repeats(node: &Node, b: &mut Builder) -> Result<Value> {
    let (ids, [batch, tokens]) = node.input_of_rank(0)?;
    let (scores, [_, vocabulary]) = node.input_of_rank(1)?;
    require_shape("input 1", node.floats(1)?, &[batch, vocabulary])?;
    let size: usize = node.attr("ngram_size")?;
    ensure!(size > 0, Model, "its `ngram_size` is 0");
    if tokens < size {
        return Ok(scores.clone());
    }
    // Each earlier run is compared, but for its last token, with the tokens that came last.
    let runs = tokens - size + 1;
    checked_len(&[batch, runs, size])?;
    let starts = ids.layout().slice(1, 0, runs, 1).insert_axis(2, size - 1, ids.layout().strides[1]);
    let latest = ids.slice(1, runs, size - 1, 1).unsqueeze(1);
    let differs =
        b.map([&ids.with_layout(starts), &latest], |[own, latest]| (!own.equals(latest)).cast(DType::I32))?;
    let differences = b.reduce(Reduction::Sum, &differs, &[2])?.select(2, 0);
    let bounds = b.map([&differences], |[count]| {
        let infinity = count.cast(DType::F32).literal(f64::INFINITY);
        count.equals(0).select(-infinity, infinity).cast(scores.dtype())
    })?;
    let target = |whole: &Layout| whole.insert_axis(1, runs, 0);
    b.scatter(scores, target, &[ids.slice(1, size - 1, runs, 1)], &bounds, Some(Binary::Min))
}

pub const OPERATORS: &[Operator] = &[one("NGramRepeatBlock", 1, block_repeats).domain("com.microsoft")];
