//! Rotary position embeddings, which turn pairs of features by an angle that depends on the token.

use super::attend::{four_axes, join_heads, split_heads};
use crate::ops::algebra::linear::scale;
use crate::ops::arrays::indexing::take;
use crate::ops::prelude::*;

/// The rows of `table` that `ids` choose, along a new last axis.
pub fn table_rows(b: &mut Builder, table: &Value, ids: &Value) -> Result<Value> {
    ensure!(table.rank() == 2, Model, "its table has shape {}, not a matrix's", show(table.shape()));
    take(b, table, 0, ids)
}

/// Turns the first features of `x`, `[batch, heads, tokens, size]`. The cosines and sines are
/// `[batch, tokens, pairs]`. A pair is two neighbours if `interleaved`, and else one from each half.
pub fn rotate(b: &mut Builder, x: &Value, [cos, sin]: &[Value; 2], interleaved: bool) -> Result<Value> {
    let [batch, heads, tokens, size] = four_axes(x)?;
    let pairs = cos.shape().last().copied().unwrap_or(0);
    ensure!(2 * pairs <= size, Model, "it cannot turn {pairs} pairs in a head of {size}");
    let (side, inner) = if interleaved { (4, [pairs, 2]) } else { (3, [2, pairs]) };
    let paired = b.reshape(&x.slice(3, 0, 2 * pairs, 1), &[batch, heads, tokens, inner[0], inner[1]])?;
    let spread =
        |table: &Value| table.broadcast_to(&[batch, tokens, pairs]).map(|t| t.unsqueeze(1).unsqueeze(side));
    let signs = Value::constant(x.dtype(), &[2], [-1, 1])?.aligned(side, 5);
    let inputs = [&paired, &paired.reverse(side), &spread(cos)?, &spread(sin)?, &signs];
    let turned = b.map(inputs, |[x, partner, cos, sin, sign]| x * cos + partner * sin * sign)?;
    let turned = b.reshape(&turned, &[batch, heads, tokens, 2 * pairs])?;
    if 2 * pairs == size {
        Ok(turned)
    } else {
        b.concat(&[turned, x.slice(3, 2 * pairs, size - 2 * pairs, 1)], 3)
    }
}

/// Input 0, turned by the tables that are input `tables` and the next.
fn embed(
    node: &Node,
    b: &mut Builder,
    heads: usize,
    tables: usize,
    positions: Option<&Value>,
) -> Result<Value> {
    let input = node.input(0)?;
    let x = if input.rank() == 3 { split_heads(b, input, heads)? } else { input.clone() };
    let width = match node.attr_or("rotary_embedding_dim", 0)? {
        0 => four_axes(&x)?[3],
        width => width,
    };
    let mut angles = |index| {
        let table = node.input_from_rank(index, 2)?;
        let fits = 2 * table.shape()[table.rank() - 1] == width;
        ensure!(fits, Model, "a table of shape {} cannot turn {width} features", show(table.shape()));
        positions.map_or(Ok(table.clone()), |positions| table_rows(b, table, positions))
    };
    let angles = [angles(tables)?, angles(tables + 1)?];
    let y = rotate(b, &x, &angles, node.attr_or("interleaved", false)?)?;
    if input.rank() == 3 { join_heads(b, &y) } else { Ok(y) }
}

fn rotary_embedding(node: &Node, b: &mut Builder) -> Result<Value> {
    embed(node, b, node.attr_or("num_heads", 0)?, 1, node.optional(3)?)
}

/// One position is that of the first token, and the tables give the head size where no attribute does.
fn microsoft_rotary_embedding(node: &Node, b: &mut Builder) -> Result<Value> {
    ensure!(!node.attr_or("is_packed_batching", false)?, Unsupported, "packed batches are not supported");
    ensure!(node.attr_or("scale", 1.0)? == 1.0, Unsupported, "a `scale` other than 1 is not supported");
    let x = node.input_from_rank(0, 3)?;
    let mut positions = node.input(1)?.clone();
    if positions.rank() < 2 && positions.len() == 1 {
        let steps = Value::iota(DType::I32, x.shape()[x.rank() - 2])?;
        positions = b.map([&positions, &steps], |[first, step]| first.cast(DType::I32) + step)?;
    }
    let heads = match node.attr_or("num_heads", 0)? {
        0 => x.shape()[2] / (2 * node.input_from_rank(2, 2)?.shape()[1]).max(1),
        heads => heads,
    };
    embed(node, b, heads, 2, Some(&positions))
}

/// For each pair of features, which of a token's three positions turns it: its time, its row or its column.
fn position_of_pairs(node: &Node, pairs: usize) -> Result<Value> {
    let sections: Vec<usize> = node.attr("mrope_section")?;
    let fits = sections.len() == 3 && sections.iter().sum::<usize>() == pairs;
    ensure!(fits, Model, "sections of {sections:?} do not make {pairs} pairs");
    let is_interleaved = node.attr_or("mrope_layout", false)?;
    let position = |pair: usize| match is_interleaved {
        true if pair < 3 * sections[pair % 3] => pair % 3,
        true => 0,
        false => usize::from(pair >= sections[0]) + usize::from(pair >= sections[0] + sections[1]),
    };
    Value::constant(DType::I32, &[pairs], (0..pairs).map(position))
}

fn multimodal_rotary_embedding(node: &Node, b: &mut Builder) -> Result<Value> {
    ensure!(!node.attr_or("is_packed_batching", false)?, Unsupported, "packed batches are not supported");
    let input = node.input_from_rank(0, 3)?;
    let (_, [_, pairs]) = node.input_of_rank(2)?;
    let heads = match node.attr_or("num_heads", 0)? {
        0 => input.shape()[2] / (2 * pairs).max(1),
        heads => heads,
    };
    let x = if input.rank() == 3 { split_heads(b, input, heads)? } else { input.clone() };
    let width =
        node.attr_opt("rotary_embedding_dim")?.filter(|&width| width > 0).unwrap_or(four_axes(&x)?[3]);
    ensure!(2 * pairs == width, Model, "a table of {pairs} pairs cannot turn {width} features");
    let positions = node.input_of_rank::<3>(1)?.0.move_axis(0, 2);
    let positions = take(b, &positions, 2, &position_of_pairs(node, pairs)?)?;
    let factor = node.attr_or("scale", 1.0)?;
    let mut angles = |index| {
        let found =
            b.gather(&node.input_of_rank::<2>(index)?.0.move_axis(1, 0), std::slice::from_ref(&positions))?;
        scale(b, &found, factor)
    };
    let angles = [angles(2)?, angles(3)?];
    let y = rotate(b, &x, &angles, node.attr_or("interleaved", false)?)?;
    if input.rank() == 3 { join_heads(b, &y) } else { Ok(y) }
}

pub const OPERATORS: &[Operator] = &[
    one("MRotaryEmbedding", 1, multimodal_rotary_embedding).domain("com.microsoft"),
    one("RotaryEmbedding", 23, rotary_embedding),
    one("RotaryEmbedding", 1, microsoft_rotary_embedding).domain("com.microsoft"),
];
