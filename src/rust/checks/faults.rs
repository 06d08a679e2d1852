//! Tests that count or break what a whole process shares, and so take turns in a process of their own.

#[allow(dead_code)]
#[path = "models/sketch.rs"]
mod sketch;

use std::sync::{Mutex, MutexGuard, PoisonError};

use sketch::*;
use vulkan::{Fault, schedule_fault};
use vulkonnx_engine::gpu::{CacheFile, DeviceInfo, DeviceKind, GpuOptions};
use vulkonnx_engine::plan::{Stopwatch, Timing};
use vulkonnx_engine::session::{Choice, Device, Options, Request, Session};
use vulkonnx_engine::tensor::limit_blocks;

/// Each test opens the device anew. An earlier one may have opened it as a GPU, whose fences are polled, and each of
/// those thousands of calls would then be made to fail in a round of its own.
fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    vulkonnx_engine::gpu::open(None).unwrap().mark_lost();
    turn
}

/// All its work is on the test's own thread, where faults are scheduled.
fn alone(device: Device) -> Options {
    Options { threads: 1, ..on(device) }
}

fn scaling(len: usize) -> Sketch {
    let sketch = Sketch::new(18).input("x", floats(&[len], 0..len)).weight("w", floats(&[2, 1], [3, 5]));
    sketch.node("Mul", &["x", "w"], &["y"], &[]).output("y")
}

fn scaled(len: usize) -> Nested {
    floats(&[2, len], [3, 5].into_iter().flat_map(|w| (0..len).map(move |x| w * x))).into()
}

/// With timers and a kept output, which take the calls that a plain run does not.
fn run(session: &mut Session, len: usize) -> vulkonnx_engine::Result<Nested> {
    let request = Request { keep: vec!["y".into()], ..Request::default() };
    let mut watch = Stopwatch::start(Timing::Steps);
    let (_, output) = session.run_timed(scaling(len).inputs, &request, &mut watch)?.outputs.remove(0);
    output.leaves()[0].on_host()?;
    Ok(output)
}

#[test]
fn each_vulkan_call_may_fail_and_the_next_run_works() {
    let _turn = turn();
    let faults = [Fault::HostMemory, Fault::DeviceMemory, Fault::Unknown, Fault::LostDevice];
    let mut failures = 0;
    for calls in 0.. {
        // A device that was lost takes its pipelines with it, so every round makes every call.
        // A discrete GPU's staging takes calls of its own.
        let discrete = on_vulkan(GpuOptions { as_hardware: true, ..GpuOptions::default() });
        let mut session = scaling(3).session(Options { threads: 1, ..discrete }).unwrap();
        vulkonnx_engine::gpu::open(None).unwrap().mark_lost();
        schedule_fault(Some((calls, faults[calls % 4])));
        let outcome = run(&mut session, 3);
        if schedule_fault(None).is_some() {
            break;
        }
        // Only the driver's cache may fail in silence.
        match outcome {
            Ok(output) => assert_eq!(output, scaled(3)),
            Err(error) => failures += usize::from(error.kind == ErrorKind::Device),
        }
        assert!(calls < failures + 1, "call {calls}");
        assert_eq!(run(&mut session, 3).unwrap(), scaled(3), "call {calls}");
    }
    assert!(failures > 30, "{failures}");
}

#[test]
fn host_memory_may_run_out_and_the_next_run_works() {
    let _turn = turn();
    for device in [Device::Cpu, Device::Vulkan(None)] {
        let mut session = scaling(1).session(alone(device)).unwrap();
        limit_blocks(4000);
        let outcome = run(&mut session, 1000);
        limit_blocks(usize::MAX);
        assert_eq!(outcome.unwrap_err().kind, ErrorKind::Limit);
        assert_eq!(run(&mut session, 1000).unwrap(), scaled(1000));
    }
}

#[test]
fn a_warm_run_allocates_nothing_and_new_shapes_compile_nothing() {
    let _turn = turn();
    let mut session = scaling(1).session(on(Device::Vulkan(None))).unwrap();
    let mut usage_after = |len: usize| {
        assert_eq!(session.run(scaling(len).inputs, &Request::default()).unwrap().outputs[0].1, scaled(len));
        session.device_memory().unwrap()
    };
    let first = usage_after(999);
    assert_eq!(usage_after(999).made, first.made);
    let last = (3..999).step_by(4).map(usage_after).last().unwrap();
    assert_eq!((last.made, last.reserved), (first.made, first.reserved));
}

#[test]
fn work_that_an_interrupt_left_on_the_device_does_not_reach_the_next_answer() {
    let _turn = turn();
    let square = |side: usize, x: i32| floats(&[side, side], std::iter::repeat_n(x, side * side));
    let sketch = Sketch::new(18).parameter("x").node("MatMul", &["x", "x"], &["y"], &[]).output("y");
    let mut session = sketch.session(on(Device::Vulkan(None))).unwrap();
    let [large, small] = [square(900, 1), square(8, 3)].map(|x| vec![("x".to_owned(), Nested::from(x))]);
    session.plan(Some(large.clone())).unwrap();
    let endless = || while session.run(large.clone(), &Request::default()).is_ok() {};
    assert!(vulkonnx_engine::interrupt::watching(|| true, endless).is_none());
    assert_eq!(session.run(small, &Request::default()).unwrap().outputs[0].1, square(8, 72).into());
}

/// The machine's first device, as if it were so many GPUs of this kind.
fn gpus(count: usize, kind: DeviceKind) -> Vec<DeviceInfo> {
    let mut info = vulkonnx_engine::gpu::devices().unwrap().remove(0);
    info.kind = kind;
    vec![info; count]
}

#[test]
fn a_gpu_that_fails_to_open_is_named_and_the_next_is_tried() {
    let _turn = turn();
    let choose = |count| {
        let devices = gpus(count, DeviceKind::Discrete);
        vulkonnx_engine::gpu::open(Some(1)).unwrap().mark_lost();
        schedule_fault(Some((0, Fault::DeviceMemory)));
        Choice::among(&devices, 1).unwrap()
    };
    let Choice::Failed(error) = choose(1) else { panic!("the failure is not reported") };
    let name = &gpus(1, DeviceKind::Discrete)[0].name;
    assert!(error.message.contains(name) && error.message.contains("out of memory"), "{error}");
    assert!(matches!(choose(2), Choice::Gpu(_)));
}

#[test]
fn an_integrated_gpu_is_timed_once_and_taken_only_if_it_leads() {
    let _turn = turn();
    let folder = tempfile::tempdir().unwrap();
    vulkonnx_engine::gpu::set_cache_folder(folder.path().into());
    let mut devices = gpus(1, DeviceKind::Integrated);
    assert!(!matches!(Choice::among(&devices, 1).unwrap(), Choice::Failed(_)));
    let files =
        folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(files.filter(|name| name.starts_with("speeds")).count(), 1);

    // The GFLOP/s of a GPU and of a core, as an earlier process has stored them, and whether the GPU is taken.
    for (speeds, is_taken) in [([400.0, 100.0], true), ([110.0, 100.0], false), ([30.0, 100.0f64], false)] {
        devices[0].cache_id ^= speeds[0] as u128;
        assert!(CacheFile::new("speeds", &devices[0]).write(bytemuck::bytes_of(&speeds)));
        match Choice::among(&devices, 1).unwrap() {
            Choice::Gpu(_) => assert!(is_taken),
            Choice::Cpu(why) => assert!(!is_taken && why.message.contains("against 100 GFLOP/s"), "{why}"),
            Choice::Failed(error) => panic!("{error}"),
        }
    }
}
