//! What a loop's body does to each value that it carries, as far as its graph shows.

use crate::graph::{Attribute, Graph, Node, Port};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    None,
    /// It adds tensors to the end of a sequence, and does not look at it otherwise.
    Appends,
    /// The same for a tensor, along this axis.
    Concatenates(i64),
    Any,
}

/// For each of the body's `inputs`, and the output that takes its place in the next turn.
pub fn changes(body: &Graph, inputs: &[Port], outputs: &[Port]) -> Vec<Change> {
    let mut uses = vec![0usize; body.names.len()];
    let mut writers: Vec<Option<&Node>> = vec![None; body.names.len()];
    for node in &body.nodes {
        node.reads().for_each(|id| uses[id.0] += 1);
        node.outputs.iter().flatten().for_each(|id| writers[id.0] = Some(node));
    }
    body.outputs.iter().for_each(|port| uses[port.value.0] += 1);

    let trace_back = |input: &Port, output: &Port| {
        let mut id = output.value;
        let mut change = Change::None;
        let mut is_private = uses[input.value.0] == 1;
        while id != input.value {
            let node = writers[id.0]?;
            is_private &= uses[id.0] == 1;
            change = match (change, change_by(node)) {
                (only, Change::None) | (Change::None, only) => only,
                (later, earlier) if later == earlier => later,
                _ => return None,
            };
            id = node.inputs.first().copied().flatten().filter(|_| change != Change::Any)?;
        }
        (is_private || change == Change::None).then_some(change)
    };
    inputs
        .iter()
        .zip(outputs)
        .map(|(input, output)| trace_back(input, output).unwrap_or(Change::Any))
        .collect()
}

/// What a node does to its first input.
fn change_by(node: &Node) -> Change {
    match (node.domain.as_str(), node.origin.op.as_str(), &node.attributes[..]) {
        ("", "Identity", _) => Change::None,
        ("", "SequenceInsert", _) if node.inputs.get(2).is_none_or(Option::is_none) => Change::Appends,
        ("", "Concat", [(name, Attribute::Int(axis))]) if name == "axis" => Change::Concatenates(*axis),
        _ => Change::Any,
    }
}
