//! A row of the operator table, and the look-up of a node's row.

use std::collections::BTreeSet;

use once_cell::sync::Lazy;
use rustc_hash::FxHashMap;

use super::attributes;
use super::node::Node;
use crate::graph::{self, Graph, newest_opset};
use crate::lower::{Builder, Item, Value};
use crate::{Result, error};

#[derive(Clone, Copy)]
pub struct Operator {
    /// Empty for `ai.onnx`.
    pub domain: &'static str,
    pub name: &'static str,
    /// The first opset that has it.
    pub since: i64,
    /// Whether its work stays on the host when the model is on a GPU.
    pub on_host: bool,
    is_random: bool,
    pub(super) is_taking: bool,
    lower: Lower,
}

#[derive(Clone, Copy)]
enum Lower {
    One(fn(&Node, &mut Builder) -> Result<Value>),
    Many(fn(&Node, &mut Builder) -> Result<Vec<Item>>),
}

/// An operator that gives one tensor.
pub(super) const fn one(
    name: &'static str,
    since: i64,
    lower: fn(&Node, &mut Builder) -> Result<Value>,
) -> Operator {
    Operator::new(name, since, Lower::One(lower))
}

/// An operator that gives several values, or one that is not a tensor.
pub(super) const fn many(
    name: &'static str,
    since: i64,
    lower: fn(&Node, &mut Builder) -> Result<Vec<Item>>,
) -> Operator {
    Operator::new(name, since, Lower::Many(lower))
}

impl Operator {
    const fn new(name: &'static str, since: i64, lower: Lower) -> Self {
        Self { domain: "", name, since, on_host: false, is_random: false, is_taking: false, lower }
    }

    pub(super) const fn domain(self, domain: &'static str) -> Self {
        Self { domain, ..self }
    }

    pub(super) const fn host(self) -> Self {
        Self { on_host: true, ..self }
    }

    /// It may call `Node::seed`.
    pub(super) const fn random(self) -> Self {
        Self { is_random: true, ..self }
    }

    /// It gets input 0 by `Node::take_item` alone.
    pub(super) const fn taking(self) -> Self {
        Self { is_taking: true, ..self }
    }

    pub(super) fn lower(&self, node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
        match self.lower {
            Lower::One(lower) => Ok(vec![lower(node, b)?.into()]),
            Lower::Many(lower) => lower(node, b),
        }
    }
}

pub fn operators() -> impl Iterator<Item = &'static Operator> {
    super::FAMILIES.iter().copied().flatten().copied().flatten()
}

pub(super) fn find(node: &graph::Node) -> Option<&'static Operator> {
    static BY_NAME: Lazy<FxHashMap<(&str, &str), &Operator>> =
        Lazy::new(|| operators().map(|row| ((row.domain, row.name), row)).collect());
    let by_name: &FxHashMap<(&str, &str), &'static Operator> = &BY_NAME;
    by_name.get(&(node.domain.as_str(), node.origin.op.as_str())).copied()
}

/// Whether a run needs a seed.
pub fn is_random(graph: &Graph) -> bool {
    graph.nodes.iter().any(draws)
}

/// Whether the node, or one inside it, is random.
pub(super) fn draws(node: &graph::Node) -> bool {
    find(node).is_some_and(|row| row.is_random) || node.subgraphs().any(is_random)
}

/// An error that names all the operators, opsets and attributes of a graph that the engine lacks.
pub fn check_support(graph: &Graph) -> Result<()> {
    let mut missing = BTreeSet::new();
    for node in graph.all_nodes() {
        let domain = if node.domain.is_empty() { "ai.onnx" } else { &node.domain };
        let newest = newest_opset(&node.domain);
        if find(node).is_none() {
            missing.insert(format!("operator `{}` of {domain}", node.origin.op));
        } else if node.opset > newest {
            missing.insert(format!("opset {} of {domain} (the newest known is {newest})", node.opset));
        } else {
            let describe = |name| format!("attribute `{name}` of {}", node.origin.op);
            missing.extend(attributes::unknown(node).map(describe));
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    Err(error!(Unsupported, "the model needs what vulkonnx lacks: {}", Vec::from_iter(missing).join(", "))
        .hint(
            "Export it with standard operators and an opset that is known, or ask for them in a bug report.",
        ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn random_operators_are_never_merged() {
        for row in super::operators().filter(|row| row.is_random) {
            assert!(crate::graph::RANDOM_OPERATORS.contains(&row.name), "{}", row.name);
        }
    }
}
