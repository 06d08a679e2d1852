//! A decoder's caches: inputs that a node extends into outputs, which then grow in place.
//!
//! To lower a decoder once for a whole bucket of lengths, each cache is given the bucket's greatest length as a
//! stand-in. Shape arithmetic and masks become a `prelude`, which the host works out for the true length at each
//! run. `roles` follows the growing axis through all other nodes, and gives up unless only attention sums over it.

mod growth;
mod links;
mod prelude;
mod roles;

use std::any::Any;

pub use growth::Growth;
pub use links::{Caches, Link};
pub use prelude::Prelude;

use super::prelude::*;
use crate::tensor::Tensor;
use crate::{Error, error};

/// The graph cannot be lowered in the way that is being tried. The session then tries a plainer one.
pub fn unsuited() -> Error {
    error!(Unsupported, "its cache cannot grow in place")
}

impl Node<'_> {
    fn growth_of(&self, input: usize) -> Option<(&Growth<'_>, usize)> {
        let growth = self.lowering.growth?;
        let is_own = |link: &Link| link.node == self.node.origin.id && link.input == input;
        Some((growth, growth.links.iter().position(is_own)?))
    }

    /// Whether the input is a cache that grows in place. It has a shape and no data, and must be given to `append`.
    pub fn is_cache(&self, input: usize) -> bool {
        self.growth_of(input).is_some()
    }

    /// The true number of tokens in an input whose shape says `len`, as an int32 scalar.
    pub fn held(&self, input: usize, len: usize) -> Result<Value> {
        match self.growth_of(input).and_then(|(growth, _)| growth.held()) {
            Some(held) => Ok(held),
            None => Value::filled(DType::I32, &[], len),
        }
    }

    /// A cache followed by `new` along `axis`.
    pub fn append(&self, b: &mut Builder, input: usize, new: &Value, axis: usize) -> Result<Value> {
        let held = self.held(input, self.input(input)?.shape()[axis])?;
        let tokens = new.shape().get(axis).copied().ok_or_else(unsuited)?;
        let count = move |held: &[Tensor]| {
            let total = held[0].get(0).to_i64() + tokens as i64;
            Ok(vec![Tensor::from_values(DType::I32, &[], [total])?])
        };
        let inputs = [held.clone()];
        let total = self.once(b, tokens, &inputs, |b| b.count_on_host(&inputs, count))?.remove(0);
        self.append_at(b, input, new, axis, &held, &total)
    }

    /// A cache with `new` from `starts` on, which has one int32, or one for each index of the first axis. What
    /// follows the new tokens is unspecified. The output that the caller gets has `total` tokens, with zeros there.
    pub fn append_at(
        &self,
        b: &mut Builder,
        input: usize,
        new: &Value,
        axis: usize,
        starts: &Value,
        total: &Value,
    ) -> Result<Value> {
        let (growth, link) = self.growth_of(input).expect("the input is a cache");
        let past = self.input(input)?;
        let is_alike = |at: usize| at == axis || past.shape()[at] == new.shape()[at];
        let fits = (past.rank(), past.dtype()) == (new.rank(), new.dtype()) && (0..new.rank()).all(is_alike);
        if !fits || new.is_empty() {
            return Err(unsuited());
        }
        let len = past.shape()[axis] + new.shape()[axis];
        let capacity = growth.capacity(len)?;
        let present = b.append(link, new, axis, capacity, starts, total)?.ok_or_else(unsuited)?;
        Ok(present.slice(axis, 0, len, 1))
    }

    /// What `make` gives, which may depend only on `key` and `inputs`. The layers of a decoder share one result.
    pub fn once<K: Any + PartialEq>(
        &self,
        b: &mut Builder,
        key: K,
        inputs: &[Value],
        make: impl FnOnce(&mut Builder) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let has_cache = |growth: &&Growth| growth.links.iter().any(|link| link.node == self.node.origin.id);
        match self.lowering.growth.filter(has_cache) {
            Some(growth) => growth.once(key, inputs, || make(b)),
            None => make(b),
        }
    }
}
