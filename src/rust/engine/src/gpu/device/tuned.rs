//! The methods that tuning found fastest on a device.

use std::collections::BTreeMap;

use vulkan::DeviceInfo;

use super::disk::CacheFile;
use super::tiling::Method;

/// On disk there is a line for each problem: its key, a tab and the method.
pub struct Tuned {
    file: CacheFile,
    methods: BTreeMap<String, Method>,
}

impl Tuned {
    pub fn read(device: &DeviceInfo) -> Self {
        let file = CacheFile::new("tuned", device);
        Self { methods: parse(&file), file }
    }

    pub fn get(&self, key: impl FnOnce() -> String) -> Option<Method> {
        if self.methods.is_empty() { None } else { self.methods.get(&key()).copied() }
    }

    /// Adds winners here and on disk, beside what other models have put there. Returns whether they were stored.
    pub fn add(&mut self, winners: impl IntoIterator<Item = (String, Method)>) -> bool {
        self.methods.extend(parse(&self.file).into_iter().chain(winners));
        let lines: String = self.methods.iter().map(|(key, method)| format!("{key}\t{method}\n")).collect();
        self.file.write(lines.as_bytes())
    }
}

fn parse(file: &CacheFile) -> BTreeMap<String, Method> {
    let entry =
        |line: &str| line.split_once('\t').and_then(|(key, method)| Some((key.into(), method.parse().ok()?)));
    String::from_utf8_lossy(&file.read()).lines().filter_map(entry).collect()
}
