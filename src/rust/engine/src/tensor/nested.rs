//! ONNX's values that are more than one tensor.

use smallvec::{SmallVec, smallvec};

use super::Tensor;
use crate::Result;

/// What a graph takes or gives. `T` is a tensor, or whatever stands for one while a graph is lowered.
#[derive(Clone, Debug, PartialEq)]
pub enum Nested<T = Tensor> {
    Tensor(T),
    Sequence(Vec<Nested<T>>),
    /// An optional with nothing in it. One that holds a value is that value.
    Absent,
    /// `values` has one axis for a map. It has two for a sequence of maps with the same keys, a row a map.
    Map {
        keys: T,
        values: T,
    },
}

impl<T> Nested<T> {
    pub fn try_map<U>(&self, f: &mut impl FnMut(&T) -> Result<U>) -> Result<Nested<U>> {
        Ok(match self {
            Self::Tensor(tensor) => Nested::Tensor(f(tensor)?),
            Self::Sequence(items) => {
                Nested::Sequence(items.iter().map(|item| item.try_map(f)).collect::<Result<_>>()?)
            }
            Self::Absent => Nested::Absent,
            Self::Map { keys, values } => Nested::Map { keys: f(keys)?, values: f(values)? },
        })
    }

    /// The tensors inside, in the order that `try_map` visits them.
    pub fn leaves(&self) -> SmallVec<[&T; 2]> {
        match self {
            Self::Tensor(tensor) => smallvec![tensor],
            Self::Sequence(items) => items.iter().flat_map(Self::leaves).collect(),
            Self::Absent => SmallVec::new(),
            Self::Map { keys, values } => smallvec![keys, values],
        }
    }

    /// For messages.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Tensor(_) => "a tensor",
            Self::Sequence(_) => "a sequence",
            Self::Absent => "empty",
            Self::Map { .. } => "a map",
        }
    }
}

impl<T> From<T> for Nested<T> {
    fn from(tensor: T) -> Self {
        Self::Tensor(tensor)
    }
}
