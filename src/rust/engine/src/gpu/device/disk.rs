//! What is kept on disk for each device and driver. It only saves time, so a file that is missing, damaged or
//! cannot be written is no error.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use vulkan::DeviceInfo;

use crate::{Result, error};

/// These are part of each file's name, so that a release never reads what it does not understand.
const VERSION: &str = env!("CARGO_PKG_VERSION");
const FORMAT: u32 = 1;
/// A file that has not been used for this long is of a device or a driver that has gone.
const LIFETIME: Duration = Duration::from_secs(90 * 24 * 3600);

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
        Self(folder.map(|folder| folder.join(format!("{kind}-{VERSION}.{FORMAT}-{:032x}", device.cache_id))))
    }

    /// Empty unless the file is whole. Its first four bytes are a checksum of the others.
    pub fn read(&self) -> Vec<u8> {
        let Some(path) = &self.0 else { return Vec::new() };
        let bytes = std::fs::read(path).unwrap_or_default();
        let _ = std::fs::File::options()
            .write(true)
            .open(path)
            .and_then(|file| file.set_modified(SystemTime::now()));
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
            remove_outdated(folder);
            let mut file = tempfile::NamedTempFile::new_in(folder).ok()?;
            file.write_all(&[&crc32fast::hash(content).to_le_bytes(), content].concat()).ok()?;
            file.persist(path).ok()
        };
        self.0.as_ref().and_then(attempt).is_some()
    }
}

/// Removes the files of other versions, and those that have long been unused. The folder may hold the user's too.
fn remove_outdated(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let Some(version) = name.to_str().and_then(version_in) else { continue };
        let age = entry.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
        if version != format!("{VERSION}.{FORMAT}") || age.is_some_and(|age| age > LIFETIME) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}

/// `None` unless it is the name of a cache file.
fn version_in(name: &str) -> Option<&str> {
    let (kind, rest) = name.split_once('-')?;
    let (version, device) = rest.rsplit_once('-')?;
    let is_device = device.len() == 32 && device.bytes().all(|digit| digit.is_ascii_hexdigit());
    (is_device && ["pipelines", "speeds", "tuned"].contains(&kind)).then_some(version)
}

/// Writes a shader's SPIR-V to the folder that `VULKONNX_SHADER_DIR` names, if any, for other tools to examine.
pub fn dump_shader(template: &str, words: &[u32]) -> Result<()> {
    let Some(folder) = std::env::var_os("VULKONNX_SHADER_DIR") else { return Ok(()) };
    let bytes = bytemuck::cast_slice(words);
    let path = Path::new(&folder).join(format!("{template}-{:08x}.spv", crc32fast::hash(bytes)));
    std::fs::write(&path, bytes).map_err(|cause| error!(File, "cannot write `{}`: {cause}", path.display()))
}
