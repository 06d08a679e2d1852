//! What is kept on disk for each device and driver. It only saves time, so a file that is missing, damaged or
//! cannot be written is no error.

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use vulkan::DeviceInfo;

/// It is part of each file's name, so that a release never reads what it does not understand.
const FORMAT: u32 = 1;

static FOLDER: Mutex<Option<PathBuf>> = Mutex::new(None);

/// Where pipelines and tuned choices are kept, unless `VULKONNX_CACHE_DIR` says otherwise. Without either, they
/// last for the process.
pub fn set_cache_folder(folder: PathBuf) {
    *FOLDER.lock().unwrap_or_else(PoisonError::into_inner) = Some(folder);
}

pub struct CacheFile(Option<PathBuf>);

impl CacheFile {
    pub fn new(kind: &str, device: &DeviceInfo) -> Self {
        let named = std::env::var_os("VULKONNX_CACHE_DIR").filter(|name| !name.is_empty()).map(PathBuf::from);
        let folder = named.or_else(|| FOLDER.lock().unwrap_or_else(PoisonError::into_inner).clone());
        Self(folder.map(|folder| folder.join(format!("{kind}-{FORMAT}-{:032x}", device.cache_id))))
    }

    /// Empty unless the file is whole. Its first four bytes are a checksum of the others.
    pub fn read(&self) -> Vec<u8> {
        let bytes = self.0.as_ref().and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
        match bytes.split_first_chunk() {
            Some((&sum, content)) if sum == crc32fast::hash(content).to_le_bytes() => content.to_vec(),
            _ => Vec::new(),
        }
    }

    /// Another process sees the old file or the new one, never a part. Returns whether it was written.
    pub fn write(&self, content: &[u8]) -> bool {
        let attempt = |path: &PathBuf| {
            let folder = path.parent()?;
            std::fs::create_dir_all(folder).ok()?;
            let mut file = tempfile::NamedTempFile::new_in(folder).ok()?;
            file.write_all(&[&crc32fast::hash(content).to_le_bytes(), content].concat()).ok()?;
            file.persist(path).ok()
        };
        self.0.as_ref().and_then(attempt).is_some()
    }
}
