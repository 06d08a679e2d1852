//! A branch within a repeated body, whose condition differs between turns. Each turn computes both sides, and
//! then chooses.

use super::{Builder, Item, Value};
use crate::Result;
use crate::program::{Prim, Step};
use crate::tensor::{DType, Nested};

/// The most multiply-adds and elements that both sides may take. Past that, running the side that is not needed
/// costs more than unrolling the loop.
const MOST_WORK: f64 = 65_536.0;

impl Builder<'_> {
    /// What `side` gives for the value of `condition`, which is one number.
    pub fn either(
        &mut self,
        condition: &Value,
        mut side: impl FnMut(&mut Self, bool) -> Result<Vec<Item>>,
    ) -> Result<Vec<Item>> {
        let holds = self.cast(&condition.permute(&[]), DType::Bool)?;
        let first_step = self.open_body().steps.len();
        let yes = self.speculate(&holds, true, &mut side)?;
        let no = self.speculate(&holds, false, &mut side)?;
        if yes.len() != no.len() {
            return self.give_up();
        }
        let chosen =
            yes.iter().zip(&no).map(|(yes, no)| self.choose(&holds, yes, no)).collect::<Result<_>>()?;
        let total: f64 = self.open_body().steps[first_step..].iter().map(work).sum();
        if total > MOST_WORK { self.give_up() } else { Ok(chosen) }
    }

    /// Whether what is being lowered runs even in turns that do not need it. It must not fail there.
    pub(super) fn is_speculating(&self) -> bool {
        self.body.as_ref().is_some_and(|body| body.is_needed.is_some())
    }

    /// The indices, but 0 in turns that do not need them, where they may be out of range.
    pub(super) fn guard_indices(&mut self, indices: &[Value]) -> Result<Vec<Value>> {
        let Some(is_needed) = self.body.as_ref().and_then(|body| body.is_needed.clone()) else {
            return Ok(indices.to_vec());
        };
        indices
            .iter()
            .map(|index| self.map([&is_needed, index], |[is_needed, index]| is_needed.select(index, 0)))
            .collect()
    }

    /// An error is left for the unrolled loop to find, since this side may never be taken.
    fn speculate(
        &mut self,
        holds: &Value,
        which: bool,
        side: &mut impl FnMut(&mut Self, bool) -> Result<Vec<Item>>,
    ) -> Result<Vec<Item>> {
        let outer = self.open_body().is_needed.take();
        let around = outer.clone().map_or_else(|| Value::filled(DType::Bool, &[], true), Ok)?;
        let is_needed = self.map([holds, &around], |[holds, around]| holds.equals(which) & around)?;
        self.open_body().is_needed = Some(is_needed);
        let outputs = side(self, which);
        self.open_body().is_needed = outer;
        outputs.or_else(|_| self.give_up())
    }

    fn choose(&mut self, holds: &Value, yes: &Item, no: &Item) -> Result<Item> {
        match (yes, no) {
            (Nested::Tensor(yes), Nested::Tensor(no)) if yes.view == no.view => Ok(yes.clone().into()),
            (Nested::Tensor(yes), Nested::Tensor(no))
                if yes.dtype() == no.dtype() && yes.shape() == no.shape() =>
            {
                self.map([holds, yes, no], |[holds, yes, no]| holds.select(yes, no)).map(Item::from)
            }
            _ => self.give_up(),
        }
    }
}

fn work(step: &Step) -> f64 {
    let touched = match step.prim {
        Prim::Reduce(_) | Prim::Scatter(_) => &step.inputs[0],
        _ => &step.output,
    };
    step.multiply_adds() + touched.layout.len() as f64
}
