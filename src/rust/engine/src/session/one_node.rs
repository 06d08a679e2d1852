//! A session that needs no model file.

use prost::Message;

use super::{Options, Session};
use crate::Result;
use crate::onnx::proto::{GraphProto, ModelProto, NodeProto, OperatorSetIdProto, ValueInfoProto};

pub const OUTPUT: &str = "result";

/// A model whose inputs are the node's, of any type and shape, and whose output is [`OUTPUT`].
pub fn one_node(node: NodeProto, options: Options) -> Result<Session> {
    let port = |name: &str| ValueInfoProto { name: Some(name.into()), ..Default::default() };
    let model = ModelProto {
        ir_version: Some(10),
        opset_import: vec![OperatorSetIdProto { domain: node.domain.clone(), version: Some(1) }],
        graph: Some(GraphProto {
            input: node.input.iter().filter(|name| !name.is_empty()).map(|name| port(name)).collect(),
            output: vec![port(OUTPUT)],
            node: vec![NodeProto { output: vec![OUTPUT.into()], ..node }],
            ..Default::default()
        }),
        ..Default::default()
    };
    Session::new(crate::onnx::load_bytes(model.encode_to_vec())?, options)
}
