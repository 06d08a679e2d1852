//! Values that an operator works out from weights, kept so that lowering for new shapes does not repeat it.

use super::prelude::*;

impl Node<'_> {
    /// The result of `derive`, which may depend only on the node's attributes and the listed inputs. Where those
    /// are weights, it is called once for a model. `slot` tells apart the values that one node keeps.
    pub fn derived(
        &self,
        b: &mut Builder,
        slot: usize,
        inputs: &[usize],
        derive: impl FnOnce(&mut Builder) -> Result<Value>,
    ) -> Result<Value> {
        let bindings = inputs.iter().filter_map(|&index| self.node.inputs.get(index).copied().flatten());
        if !bindings.filter_map(|id| self.scope[id.0].as_ref()).all(|binding| binding.is_fixed) {
            return derive(b);
        }
        let key = (self.node.origin.id, slot);
        if let Some(kept) = self.lowering.folded.values.borrow().get(&key) {
            return Ok(kept.clone());
        }
        let value = derive(b)?;
        if value.is_constant() {
            self.lowering.folded.values.borrow_mut().insert(key, value.clone());
        }
        Ok(value)
    }
}
