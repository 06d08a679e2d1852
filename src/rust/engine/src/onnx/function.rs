//! A model's own functions: the body for one call, and its nodes in the place of that call.

use std::collections::HashMap;

use super::graph::domain_name;
use super::proto::{AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto};
use crate::graph::{Graph, Node, ValueId};

/// By domain, name and overload.
pub struct Functions<'a>(HashMap<(&'a str, &'a str, &'a str), &'a FunctionProto>);

impl<'a> Functions<'a> {
    pub fn of(model: &'a ModelProto) -> Self {
        Self(model.functions.iter().map(|f| ((domain_name(f.domain()), f.name(), f.overload()), f)).collect())
    }

    pub fn called_by(&self, node: &NodeProto) -> Option<&'a FunctionProto> {
        self.0.get(&(domain_name(node.domain()), node.op_type(), node.overload())).copied()
    }

    /// The nodes that inlining would read for these, or `None` past `depth` calls inside one another. `known` has the
    /// count for each function that was met.
    pub fn expansion(
        &self,
        nodes: &[NodeProto],
        depth: usize,
        known: &mut HashMap<*const FunctionProto, usize>,
    ) -> Option<usize> {
        let mut count = nodes.len();
        for node in nodes {
            for graph in node.attribute.iter().filter_map(|attribute| attribute.g.as_ref()) {
                count = count.saturating_add(self.expansion(&graph.node, depth.checked_sub(1)?, known)?);
            }
            let Some(function) = self.called_by(node) else { continue };
            if !known.contains_key(&std::ptr::from_ref(function)) {
                let own = self.expansion(&function.node, depth.checked_sub(1)?, known)?;
                known.insert(function, own);
            }
            count = count.saturating_add(known[&std::ptr::from_ref(function)]);
        }
        Some(count)
    }
}

/// The function as a graph, with a call's attributes in the place of references to them.
pub fn body_for(function: &FunctionProto, given: &[AttributeProto]) -> GraphProto {
    let mut node = function.node.clone();
    bind(&mut node, &|name| given.iter().chain(&function.attribute_proto).find(|a| a.name() == name));
    let ports = |names: &[String]| {
        names.iter().map(|name| ValueInfoProto { name: Some(name.clone()), ..Default::default() }).collect()
    };
    GraphProto { node, input: ports(&function.input), output: ports(&function.output), ..Default::default() }
}

/// A reference to an attribute that has no value leaves the node without that attribute.
fn bind<'a>(nodes: &mut [NodeProto], find: &impl Fn(&str) -> Option<&'a AttributeProto>) {
    for node in nodes {
        node.attribute.retain_mut(|attribute| {
            if attribute.ref_attr_name().is_empty() {
                attribute.g.iter_mut().for_each(|graph| bind(&mut graph.node, find));
                return true;
            }
            let Some(value) = find(attribute.ref_attr_name()) else { return false };
            *attribute = AttributeProto { name: attribute.name.take(), ..value.clone() };
            true
        });
    }
}

/// Adds the nodes of `body` to `graph` in the place of `call`. Returns the pairs of values, as source and
/// target, that are still to be joined: outputs that are also an input or an earlier output.
pub fn splice(graph: &mut Graph, body: Graph, call: &Node) -> Vec<(ValueId, ValueId)> {
    let mut outer: Vec<Option<ValueId>> = vec![None; body.names.len()];
    let mut is_left_out = vec![false; body.names.len()];
    for (index, port) in body.inputs.iter().enumerate() {
        outer[port.value.0] = call.inputs.get(index).copied().flatten();
        is_left_out[port.value.0] = outer[port.value.0].is_none();
    }
    let mut passed_on = Vec::new();
    for (port, target) in body.outputs.iter().zip(&call.outputs) {
        let Some(target) = *target else { continue };
        if outer[port.value.0].is_some() || is_left_out[port.value.0] {
            passed_on.push((port.value, target));
        } else {
            outer[port.value.0] = Some(target);
        }
    }
    let mut define = |name: &String| {
        graph.names.push(format!("{}/{name}", call.origin.name));
        ValueId(graph.names.len() - 1)
    };
    let outer: Vec<ValueId> =
        outer.into_iter().zip(&body.names).map(|(id, name)| id.unwrap_or_else(|| define(name))).collect();

    for mut node in body.nodes {
        node.inputs.iter_mut().for_each(|input| *input = input.filter(|id| !is_left_out[id.0]));
        node.rename_reads(|id| outer[id.0]);
        node.outputs.iter_mut().flatten().for_each(|id| *id = outer[id.0]);
        graph.nodes.push(node);
    }
    passed_on.into_iter().map(|(source, target)| (outer[source.0], target)).collect()
}
