//! From a launch to a pipeline: minijinja, naga, then the driver.

mod spirv;

use std::fs::read_to_string;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior};
use once_cell::sync::Lazy;
use rustc_hash::FxHashMap;
use vulkan::{Device, Pipeline, PipelineCache, Shader};

use crate::gpu::device::disk::{self, CacheFile};
use crate::gpu::kernels::templates::{self, Template};
use crate::gpu::launch::Launch;
use crate::gpu::launch::ShaderKey;
use crate::threads::Pool;
use crate::{Result, error, interrupt};

/// The process keeps this many pipelines for later models and shapes, and then starts afresh.
const MAX_CACHED: usize = 4096;
/// So does the driver's cache on disk, past this many bytes.
const MAX_STORED: usize = 32 << 20;

/// In a template, a line that starts with `#` is a statement and `${..}` is a value.
static TEMPLATES: Lazy<Environment> = Lazy::new(|| {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().line_statement_prefix("#").variable_delimiters("${", "}").build();
    environment.set_syntax(syntax.expect("the delimiters are distinct"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_keep_trailing_newline(true);
    let edits = std::env::var_os("VULKONNX_TEMPLATES").map(PathBuf::from);
    for &Template { name, folder, text } in templates::all() {
        let path = edits.as_ref().map(|edits| edits.join(folder).join(format!("{name}.wgsl")));
        let source = path.and_then(|path| read_to_string(path).ok()).map_or(text, |edited| edited.leak());
        environment.add_template(name, source).unwrap_or_else(|error| panic!("template {name}: {error:#}"));
    }
    environment
});

type Entry = Arc<OnceLock<Result<Arc<Pipeline>>>>;

/// For each device, by its address. A device is never dropped.
type Cache = FxHashMap<usize, FxHashMap<ShaderKey, Entry>>;

static CACHE: Lazy<Mutex<Cache>> = Lazy::new(Mutex::default);

/// Whether a launch's parameters fit in push constants.
pub fn is_pushed(launch: &Launch, device: &Device) -> bool {
    launch.words.len() * 4 <= device.info.max_push_bytes
}

/// A pipeline for each launch. Those that are new are compiled on all threads, and kept on disk unless they are trials.
pub fn pipelines(device: &Arc<Device>, pool: &Pool, launches: &[&Launch]) -> Result<Vec<Arc<Pipeline>>> {
    let entries = entries(device, launches);
    let mut missing = FxHashMap::default();
    for (&launch, entry) in launches.iter().zip(&entries) {
        if entry.get().is_none() {
            missing.insert(Arc::as_ptr(entry), (launch, entry));
        }
    }
    if !missing.is_empty() {
        fill(device, pool, missing.into_values().collect())?;
    }
    entries.iter().map(|entry| entry.wait().clone()).collect()
}

/// The cache's entry for each launch, which is empty if its shader is new.
fn entries(device: &Arc<Device>, launches: &[&Launch]) -> Vec<Entry> {
    let mut all = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let cache = all.entry(Arc::as_ptr(device) as usize).or_default();
    if cache.len() > MAX_CACHED {
        cache.clear();
    }
    cache.retain(|_, entry| !matches!(entry.get(), Some(Err(_))));
    let entry = |launch: &&Launch| match cache.get(&launch.key) {
        Some(known) => known.clone(),
        None => cache.entry(launch.key.clone()).or_default().clone(),
    };
    launches.iter().map(entry).collect()
}

fn fill(device: &Arc<Device>, pool: &Pool, mut missing: Vec<(&Launch, &Entry)>) -> Result<()> {
    let file = CacheFile::new("pipelines", &device.info);
    let stored = Some(file.read()).filter(|stored| stored.len() <= MAX_STORED).unwrap_or_default();
    let driver = PipelineCache::new(device, &stored)?;
    // Threads take the long shaders first, so that they end together.
    missing.sort_by_key(|(launch, _)| !launch.is_long());
    let next = AtomicUsize::new(0);
    interrupt::skipping_tasks(|| {
        pool.run(missing.len(), &|_| {
            let (launch, entry) = missing[next.fetch_add(1, Ordering::Relaxed)];
            entry.get_or_init(|| build(launch, device, &driver, Pipeline::new).map(Arc::new));
        });
        Ok(())
    })?;
    let is_trial = missing.iter().any(|(launch, _)| launch.problem.is_some());
    if !is_trial && let Some(grown) = driver.bytes().ok().filter(|bytes| bytes.len() > stored.len()) {
        file.write(&grown);
    }
    Ok(())
}

/// What the driver's compiler says of each launch's shader.
pub fn statistics<'a>(device: &Arc<Device>, launches: &[&'a Launch]) -> Result<Vec<Vec<(String, u64)>>> {
    let driver = PipelineCache::new(device, &[])?;
    let mut known = FxHashMap::default();
    let one = |&launch: &&'a Launch| {
        known
            .entry(&launch.key)
            .or_insert_with(|| build(launch, device, &driver, Pipeline::statistics))
            .clone()
    };
    launches.iter().map(one).collect()
}

fn build<T>(
    launch: &Launch,
    device: &Device,
    driver: &PipelineCache,
    make: fn(&PipelineCache, Shader) -> vulkan::Result<T>,
) -> Result<T> {
    let context = launch.key.context(is_pushed(launch, device), device.info.is_software());
    let source = TEMPLATES.get_template(launch.key.template).and_then(|template| template.render(context));
    let translate = |source: String| spirv::translate(&source, launch.has("computes_in_f16"), &device.info);
    let words = source.map_err(|error| format!("{error:#}")).and_then(translate);
    let words = words.map_err(|cause| {
        error!(Device, "the kernel `{}` does not compile: {cause}", launch.key.template)
            .hint("Please report this bug.")
    })?;
    disk::dump_shader(launch.key.template, &words)?;
    let (extra, push_words) = if is_pushed(launch, device) { (0, launch.words.len()) } else { (1, 0) };
    let bindings = launch.bindings.len() + extra;
    Ok(make(driver, Shader { spirv: &words, bindings, push_words, has_matrices: launch.has("matrix") })?)
}
