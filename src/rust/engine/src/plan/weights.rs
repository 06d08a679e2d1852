//! Constants in the form that a back end's kernels read, shared by all plans of a model.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::Panels;
use crate::Result;
use crate::tensor::Tensor;

/// A constant's identity, and if it is packed its panels and a number for their form, such as their width.
type Key = (usize, Option<(Panels, usize)>);

/// An entry lasts while a plan holds it. That plan holds the constant too, so its identity is not reused.
pub struct WeightCache<T> {
    entries: FxHashMap<Key, Weak<T>>,
}

impl<T> Default for WeightCache<T> {
    fn default() -> Self {
        Self { entries: FxHashMap::default() }
    }
}

impl<T> WeightCache<T> {
    pub fn alive(&self) -> impl Iterator<Item = Arc<T>> {
        self.entries.values().filter_map(Weak::upgrade)
    }

    pub fn get(
        &mut self,
        constant: &Tensor,
        packing: Option<(&Panels, usize)>,
        make: impl FnOnce() -> Result<Arc<T>>,
    ) -> Result<Arc<T>> {
        let key = (constant.identity(), packing.map(|(panels, width)| (panels.clone(), width)));
        if let Some(known) = self.entries.get(&key).and_then(Weak::upgrade) {
            return Ok(known);
        }
        if self.entries.len() == self.entries.capacity() {
            self.entries.retain(|_, entry| entry.strong_count() > 0);
        }
        let made = make()?;
        self.entries.insert(key, Arc::downgrade(&made));
        Ok(made)
    }
}
