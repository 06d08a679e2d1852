//! onnxruntime's GatedDeltaNet: linear attention over the tokens of all sequences in one list, with its gates built in.

use std::ops::Range;

use super::delta_rule::{Tokens, gates_of_rule};
use crate::ops::algebra::linear::scale;
use crate::ops::arrays::shape::require_shape;
use crate::ops::arrays::slicing::part_sizes;
use crate::ops::elementwise::activation::softplus;
use crate::ops::prelude::*;
use crate::ops::unrolling::check_unrolled;
use crate::program::Reduction;

const STATE: usize = 6;

/// Queries, keys and values as the node has them: `[tokens.., heads, size]`, or side by side in one input.
fn sides(node: &Node, b: &mut Builder) -> Result<[Value; 3]> {
    if node.item(1).is_some() {
        return Ok([node.input_from_rank(0, 3)?, node.input_from_rank(1, 3)?, node.input_from_rank(2, 3)?]
            .map(Value::clone));
    }
    let all = node.input_from_rank(0, 2)?;
    let (_, [_, heads, value_size, key_size]) = node.input_of_rank(STATE)?;
    let last = all.rank() - 1;
    let Some(rest) = all.shape()[last].checked_sub(heads * value_size).filter(|_| key_size > 0) else {
        bail!(Model, "its input of shape {} does not fit its state", show(all.shape()))
    };
    let mut part = |start, len, split: [usize; 2]| {
        b.reshape(&all.slice(last, start, len, 1), &[&all.shape()[..last], &split].concat())
    };
    let keyed = [rest / 2 / key_size, key_size];
    Ok([
        part(0, rest / 2, keyed)?,
        part(rest / 2, rest - rest / 2, keyed)?,
        part(rest, heads * value_size, [heads, value_size])?,
    ])
}

/// `[tokens, heads, 1, size]` in float32. Where `x` has fewer heads, neighbours share one.
fn by_head(b: &mut Builder, x: &Value, tokens: usize, heads: usize) -> Result<Value> {
    let [own, size] = [2, 1].map(|back| x.shape()[x.rank() - back]);
    ensure!(own > 0 && heads.is_multiple_of(own), Model, "{heads} value heads cannot share {own} key heads");
    let x = b.cast(x, DType::F32)?;
    let shared = b.reshape(&x, &[tokens, own, 1, size])?.broadcast_to(&[tokens, own, heads / own, size])?;
    b.reshape(&shared, &[tokens, heads, 1, size])
}

fn unit_length(b: &mut Builder, x: &Value) -> Result<Value> {
    let squares = b.map([x], |[x]| x * x)?;
    let sums = b.reduce(Reduction::Sum, &squares, &[3])?;
    b.map([x, &sums], |[x, sum]| x / (sum + 1e-12).sqrt())
}

/// Input `index` as `[rows, heads, 1 or key size, 1]` in float32.
fn gate(node: &Node, b: &mut Builder, index: usize, rows: usize, [heads, size]: [usize; 2]) -> Result<Value> {
    let x = b.cast(node.floats(index)?, DType::F32)?;
    b.reshape(&x, &[rows, heads, if x.len() == rows * heads { 1 } else { size }, 1])
}

fn decays(node: &Node, b: &mut Builder, tokens: usize, sizes: [usize; 2]) -> Result<Value> {
    let x = gate(node, b, 4, tokens, sizes)?;
    let activation = node.attr_or("gate_activation", "none")?;
    if activation == "none" {
        return b.map([&x], |[x]| x.exp());
    }
    let speeds = gate(node, b, 7, 1, sizes)?;
    let biases = gate(node, b, 8, 1, sizes)?;
    let bound = node.attr_or("gate_lower_bound", -5.0)?;
    let inputs = [&x, &speeds, &biases];
    match activation {
        "softplus" | "qwen" => b.map(inputs, |[x, speed, bias]| (-speed.exp() * softplus(x + bias)).exp()),
        "sigmoid" | "kda" => {
            b.map(inputs, |[x, speed, bias]| ((speed.exp() * (x + bias)).sigmoid() * bound).exp())
        }
        other => bail!(Model, "`{other}` is not a known activation"),
    }
}

fn rates(node: &Node, b: &mut Builder, tokens: usize, heads: usize) -> Result<Value> {
    let x = gate(node, b, 5, tokens, [heads, 1])?;
    match node.attr_or("beta_activation", "none")? {
        "none" => Ok(x),
        "sigmoid" => b.map([&x], |[x]| x.sigmoid()),
        other => bail!(Model, "`{other}` is not a known activation"),
    }
}

/// What all the tokens bring, with no axis for the batch yet.
fn all_tokens(node: &Node, b: &mut Builder, [q, k, v]: &[Value; 3]) -> Result<Tokens> {
    require_shape("its tensor of keys", k, q.shape())?;
    let tokens = v.shape()[..v.rank() - 2].iter().product();
    let heads = v.shape()[v.rank() - 2];
    let key_size = k.shape()[k.rank() - 1];
    let normalizes = node.attr_or("qk_l2_norm", false)?;
    let [queries, keys] = [q, k].map(|x| {
        let x = by_head(b, x, tokens, heads)?;
        if normalizes { unit_length(b, &x) } else { Ok(x) }
    });
    let (is_gated, is_delta) = gates_of_rule(node)?;
    Ok(Tokens {
        queries: queries?,
        keys: keys?,
        values: by_head(b, v, tokens, heads)?,
        decays: is_gated.then(|| decays(node, b, tokens, [heads, key_size])).transpose()?,
        rates: is_delta.then(|| rates(node, b, tokens, heads)).transpose()?,
    })
}

/// Runs of tokens, each with the number of equally long sequences that it holds.
fn runs(node: &Node, b: &mut Builder, values: &Value, tokens: usize) -> Result<Vec<(Range<usize>, usize)>> {
    if node.item(3).is_none() {
        let batch = if values.rank() == 4 { values.shape()[0] } else { node.input_of_rank::<4>(STATE)?.1[0] };
        ensure!(batch > 0, Model, "it has no sequence");
        return Ok(vec![(0..tokens, batch)]);
    }
    let bounds: Vec<usize> = part_sizes(&node.ints(b, 3)?)?;
    let fits = bounds.len() > 1 && bounds[0] == 0 && bounds.last() == Some(&tokens) && bounds.is_sorted();
    ensure!(fits, Input, "its `cu_seqlens` do not rise from 0 to {tokens}");
    check_unrolled(bounds.len(), "sequences")?;
    Ok(bounds.windows(2).map(|pair| (pair[0]..pair[1], 1)).collect())
}

/// One run of `all`, as the recurrence takes it.
fn tokens_of_run(b: &mut Builder, all: &Tokens, run: &Range<usize>, batch: usize) -> Result<Tokens> {
    let mut cut = |x: &Value| -> Result<Value> {
        let shape = [&[batch, run.len() / batch], &x.shape()[1..]].concat();
        Ok(b.reshape(&x.slice(0, run.start, run.len(), 1), &shape)?.move_axis(1, 0))
    };
    Ok(Tokens {
        queries: cut(&all.queries)?,
        keys: cut(&all.keys)?,
        values: cut(&all.values)?,
        decays: all.decays.as_ref().map(&mut cut).transpose()?,
        rates: all.rates.as_ref().map(&mut cut).transpose()?,
    })
}

/// Its state is the transpose of LinearAttention's.
fn gated_delta_net(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    ensure!(
        node.attr_or("state_update_capacity", 0i64)? == 0,
        Unsupported,
        "captured updates are not supported"
    );
    let sides = sides(node, b)?;
    let all = all_tokens(node, b, &sides)?;
    let [tokens, heads, value_size] = [0, 1, 3].map(|axis| all.values.shape()[axis]);
    let key_size = all.keys.shape()[3];
    let runs = runs(node, b, &sides[2], tokens)?;
    let shape = [runs.iter().map(|run| run.1).sum(), heads, value_size, key_size];
    let past = node.optional(STATE)?.cloned().map_or_else(|| Value::filled(DType::F32, &shape, 0), Ok)?;
    require_shape("its state", &past, &shape)?;

    let mut answers = Vec::new();
    let mut states = Vec::new();
    for (index, (run, batch)) in runs.iter().enumerate() {
        let initial = past.slice(0, index, *batch, 1).move_axis(3, 2);
        let outcome = tokens_of_run(b, &all, run, *batch)?.run(b, initial, false)?;
        answers.push(b.reshape(&outcome.answers.move_axis(1, 0), &[run.len(), heads, value_size])?);
        states.push(outcome.state.move_axis(2, 3));
    }
    let y = b.concat(&answers, 0)?;
    let factor = node.attr_opt("scale")?.filter(|&scale| scale != 0.0);
    let y = scale(b, &y, factor.unwrap_or((key_size as f64).sqrt().recip()))?;
    let y = b.reshape(&y, sides[2].shape())?;
    Ok(vec![b.cast_unrounded(&y, sides[0].dtype())?.into(), b.concat(&states, 0)?.into()])
}

pub const OPERATORS: &[Operator] = &[many("GatedDeltaNet", 1, gated_delta_net).domain("com.microsoft")];
