//! `GraphProto` to [`Graph`]: resolves names through nested scopes, and puts the nodes in order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;

use prost::Message;

use super::external::Folder;
use super::function::{self, Functions};
use super::proto::attribute_proto::AttributeType;
use super::proto::tensor_shape_proto::{Dimension, dimension};
use super::proto::{
    AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TypeProto,
    ValueInfoProto, type_proto,
};
use super::tensor::{decode_sparse, decode_tensor, decode_text};
use crate::graph::{Attribute, Dim, Graph, Node, Origin, Port, Spec, ValueId, newest_opset};
use crate::tensor::{DType, Tensor};
use crate::{Result, bail, ensure, interrupt};

/// Graphs and function calls inside one another. Reading and lowering both recurse this deep.
const MAX_DEPTH: usize = 64;
/// A small file whose functions each call the next twice would otherwise expand without bound.
const MAX_INLINED_NODES: usize = 1 << 20;
const MAX_INLINED_BYTES: u64 = 1 << 32;

pub struct Reader<'a> {
    functions: Functions<'a>,
    /// The calls being inlined, outermost first, each with the name of its node.
    calls: Vec<(&'a FunctionProto, Arc<Origin>)>,
    inlined_nodes: usize,
    inlined_bytes: u64,
    depth: usize,
    opsets: HashMap<String, i64>,
    folder: Option<&'a dyn Folder>,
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
    pub fn new(model: &'a ModelProto, folder: Option<&'a dyn Folder>) -> Self {
        let mut opsets: HashMap<_, _> = model
            .opset_import
            .iter()
            .map(|set| (domain_name(set.domain()).to_owned(), set.version()))
            .collect();
        if opsets.is_empty() {
            // Before IR version 3 there was one opset, and files did not name it.
            opsets.insert(String::new(), 1);
        }
        Self {
            functions: Functions::of(model),
            calls: Vec::new(),
            inlined_nodes: 0,
            inlined_bytes: 0,
            depth: 0,
            opsets,
            folder,
            scopes: Vec::new(),
            nodes_read: 0,
        }
    }

    pub fn opset(&self, domain: &str) -> Option<i64> {
        let own: &[OperatorSetIdProto] = self.calls.last().map_or(&[], |call| &call.0.opset_import);
        let own = own.iter().find(|set| domain_name(set.domain()) == domain);
        own.map(OperatorSetIdProto::version).or_else(|| self.opsets.get(domain).copied())
    }

    pub fn read_merged(&mut self, proto: GraphProto) -> Result<Graph> {
        let mut graph = self.read(proto)?;
        graph.merge_equal_nodes();
        Ok(graph)
    }

    fn read(&mut self, proto: GraphProto) -> Result<Graph> {
        ensure!(self.depth < MAX_DEPTH, Limit, "graphs and functions are nested more than {MAX_DEPTH} deep");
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
        self.depth += 1;
        for node in proto.node {
            interrupt::check()?;
            let origin = self.origin_of(&node);
            self.add_node(node, origin.clone()).map_err(|error| error.at(&origin))?;
        }
        self.depth -= 1;
        let outputs =
            proto.output.iter().map(|info| port(info, self.resolve(info.name())?)).collect::<Result<_>>()?;
        let graph = self.scopes.pop().expect("the scope pushed above").graph;
        let nodes = in_order(graph.nodes, graph.names.len())?;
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

    fn innermost(&mut self) -> &mut Graph {
        &mut self.scopes.last_mut().expect("a graph is being read").graph
    }

    fn origin_of(&mut self, proto: &NodeProto) -> Arc<Origin> {
        let name = proto.name.iter().chain(&proto.output).find(|name| !name.is_empty());
        let caller = self.calls.last().map_or(String::new(), |call| format!("{}/", call.1.name));
        self.new_origin(caller + name.map_or("", String::as_str), proto.op_type())
    }

    fn new_origin(&mut self, name: String, op: &str) -> Arc<Origin> {
        self.nodes_read += 1;
        Arc::new(Origin { id: self.nodes_read - 1, name, op: op.into() })
    }

    fn add_node(&mut self, proto: NodeProto, origin: Arc<Origin>) -> Result<()> {
        let mut resolve_all = |names: &[String]| -> Result<Vec<_>> {
            names.iter().map(|name| (!name.is_empty()).then(|| self.resolve(name)).transpose()).collect()
        };
        let inputs = resolve_all(&proto.input)?;
        let outputs = resolve_all(&proto.output)?;
        let domain = domain_name(proto.domain()).to_owned();
        let mut node = Node { origin, domain, opset: 1, inputs, outputs, attributes: Vec::new() };
        if let Some(function) = self.functions.called_by(&proto) {
            return self.inline(function, &node, &proto.attribute);
        }
        // As in onnxruntime, a domain that is used but not imported has its newest opset.
        node.opset = self.opset(&node.domain).unwrap_or_else(|| newest_opset(&node.domain));
        for attribute in proto.attribute {
            node.attributes.push((attribute.name().into(), self.read_attribute(attribute)?));
        }
        self.innermost().nodes.push(node);
        Ok(())
    }

    fn inline(&mut self, function: &'a FunctionProto, call: &Node, given: &[AttributeProto]) -> Result<()> {
        let is_recursive = self.calls.iter().any(|call| std::ptr::eq(call.0, function));
        ensure!(!is_recursive, Model, "the function `{}` calls itself", function.name());
        let inputs = function.input.len();
        let outputs = function.output.len();
        let fits = call.inputs.len() <= inputs && call.outputs.len() <= outputs;
        ensure!(fits, Model, "its function has only {inputs} input(s) and {outputs} output(s)");
        for graph in given.iter().filter_map(|attribute| attribute.g.clone()) {
            let is_closed = self.read(graph)?.captures.is_empty();
            ensure!(
                is_closed,
                Unsupported,
                "a graph that is passed to a function cannot use the caller's values"
            );
        }
        let body = function::body_for(function, given);
        // What an outermost call will come to is counted first, so that a runaway is refused at once.
        let coming = self
            .calls
            .is_empty()
            .then(|| self.functions.expansion(&body.node, MAX_DEPTH, &mut HashMap::new()));
        let foreseen = self.inlined_nodes.saturating_add(coming.flatten().unwrap_or(0));
        self.inlined_nodes += body.node.len();
        self.inlined_bytes += body.encoded_len() as u64;
        ensure!(
            self.inlined_nodes.max(foreseen) <= MAX_INLINED_NODES && self.inlined_bytes <= MAX_INLINED_BYTES,
            Limit,
            "the model's functions expand to more than {MAX_INLINED_NODES} nodes or {MAX_INLINED_BYTES} bytes"
        );

        // A function sees none of its caller's values.
        let scopes = std::mem::take(&mut self.scopes);
        self.calls.push((function, call.origin.clone()));
        let body = self.read(body)?;
        self.calls.pop();
        self.scopes = scopes;

        for (source, target) in function::splice(self.innermost(), body, call) {
            let origin = self.new_origin(call.origin.name.clone(), "Identity");
            let inputs = vec![Some(source)];
            let outputs = vec![Some(target)];
            let node =
                Node { origin, domain: String::new(), opset: 1, inputs, outputs, attributes: Vec::new() };
            self.innermost().nodes.push(node);
        }
        Ok(())
    }

    fn read_attribute(&mut self, proto: AttributeProto) -> Result<Attribute> {
        Ok(match attribute_type(&proto) {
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
            AttributeType::Graph => Attribute::Graph(self.read_merged(proto.g.unwrap_or_default())?),
            _ => Attribute::Other,
        })
    }
}

/// Files of IR version 1 name no type, and the field that is filled shows it.
fn attribute_type(proto: &AttributeProto) -> AttributeType {
    match proto.r#type() {
        AttributeType::Undefined if proto.f.is_some() => AttributeType::Float,
        AttributeType::Undefined if proto.i.is_some() => AttributeType::Int,
        AttributeType::Undefined if proto.s.is_some() => AttributeType::String,
        AttributeType::Undefined if proto.t.is_some() => AttributeType::Tensor,
        AttributeType::Undefined if proto.g.is_some() => AttributeType::Graph,
        AttributeType::Undefined if !proto.floats.is_empty() => AttributeType::Floats,
        AttributeType::Undefined if !proto.ints.is_empty() => AttributeType::Ints,
        AttributeType::Undefined if !proto.strings.is_empty() => AttributeType::Strings,
        stated => stated,
    }
}

/// Keeps the file's order where it is valid. Graph editors often leave it otherwise.
fn in_order(nodes: Vec<Node>, values: usize) -> Result<Vec<Node>> {
    let mut producers = vec![None; values];
    for (index, node) in nodes.iter().enumerate() {
        node.outputs.iter().flatten().for_each(|id| producers[id.0] = Some(index));
    }
    let mut waiting = vec![0; nodes.len()];
    let mut readers = vec![Vec::new(); nodes.len()];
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
            if waiting[reader] == 0 {
                ready.push(Reverse(reader));
            }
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
