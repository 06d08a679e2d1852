//! LinearAttention, as ONNX and onnxruntime define it, and the gates that feed it.

use super::delta_rule::{Tokens, gates_of_rule};
use crate::ops::algebra::linear::scale;
use crate::ops::arrays::shape::require_shape;
use crate::ops::elementwise::activation::softplus;
use crate::ops::prelude::*;

/// The sizes of a node's tensors.
struct Heads {
    batch: usize,
    tokens: usize,
    queries: usize,
    keys: usize,
    /// Each has values, gates and a state of its own.
    states: usize,
    key_size: usize,
    value_size: usize,
}

impl Heads {
    fn of(node: &Node) -> Result<Self> {
        let (_, [batch, tokens, query_features]) = node.input_of_rank(0)?;
        let (_, [_, _, key_features]) = node.input_of_rank(1)?;
        let (_, [_, _, value_features]) = node.input_of_rank(2)?;
        let queries: usize = node.attr("q_num_heads")?;
        let states = match node.attr_or("v_num_heads", 0)? {
            0 => node.attr("kv_num_heads")?,
            heads => heads,
        };
        let per_head = |features: usize, heads: usize| {
            let fits = features > 0 && features.is_multiple_of(heads);
            ensure!(fits, Model, "it cannot split {features} features by {heads}");
            Ok(features / heads)
        };
        let key_size = per_head(query_features, queries)?;
        let keys = per_head(key_features, key_size)?;
        let value_size = per_head(value_features, states)?;
        let fits =
            states.is_multiple_of(keys) && (queries.is_multiple_of(states) || states.is_multiple_of(queries));
        ensure!(fits, Model, "{queries} query heads and {keys} key heads cannot share {states} states");
        Ok(Self { batch, tokens, queries, keys, states, key_size, value_size })
    }

    /// `[batch, tokens, heads * size]` as `[tokens, batch, states, heads of a state, size]` in float32. Where there
    /// are fewer heads than states, neighbouring states share one.
    fn by_state(
        &self,
        node: &Node,
        b: &mut Builder,
        index: usize,
        [heads, size]: [usize; 2],
    ) -> Result<Value> {
        let Self { batch, tokens, states, .. } = *self;
        let x = node.floats(index)?;
        require_shape(format_args!("input {index}"), x, &[batch, tokens, heads * size])?;
        let x = b.cast(x, DType::F32)?;
        let split = b.reshape(&x, &[batch, tokens, heads, 1, size])?;
        let shared = split.broadcast_to(&[batch, tokens, heads, states.div_ceil(heads), size])?;
        Ok(b.reshape(&shared, &[batch, tokens, states, heads.div_ceil(states), size])?.move_axis(1, 0))
    }

    /// Input 4 has logarithms: one for each head, or for each element of its keys.
    fn decays(&self, node: &Node, b: &mut Builder) -> Result<Value> {
        let size = if node.input_of_rank::<3>(4)?.1[2] == self.states { 1 } else { self.key_size };
        let logarithms = self.by_state(node, b, 4, [self.states, size])?.move_axis(4, 3);
        b.map([&logarithms], |[x]| x.exp())
    }

    /// Input 5 has one for each head, or one for all.
    fn rates(&self, node: &Node, b: &mut Builder) -> Result<Value> {
        let heads = if node.input_of_rank::<3>(5)?.1[2] == 1 { 1 } else { self.states };
        self.by_state(node, b, 5, [heads, 1])
    }

    fn tokens(&self, node: &Node, b: &mut Builder) -> Result<Tokens> {
        let (is_gated, is_delta) = gates_of_rule(node)?;
        Ok(Tokens {
            queries: self.by_state(node, b, 0, [self.queries, self.key_size])?,
            keys: self.by_state(node, b, 1, [self.keys, self.key_size])?,
            values: self.by_state(node, b, 2, [self.states, self.value_size])?,
            decays: is_gated.then(|| self.decays(node, b)).transpose()?,
            rates: is_delta.then(|| self.rates(node, b)).transpose()?,
        })
    }
}

fn linear_attention(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    ensure!(node.attr_or("state_window", 0i64)? == 0, Unsupported, "a window of states is not supported");
    let heads = Heads::of(node)?;
    let dtype = node.input(0)?.dtype();
    let shape = [heads.batch, heads.states, heads.key_size, heads.value_size];
    crate::tensor::checked_len(&shape)?;
    let past = node.optional(3)?.cloned().map_or_else(|| Value::filled(dtype, &shape, 0), Ok)?;
    require_shape("its state", &past, &shape)?;
    let initial = b.cast(&past, DType::F32)?;
    let outcome = heads.tokens(node, b)?.run(b, initial, node.wants(2))?;

    let factor = node.attr_opt("scale")?.filter(|&scale| scale != 0.0);
    let y = scale(b, &outcome.answers, factor.unwrap_or((heads.key_size as f64).sqrt().recip()))?;
    let features = heads.queries.max(heads.states) * heads.value_size;
    let y = b.reshape(&y.move_axis(1, 0), &[heads.batch, heads.tokens, features])?;
    let mut outputs = vec![b.cast_unrounded(&y, dtype)?, b.cast_unrounded(&outcome.state, past.dtype())?];
    if let Some(history) = outcome.history {
        outputs.push(b.cast_unrounded(&history.move_axis(1, 0), past.dtype())?);
    }
    Ok(outputs.into_iter().map(Item::from).collect())
}

/// The logarithms of the decays, and the rates.
fn gates(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let x = node.floats(0)?;
    let per_head = |index| node.input(index)?.broadcast_to(x.shape());
    let decays = b.map([x, &per_head(1)?, &per_head(2)?], |[x, bias, scale]| softplus(x + bias) * scale)?;
    let mut outputs = vec![decays.into()];
    if node.wants(1) {
        outputs.push(b.map([node.floats(3)?], |[x]| x.sigmoid())?.into());
    }
    Ok(outputs)
}

pub const OPERATORS: &[Operator] = &[
    many("LinearAttention", 27, linear_attention),
    many("LinearAttention", 1, linear_attention).domain("com.microsoft"),
    many("LinearAttentionGate", 1, gates).domain("com.microsoft"),
];
