//! What an output stands for, as far as the nodes that make it tell.

use super::bounds::Bounds;
use super::{Attribute, Graph, Node, ValueId};

#[derive(Debug, PartialEq)]
pub enum Meaning {
    /// The label of a class, or a score for each, with the labels in the order of the scores.
    Classes(Vec<String>),
    /// Values that cannot leave 0 to 1.
    Probabilities,
    /// Values of either sign, out of a linear layer.
    Logits,
    /// Values that are neither: they never change their sign, as percentages and logarithms of probabilities.
    OneSigned,
    Unknown,
}

/// They hand on the values of their first input, in their order.
const CARRIERS: [&str; 6] = ["Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"];

const LINEAR_LAYERS: [&str; 16] = [
    "Conv",
    "ConvInteger",
    "ConvTranspose",
    "DynamicQuantizeMatMul",
    "Einsum",
    "FusedConv",
    "FusedGemm",
    "FusedMatMul",
    "Gemm",
    "LinearRegressor",
    "MatMul",
    "MatMulInteger",
    "MatMulIntegerToFloat",
    "MatMulNBits",
    "QGemm",
    "QLinearMatMul",
];

/// A logit stays one through a bias, a scale, a sum or a clamp.
const LOGIT_ARITHMETIC: [&str; 11] = [
    "Add",
    "BatchNormalization",
    "Clip",
    "Div",
    "Mean",
    "Mul",
    "Neg",
    "QLinearAdd",
    "ReduceSum",
    "Sub",
    "Sum",
];

impl Graph {
    /// For each output.
    pub fn meanings(&self) -> Vec<Meaning> {
        let makers = self.makers();
        let bounds = self.bounds();
        let logits = self.logits(&bounds);
        let of = |id: ValueId| match makers[id.0].and_then(|node| self.labels_of(node)) {
            Some(labels) => Meaning::Classes(labels),
            None if bounds[id.0].is_within_unit() => Meaning::Probabilities,
            None if bounds[id.0].has_one_sign() => Meaning::OneSigned,
            None if logits[id.0] => Meaning::Logits,
            None => Meaning::Unknown,
        };
        self.outputs.iter().map(|port| of(port.value)).collect()
    }

    /// Whether it quantises by a scale that it takes from its data, so that each row of a batch moves the others.
    pub fn quantizes_dynamically(&self) -> bool {
        let varies = self.varying();
        let has_varying_scale =
            |node: &Node| node.inputs.get(1).copied().flatten().is_some_and(|id| varies[id.0]);
        self.all_nodes().iter().any(|node| node.origin.op.starts_with("DynamicQuantize"))
            || self.nodes.iter().any(|node| node.origin.op == "QuantizeLinear" && has_varying_scale(node))
    }

    /// For each value, the node that made its elements.
    fn makers(&self) -> Vec<Option<&Node>> {
        let mut makers = vec![None; self.names.len()];
        for node in &self.nodes {
            let carried = first_input(node).filter(|_| CARRIERS.contains(&node.origin.op.as_str()));
            let maker = carried.map_or(Some(node), |id| makers[id.0]);
            node.outputs.iter().flatten().for_each(|id| makers[id.0] = maker);
        }
        makers
    }

    /// For each value, whether it depends on an input.
    fn varying(&self) -> Vec<bool> {
        let mut varies = vec![false; self.names.len()];
        self.inputs.iter().for_each(|port| varies[port.value.0] = true);
        for node in &self.nodes {
            let node_varies = node.reads().any(|id| varies[id.0]);
            node.outputs.iter().flatten().for_each(|id| varies[id.0] = node_varies);
        }
        varies
    }

    /// For each value, whether only linear steps lie between it and a linear layer.
    fn logits(&self, bounds: &[Bounds]) -> Vec<bool> {
        let varies = self.varying();
        let mut logits = vec![false; self.names.len()];
        for node in &self.nodes {
            let op = node.origin.op.as_str();
            let is_logit = if LINEAR_LAYERS.contains(&op) {
                super::bounds::activation(node).is_none()
            } else if LOGIT_ARITHMETIC.contains(&op) || op == "Concat" {
                // A quotient of two sums is how a softmax is spelled out.
                let divides_by_data = op == "Div" && node.reads().skip(1).any(|id| varies[id.0]);
                node.reads().any(|id| logits[id.0]) && !divides_by_data
            } else {
                super::bounds::keeps_values(op) && first_input(node).is_some_and(|id| logits[id.0])
            };
            for id in node.outputs.iter().flatten() {
                logits[id.0] = is_logit && !bounds[id.0].has_one_sign();
            }
        }
        logits
    }

    fn labels_of(&self, node: &Node) -> Option<Vec<String>> {
        match node.origin.op.as_str() {
            // A classifier that is spelled out picks its label from a list.
            "ArrayFeatureExtractor" | "Gather" => {
                let (_, list) = self.weights.iter().find(|weight| Some(weight.0) == first_input(node))?;
                let is_list = list.shape().len() == 1 && !list.dtype().is_float();
                let numbers = || list.values().map(|label| label.to_string());
                is_list.then(|| list.strings().iter().cloned().chain(numbers()).collect())
            }
            _ => {
                node.attributes.iter().filter(|entry| entry.0.starts_with("classlabels_")).find_map(labels_in)
            }
        }
    }
}

fn first_input(node: &Node) -> Option<ValueId> {
    *node.inputs.first()?
}

fn labels_in((_, attribute): &(String, Attribute)) -> Option<Vec<String>> {
    let labels: Vec<String> = match attribute {
        Attribute::Texts(labels) => labels.clone(),
        Attribute::Ints(labels) => labels.iter().map(i64::to_string).collect(),
        _ => return None,
    };
    (!labels.is_empty()).then_some(labels)
}
