//! Weights that lie in a file beside the model.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};

use super::proto::TensorProto;
use crate::{Result, ensure, error};

/// Reads the `len` bytes of a tensor. Symlinks are followed, because a model hub's cache is made of them.
pub fn read(tensor: &TensorProto, len: usize, folder: Option<&Path>) -> Result<Vec<u8>> {
    let entry = |key| tensor.external_data.iter().find(|entry| entry.key() == key).map(|entry| entry.value());
    let location = entry("location").ok_or_else(|| error!(Model, "its external data has no location"))?;
    let is_inside =
        Path::new(location).components().all(|c| matches!(c, Component::Normal(_) | Component::CurDir));
    if !is_inside {
        return Err(error!(File, "its external data `{location}` is outside the model's folder")
            .hint("Save the model again with its data beside it."));
    }
    let folder = folder.ok_or_else(|| {
        error!(File, "its data is in the file `{location}`, which a model in memory cannot find")
            .hint("Load the model from its path.")
    })?;
    let number = |key, default| {
        let parse = |text: &str| text.parse().map_err(|_| error!(Model, "its external {key} is `{text}`"));
        entry(key).map_or(Ok(default), parse)
    };
    let (offset, length): (u64, u64) = (number("offset", 0)?, number("length", len as u64)?);
    ensure!(length >= len as u64, Model, "its external data has {length} bytes, but its shape needs {len}");

    let path = folder.join(location);
    let read = || {
        let mut file = File::open(&path)?;
        if file.metadata()?.len() < offset.saturating_add(len as u64) {
            return Err(std::io::Error::other("the file is cut short"));
        }
        file.seek(SeekFrom::Start(offset))?;
        let mut bytes = vec![0; len];
        file.read_exact(&mut bytes).map(|()| bytes)
    };
    read().map_err(|cause| {
        error!(File, "cannot read its external data `{}`: {cause}", path.display())
            .hint("Keep the whole data file beside the model.")
    })
}
