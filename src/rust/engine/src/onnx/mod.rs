//! Reads ONNX files into a [`Model`] that owns all its data, so that the files may change afterwards.

mod external;
mod function;
mod graph;
#[rustfmt::skip]
pub mod proto;
mod tensor;
mod value;

use std::collections::BTreeSet;
use std::path::Path;

pub use external::{Beside, Folder};
use prost::Message;
pub use prost::bytes::Bytes;
pub use tensor::encode_tensor;
pub use value::{read_value, write_value};

use crate::error::catching;
use crate::graph::Model;
use crate::{Error, Result, error};

/// External data is looked for beside `path` as it is given, before any symlink is followed.
pub fn load_file(path: &Path) -> Result<Model> {
    let folder = Beside::new(path, |_, path| Ok(std::fs::read(path)?.into()));
    load(read_file(path)?, Some(&folder), &format!("`{}`", path.display()))
}

pub fn load_bytes(bytes: Vec<u8>) -> Result<Model> {
    load(bytes.into(), None, "the raw vector")
}

fn read_file(path: &Path) -> Result<Bytes> {
    Ok(std::fs::read(path).map_err(|cause| unreadable(path, cause))?.into())
}

pub fn unreadable(path: &Path, cause: std::io::Error) -> Error {
    let hint = if path.is_dir() { "Name a file inside the folder." } else { "Check the path." };
    error!(File, "cannot read `{}`: {cause}", path.display()).hint(hint)
}

/// The files that hold a model's external data, relative to its folder. `source` names the model in errors.
pub fn external_files(bytes: Bytes, source: &str) -> Result<BTreeSet<String>> {
    let (model, graph) = decode(bytes, source)?;
    external::locations(&model, &graph)
}

fn decode(bytes: Bytes, source: &str) -> Result<(proto::ModelProto, proto::GraphProto)> {
    let mut model = proto::ModelProto::decode(bytes.clone()).map_err(|_| not_a_model(&bytes, source))?;
    // Protobuf has no end mark, so a file cut between two fields still decodes. The opsets follow the graph.
    let is_whole = !model.opset_import.is_empty() || (1..3).contains(&model.ir_version());
    let graph = model.graph.take().filter(|_| is_whole).ok_or_else(|| not_a_model(&bytes, source))?;
    Ok((model, graph))
}

/// `source` names the model in errors.
pub fn load(bytes: Bytes, folder: Option<&dyn Folder>, source: &str) -> Result<Model> {
    let (model, graph) = decode(bytes, source)?;
    let mut reader = graph::Reader::new(&model, folder);
    Ok(Model {
        ir_version: model.ir_version(),
        opset_version: reader.opset(""),
        producer: format!("{} {}", model.producer_name(), model.producer_version()).trim().into(),
        graph: catching(|| reader.read_merged(graph))?,
    })
}

/// Says what the bytes are instead.
fn not_a_model(bytes: &[u8], source: &str) -> Error {
    const AGAIN: &str = "Download or export the model again.";
    const EXPORT: &str = "If it is a PyTorch checkpoint, export the model with `torch.onnx.export()`.";
    const CONVERT: &str = "Export the model as ONNX, or look for an `.onnx` file where this one came from.";
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    let (what, hint) = match bytes {
        [] => ("is empty", AGAIN),
        _ if text.starts_with(b"version https://git-lfs") => {
            ("is a Git LFS pointer, not an ONNX model", "Fetch the model with `git lfs pull`.")
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => ("holds safetensors weights, not an ONNX model", CONVERT),
        _ if text.starts_with(b"<") => {
            ("is a web page, not an ONNX model", "Download the file itself, not the page that shows it.")
        }
        _ if text.starts_with(b"{") => ("is JSON, not an ONNX model", "Open it: it may be a server's error."),
        [b'G', b'G', b'U', b'F', ..] => ("is a GGUF file, not an ONNX model", CONVERT),
        [0x89, b'H', b'D', b'F', ..] => ("is an HDF5 file, not an ONNX model", CONVERT),
        [b'P', b'K', 3, 4, ..] => ("is a zip archive, not an ONNX model", EXPORT),
        [0x80, 2..=5, ..] => ("is a Python pickle, not an ONNX model", EXPORT),
        [0x1f, 0x8b, ..] => ("is compressed with gzip", "Unpack it first, or use `readRDS()` if R saved it."),
        // Writers put the IR version first.
        [0x08, 1..=32, ..] => ("starts as an ONNX model does, but is cut short or damaged", AGAIN),
        _ => ("is not an ONNX model", "Give the path of an `.onnx` file."),
    };
    error!(File, "{source} {what}").hint(hint)
}
