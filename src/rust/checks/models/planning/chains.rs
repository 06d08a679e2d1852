//! Chains of short steps that the CPU runs side by side.

use vulkonnx_engine::plan::{Activity, Stopwatch, Timing};
use vulkonnx_engine::session::{Device, Options, Request};
use vulkonnx_engine::threads::Rehearsal;

use crate::kernels::agree;
use crate::sketch::*;

const MEMBERS: usize = 6;
const LAYERS: usize = 8;

/// An ensemble of small networks, whose answers are joined. The last looks a row up first.
fn ensemble(row: i64) -> Sketch {
    let random = &mut fastrand::Rng::with_seed(12);
    let mut sketch = (Sketch::new(18).input("x", noise(&[4, 48], random)))
        .input("rows", ints(&[0, 1, 2, row]))
        .node("Gather", &["x", "rows"], &["picked"], &[]);
    let mut answers = Vec::new();
    for member in 0..MEMBERS {
        let mut last = if member + 1 == MEMBERS { "picked" } else { "x" }.to_string();
        for layer in 0..LAYERS {
            let [w, product, y] = ["w", "product", "y"].map(|name| format!("{name}{member}.{layer}"));
            sketch = (sketch.weight(&w, noise(&[48, 48], random)))
                .node("MatMul", &[&last, &w], &[&product], &[])
                .node("Tanh", &[&product], &[&y], &[]);
            last = y;
        }
        answers.push(last);
    }
    let answers: Vec<&str> = answers.iter().map(String::as_str).collect();
    sketch
        .node("Concat", &answers, &["all"], &[("axis", Attr::Int(1))])
        .node("Softmax", &["all"], &["y"], &[])
        .output("y")
}

fn with_threads(threads: usize) -> Options {
    Options { threads, ..on(Device::Cpu) }
}

#[test]
fn chains_give_the_same_answer_on_any_threads() {
    agree(&ensemble(3), [1, 2, 5, 64].map(with_threads));
}

#[test]
fn a_wave_of_chains_is_one_job() {
    let sketch = ensemble(3);
    let mut session = sketch.session(with_threads(4)).unwrap();
    let mut run = || session.run(sketch.inputs.clone(), &Request::default()).unwrap();
    run();
    let (rehearsal, _) = Rehearsal::of(run);
    assert_eq!((rehearsal.jobs, rehearsal.tasks), (1, MEMBERS));
}

#[test]
fn each_step_of_a_chain_is_timed_on_its_thread() {
    let sketch = ensemble(3);
    let mut watch = Stopwatch::start(Timing::Steps);
    let mut session = sketch.session(with_threads(2)).unwrap();
    session.run_timed(sketch.inputs.clone(), &Request::default(), &mut watch).unwrap();
    watch.stop();
    let steps = watch.laps().iter().filter(|lap| matches!(lap.activity, Activity::Step { .. }));
    assert_eq!(steps.clone().count(), session.plan(None).unwrap().len());
    assert_eq!(steps.filter(|lap| lap.thread.is_some()).count(), 1 + MEMBERS * LAYERS);
    for thread in 0..2 {
        let own =
            Vec::from_iter(watch.laps().iter().filter(|lap| lap.thread.is_none_or(|own| own == thread)));
        assert!(own.windows(2).all(|pair| pair[0].end_us <= pair[1].start_us));
    }
}

#[test]
fn an_error_in_a_chain_names_its_node() {
    let error = ensemble(4).run(with_threads(3)).unwrap_err();
    assert!(error.to_string().contains("Gather"), "{error}");
}
