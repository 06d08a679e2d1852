//! The `.pb` files that hold one input or output, as in ONNX's test folders.

use std::path::Path;

use prost::Message;

use super::proto::{OptionalProto, SequenceProto, TensorProto};
use super::tensor::{decode_tensor, encode_tensor};
use crate::graph::Spec;
use crate::tensor::Nested;
use crate::{Result, bail, error};

/// The file does not say which message it holds, so `spec` must.
pub fn read_value(path: &Path, spec: &Spec) -> Result<Nested> {
    let bytes = super::read_file(path)?;
    let value = match spec {
        Spec::Sequence(_) => SequenceProto::decode(bytes).map(|proto| sequence(&proto)),
        Spec::Optional(_) => OptionalProto::decode(bytes).map(|proto| optional(&proto)),
        _ => TensorProto::decode(bytes).map(|proto| tensor(&proto)),
    };
    value.ok().and_then(Result::ok).ok_or_else(|| {
        error!(File, "`{}` does not hold {spec} in ONNX's protobuf form", path.display())
            .hint("Write it with `onnx.save_tensor()`.")
    })
}

pub fn write_value(path: &Path, name: &str, value: &Nested) -> Result<()> {
    let bytes = match value {
        Nested::Tensor(tensor) => encode_tensor(name, tensor).encode_to_vec(),
        Nested::Sequence(items) if items.iter().all(|item| matches!(item, Nested::Tensor(_))) => {
            let tensor_values = value.leaves().into_iter().map(|tensor| encode_tensor("", tensor)).collect();
            SequenceProto { name: Some(name.into()), elem_type: Some(1), tensor_values, ..Default::default() }
                .encode_to_vec()
        }
        _ => bail!(Unsupported, "only tensors and sequences of them can be written, and `{name}` is neither"),
    };
    std::fs::write(path, bytes).map_err(|cause| error!(File, "cannot write `{}`: {cause}", path.display()))
}

fn tensor(proto: &TensorProto) -> Result<Nested> {
    decode_tensor(proto, None).map(Nested::Tensor)
}

fn sequence(proto: &SequenceProto) -> Result<Nested> {
    let items = (proto.tensor_values.iter().map(tensor))
        .chain(proto.sequence_values.iter().map(sequence))
        .chain(proto.optional_values.iter().map(optional));
    items.collect::<Result<_>>().map(Nested::Sequence)
}

fn optional(proto: &OptionalProto) -> Result<Nested> {
    let inner =
        proto.tensor_value.as_ref().map(tensor).or_else(|| proto.sequence_value.as_ref().map(sequence));
    inner.unwrap_or(Ok(Nested::Absent))
}
