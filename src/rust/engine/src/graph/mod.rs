//! A model as the rest of the engine reads it: names resolved, nodes in order, weights decoded.

mod bounds;
mod meaning;
mod merge;
mod opsets;
mod spec;

use std::sync::Arc;

pub use meaning::Meaning;
pub use merge::RANDOM_OPERATORS;
pub use opsets::newest_opset;
pub use spec::{Dim, Spec};

use crate::tensor::Tensor;

#[derive(Debug)]
pub struct Model {
    pub ir_version: i64,
    /// Of the default domain, where the model uses it.
    pub opset_version: Option<i64>,
    pub producer: String,
    pub graph: Graph,
}

/// A value's place in its graph's `names`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueId(pub usize);

#[derive(Debug, Default)]
pub struct Graph {
    pub name: String,
    pub names: Vec<String>,
    /// Those that a caller must give. Weights that the file also lists as inputs are not among them.
    pub inputs: Vec<Port>,
    /// Weights that the file also lists as inputs, which a caller may replace.
    pub optional_inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub weights: Vec<(ValueId, Tensor)>,
    /// Values that a subgraph takes from the graph around it: the id here, then the id there.
    pub captures: Vec<(ValueId, ValueId)>,
    /// Each comes after the nodes that it reads.
    pub nodes: Vec<Node>,
}

/// An input or an output of a graph.
#[derive(Clone, Debug)]
pub struct Port {
    pub name: String,
    pub value: ValueId,
    pub spec: Spec,
}

#[derive(Debug)]
pub struct Node {
    pub origin: Arc<Origin>,
    /// Empty for `ai.onnx`.
    pub domain: String,
    pub opset: i64,
    /// `None` where an optional one is left out.
    pub inputs: Vec<Option<ValueId>>,
    pub outputs: Vec<Option<ValueId>>,
    pub attributes: Vec<(String, Attribute)>,
}

/// How plans, profiles and errors name a node.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    /// Unique in a model, which names need not be.
    pub id: usize,
    /// The node's own, or else its first output's.
    pub name: String,
    pub op: String,
}

#[derive(Debug)]
pub enum Attribute {
    Float(f32),
    Int(i64),
    Text(String),
    Tensor(Tensor),
    Graph(Graph),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Texts(Vec<String>),
    /// A kind that no operator needs to read, such as a type.
    Other,
}

impl Graph {
    pub fn find(&self, name: &str) -> Option<ValueId> {
        self.names.iter().position(|known| known == name).map(ValueId)
    }

    /// The nodes of this graph and of all graphs inside it.
    pub fn all_nodes(&self) -> Vec<&Node> {
        let inner = self.nodes.iter().flat_map(Node::subgraphs).flat_map(Graph::all_nodes);
        self.nodes.iter().chain(inner).collect()
    }
}

impl Node {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|entry| entry.0 == name).map(|entry| &entry.1)
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().filter_map(|(_, attribute)| match attribute {
            Attribute::Graph(graph) => Some(graph),
            _ => None,
        })
    }

    /// Its inputs, and what its subgraphs capture.
    pub fn reads(&self) -> impl Iterator<Item = ValueId> + '_ {
        let captured = self.subgraphs().flat_map(|graph| &graph.captures).map(|&(_, outer)| outer);
        self.inputs.iter().flatten().copied().chain(captured)
    }

    /// Replaces each value that `reads` gives.
    pub fn rename_reads(&mut self, rename: impl Fn(ValueId) -> ValueId) {
        self.inputs.iter_mut().flatten().for_each(|id| *id = rename(*id));
        for (_, attribute) in &mut self.attributes {
            if let Attribute::Graph(graph) = attribute {
                graph.captures.iter_mut().for_each(|(_, outer)| *outer = rename(*outer));
            }
        }
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} node `{}`", self.op, self.name)
    }
}
