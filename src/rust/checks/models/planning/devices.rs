//! What lasts from one run to the next on a device: kept tensors, memory, pipelines and tuned choices.

use vulkonnx_engine::gpu::GpuOptions;
use vulkonnx_engine::plan::StepKind;
use vulkonnx_engine::session::{Device, Request};

use crate::sketch::*;

/// Like a decoder, it appends to a cache, and answers from all of it.
fn appender() -> Sketch {
    (Sketch::new(18).parameter("past").parameter("new"))
        .node("Concat", &["past", "new"], &["present"], &[("axis", Attr::Int(0))])
        .node("ReduceSum", &["present"], &["total"], &[("keepdims", Attr::Int(0))])
        .output("total")
        .output("present")
}

fn inputs(past: Nested, new: i32) -> Vec<(String, Nested)> {
    vec![("past".into(), past), ("new".into(), floats(&[1], [new]).into())]
}

#[test]
fn a_kept_cache_goes_round_without_crossing_the_bus() {
    let request = Request { keep: vec!["present".into()], ..Request::default() };
    let mut session = appender().session(on(Device::Vulkan(None))).unwrap();
    let mut caches = vec![Nested::from(floats(&[0], [0; 0]))];
    for new in 1..=6 {
        let mut outputs =
            session.run(inputs(caches[caches.len() - 1].clone(), new), &request).unwrap().outputs;
        assert_eq!(outputs[0].1, floats(&[], [new * (new + 1) / 2]).into());
        caches.push(outputs.remove(1).1);
    }
    let steps = session.plan(None).unwrap();
    let crossing = steps.iter().filter(|step| matches!(step.kind, StepKind::Upload | StepKind::Download));
    assert_eq!(crossing.map(|step| step.bytes).collect::<Vec<_>>(), [4.0, 4.0]);

    // An earlier handle is still whole: for this model, for one on the CPU, and after its model has gone.
    let mut on_cpu = appender().session(on(Device::Cpu)).unwrap();
    for session in [&mut session, &mut on_cpu] {
        let outputs = session.run(inputs(caches[3].clone(), 10), &Request::default()).unwrap().outputs;
        assert_eq!(outputs[1].1, floats(&[4], [1, 2, 3, 10]).into());
    }
    drop(session);
    assert_eq!(*caches[2].leaves()[0].on_host().unwrap(), floats(&[2], [1, 2]));
}

#[test]
fn only_an_output_can_be_kept() {
    let request = Request { keep: vec!["past".into()], ..Request::default() };
    let mut session = appender().session(on(Device::Cpu)).unwrap();
    let error = session.run(inputs(floats(&[1], [1]).into(), 2), &request).err().unwrap();
    assert!(error.kind == ErrorKind::Input && error.message.contains("`past`"), "{error}");
}

#[test]
fn the_branches_of_a_concat_need_no_barrier_between_them() {
    let sketch = (Sketch::new(18).input("x", floats(&[2], [1, 4])))
        .node("Neg", &["x"], &["a"], &[])
        .node("Sqrt", &["x"], &["b"], &[])
        .node("Concat", &["a", "b"], &["y"], &[("axis", Attr::Int(0))])
        .output("y");
    let steps = sketch.session(on(Device::Vulkan(None))).unwrap().plan(Some(sketch.inputs.clone())).unwrap();
    assert_eq!(steps.iter().map(|step| step.barrier).collect::<Vec<_>>(), [false, true, false, true]);
    sketch.expect(&[floats(&[4], [-1, -4, 1, 2])]);
}

/// A software driver's memory is the host's, as Apple's and Intel's is.
#[test]
fn nothing_is_staged_where_the_device_shares_the_hosts_memory() {
    let sketch = Sketch::single("Neg", 18, &[], &[floats(&[1000], 0..1000)]);
    let is_shared =
        vulkonnx_engine::gpu::open(None).unwrap().info.shared_memory.is_some_and(|it| it.is_cached);
    for as_hardware in [false, true] {
        let mut session =
            sketch.session(on_vulkan(GpuOptions { as_hardware, ..Default::default() })).unwrap();
        let outputs = session.run(sketch.inputs.clone(), &Request::default()).unwrap().outputs;
        assert_eq!(outputs[0].1, floats(&[1000], (0..1000).map(|x| -f64::from(x))).into());
        let commands = Vec::from_iter(session.plan(None).unwrap().iter().map(|step| step.dispatches));
        let staging = session.device_memory().unwrap().staging;
        if as_hardware {
            assert!(commands == [1, 1, 1] && staging >= 8000, "{commands:?} and {staging}");
        } else if is_shared {
            assert_eq!((commands, staging), (vec![0, 1, 0], 0));
        }
    }
}
