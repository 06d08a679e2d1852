//! From a template and its facts to a pipeline: minijinja, naga, then the driver.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior, Value};
use once_cell::sync::Lazy;
use rustc_hash::FxHashMap;
use vulkan::{Device, Pipeline, PipelineCache};

use super::disk::CacheFile;
use super::launch::Launch;
use super::{Gpu, spirv};
use crate::{Result, error, interrupt};

/// The process keeps this many pipelines for later models and shapes, and then starts afresh.
const MAX_CACHED: usize = 4096;
/// So does the driver's cache on disk, past this many bytes.
const MAX_STORED: usize = 32 << 20;

macro_rules! templates {
    ($($name:ident)*) => {
        [$((stringify!($name), include_str!(concat!("shaders/", stringify!($name), ".wgsl")))),*]
    };
}

/// In a template, a line that starts with `#` is a statement and `${..}` is a value.
static TEMPLATES: Lazy<Environment> = Lazy::new(|| {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().line_statement_prefix("#").variable_delimiters("${", "}").build();
    environment.set_syntax(syntax.expect("the delimiters are distinct"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_keep_trailing_newline(true);
    let parts = templates! {
        bindings each epilogue indexing left math operands region right scores staging sums tree window winograd
    };
    let kernels = templates! {
        attention_direct attention_tiled depthwise gather gemm_direct gemm_matrices gemm_sum gemm_tiled map
        reduce region_direct region_tiled rows scan scatter sliding transpose winograd_input winograd_output
    };
    for (name, source) in parts.into_iter().chain(kernels) {
        environment.add_template(name, source).unwrap_or_else(|error| panic!("template {name}: {error}"));
    }
    environment
});

/// The device, the template and its context.
type Key = (usize, &'static str, Value);
type Entry = Arc<OnceLock<Result<Arc<Pipeline>>>>;

static CACHE: Lazy<Mutex<FxHashMap<Key, Entry>>> = Lazy::new(Mutex::default);

/// Whether a launch's parameters fit in push constants.
pub fn is_pushed(launch: &Launch, device: &Device) -> bool {
    launch.words.len() * 4 <= device.info.max_push_bytes
}

/// A pipeline for each launch. Those that are new are compiled on all threads, and kept on disk unless they are trials.
pub fn pipelines(gpu: &Gpu, launches: &[&Launch]) -> Result<Vec<Arc<Pipeline>>> {
    let device = &gpu.device;
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let is_full = cache.len() > MAX_CACHED;
    cache.retain(|_, entry| !is_full && !matches!(entry.get(), Some(Err(_))));
    let (mut missing, mut entries) = (FxHashMap::<Key, (&Launch, Entry)>::default(), Vec::new());
    for &launch in interrupt::heeding(launches.iter()) {
        let key = (Arc::as_ptr(device) as usize, launch.template, context(launch, gpu));
        let entry = cache.entry(key.clone()).or_default().clone();
        if entry.get().is_none() {
            missing.insert(key, (launch, entry.clone()));
        }
        entries.push(entry);
    }
    drop(cache);

    if !missing.is_empty() {
        let file = CacheFile::new("pipelines", &device.info);
        let stored = Some(file.read()).filter(|stored| stored.len() <= MAX_STORED).unwrap_or_default();
        let driver = PipelineCache::new(device, &stored)?;
        let missing = Vec::from_iter(missing);
        interrupt::skipping_tasks(|| {
            gpu.pool.run(missing.len(), &|index| {
                let ((.., context), (launch, entry)) = &missing[index];
                entry.get_or_init(|| build(launch, context, device, &driver, Pipeline::new).map(Arc::new));
            });
            Ok(())
        })?;
        if gpu.target.trial.is_none()
            && let Some(grown) = driver.bytes().ok().filter(|bytes| bytes.len() > stored.len())
        {
            file.write(&grown);
        }
    }
    entries.iter().map(|entry| entry.wait().clone()).collect()
}

/// What the driver's compiler says of each launch's shader.
pub fn statistics(gpu: &Gpu, launches: &[&Launch]) -> Result<Vec<Vec<(String, u64)>>> {
    let (device, driver) = (&gpu.device, PipelineCache::new(&gpu.device, &[])?);
    let mut known = FxHashMap::default();
    let mut one = |launch: &Launch| {
        let compile = |key: &(_, Value)| build(launch, &key.1, device, &driver, Pipeline::statistics);
        known.entry((launch.template, context(launch, gpu))).or_insert_with_key(compile).clone()
    };
    launches.iter().map(|launch| one(launch)).collect()
}

fn context(launch: &Launch, gpu: &Gpu) -> Value {
    launch.context(is_pushed(launch, &gpu.device), gpu.device.info.is_software())
}

fn build<T>(
    launch: &Launch,
    context: &Value,
    device: &Device,
    driver: &PipelineCache,
    make: fn(&PipelineCache, &[u32], usize, usize) -> vulkan::Result<T>,
) -> Result<T> {
    let source = TEMPLATES.get_template(launch.template).and_then(|template| template.render(context));
    let words = source.map_err(|error| format!("{error:#}")).and_then(|source| spirv::translate(&source));
    let words = words.map_err(|cause| {
        error!(Device, "the kernel `{}` does not compile: {cause}", launch.template)
            .hint("Please report this bug.")
    })?;
    let (extra, pushed) = if is_pushed(launch, device) { (0, launch.words.len()) } else { (1, 0) };
    Ok(make(driver, &words, launch.bindings.len() + extra, pushed)?)
}
