//! What a run's inputs and outputs show of how the model is being used. The names of a language model's inputs are
//! those that its exporters give.

use std::hash::{Hash, Hasher};

use engine::session::{Answer, Request, Session};
use engine::tensor::{Nested, Tensor};
use rustc_hash::FxHasher;

use crate::{Stage, Usage};

/// A tensor is known by this many of its elements. A smaller one than `LEAST_ELEMENTS` is not worth keeping.
const SAMPLES: usize = 16;
const LEAST_ELEMENTS: usize = 64;

#[derive(Clone, Default)]
pub struct Call {
    pub(super) usage: Usage,
    /// A hash of the inputs' shapes.
    shapes: u64,
    /// Those that came from the caller's own values, and those that become such.
    inputs: Vec<Fingerprint>,
    outputs: Vec<Fingerprint>,
}

#[derive(Clone, Copy, PartialEq)]
struct Fingerprint {
    hash: u64,
    bytes: usize,
}

impl Call {
    pub fn new(session: &Session, inputs: &[(String, Nested)]) -> Self {
        let tensors = || inputs.iter().flat_map(|(_, value)| value.leaves());
        let named = |name: &str| inputs.iter().find(|input| input.0 == name)?.1.leaves().first().copied();
        let tokens = named("input_ids");
        let mask =
            named("attention_mask").filter(|mask| tokens.is_some_and(|ids| ids.shape() == mask.shape()));
        let cache = inputs.iter().find(|input| input.0.starts_with("past")).and_then(|input| named(&input.0));
        let padding = mask.map_or(0, count_zeros);
        let has_one_free_row = |(name, value): &(String, Nested)| {
            let first_axis = session.input(name).ok().and_then(|port| port.spec.dims()?.first());
            first_axis.is_some_and(|axis| axis.fixed().is_none())
                && value.leaves().iter().all(|tensor| tensor.shape().first() == Some(&1))
        };
        let usage = Usage {
            is_first: !session.has_run(),
            is_one_row: cache.is_none() && !inputs.is_empty() && inputs.iter().all(has_one_free_row),
            tokens: tokens.map_or(0, |ids| ids.len() - padding),
            padding,
            stage: tokens.zip(cache).map(|(ids, cache)| stage(ids, cache)),
            ..Usage::default()
        };
        Self {
            usage,
            shapes: hash_of(Vec::from_iter(tensors().map(Tensor::shape))),
            // A kept tensor is shared with its handle.
            inputs: tensors().filter(|tensor| !tensor.is_shared()).filter_map(Fingerprint::of).collect(),
            outputs: Vec::new(),
        }
    }

    pub fn note_answer(&mut self, answer: &Answer, request: &Request) {
        let read = answer.outputs.iter().filter(|(name, _)| !request.keep.contains(name));
        self.outputs = read.flat_map(|(_, value)| value.leaves()).filter_map(Fingerprint::of).collect();
    }

    pub(super) fn shapes(&self) -> u64 {
        self.shapes
    }

    /// The bytes of its inputs that `earlier` gave to the caller.
    pub(super) fn bytes_from(&self, earlier: &Self) -> usize {
        self.inputs.iter().filter(|input| earlier.outputs.contains(input)).map(|input| input.bytes).sum()
    }
}

fn stage(ids: &Tensor, cache: &Tensor) -> Stage {
    let is_one_token = ids.shape().last() == Some(&1);
    if is_one_token && !cache.shape().contains(&0) { Stage::Token } else { Stage::Prompt }
}

fn count_zeros(mask: &Tensor) -> usize {
    if mask.is_on_device() { 0 } else { mask.values().filter(|value| !value.is_true()).count() }
}

fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = FxHasher::default();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Fingerprint {
    /// `None` for a tensor that is small or looks constant, since that may equal another by chance.
    fn of(tensor: &Tensor) -> Option<Self> {
        // Reading a tensor that a back end holds would copy it.
        let len = if tensor.remote().is_some() { 0 } else { tensor.values().len() };
        if len < LEAST_ELEMENTS {
            return None;
        }
        let samples: [u64; SAMPLES] =
            std::array::from_fn(|index| tensor.get(index * (len - 1) / (SAMPLES - 1)).to_f64().to_bits());
        let varies = samples.iter().any(|&sample| sample != samples[0]);
        varies.then(|| Self {
            hash: hash_of((len, samples)),
            bytes: len * tensor.dtype().compute_type().size(),
        })
    }
}
