//! Finds the caches of a graph, by its structure.

use crate::graph::{Attribute, Graph, Node, Port, ValueId};

/// An input of the model that one node extends into an output.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub past: ValueId,
    pub present: ValueId,
    /// What the node's own graph calls `present`.
    pub(super) inner_present: ValueId,
    /// The node's id, and the place of `past` among its inputs.
    pub(super) node: usize,
    pub(super) input: usize,
    /// As ONNX counts it.
    pub axis: i64,
    /// Whether the node is told each sequence's length, and needs no mask.
    pub takes_lengths: bool,
    /// Whether `present` is a float32 copy of the node's output, which is the same only for a cache of float32.
    pub is_copied: bool,
}

/// Those of the model's graph, or of one branch of a merged decoder, which is a single If.
#[derive(Default)]
pub struct Caches {
    /// The input that is the If's condition, and the value that takes this branch.
    pub branch: Option<(ValueId, bool)>,
    pub links: Vec<Link>,
    /// The inputs whose data the first new keys depend on, such as tokens and positions.
    pub token_inputs: Vec<ValueId>,
    /// The other inputs that are no caches, such as masks and lengths.
    pub side_inputs: Vec<ValueId>,
}

/// The model's inputs and outputs, each with what a graph calls it.
struct Ports {
    inputs: Vec<(ValueId, ValueId)>,
    outputs: Vec<(ValueId, ValueId)>,
}

/// How an operator extends caches.
struct Form {
    /// Each input that is a past, with its output.
    pairs: &'static [(usize, usize)],
    /// An input that the new keys come from.
    keys: usize,
    /// Then the output's length is not known from shapes, and no other node may read it.
    takes_lengths: bool,
}

fn form_of(node: &Node) -> Option<Form> {
    let (pairs, keys, takes_lengths): (&[_], _, _) = match (node.domain.as_str(), node.origin.op.as_str()) {
        ("", "Concat") if node.inputs.len() == 2 => (&[(0, 0)], 1, false),
        ("", "Attention") => (&[(4, 1), (5, 2)], 1, false),
        ("com.microsoft", "MultiHeadAttention") => (&[(6, 1), (7, 2)], 0, false),
        ("com.microsoft", "GroupQueryAttention") => (&[(3, 1), (4, 2)], 0, true),
        _ => return None,
    };
    Some(Form { pairs, keys, takes_lengths })
}

pub(super) fn reads_only_shapes(node: &Node) -> bool {
    node.domain.is_empty() && matches!(node.origin.op.as_str(), "Shape" | "Size")
}

pub(super) fn integer_attribute(node: &Node, name: &str) -> Option<i64> {
    let &Attribute::Int(value) = node.attribute(name)? else { return None };
    Some(value)
}

fn branch_of(node: &Node, holds: bool) -> Option<&Graph> {
    let name = if holds { "then_branch" } else { "else_branch" };
    let Attribute::Graph(graph) = node.attribute(name)? else { return None };
    Some(graph)
}

/// The outputs of the nodes that give `value` unchanged if it is float32.
fn float_copies(graph: &Graph, value: ValueId) -> impl Iterator<Item = ValueId> {
    const FLOAT: i64 = 1;
    let is_copy = |node: &&Node| match (node.domain.as_str(), node.origin.op.as_str()) {
        ("", "Identity") => true,
        ("", "Cast") => integer_attribute(node, "to") == Some(FLOAT),
        _ => false,
    };
    let readers = graph.nodes.iter().filter(move |node| node.inputs[..] == [Some(value)]);
    readers.filter(is_copy).filter_map(|node| *node.outputs.first()?)
}

/// The first of the one pair whose second is `inner`.
fn outer_of(pairs: &[(ValueId, ValueId)], inner: ValueId) -> Option<ValueId> {
    let mut found = pairs.iter().filter(|pair| pair.1 == inner);
    let (outer, _) = *found.next()?;
    let is_alone =
        found.all(|pair| pair.0 == outer) && pairs.iter().all(|pair| pair.0 != outer || pair.1 == inner);
    is_alone.then_some(outer)
}

impl Caches {
    pub fn of(model: &Graph) -> Vec<Self> {
        if let [node] = &model.nodes[..]
            && node.domain.is_empty()
            && node.origin.op == "If"
        {
            return [true, false]
                .into_iter()
                .filter_map(|holds| Self::of_branch(model, node, holds))
                .collect();
        }
        let own = |ports: &[Port]| ports.iter().map(|port| (port.value, port.value)).collect();
        let ports = Ports { inputs: own(&model.inputs), outputs: own(&model.outputs) };
        vec![Self::within(model, &ports)]
    }

    /// For the If that is a merged decoder's only node.
    fn of_branch(model: &Graph, node: &Node, holds: bool) -> Option<Self> {
        let is_input = |id: ValueId| model.inputs.iter().any(|port| port.value == id);
        let condition = (*node.inputs.first()?).filter(|&id| is_input(id))?;
        let graph = branch_of(node, holds)?;
        let captured = graph.captures.iter().map(|&(inner, outer)| (outer, inner));
        let returned = node.outputs.iter().zip(&graph.outputs);
        let ports = Ports {
            inputs: captured.filter(|&(outer, _)| outer != condition && is_input(outer)).collect(),
            outputs: returned.filter_map(|(outer, port)| Some(((*outer)?, port.value))).collect(),
        };
        Some(Self { branch: Some((condition, holds)), ..Self::within(graph, &ports) })
    }

    /// The graph that has the nodes.
    pub fn graph<'a>(&self, model: &'a Graph) -> &'a Graph {
        self.branch.and_then(|(_, holds)| branch_of(&model.nodes[0], holds)).unwrap_or(model)
    }

    fn within(graph: &Graph, ports: &Ports) -> Self {
        let finder = LinkFinder::new(graph, ports);
        let mut caches = Self::default();
        let mut first_keys = None;
        for node in &graph.nodes {
            let Some(form) = form_of(node) else { continue };
            let links = form.pairs.iter().map(|&(input, output)| finder.link(node, &form, input, output));
            if let Some(links) = links.collect::<Option<Vec<_>>>() {
                first_keys = first_keys.or(node.inputs[form.keys]);
                caches.links.extend(links);
            }
        }
        let Some(first_keys) = first_keys else { return caches };
        let matters = sources_of(graph, first_keys);
        for &(outer, inner) in &ports.inputs {
            if matters[inner.0] {
                caches.token_inputs.push(outer);
            } else if caches.links.iter().all(|link| link.past != outer) {
                caches.side_inputs.push(outer);
            }
        }
        caches
    }

    /// The links of the nodes all of whose links are `usable`.
    pub fn chosen(&self, usable: impl Fn(&Link) -> bool) -> Vec<Link> {
        let of_nodes = self.links.chunk_by(|a, b| a.node == b.node);
        of_nodes.filter(|links| links.iter().all(&usable)).flatten().copied().collect()
    }
}

struct LinkFinder<'a> {
    graph: &'a Graph,
    ports: &'a Ports,
    /// For each value, how often more than its shape is read or returned.
    data_reads: Vec<usize>,
    /// For each value, whether any node reads it.
    is_read: Vec<bool>,
}

impl<'a> LinkFinder<'a> {
    fn new(graph: &'a Graph, ports: &'a Ports) -> Self {
        let mut data_reads = vec![0; graph.names.len()];
        let mut is_read = vec![false; graph.names.len()];
        graph.outputs.iter().for_each(|port| data_reads[port.value.0] += 1);
        for node in &graph.nodes {
            for id in node.reads() {
                data_reads[id.0] += usize::from(!reads_only_shapes(node));
                is_read[id.0] = true;
            }
        }
        Self { graph, ports, data_reads, is_read }
    }

    /// If this input of a node is a cache, which it extends into this output.
    fn link(&self, node: &Node, form: &Form, input: usize, output: usize) -> Option<Link> {
        let past = (*node.inputs.get(input)?)?;
        let extended = (*node.outputs.get(output)?)?;
        if self.data_reads[past.0] != 1 || (form.takes_lengths && self.is_read[extended.0]) {
            return None;
        }
        let is_returned = |id: &ValueId| self.ports.outputs.iter().any(|port| port.1 == *id);
        let inner_present =
            [extended].into_iter().chain(float_copies(self.graph, extended)).find(is_returned)?;
        Some(Link {
            past: outer_of(&self.ports.inputs, past)?,
            present: outer_of(&self.ports.outputs, inner_present)?,
            inner_present,
            node: node.origin.id,
            input,
            axis: if form.pairs.len() == 1 { integer_attribute(node, "axis")? } else { 2 },
            takes_lengths: form.takes_lengths,
            is_copied: inner_present != extended,
        })
    }
}

/// For each value of the graph, whether `value` depends on its data.
fn sources_of(graph: &Graph, value: ValueId) -> Vec<bool> {
    let mut matters = vec![false; graph.names.len()];
    matters[value.0] = true;
    for node in graph.nodes.iter().rev().filter(|node| !reads_only_shapes(node)) {
        if node.outputs.iter().flatten().any(|id| matters[id.0]) {
            node.reads().for_each(|id| matters[id.0] = true);
        }
    }
    matters
}

/// What `graph`, the model's own or a branch, calls an input of the model.
pub(super) fn inner_names(graph: &Graph, input: ValueId) -> impl Iterator<Item = ValueId> {
    let captured = graph.captures.iter().filter(move |capture| capture.1 == input).map(|capture| capture.0);
    captured.chain(graph.captures.is_empty().then_some(input))
}
