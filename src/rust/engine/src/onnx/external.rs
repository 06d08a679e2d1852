//! Weights that lie in a file beside the model.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Component, Path};

use prost::bytes::Bytes;

use super::proto::tensor_proto::DataLocation;
use super::proto::{GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto};
use crate::{Result, ensure, error};

/// Where a model's external data is found.
pub trait Folder {
    /// All of the file. It is asked for once for each tensor in it. An error starts with the file's name.
    fn file(&self, location: &str) -> std::result::Result<Bytes, String>;
}

/// The folder of a model's path. Symlinks are followed, because a model hub's cache is made of them.
pub struct Beside<'a, F> {
    folder: &'a Path,
    read: F,
    known: RefCell<HashMap<String, Bytes>>,
}

impl<'a, F: Fn(&str, &Path) -> io::Result<Bytes>> Beside<'a, F> {
    /// `read` is called once for each file, with its location and its path.
    pub fn new(model: &'a Path, read: F) -> Self {
        Self { folder: model.parent().unwrap_or(Path::new("")), read, known: RefCell::default() }
    }
}

impl<F: Fn(&str, &Path) -> io::Result<Bytes>> Folder for Beside<'_, F> {
    fn file(&self, location: &str) -> std::result::Result<Bytes, String> {
        let mut known = self.known.borrow_mut();
        if !known.contains_key(location) {
            let path = self.folder.join(location);
            let bytes =
                (self.read)(location, &path).map_err(|cause| format!("`{}`: {cause}", path.display()))?;
            known.insert(location.into(), bytes);
        }
        Ok(known[location].clone())
    }
}

fn entry<'a>(tensor: &'a TensorProto, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().find(|entry| entry.key() == key).map(|entry| entry.value())
}

fn location(tensor: &TensorProto) -> Result<&str> {
    let location =
        entry(tensor, "location").ok_or_else(|| error!(Model, "its external data has no location"))?;
    let is_inside =
        Path::new(location).components().all(|c| matches!(c, Component::Normal(_) | Component::CurDir));
    if !is_inside {
        return Err(error!(File, "its external data `{location}` is outside the model's folder")
            .hint("Save the model again with its data beside it."));
    }
    Ok(location)
}

/// The `len` bytes of a tensor.
pub fn read(tensor: &TensorProto, len: usize, folder: Option<&dyn Folder>) -> Result<Bytes> {
    let location = location(tensor)?;
    let folder = folder.ok_or_else(|| {
        error!(File, "its data is in the file `{location}`, which a model in memory cannot find")
            .hint("Load the model from its path.")
    })?;
    let number = |key, default| {
        let parse = |text: &str| text.parse().map_err(|_| error!(Model, "its external {key} is `{text}`"));
        entry(tensor, key).map_or(Ok(default), parse)
    };
    let offset: usize = number("offset", 0)?;
    let length: usize = number("length", len)?;
    ensure!(length >= len, Model, "its external data has {length} bytes, but its shape needs {len}");

    let part = |file: Bytes| match offset.checked_add(len) {
        Some(end) if end <= file.len() => Ok(file.slice(offset..end)),
        _ => Err(format!("`{location}`: the file is cut short")),
    };
    folder.file(location).and_then(part).map_err(|cause| {
        error!(File, "cannot read its external data {cause}")
            .hint("Keep the whole data file beside the model.")
    })
}

pub fn locations(model: &ModelProto, graph: &GraphProto) -> Result<BTreeSet<String>> {
    let mut tensors = Vec::new();
    tensors_of_graph(graph, &mut tensors);
    model.functions.iter().for_each(|function| tensors_of_nodes(&function.node, &mut tensors));
    tensors.retain(|tensor| tensor.data_location() == DataLocation::External);
    let own = |tensor| location(tensor).map_err(|error| error.at(format!("weight `{}`", tensor.name())));
    tensors.into_iter().map(|tensor| own(tensor).map(String::from)).collect()
}

fn tensors_of_graph<'a>(graph: &'a GraphProto, found: &mut Vec<&'a TensorProto>) {
    found.extend(graph.initializer.iter().chain(graph.sparse_initializer.iter().flat_map(parts)));
    tensors_of_nodes(&graph.node, found);
}

fn tensors_of_nodes<'a>(nodes: &'a [NodeProto], found: &mut Vec<&'a TensorProto>) {
    for attribute in nodes.iter().flat_map(|node| &node.attribute) {
        found.extend(attribute.t.iter().chain(attribute.sparse_tensor.iter().flat_map(parts)));
        attribute.g.iter().for_each(|graph| tensors_of_graph(graph, found));
    }
}

fn parts(sparse: &SparseTensorProto) -> impl Iterator<Item = &TensorProto> {
    sparse.values.iter().chain(&sparse.indices)
}
