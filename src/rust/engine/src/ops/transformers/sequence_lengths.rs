//! Where GroupQueryAttention puts each sequence's new tokens, and which keys they see. The host works it out.

use crate::ops::prelude::*;
use crate::ops::scalars::read_number;
use crate::tensor::{Tensor, checked_len, listed};

/// All are int32.
pub struct Lengths {
    /// Where each sequence's new tokens go.
    pub starts: Value,
    /// The tokens in the new cache, counting padding.
    pub total: Value,
    /// The row of the rotary tables for each new token, `[batch, tokens]`.
    pub positions: Value,
    /// For each new token, `[batch, 1, tokens, 1]`.
    pub spans: [Value; 2],
}

/// What the node fixes.
#[derive(Clone, Copy, PartialEq)]
struct Rules {
    batch: usize,
    tokens: usize,
    is_causal: bool,
    window: Option<usize>,
    /// Of the rotary tables, if the positions are not given.
    table_rows: Option<usize>,
    /// The keys that the bias covers.
    most_keys: usize,
    has_counts: bool,
}

/// One sequence of the batch.
struct Sequence {
    /// Tokens in the cache before this step.
    past: usize,
    /// Tokens in the cache after it, not counting padding.
    total: usize,
}

impl Lengths {
    /// With a cache that grows in place they are found at each run. Otherwise they decide shapes, and are constants.
    pub fn of(node: &Node, b: &mut Builder, batch: usize, tokens: usize, held: usize) -> Result<Self> {
        let is_rotary = node.attr_or("do_rotary", false)?;
        let given = node.optional(9)?.filter(|_| is_rotary);
        let table = node.optional(7)?.filter(|_| is_rotary && given.is_none());
        let rules = Rules {
            batch,
            tokens,
            is_causal: node.attr_or("causal", true)?,
            window: usize::try_from(node.attr_or("local_window_size", -1i64)?).ok().filter(|&size| size > 0),
            table_rows: table.and_then(|table| table.shape().first().copied()),
            most_keys: node.optional(10)?.and_then(|bias| bias.shape().last().copied()).unwrap_or(usize::MAX),
            has_counts: node.item(16).is_some(),
        };
        let longest = node.input(6)?;
        let counts =
            node.optional(16)?.cloned().map_or_else(|| Value::filled(DType::I32, &[batch], tokens), Ok)?;
        let mut inputs = vec![node.held(3, held)?, longest.clone(), node.input(5)?.clone(), counts];
        inputs.extend(given.cloned());
        let is_number = |x: &Value| x.dtype().is_integer();
        ensure!(inputs.iter().all(is_number), Model, "its lengths and positions are not all integers");

        let found = if node.is_cache(3) && longest.len() == 1 {
            node.once(b, rules, &inputs, |b| b.count_on_host(&inputs, move |inputs| rules.apply(inputs)))?
        } else {
            read_number(b, longest, "total length")?;
            let inputs: Vec<Tensor> = inputs.iter().map(|input| b.read(input)).collect::<Result<_>>()?;
            rules.apply(&inputs)?.into_iter().map(Value::from).collect()
        };
        let [starts, total, positions, first_keys, ends] = found.try_into().expect("the rules give five");
        Ok(Self { starts, total, positions, spans: [first_keys, ends] })
    }
}

impl Rules {
    /// The fields of [`Lengths`], from the tokens in the past, the total length, each sequence's last position and
    /// count of new tokens, and any positions.
    fn apply(self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let Self { batch, tokens, .. } = self;
        let held = inputs[0].get(0).to_i64() as usize;
        let longest = inputs[1].get(0).to_i64();
        let total = held.max(longest.max(0) as usize);
        checked_len(&[total])?;
        let fits = inputs[2].len() == batch && inputs[3].len() == batch;
        ensure!(fits, Input, "it needs a length for each of {batch} sequences");
        let sequence =
            |at| self.sequence(inputs[2].get(at).to_i64(), inputs[3].get(at).to_i64(), held, total);
        let sequences: Vec<Sequence> = (0..batch).map(sequence).collect::<Result<_>>()?;

        let each_token = || sequences.iter().flat_map(|own| (0..tokens).map(move |token| (own, token)));
        let end = |(own, token): (&Sequence, usize)| {
            if self.is_causal { own.total.min(own.past + token + 1) } else { own.total }
        };
        let ends = listed(batch * tokens, each_token().map(end));
        let first_keys = ends.iter().map(|end| self.window.map_or(0, |window| end.saturating_sub(window)));
        let positions = match inputs.get(4) {
            Some(given) => self.given_positions(given, longest)?,
            None => {
                let counted = each_token().map(|(own, token)| own.past + token);
                Tensor::from_values(DType::I32, &[batch, tokens], counted)?
            }
        };
        Ok(vec![
            Tensor::from_values(DType::I32, &[batch], sequences.iter().map(|own| own.past))?,
            Tensor::from_values(DType::I32, &[], [total])?,
            positions,
            Tensor::from_values(DType::I32, &[batch, 1, tokens, 1], first_keys)?,
            Tensor::from_values(DType::I32, &[batch, 1, tokens, 1], ends.iter().copied())?,
        ])
    }

    /// A first prompt counts on from the first position, and ignores the others.
    fn given_positions(self, given: &Tensor, longest: i64) -> Result<Tensor> {
        let is_first_prompt = longest == self.tokens as i64 && !self.has_counts;
        if is_first_prompt && !given.is_empty() {
            let first = given.get(0).to_i64();
            let counted = (0..self.tokens as i64).map(|token| first.saturating_add(token));
            return Tensor::from_values(DType::I32, &[1, self.tokens], counted.map(within_int32));
        }
        Tensor::from_values(DType::I32, given.shape(), given.values().map(|x| within_int32(x.to_i64())))
    }

    fn sequence(self, last: i64, count: i64, held: usize, capacity: usize) -> Result<Sequence> {
        let tokens = self.tokens;
        let total = last.saturating_add(1).max(0) as usize;
        let past = total.saturating_sub(count.clamp(0, tokens as i64) as usize);
        ensure!(
            total > 0 && past <= held && past + tokens <= capacity,
            Input,
            "a sequence of {total} does not fit {held} past and {tokens} new tokens in a cache of {capacity}"
        );
        let needs = past + tokens;
        if let Some(has) = self.table_rows {
            ensure!(needs <= has, Input, "it has positions for {has} tokens, but is given {needs}");
        }
        ensure!(total <= self.most_keys, Model, "its bias covers {} of {total} keys", self.most_keys);
        Ok(Sequence { past, total })
    }
}

/// A position that is out of range stays so.
fn within_int32(position: i64) -> i64 {
    position.clamp(i32::MIN.into(), i32::MAX.into())
}
