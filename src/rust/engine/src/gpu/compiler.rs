//! From a template and its facts to a pipeline: minijinja, naga, then the driver.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior, Value};
use naga::back::spv;
use naga::valid::{Capabilities, ValidationFlags, Validator};
use once_cell::sync::Lazy;
use rustc_hash::FxHashMap;
use vulkan::{Device, Pipeline};

use super::launch::Launch;
use crate::cpu::Pool;
use crate::{Result, error};

/// The process keeps this many pipelines for later models and shapes, and then starts afresh.
const MAX_CACHED: usize = 4096;

macro_rules! templates {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("shaders/", $name, ".wgsl")))),*]
    };
}

/// In a template, a line that starts with `#` is a statement and `${..}` is a value.
static TEMPLATES: Lazy<Environment> = Lazy::new(|| {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().line_statement_prefix("#").variable_delimiters("${", "}").build();
    environment.set_syntax(syntax.expect("the delimiters are distinct"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_keep_trailing_newline(true);
    let parts = templates!(
        "bindings", "each", "epilogue", "indexing", "math", "operands", "tree", "window", "winograd"
    );
    let kernels = templates!(
        "gather",
        "gemm_direct",
        "gemm_sum",
        "gemm_tiled",
        "map",
        "reduce",
        "rows",
        "scan",
        "scatter",
        "sliding",
        "winograd_input",
        "winograd_output"
    );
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

/// A pipeline for each launch. Those that are new are compiled on all threads.
pub fn pipelines(device: &Arc<Device>, launches: &[&Launch], pool: &Pool) -> Result<Vec<Arc<Pipeline>>> {
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    let is_full = cache.len() > MAX_CACHED;
    cache.retain(|_, entry| !is_full && !matches!(entry.get(), Some(Err(_))));
    let mut missing: Vec<(&Launch, Value, Entry)> = Vec::new();
    let mut find = |&launch| {
        let context = Launch::context(launch, is_pushed(launch, device), device.info.is_software());
        let entry = cache
            .entry((Arc::as_ptr(device) as usize, launch.template, context.clone()))
            .or_default()
            .clone();
        if entry.get().is_none() && missing.iter().all(|known| !Arc::ptr_eq(&known.2, &entry)) {
            missing.push((launch, context, entry.clone()));
        }
        entry
    };
    let entries: Vec<Entry> = launches.iter().map(&mut find).collect();
    drop(cache);

    pool.run(missing.len(), &|index| {
        let (launch, context, entry) = &missing[index];
        entry.get_or_init(|| {
            let spirv = translate(launch.template, context).map_err(|cause| {
                error!(Device, "the kernel `{}` does not compile: {cause}", launch.template)
                    .hint("Please report this bug.")
            })?;
            let (extra, pushed) = if is_pushed(launch, device) { (0, launch.words.len()) } else { (1, 0) };
            Ok(Arc::new(Pipeline::new(device, &spirv, launch.bindings.len() + extra, pushed)?))
        });
    });
    entries.iter().map(|entry| entry.wait().clone()).collect()
}

fn translate(template: &str, context: &Value) -> std::result::Result<Vec<u32>, String> {
    let source = TEMPLATES
        .get_template(template)
        .and_then(|t| t.render(context))
        .map_err(|error| format!("{error:#}"))?;
    let mut module = naga::front::wgsl::parse_str(&source).map_err(|error| error.emit_to_string(&source))?;
    naga::compact::compact(&mut module, naga::compact::KeepUnused::No);
    let capabilities = Capabilities::IMMEDIATES | Capabilities::SHADER_INT64 | Capabilities::FLOAT64;
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
    let info = info.map_err(|error| error.emit_to_string(&source))?;
    // The templates keep their own bounds, write shared memory before they read it, and guard their divisions.
    let options = spv::Options {
        lang_version: (1, 3),
        flags: spv::WriterFlags::empty(),
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..spv::Options::default()
    };
    spv::write_vec(&module, &info, &options, None)
        .map(without_workgroup_strides)
        .map_err(|error| error.to_string())
}

/// naga gives every array a stride, which Vulkan forbids in workgroup memory. Our buffers are all arrays of
/// open length, so the arrays of fixed length are the ones to strip.
fn without_workgroup_strides(words: Vec<u32>) -> Vec<u32> {
    const HEADER_WORDS: usize = 5;
    const OP_TYPE_ARRAY: u32 = 28;
    const OP_DECORATE: u32 = 71;
    const ARRAY_STRIDE: u32 = 6;
    let (header, mut rest) = words.split_at(HEADER_WORDS);
    let instructions: Vec<&[u32]> =
        std::iter::from_fn(|| rest.split_off(..(*rest.first()? >> 16) as usize)).collect();
    let arrays: Vec<u32> =
        instructions.iter().filter(|op| op[0] & 0xffff == OP_TYPE_ARRAY).map(|op| op[1]).collect();
    let is_stride =
        |op: &[u32]| op[0] & 0xffff == OP_DECORATE && op[2] == ARRAY_STRIDE && arrays.contains(&op[1]);
    header.iter().chain(instructions.into_iter().filter(|op| !is_stride(op)).flatten()).copied().collect()
}
