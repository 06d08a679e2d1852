//! What an output stands for, as far as the nodes that make it tell.

use super::{Attribute, Graph, Node, ValueId};

#[derive(Debug, PartialEq)]
pub enum Meaning {
    /// The label of a class, or a score for each, with the labels in the order of the scores.
    Classes(Vec<String>),
    /// Values from 0 to 1, out of Softmax or Sigmoid.
    Probabilities,
    Unknown,
}

/// They hand on the values of their first input.
const CARRIERS: [&str; 6] = ["Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"];

impl Graph {
    /// For each output.
    pub fn meanings(&self) -> Vec<Meaning> {
        let mut makers = vec![None; self.names.len()];
        for node in &self.nodes {
            let carried = first_input(node).filter(|_| CARRIERS.contains(&node.origin.op.as_str()));
            let maker = carried.map_or(Some(node), |id| makers[id.0]);
            node.outputs.iter().flatten().for_each(|id| makers[id.0] = maker);
        }
        let of = |id: ValueId| makers[id.0].and_then(|node| self.meaning_of(node));
        self.outputs.iter().map(|port| of(port.value).unwrap_or(Meaning::Unknown)).collect()
    }

    fn meaning_of(&self, node: &Node) -> Option<Meaning> {
        let labels = match node.origin.op.as_str() {
            "Softmax" | "Sigmoid" => return Some(Meaning::Probabilities),
            // A classifier that is spelled out picks its label from a list.
            "ArrayFeatureExtractor" | "Gather" => {
                let (_, list) = self.weights.iter().find(|weight| Some(weight.0) == first_input(node))?;
                let numbers = list.values().map(|label| label.to_string());
                let is_list = list.shape().len() == 1 && !list.dtype().is_float();
                is_list.then(|| list.strings().iter().cloned().chain(numbers).collect())
            }
            _ => {
                node.attributes.iter().filter(|entry| entry.0.starts_with("classlabels_")).find_map(labels_in)
            }
        };
        labels.map(Meaning::Classes)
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
