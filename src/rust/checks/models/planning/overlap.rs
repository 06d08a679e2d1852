//! Runs that are under way together, and submissions whose length follows their time.

use vulkonnx_engine::gpu::{F16Level, GpuOptions};
use vulkonnx_engine::session::{Device, Options, Request};

use crate::kernels::f16::{in_f16, there_and_back};
use crate::kernels::variants::as_gpu;
use crate::kernels::{CONVS, conv};
use crate::sketch::*;

fn square(rows: usize, value: f32) -> Nested {
    floats(&[rows, 40], vec![value; rows * 40]).into()
}

/// In f16 the third overflows, while the fourth is under way.
#[test]
fn each_started_run_gets_its_own_answer() {
    let batches = [(40, 1.0), (40, 2.0), (40, 1000.0), (40, 3.0), (70, 4.0), (5, 5.0)];
    for options in [on(Device::Cpu), on(Device::Vulkan(None)), in_f16(F16Level::Matrices)] {
        let mut session = there_and_back(0.0, 512.0, 0.0625).session(options).unwrap();
        let start =
            |(rows, x)| session.start(vec![("x".into(), square(rows, x))], Request::default()).unwrap();
        for (started, (rows, x)) in batches.map(start).into_iter().zip(batches) {
            assert_eq!(session.finish(started).unwrap().outputs[0].1, square(rows, 32.0 * x));
        }
    }
}

#[test]
fn an_error_belongs_to_its_own_run_and_a_dropped_run_leaves_nothing() {
    let sketch = Sketch::new(18).parameter("i").weight("table", floats(&[3], [5, 6, 7]));
    let sketch = sketch.node("Gather", &["table", "i"], &["y"], &[]).output("y");
    let mut session = sketch.session(on(Device::Vulkan(None))).unwrap();
    let start = |index| session.start(vec![("i".into(), ints(&[index]).into())], Request::default()).unwrap();
    let [first, wrong, dropped, last] = [0, 3, 9, 2].map(start);
    drop(dropped);
    assert_eq!(session.finish(first).unwrap().outputs[0].1, floats(&[1], [5]).into());
    assert!(session.finish(wrong).is_err_and(|error| error.to_string().contains("Gather")));
    assert_eq!(session.finish(last).unwrap().outputs[0].1, floats(&[1], [7]).into());
}

/// No device ends a submission in a nanosecond, so each run finds it too slow.
#[test]
fn steps_are_cut_shorter_for_a_device_that_proves_slow() {
    let sketch = conv(&CONVS[0], true);
    let expected = sketch.reference().unwrap();
    let gpu = GpuOptions { work_a_submission: Some(2e6), seconds_a_submission: Some(1e-9), ..as_gpu() };
    let mut session = sketch.session(on_vulkan(gpu)).unwrap();
    let steps = [(); 2].map(|()| {
        let outputs = session.run(sketch.inputs.clone(), &Request::default()).unwrap().outputs;
        assert_close(outputs[0].1.leaves()[0], &expected[0], "as the pace falls");
        session.plan(None).unwrap().len()
    });
    assert!(steps[1] > steps[0], "{steps:?}");
}

/// On a discrete GPU such an output borrows its memory from the model, whether it crosses the bus in f16 or not.
#[test]
fn a_large_output_is_unchanged_by_later_runs() {
    let filled = |value: f32| Nested::from(floats(&[300, 300], vec![value; 90_000]));
    let sketch = Sketch::new(18).parameter("x").node("Neg", &["x"], &["y"], &[]).output("y");
    for allows_f16 in [false, true] {
        let gpu = GpuOptions { narrows_all: true, ..as_gpu() };
        let mut session = sketch.session(Options { allows_f16, ..on_vulkan(gpu) }).unwrap();
        let mut run =
            |x: f32| session.run(vec![("x".into(), filled(x))], &Request::default()).unwrap().outputs;
        let first = run(1.0);
        let second = run(2.0);
        drop(run(3.0));
        assert_eq!(run(4.0)[0].1, filled(-4.0));
        // The staging buffer, and three outputs: the fourth has had the memory of the third.
        assert_eq!(session.device_memory().unwrap().staging / 360_000, 4);

        let started = session.start(vec![("x".into(), filled(5.0))], Request::default()).unwrap();
        assert_eq!(session.finish(started).unwrap().outputs[0].1, filled(-5.0));
        drop(session);
        assert_eq!([&first[0].1, &second[0].1], [&filled(-1.0), &filled(-2.0)]);
    }
}
