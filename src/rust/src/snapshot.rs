//! A model's files as raw vectors that take no memory until R reads them, as it does to save or send the model.
//!
//! Each is a map of a private copy with no name. A map of the user's own file would crash R if the file were cut.

use std::cell::RefCell;
use std::ffi::c_void;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use engine::graph::Model;
use engine::onnx::{self, Beside, Bytes, Folder};
use engine::tensor::lasting_bytes;
use engine::{Result, error, interrupt};
use extendr_api::prelude::*;
use memmap2::{Mmap, MmapMut, MmapOptions};

use crate::to_r::{named, texts};
use crate::{answer, path_from};

/// Bytes that are copied between two chances to interrupt.
const STRETCH: u64 = 16 << 20;

unsafe extern "C" {
    fn vulkonnx_borrowed_raw(data: *mut u8, len: usize, owner: *mut c_void) -> *mut c_void;
}

/// Reads a model from a path, and gives the files that it read: the model's own, then those of its external data,
/// each named by its location. Without a folder for `copies`, the list holds only the names.
pub fn from_path(path: &Path, copies: Option<&Path>) -> Result<(Model, Robj)> {
    let snapshot = Snapshot { copies, files: RefCell::default() };
    let read = |location: &str, path: &Path| {
        let (file, len) = open(path)?;
        snapshot.take(location, file, len)
    };
    let bytes = read("", path).map_err(|cause| onnx::unreadable(path, cause))?;
    let model = onnx::load(bytes, Some(&Beside::new(path, read)), &format!("`{}`", path.display()))?;
    Ok((model, snapshot.into_list()))
}

/// The same for the list that [`from_path`] gave, or for a list of one raw vector.
pub fn from_files(files: &List, copies: Option<&Path>) -> Result<(Model, Robj)> {
    let snapshot = Snapshot { copies, files: RefCell::default() };
    let take = |(index, (location, file)): (usize, (&'static str, Robj))| {
        let location = if index == 0 { "" } else { location };
        let bytes = file.as_raw_slice().unwrap_or_default();
        let taken = snapshot.take(location, bytes, bytes.len() as u64);
        Ok((location, taken.map_err(|cause| error!(File, "cannot load the model: {cause}"))?))
    };
    let mut files = files.iter().enumerate().map(take).collect::<Result<Vec<_>>>()?.into_iter();
    let (_, bytes) = files.next().unwrap_or_default();
    let folder = Carried(files.collect());
    let model = onnx::load(bytes, (!folder.0.is_empty()).then_some(&folder), "the raw vector")?;
    Ok((model, snapshot.into_list()))
}

struct Carried<'a>(Vec<(&'a str, Bytes)>);

impl Folder for Carried<'_> {
    fn file(&self, location: &str) -> std::result::Result<Bytes, String> {
        let found = self.0.iter().find(|file| file.0 == location).map(|file| file.1.clone());
        found.ok_or_else(|| format!("`{location}`: the saved model lacks it"))
    }
}

struct Snapshot<'a> {
    copies: Option<&'a Path>,
    files: RefCell<Vec<(String, Option<MmapMut>)>>,
}

impl Snapshot<'_> {
    /// The bytes of `source`. The weights stay in a copy, if there is one.
    fn take(&self, location: &str, source: impl Read, len: u64) -> io::Result<Bytes> {
        let Some(folder) = self.copies else {
            self.files.borrow_mut().push((location.into(), None));
            return read_all(source, len);
        };
        let (for_engine, for_r) = map_copy(source, len, folder).map_err(|cause| {
            let advice = "set TMPDIR to a disk with room, or use `self_contained = FALSE`";
            io::Error::other(format!("its copy in `{}` failed ({advice}): {cause}", folder.display()))
        })?;
        self.files.borrow_mut().push((location.into(), Some(for_r)));
        Ok(lasting_bytes(for_engine))
    }

    fn into_list(self) -> Robj {
        let (locations, maps): (Vec<_>, Vec<_>) = self.files.into_inner().into_iter().unzip();
        let files: Vec<Robj> = maps.into_iter().map(|map| map.map_or(().into(), as_raw)).collect();
        named(List::from_values(files), texts(locations.iter().map(String::as_str)))
    }
}

fn open(path: &Path) -> io::Result<(File, u64)> {
    let metadata = path.metadata()?;
    if metadata.is_dir() {
        return Err(ErrorKind::IsADirectory.into());
    }
    Ok((File::open(path)?, metadata.len()))
}

fn transfer(mut source: impl Read, len: u64, sink: &mut impl Write) -> io::Result<()> {
    for _ in 0..len.div_ceil(STRETCH) {
        interrupt::check().map_err(io::Error::other)?;
        io::copy(&mut source.by_ref().take(STRETCH), sink)?;
    }
    Ok(())
}

fn read_all(source: impl Read, len: u64) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len as usize)?;
    transfer(source, len, &mut bytes)?;
    Ok(bytes.into())
}

/// Two maps of one copy. The engine reads weights from the first, and R gets the second untouched.
fn map_copy(source: impl Read, len: u64, folder: &Path) -> io::Result<(Mmap, MmapMut)> {
    let mut copy = tempfile::tempfile_in(folder)?;
    transfer(source, len, &mut copy)?;
    // SAFETY: the file has no name, and is closed at the end of this function, so nothing can change it.
    unsafe { Ok((Mmap::map(&copy)?, MmapOptions::new().map_copy(&copy)?)) }
}

fn as_raw(mut map: MmapMut) -> Robj {
    let data = map.as_mut_ptr();
    let len = map.len();
    let owner = ExternalPtr::new(map);
    // SAFETY: the vector keeps the owner alive, and a map's pages never move. Writes stay in this process.
    unsafe { Robj::from_sexp(vulkonnx_borrowed_raw(data, len, owner.get().cast()).cast()) }
}

/// The locations of the external data of the model in a file. `name` stands for it in errors.
#[extendr]
fn engine_external_files(path: &[u8], name: &str) -> Robj {
    answer(|| {
        let bytes = open(&path_from(path)).and_then(|(file, len)| read_all(file, len));
        let bytes = bytes.map_err(|cause| error!(File, "cannot read `{name}`: {cause}"))?;
        let locations = onnx::external_files(bytes, &format!("`{name}`"))?;
        Ok(texts(locations.iter().map(String::as_str)).into())
    })
}

extendr_module! {
    mod snapshot;
    fn engine_external_files;
}
