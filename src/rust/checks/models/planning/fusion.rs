//! What the passes leave of common patterns. The random graphs check that the answers stay right.

use vulkonnx_engine::session::{Device, Options};

use crate::sketch::*;

fn labels(sketch: &Sketch, optimize: bool) -> Vec<String> {
    let mut session = sketch.session(Options { optimize, ..on(Device::Cpu) }).unwrap();
    session.plan(Some(sketch.inputs.clone())).unwrap().into_iter().map(|step| step.label).collect()
}

fn ones(shape: &[usize]) -> Tensor {
    floats(shape, vec![1.0; shape.iter().product()])
}

/// An image with one pixel, which is in both layouts at once.
fn pixel() -> Sketch {
    Sketch::new(18).input("x", ones(&[1, 4, 1, 1])).weight("w", ones(&[4, 4, 1, 1])).weight("b", ones(&[4]))
}

#[test]
fn bias_residual_and_activation_become_an_epilogue() {
    let block = (pixel().node("Conv", &["x", "w", "b"], &["c"], &[]).node("Add", &["c", "x"], &["s"], &[]))
        .node("Sigmoid", &["s"], &["gate"], &[])
        .node("Mul", &["s", "gate"], &["y"], &[])
        .output("y");
    assert_eq!(labels(&block, true), ["CONV_2D f32 m=4 n=1 k=4 +bias+add+silu"]);
    assert_eq!(labels(&block, false).len(), 5);
}

#[test]
fn a_tensor_that_is_read_twice_is_not_fused_away() {
    let sketch = pixel()
        .node("Conv", &["x", "w"], &["c"], &[])
        .node("Relu", &["c"], &["y"], &[])
        .output("y")
        .output("c");
    assert_eq!(labels(&sketch, true), ["CONV_2D f32 m=4 n=1 k=4", "MAP f32 (1,1,4,1,1) +relu"]);
}

#[test]
fn producers_write_straight_into_a_concat() {
    let branches =
        (pixel().node("Conv", &["x", "w"], &["p"], &[]).node("Conv", &["x", "w", "b"], &["q"], &[]))
            .node("Concat", &["p", "q"], &["y"], &[("axis", Attr::Int(1))])
            .output("y");
    assert_eq!(labels(&branches, true), ["CONV_2D f32 m=4 n=1 k=4", "CONV_2D f32 m=4 n=1 k=4 +bias"]);
}

#[test]
fn a_concat_of_all_slices_of_a_tensor_is_one_copy() {
    let shuffle = (Sketch::new(18).input("x", ones(&[2, 3, 4, 5, 6])))
        .node("Split", &["x"], &["a", "b", "c"], &[("axis", Attr::Int(1)), ("num_outputs", Attr::Int(3))])
        .node("Concat", &["a", "b", "c"], &["y"], &[("axis", Attr::Int(3))])
        .output("y");
    assert_eq!(labels(&shuffle, true), ["CONT f32->f32 src(6,5,3,4,1,2) dst(6,5,3,4,1,2) [5d]"]);
    let unoptimized = labels(&shuffle, false);
    assert_eq!(unoptimized[2], "CONT f32->f32 src(6,5,4,1,2) dst(6,5,4,1,2) [5d]");
    assert_eq!(unoptimized[5], "CPY f32->f32 src(6,5,4,1,2) dst(6,5,4,1,2) [5d]");
}

#[test]
fn views_cost_nothing_until_they_must_be_dense() {
    let sketch = (Sketch::new(18)
        .input("x", ones(&[3, 1]))
        .weight("wide", ints(&[3, 4]))
        .weight("flat", ints(&[1, 3])))
    .node("Expand", &["x", "wide"], &["repeated"], &[])
    .node("Reshape", &["x", "flat"], &["row"], &[]);
    assert!(labels(&sketch.clone().output("row"), true).is_empty());
    assert_eq!(
        labels(&sketch.clone().output("row"), false),
        ["CONT f32->f32 src(3,1,1,1,1) dst(3,1,1,1,1) [contig]"]
    );
    assert_eq!(labels(&sketch.output("repeated"), true), ["DUP f32->f32 src(4,3,1,1,1) dst(4,3,1,1,1) [4d]"]);
}

#[test]
fn arithmetic_on_weights_and_shapes_is_folded() {
    let sketch = (pixel().node("Shape", &["x"], &["shape"], &[]).node("Exp", &["b"], &["e"], &[]))
        .node("Reshape", &["e", "shape"], &["offset"], &[])
        .node("Add", &["x", "offset"], &["y"], &[])
        .output("y");
    assert_eq!(labels(&sketch, true), ["MAP f32 (1,1,4,1,1) +bias"]);
}
