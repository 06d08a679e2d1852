//! Finds nodes that compute the same, so that the work is done once.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};

use super::{Attribute, Graph, Node, ValueId};
use crate::tensor::Tensor;

/// Two of these differ even when their inputs and attributes agree.
pub const RANDOM_OPERATORS: &[&str] = &[
    "Bernoulli",
    "Dropout",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
];

/// Shapes, axes and scalars are this small, and exporters repeat them. Real weights are not worth comparing.
const LARGEST_MERGED_WEIGHT: usize = 64;

impl Graph {
    /// Makes all that reads a repeated node read the first one instead. The repeat stays in the graph, where
    /// it costs nothing unless a caller asks for its output by name.
    pub fn merge_equal_nodes(&mut self) {
        let mut first: Vec<ValueId> = (0..self.names.len()).map(ValueId).collect();
        let mut weights = FxHashMap::default();
        for (id, weight) in self.weights.iter().filter(|entry| entry.1.len() <= LARGEST_MERGED_WEIGHT) {
            if self.optional_inputs.iter().all(|port| port.value != *id) {
                let content = (weight.dtype(), weight.shape(), weight.bytes(), weight.strings());
                first[id.0] = *weights.entry(content).or_insert(*id);
            }
        }

        let mut seen: FxHashMap<u64, Vec<usize>> = FxHashMap::default();
        for index in 0..self.nodes.len() {
            self.nodes[index].rename_reads(|id| first[id.0]);
            let node = &self.nodes[index];
            if RANDOM_OPERATORS.contains(&node.origin.op.as_str()) {
                continue;
            }
            let alike = seen.entry(fingerprint(node)).or_default();
            let Some(&twin) = alike.iter().find(|&&other| are_equal(node, &self.nodes[other])) else {
                alike.push(index);
                continue;
            };
            for (repeat, original) in
                node.outputs.iter().flatten().zip(self.nodes[twin].outputs.iter().flatten())
            {
                first[repeat.0] = *original;
            }
        }
        self.outputs.iter_mut().for_each(|port| port.value = first[port.value.0]);
    }
}

fn fingerprint(node: &Node) -> u64 {
    let mut state = FxHasher::default();
    (&node.origin.op, &node.inputs).hash(&mut state);
    for (_, attribute) in &node.attributes {
        match attribute {
            Attribute::Float(x) => x.to_bits().hash(&mut state),
            Attribute::Int(x) => x.hash(&mut state),
            Attribute::Ints(x) => x.hash(&mut state),
            Attribute::Tensor(x) => opening(x).hash(&mut state),
            Attribute::Graph(_) => node.origin.id.hash(&mut state),
            _ => {}
        }
    }
    state.finish()
}

fn opening(tensor: &Tensor) -> (&[u8], Option<&String>) {
    (&tensor.bytes()[..tensor.bytes().len().min(256)], tensor.strings().first())
}

fn are_equal(a: &Node, b: &Node) -> bool {
    a.inputs == b.inputs && a.does_the_same_as(b)
}

impl Node {
    /// Whether the two give equal outputs for equal inputs, unless they are random.
    pub fn does_the_same_as(&self, other: &Self) -> bool {
        let have_same_gaps = |a: &[Option<ValueId>], b: &[Option<ValueId>]| {
            a.iter().map(Option::is_some).eq(b.iter().map(Option::is_some))
        };
        let mut attributes = self.attributes.iter().zip(&other.attributes);
        (&self.origin.op, &self.domain, self.opset) == (&other.origin.op, &other.domain, other.opset)
            && have_same_gaps(&self.inputs, &other.inputs)
            && have_same_gaps(&self.outputs, &other.outputs)
            && self.attributes.len() == other.attributes.len()
            && attributes.all(|(a, b)| a.0 == b.0 && have_equal_bits(&a.1, &b.1))
    }
}

/// Subgraphs, which may draw random numbers, never do.
fn have_equal_bits(a: &Attribute, b: &Attribute) -> bool {
    use Attribute::*;
    match (a, b) {
        (Float(a), Float(b)) => a.to_bits() == b.to_bits(),
        (Floats(a), Floats(b)) => bytemuck::cast_slice::<_, u32>(a) == bytemuck::cast_slice::<_, u32>(b),
        (Int(a), Int(b)) => a == b,
        (Ints(a), Ints(b)) => a == b,
        (Text(a), Text(b)) => a == b,
        (Texts(a), Texts(b)) => a == b,
        (Tensor(a), Tensor(b)) => a == b,
        _ => false,
    }
}
