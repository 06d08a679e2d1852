//! `GraphProto` to [`Graph`]: resolves names through nested scopes, and puts the nodes in order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::path::Path;
use std::sync::Arc;

use super::proto::attribute_proto::AttributeType;
use super::proto::tensor_shape_proto::{Dimension, dimension};
use super::proto::{
    AttributeProto, GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto, type_proto,
};
use super::tensor::{decode_sparse, decode_tensor, decode_text};
use crate::graph::{Attribute, Dim, Graph, Node, Origin, Port, Spec, ValueId};
use crate::tensor::{DType, Tensor};
use crate::{Result, bail, ensure, error};

pub struct Reader<'a> {
    opsets: HashMap<String, i64>,
    folder: Option<&'a Path>,
    /// The graphs being read, outermost first.
    scopes: Vec<Scope>,
    nodes_read: usize,
}

#[derive(Default)]
struct Scope {
    graph: Graph,
    ids: HashMap<String, ValueId>,
}

impl Scope {
    fn define(&mut self, name: &str) -> Result<ValueId> {
        let id = ValueId(self.graph.names.len());
        ensure!(self.ids.insert(name.into(), id).is_none(), Model, "the value `{name}` is defined twice");
        self.graph.names.push(name.into());
        Ok(id)
    }

    fn add_weight(&mut self, name: &str, tensor: Result<Tensor>) -> Result<()> {
        let tensor = tensor.map_err(|error| error.at(format!("weight `{name}`")))?;
        let id = self.define(name)?;
        self.graph.weights.push((id, tensor));
        Ok(())
    }
}

pub fn domain_name(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

impl<'a> Reader<'a> {
    pub fn new(model: &ModelProto, folder: Option<&'a Path>) -> Self {
        let mut opsets: HashMap<_, _> = model
            .opset_import
            .iter()
            .map(|set| (domain_name(set.domain()).to_owned(), set.version()))
            .collect();
        if opsets.is_empty() {
            // Before IR version 3 there was one opset, and files did not name it.
            opsets.insert(String::new(), 1);
        }
        Self { opsets, folder, scopes: Vec::new(), nodes_read: 0 }
    }

    pub fn opset(&self, domain: &str) -> Option<i64> {
        self.opsets.get(domain).copied()
    }

    pub fn read(&mut self, proto: GraphProto) -> Result<Graph> {
        let mut scope = Scope::default();
        for weight in &proto.initializer {
            scope.add_weight(weight.name(), decode_tensor(weight, self.folder))?;
        }
        for weight in &proto.sparse_initializer {
            scope.add_weight(
                weight.values.as_ref().map_or("", |v| v.name()),
                decode_sparse(weight, self.folder),
            )?;
        }
        for input in &proto.input {
            match scope.ids.get(input.name()) {
                Some(&id) if id.0 < scope.graph.weights.len() => {
                    scope.graph.optional_inputs.push(port(input, id)?)
                }
                _ => {
                    let id = scope.define(input.name())?;
                    scope.graph.inputs.push(port(input, id)?);
                }
            }
        }
        for name in proto.node.iter().flat_map(|node| &node.output).filter(|name| !name.is_empty()) {
            scope.define(name)?;
        }

        self.scopes.push(scope);
        let nodes = proto.node.into_iter().map(|node| self.read_node(node)).collect::<Result<_>>()?;
        let outputs =
            proto.output.iter().map(|info| port(info, self.resolve(info.name())?)).collect::<Result<_>>()?;
        let graph = self.scopes.pop().expect("the scope pushed above").graph;
        let nodes = in_order(nodes, graph.names.len())?;
        Ok(Graph { name: proto.name.unwrap_or_default(), nodes, outputs, ..graph })
    }

    /// The id of `name` in the innermost graph. Each graph between it and the definition captures it.
    fn resolve(&mut self, name: &str) -> Result<ValueId> {
        let Some(depth) = self.scopes.iter().rposition(|scope| scope.ids.contains_key(name)) else {
            bail!(Model, "the value `{name}` is used but never defined");
        };
        let mut id = self.scopes[depth].ids[name];
        for scope in &mut self.scopes[depth + 1..] {
            let inner = scope.define(name)?;
            scope.graph.captures.push((inner, id));
            id = inner;
        }
        Ok(id)
    }

    fn read_node(&mut self, proto: NodeProto) -> Result<Node> {
        let name = proto.name.iter().chain(&proto.output).find(|name| !name.is_empty()).cloned();
        let origin =
            Origin { id: self.nodes_read, name: name.unwrap_or_default(), op: proto.op_type().into() };
        let origin = Arc::new(origin);
        self.nodes_read += 1;
        let domain = domain_name(proto.domain()).to_owned();
        let read = || {
            let opset = self
                .opset(&domain)
                .ok_or_else(|| error!(Model, "the model imports no opset for `{domain}`"))?;
            let mut resolve_all = |names: &[String]| -> Result<Vec<_>> {
                names.iter().map(|name| (!name.is_empty()).then(|| self.resolve(name)).transpose()).collect()
            };
            let (inputs, outputs) = (resolve_all(&proto.input)?, resolve_all(&proto.output)?);
            let attributes =
                proto.attribute.into_iter().map(|a| Ok((a.name().into(), self.read_attribute(a)?)));
            let attributes = attributes.collect::<Result<_>>()?;
            Ok(Node { origin: origin.clone(), domain, opset, inputs, outputs, attributes })
        };
        read().map_err(|error: crate::Error| error.at(&origin))
    }

    fn read_attribute(&mut self, proto: AttributeProto) -> Result<Attribute> {
        Ok(match proto.r#type() {
            AttributeType::Float => Attribute::Float(proto.f()),
            AttributeType::Int => Attribute::Int(proto.i()),
            AttributeType::String => Attribute::Text(decode_text(proto.s())),
            AttributeType::Floats => Attribute::Floats(proto.floats),
            AttributeType::Ints => Attribute::Ints(proto.ints),
            AttributeType::Strings => {
                Attribute::Texts(proto.strings.iter().map(|s| decode_text(s)).collect())
            }
            AttributeType::Tensor => {
                Attribute::Tensor(decode_tensor(&proto.t.unwrap_or_default(), self.folder)?)
            }
            AttributeType::SparseTensor => {
                Attribute::Tensor(decode_sparse(&proto.sparse_tensor.unwrap_or_default(), self.folder)?)
            }
            AttributeType::Graph => Attribute::Graph(self.read(proto.g.unwrap_or_default())?),
            _ => Attribute::Other,
        })
    }
}

/// Keeps the file's order where it is valid. Graph editors often leave it otherwise.
fn in_order(nodes: Vec<Node>, values: usize) -> Result<Vec<Node>> {
    let mut producers = vec![None; values];
    for (index, node) in nodes.iter().enumerate() {
        node.outputs.iter().flatten().for_each(|id| producers[id.0] = Some(index));
    }
    let (mut waiting, mut readers) = (vec![0; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (index, node) in nodes.iter().enumerate() {
        for producer in node.reads().filter_map(|id| producers[id.0]) {
            waiting[index] += 1;
            readers[producer].push(index);
        }
    }
    let mut ready: BinaryHeap<_> =
        (0..nodes.len()).filter(|&index| waiting[index] == 0).map(Reverse).collect();
    let mut left: Vec<_> = nodes.into_iter().map(Some).collect();
    let mut ordered = Vec::with_capacity(left.len());
    while let Some(Reverse(index)) = ready.pop() {
        ordered.extend(left[index].take());
        for &reader in &readers[index] {
            waiting[reader] -= 1;
            ready.extend((waiting[reader] == 0).then_some(Reverse(reader)));
        }
    }
    match left.iter().flatten().next() {
        Some(node) => bail!(Model, "the graph has a cycle, which {} waits for", node.origin),
        None => Ok(ordered),
    }
}

fn port(info: &ValueInfoProto, value: ValueId) -> Result<Port> {
    let spec = spec(info.r#type.as_ref()).map_err(|error| error.at(format!("value `{}`", info.name())))?;
    Ok(Port { name: info.name().into(), value, spec })
}

fn spec(proto: Option<&TypeProto>) -> Result<Spec> {
    use type_proto::Value;
    let inner = |proto: &Option<Box<TypeProto>>| spec(proto.as_deref()).map(Box::new);
    Ok(match proto.and_then(|proto| proto.value.as_ref()) {
        Some(Value::TensorType(tensor)) if tensor.elem_type() != 0 => Spec::Tensor {
            dtype: DType::from_code(tensor.elem_type().into())?,
            shape: tensor.shape.as_ref().map(|shape| shape.dim.iter().map(dim).collect()),
        },
        Some(Value::SequenceType(sequence)) => Spec::Sequence(inner(&sequence.elem_type)?),
        Some(Value::OptionalType(optional)) => Spec::Optional(inner(&optional.elem_type)?),
        Some(Value::MapType(map)) => {
            Spec::Map { key: DType::from_code(map.key_type().into())?, value: inner(&map.value_type)? }
        }
        _ => Spec::Unknown,
    })
}

/// Some exporters write -1 for a free axis.
fn dim(proto: &Dimension) -> Dim {
    match &proto.value {
        Some(dimension::Value::DimValue(size)) if *size >= 0 => Dim::Fixed(*size as usize),
        Some(dimension::Value::DimParam(name)) => Dim::Free(name.clone()),
        _ => Dim::Free(String::new()),
    }
}
