//! The bridge to R: R's values to tensors and back, and nothing else.
//!
//! No function here raises an R error, which would jump over Rust's frames. Each returns its error as a value
//! of class `vulkonnx_failure`, and the R code raises it.

mod from_r;
mod generation;
mod handles;
mod images;
mod interrupt;
mod overlap;
mod recording;
mod region;
mod reorder;
mod snapshot;
mod speech;
mod tables;
mod text;
mod to_r;
mod trace_value;
mod traces;
mod vectors;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use engine::error::catching;
use engine::profile::PerfLog;
use engine::session::{Choice, Device, Options, Request, Session, USUAL_TRIALS};
use engine::threads::Pool;
use engine::{Result, error};
use extendr_api::{ExternalPtr, List, Robj, extendr, extendr_module, list, prelude::*};
use profiler::record::Call;
use to_r::Style;

struct Model {
    session: Session,
    log: PerfLog,
    /// For converting large arrays.
    pool: Arc<Pool>,
}

/// The value of `body`, or its error, panic or interruption as a failure.
fn answer(body: impl FnOnce() -> Result<Robj>) -> Robj {
    let outcome = interrupt::watching(|| {
        catch_unwind(AssertUnwindSafe(|| catching(body))).unwrap_or_else(|panic| {
            let cause =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(error!(Model, "vulkonnx met an internal error: {}", cause.unwrap_or("unknown"))
                .hint("Please report it, with the model if you can."))
        })
    });
    let mut failure: Robj = match outcome {
        Some(Ok(value)) => return value,
        Some(Err(error)) => {
            let hint = error.hint.as_deref().map(to_r::text).into_iter().collect::<Strings>();
            list!(kind = error.kind.name(), message = to_r::text(&error.message), hint = hint).into()
        }
        None => list!(kind = "interrupt").into(),
    };
    to_r::set(&mut failure, "class", "vulkonnx_failure");
    failure
}

fn with_model(handle: Robj, body: impl FnOnce(&mut Model) -> Result<Robj>) -> Robj {
    answer(|| {
        let gone = |_| error!(Model, "this is not a loaded model").hint("Load it again with `onnx_load()`.");
        let mut model = ExternalPtr::<Model>::try_from(handle).map_err(gone)?;
        body(model.try_addr_mut().map_err(gone)?)
    })
}

fn path_from(bytes: &[u8]) -> PathBuf {
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into();
    #[cfg(not(unix))]
    return String::from_utf8_lossy(bytes).into_owned().into();
}

/// `device` and `threads` may be `NULL`.
fn options(device: &Robj, threads: &Robj) -> Result<Options> {
    let defaults = Options::default();
    Ok(Options {
        device: device.as_str().map_or(Ok(Device::Best), str::parse)?,
        threads: threads.as_integer().map_or(defaults.threads, |threads| threads as usize),
        ..defaults
    })
}

/// `threads` is a count, or `NULL` for all.
fn pool_of(threads: &Robj) -> Arc<Pool> {
    Pool::shared(threads.as_integer().unwrap_or_else(engine_cores) as usize)
}

#[extendr]
fn engine_cores() -> i32 {
    Options::default().threads as i32
}

/// `source` has the bytes of a path, or a list of files. `copies` has those of the folder to copy the files to.
/// It, `device` and `threads` may be `NULL`.
#[extendr]
fn engine_load(
    source: Robj,
    copies: Robj,
    device: Robj,
    input_shapes: List,
    threads: Robj,
    optimize: bool,
    dtype: &str,
) -> Robj {
    answer(|| {
        let shape = |(name, shape): (&str, Robj)| {
            (
                name.into(),
                shape.as_integer_slice().unwrap_or_default().iter().map(|&size| size as usize).collect(),
            )
        };
        let input_shapes = input_shapes.iter().map(shape).collect();
        let options = Options {
            optimize,
            allows_f16: dtype == "f16",
            allows_bf16: dtype == "bf16",
            input_shapes,
            ..options(&device, &threads)?
        };
        let copies = copies.as_raw_slice().map(path_from);
        let (model, files) = match source.as_raw_slice() {
            Some(path) => snapshot::from_path(&path_from(path), copies.as_deref())?,
            None => snapshot::from_files(&source.as_list().unwrap_or_default(), copies.as_deref())?,
        };
        let pool = Pool::shared(options.threads);
        let session = Session::new(model, options)?;
        let facts = tables::model(&session);
        let threads = session.threads() as i32;
        let gpu = session.gpu_name().map(String::from);
        let gpu_failure = session.gpu_failure().map_or(().into(), cause_and_advice);
        let handle = ExternalPtr::new(Model { session, log: PerfLog::default(), pool });
        Ok(list!(
            handle = handle,
            gpu = gpu,
            gpu_failure = gpu_failure,
            threads = threads,
            facts = facts,
            files = files
        )
        .into())
    })
}

/// The outputs, with the perf log as the attribute `log` when a block of it is due.
#[extendr]
fn engine_run(
    handle: Robj,
    inputs: List,
    outputs: Robj,
    keep: Robj,
    flat: bool,
    integer64: bool,
    seed: i32,
) -> Robj {
    with_model(handle, |model| {
        let frequency = PerfLog::requested();
        let mut watch = recording::start(frequency.is_some());
        let names = |names: &Robj| names.as_str_iter().map(|names| names.map(String::from).collect());
        let request = Request {
            outputs: names(&outputs),
            keep: names(&keep).unwrap_or_default(),
            seed: seed.into(),
            rows: None,
        };
        let mut call = Call::default();
        let outcome = from_r::inputs(&inputs, &model.session, &model.pool)
            .and_then(|inputs| recording::run(&mut model.session, inputs, &request, &mut watch, &mut call))
            .and_then(|answer| {
                to_r::outputs(&answer.outputs, &request.keep, Style { flat, integer64, pool: &model.pool })
            });
        recording::stop(&mut watch, &model.session, &call, outcome.as_ref().err());

        let mut outputs = outcome?;
        let on_gpu = model.session.gpu_name().is_some();
        if let Some(block) = frequency.and_then(|frequency| model.log.add(&watch, on_gpu, frequency)) {
            to_r::set(&mut outputs, "log", block);
        }
        Ok(outputs)
    })
}

#[extendr]
fn engine_plan(handle: Robj, inputs: Robj) -> Robj {
    with_model(handle, |model| {
        let given = inputs.as_list().filter(|_| !inputs.is_null());
        let inputs = given.map(|inputs| from_r::inputs(&inputs, &model.session, &model.pool));
        Ok(tables::plan(&model.session.plan(inputs.transpose()?)?))
    })
}

#[extendr]
fn engine_tune(handle: Robj, inputs: List) -> Robj {
    with_model(handle, |model| {
        let inputs = from_r::inputs(&inputs, &model.session, &model.pool)?;
        let (found, is_stored) = model.session.tune(&inputs, USUAL_TRIALS)?;
        Ok(list!(columns = tables::tunings(&found), is_stored = is_stored).into())
    })
}

#[extendr]
fn engine_set_cache_folder(path: &[u8]) {
    engine::gpu::set_cache_folder(path_from(path));
}

/// `src/entrypoint.c` calls it as R ends.
#[unsafe(no_mangle)]
extern "C" fn vulkonnx_settle() {
    engine::gpu::settle();
}

#[extendr]
fn engine_placement(handle: Robj) -> Robj {
    with_model(handle, |model| Ok(tables::placement(&model.session.placement()?)))
}

/// No rows where there is no Vulkan.
#[extendr]
fn engine_devices() -> Robj {
    answer(|| Ok(tables::devices(&engine::gpu::devices().unwrap_or_default())))
}

/// Why the best Vulkan device cannot be opened, or `NULL` if it can.
#[extendr]
fn engine_vulkan_problem() -> Robj {
    answer(|| Ok(engine::gpu::open(None).map_or_else(|error| error.to_string().into(), |_| ().into())))
}

/// The name of the `gpu` that a model with these threads takes by default, or else why it takes none.
#[extendr]
fn engine_default_device(threads: i32) -> Robj {
    answer(|| {
        Ok(match Choice::of_this_machine(threads as usize)? {
            Choice::Gpu(device) => list!(gpu = device.info.name.clone()).into(),
            Choice::Cpu(error) | Choice::Failed(error) => cause_and_advice(&error),
        })
    })
}

fn cause_and_advice(error: &engine::Error) -> Robj {
    list!(cause = error.message.clone(), advice = error.hint.clone()).into()
}

extendr_module! {
    mod vulkonnx;
    use generation;
    use handles;
    use images;
    use overlap;
    use region;
    use snapshot;
    use speech;
    use text;
    use traces;
    use recording;
    fn engine_cores;
    fn engine_load;
    fn engine_run;
    fn engine_plan;
    fn engine_tune;
    fn engine_set_cache_folder;
    fn engine_placement;
    fn engine_devices;
    fn engine_default_device;
    fn engine_vulkan_problem;
}
