//! From a template and its facts to a pipeline: minijinja, naga, then the driver.

use std::fs::read_to_string;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior};
use once_cell::sync::Lazy;
use rustc_hash::FxHashMap;
use vulkan::{Device, Pipeline, PipelineCache, Shader};

use super::disk::{self, CacheFile};
use super::facts::Facts;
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
        attended bindings codes each epilogue indexing left math matrices octets operands region right scales scores
        staging sums tiles tree window winograd
    };
    let kernels = templates! {
        append attention_direct attention_matrices attention_merge attention_split attention_tiled depthwise gather
        gemm_direct gemm_matrices gemm_sum gemm_tiled gemm_vectors grouped map recurrent reduce region_direct
        region_tiled rows scan scatter sliding transpose winograd_input winograd_output
    };
    let folder = std::env::var_os("VULKONNX_TEMPLATES").map(PathBuf::from);
    for (name, source) in parts.into_iter().chain(kernels) {
        let edited =
            folder.as_ref().and_then(|folder| read_to_string(folder.join(format!("{name}.wgsl"))).ok());
        let source = edited.map_or(source, |text| text.leak());
        environment.add_template(name, source).unwrap_or_else(|error| panic!("template {name}: {error:#}"));
    }
    environment
});

type Entry = Arc<OnceLock<Result<Arc<Pipeline>>>>;

/// For each device, by its address. A device is never dropped.
type Cache = FxHashMap<usize, FxHashMap<Facts, Entry>>;

static CACHE: Lazy<Mutex<Cache>> = Lazy::new(Mutex::default);

/// Whether a launch's parameters fit in push constants.
pub fn is_pushed(launch: &Launch, device: &Device) -> bool {
    launch.words.len() * 4 <= device.info.max_push_bytes
}

/// A pipeline for each launch. Those that are new are compiled on all threads, and kept on disk unless they are trials.
pub fn pipelines(gpu: &Gpu, launches: &[&Launch]) -> Result<Vec<Arc<Pipeline>>> {
    let device = &gpu.device;
    let mut all = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let cache = all.entry(Arc::as_ptr(device) as usize).or_default();
    let is_full = cache.len() > MAX_CACHED;
    cache.retain(|_, entry| !is_full && !matches!(entry.get(), Some(Err(_))));
    let (mut missing, mut entries) = (FxHashMap::default(), Vec::new());
    for &launch in launches {
        let known = cache.get(&launch.facts).cloned();
        let entry = known.unwrap_or_else(|| cache.entry(launch.facts.clone()).or_default().clone());
        if entry.get().is_none() {
            missing.insert(Arc::as_ptr(&entry), (launch, entry.clone()));
        }
        entries.push(entry);
    }
    drop(all);

    if !missing.is_empty() {
        let file = CacheFile::new("pipelines", &device.info);
        let stored = Some(file.read()).filter(|stored| stored.len() <= MAX_STORED).unwrap_or_default();
        let driver = PipelineCache::new(device, &stored)?;
        let mut missing = Vec::from_iter(missing.into_values());
        // Threads take the long shaders first, so that they end together.
        missing.sort_by_key(|(launch, _)| !launch.is_long());
        let next = AtomicUsize::new(0);
        interrupt::skipping_tasks(|| {
            gpu.pool.run(missing.len(), &|_| {
                let (launch, entry) = &missing[next.fetch_add(1, Ordering::Relaxed)];
                entry.get_or_init(|| build(launch, device, &driver, Pipeline::new).map(Arc::new));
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
pub fn statistics<'a>(gpu: &Gpu, launches: &[&'a Launch]) -> Result<Vec<Vec<(String, u64)>>> {
    let (device, driver) = (&gpu.device, PipelineCache::new(&gpu.device, &[])?);
    let mut known = FxHashMap::default();
    let one = |&launch: &&'a Launch| {
        known
            .entry(&launch.facts)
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
    let context = launch.facts.context(is_pushed(launch, device), device.info.is_software());
    let source = TEMPLATES.get_template(launch.facts.template).and_then(|template| template.render(context));
    let translate = |source: String| spirv::translate(&source, launch.has("computes_in_f16"), &device.info);
    let words = source.map_err(|error| format!("{error:#}")).and_then(translate);
    let words = words.map_err(|cause| {
        error!(Device, "the kernel `{}` does not compile: {cause}", launch.facts.template)
            .hint("Please report this bug.")
    })?;
    disk::dump_shader(launch.facts.template, &words)?;
    let (extra, push_words) = if is_pushed(launch, device) { (0, launch.words.len()) } else { (1, 0) };
    let bindings = launch.bindings.len() + extra;
    Ok(make(driver, Shader { spirv: &words, bindings, push_words, has_matrices: launch.has("matrix") })?)
}
