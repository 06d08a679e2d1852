//! Finds the caches of a graph, by its structure.

use crate::graph::{Attribute, Graph, Node, ValueId};

/// An input of the graph that one node extends into an output.
#[derive(Clone, Debug)]
pub struct Link {
    pub past: ValueId,
    pub present: ValueId,
    /// The node's id, and the place of `past` among its inputs.
    pub(super) node: usize,
    pub(super) input: usize,
    /// As ONNX counts it.
    pub axis: i64,
}

#[derive(Default)]
pub struct Caches {
    pub links: Vec<Link>,
    /// The inputs whose data the first new keys do not depend on, such as masks and lengths.
    pub side_inputs: Vec<ValueId>,
}

/// How an operator extends caches.
struct Form {
    /// Each input that is a past, with its output.
    pairs: &'static [(usize, usize)],
    /// An input that the new keys come from.
    keys: usize,
    /// Whether the output is longer than the input by the new tokens, so that other nodes may read it.
    appends: bool,
}

fn form_of(node: &Node) -> Option<Form> {
    let (pairs, keys, appends): (&[_], _, _) = match (node.domain.as_str(), node.origin.op.as_str()) {
        ("", "Concat") if node.inputs.len() == 2 => (&[(0, 0)], 1, true),
        ("", "Attention") => (&[(4, 1), (5, 2)], 1, true),
        ("com.microsoft", "MultiHeadAttention") => (&[(6, 1), (7, 2)], 0, true),
        ("com.microsoft", "GroupQueryAttention") => (&[(3, 1), (4, 2)], 0, false),
        _ => return None,
    };
    Some(Form { pairs, keys, appends })
}

pub(super) fn reads_only_shapes(node: &Node) -> bool {
    node.domain.is_empty() && matches!(node.origin.op.as_str(), "Shape" | "Size")
}

pub(super) fn integer_attribute(node: &Node, name: &str) -> Option<i64> {
    node.attributes.iter().find_map(|(own, attribute)| match attribute {
        Attribute::Int(value) if own == name => Some(*value),
        _ => None,
    })
}

impl Caches {
    pub fn of(graph: &Graph) -> Self {
        let mut data_reads = vec![0; graph.names.len()];
        let mut is_read = vec![false; graph.names.len()];
        for node in &graph.nodes {
            for id in node.reads() {
                data_reads[id.0] += usize::from(!reads_only_shapes(node));
                is_read[id.0] = true;
            }
        }
        let is_input = |id| graph.inputs.iter().any(|port| port.value == id);
        let is_output = |id| graph.outputs.iter().any(|port| port.value == id);

        let mut caches = Self::default();
        for node in &graph.nodes {
            let Some(form) = form_of(node) else { continue };
            let link = |&(input, output): &(usize, usize)| {
                let past = (*node.inputs.get(input)?).filter(|&id| data_reads[id.0] == 1 && is_input(id))?;
                let present = (*node.outputs.get(output)?).filter(|&id| is_output(id))?;
                let axis = if form.pairs.len() == 1 { integer_attribute(node, "axis")? } else { 2 };
                (form.appends || !is_read[present.0]).then_some(Link {
                    past,
                    present,
                    node: node.origin.id,
                    input,
                    axis,
                })
            };
            let Some(links) = form.pairs.iter().map(link).collect::<Option<Vec<_>>>() else { continue };
            if caches.links.is_empty() {
                caches.side_inputs = inputs_beside(graph, node.inputs[form.keys]);
            }
            caches.links.extend(links);
        }
        caches
    }

    /// The links of the nodes all of whose links are `usable`.
    pub fn chosen(&self, usable: impl Fn(&Link) -> bool) -> Vec<Link> {
        let of_nodes = self.links.chunk_by(|a, b| a.node == b.node);
        of_nodes.filter(|links| links.iter().all(&usable)).flatten().cloned().collect()
    }
}

/// The inputs whose data `value` does not depend on.
fn inputs_beside(graph: &Graph, value: Option<ValueId>) -> Vec<ValueId> {
    let mut matters = vec![false; graph.names.len()];
    value.inspect(|id| matters[id.0] = true);
    for node in graph.nodes.iter().rev().filter(|node| !reads_only_shapes(node)) {
        if node.outputs.iter().flatten().any(|id| matters[id.0]) {
            node.reads().for_each(|id| matters[id.0] = true);
        }
    }
    graph.inputs.iter().map(|port| port.value).filter(|id| !matters[id.0]).collect()
}
