//! The recurrence of linear attention. Each head's state is a matrix, which decays and then takes in one token.

use crate::lower::{Loop, TurnEnd};
use crate::ops::prelude::*;
use crate::ops::unrolling::check_unrolled;

/// Fewer tokens are unrolled, which lets their steps fuse with those around them.
const LEAST_REPEATED: usize = 4;

/// What the tokens bring, in float32. Each is `[tokens, batch, heads, ..]`, with the two axes that are noted.
pub struct Tokens {
    /// `[queries of a head, key size]`.
    pub queries: Value,
    /// `[1, key size]`.
    pub keys: Value,
    /// `[1, value size]`.
    pub values: Value,
    /// Factors, `[key size or 1, 1]`.
    pub decays: Option<Value>,
    /// `[1, 1]`. With them, a token brings only what the state does not yet give for its key.
    pub rates: Option<Value>,
}

pub struct Outcome {
    /// `[tokens, batch, heads, queries of a head, value size]`.
    pub answers: Value,
    /// `[batch, heads, key size, value size]`.
    pub state: Value,
    /// The state after each token, if that is asked for.
    pub history: Option<Value>,
}

/// Whether the node's update rule has decays, and whether it has rates.
pub fn gates_of_rule(node: &Node) -> Result<(bool, bool)> {
    match node.attr_or("update_rule", "gated_delta")? {
        "linear" => Ok((false, false)),
        "gated" => Ok((true, false)),
        "delta" => Ok((false, true)),
        "gated_delta" => Ok((true, true)),
        other => bail!(Model, "`{other}` is not a known update rule"),
    }
}

impl Tokens {
    fn listed(&self) -> Vec<Value> {
        let always = [&self.queries, &self.keys, &self.values];
        always.into_iter().chain(&self.decays).chain(&self.rates).cloned().collect()
    }

    /// The next state, and what is kept of the turn. `token` has one slice of each of `listed`.
    fn turn(&self, b: &mut Builder, state: &Value, token: &[Value], keeps_history: bool) -> Result<TurnEnd> {
        let [queries, key, value, gates @ ..] = token else { unreachable!("`listed` gives three or more") };
        let decayed = match self.decays.as_ref().and(gates.first()) {
            Some(decay) => b.map([state, decay], |[state, decay]| state * decay)?,
            None => state.clone(),
        };
        let update = match self.rates.as_ref().and(gates.last()) {
            Some(rate) => {
                let recalled = b.matmul(key, &decayed)?;
                b.map([value, &recalled, rate], |[value, recalled, rate]| (value - recalled) * rate)?
            }
            None => value.clone(),
        };
        let next =
            b.map([&decayed, &key.move_axis(3, 2), &update], |[state, key, update]| state + key * update)?;
        let mut stacked = vec![b.matmul(queries, &next)?];
        if keeps_history {
            stacked.push(next.clone());
        }
        Ok(TurnEnd { carried: vec![next], stacked, condition: None })
    }

    /// The last state, and the stacks of what each turn keeps. The turn is planned once, with the state in place.
    fn repeated(
        &self,
        b: &mut Builder,
        state: &Value,
        keeps_history: bool,
    ) -> Result<Option<(Value, Vec<Value>)>> {
        let count = self.keys.shape()[0];
        if count < LEAST_REPEATED {
            return Ok(None);
        }
        let scanned = self.listed();
        let outline = Loop {
            first_turn: 0,
            most_turns: count as u64,
            carried: std::slice::from_ref(state),
            scanned: &scanned,
        };
        let end = b.repeat(&outline, |b, start| {
            self.turn(b, &start.carried[0], &start.slices, keeps_history).map(Some)
        })?;
        Ok(end.map(|mut end| (end.carried.remove(0), end.stacked)))
    }

    fn unrolled(
        &self,
        b: &mut Builder,
        mut state: Value,
        keeps_history: bool,
    ) -> Result<(Value, Vec<Value>)> {
        let count = self.keys.shape()[0];
        check_unrolled(count, "tokens")?;
        let answers = [&[0], &self.queries.shape()[1..4], &state.shape()[3..]].concat();
        let mut stacks = vec![vec![Value::filled(DType::F32, &answers, 0)?]];
        if keeps_history {
            stacks.push(vec![state.unsqueeze(0).slice(0, 0, 0, 1)]);
        }
        for index in 0..count {
            let token: Vec<Value> = self.listed().iter().map(|all| all.select(0, index)).collect();
            let mut end = self.turn(b, &state, &token, keeps_history)?;
            state = end.carried.remove(0);
            for (stack, kept) in stacks.iter_mut().zip(end.stacked) {
                stack.push(kept.unsqueeze(0));
            }
        }
        // The empty first part gives the shape where there is no token.
        let stacks = stacks.iter().map(|parts| b.concat(&parts[count.min(1)..], 0)).collect::<Result<_>>()?;
        Ok((state, stacks))
    }

    pub fn run(&self, b: &mut Builder, initial: Value, keeps_history: bool) -> Result<Outcome> {
        let (state, mut stacks) = match self.repeated(b, &initial, keeps_history)? {
            Some(end) => end,
            None => self.unrolled(b, initial, keeps_history)?,
        };
        Ok(Outcome { answers: stacks.remove(0), state, history: stacks.pop() })
    }
}
