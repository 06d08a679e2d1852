//! Random operators, judged by their distributions. Bounds are about five standard errors.

use vulkonnx_engine::session::{Device, Request};

use crate::sketch::*;

const COUNT: i64 = 40_000;

fn draw(sketch: &Sketch, seed: i64) -> Vec<Vec<f64>> {
    let mut session = sketch.session(on(Device::Cpu)).unwrap();
    let answer = session.run(sketch.inputs.clone(), &Request { seed, ..Request::default() }).unwrap();
    answer.outputs.iter().map(|output| output.1.leaves()[0].to_f64s()).collect()
}

fn moments(x: &[f64]) -> (f64, f64) {
    let mean = x.iter().sum::<f64>() / x.len() as f64;
    (mean, x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / x.len() as f64)
}

#[test]
fn draws_have_the_right_mean_and_variance() {
    let shape = || ("shape", Attr::Ints(&[COUNT]));
    let like = [floats(&[COUNT as usize], vec![0.25; COUNT as usize])];
    let logits = [floats(&[1, 4], [0.0, f32::NEG_INFINITY, 3f32.ln(), f32::NEG_INFINITY])];
    let single =
        |op, attributes: &[(&str, Attr)], inputs: &[Tensor]| Sketch::single(op, 21, attributes, inputs);
    let cases = [
        (
            single("RandomUniform", &[shape(), ("low", Attr::Float(-1.0)), ("high", Attr::Float(5.0))], &[]),
            2.0,
            3.0,
        ),
        (single("RandomUniformLike", &[("dtype", Attr::Int(11))], &like), 0.5, 1.0 / 12.0),
        (
            single("RandomNormal", &[shape(), ("mean", Attr::Float(3.0)), ("scale", Attr::Float(2.0))], &[]),
            3.0,
            4.0,
        ),
        (single("RandomNormalLike", &[("seed", Attr::Float(1.0))], &like), 0.0, 1.0),
        (single("Bernoulli", &[], &like), 0.25, 0.1875),
        (single("Multinomial", &[("sample_size", Attr::Int(COUNT))], &logits), 1.5, 0.75f64),
    ];
    for (sketch, mean, variance) in cases {
        let got = moments(&draw(&sketch, 7)[0]);
        assert!(
            (got.0 - mean).abs() < 0.025 * variance.sqrt() && (got.1 / variance - 1.0).abs() < 0.04,
            "{got:?}"
        );
        let reference = sketch.run(on(Device::Reference)).unwrap();
        sketch.expect(&[reference[0].leaves()[0].clone()]);
    }
}

#[test]
fn each_node_and_iteration_and_seed_has_its_own_stream() {
    for (seed, turns) in [(None, 3), (Some(3.0), 3), (None, 6), (Some(3.0), 6)] {
        let attributes = Vec::from_iter(
            [("shape", Attr::Ints(&[4]))].into_iter().chain(seed.map(|x| ("seed", Attr::Float(x)))),
        );
        let body =
            Sketch::new(21).parameter("i").parameter("c").node("RandomUniform", &[], &["r"], &attributes);
        let sketch = Sketch::new(21)
            .input("n", tensor(DType::I64, &[], [turns]))
            .node("RandomUniform", &[], &["a"], &attributes)
            .node("RandomUniform", &[], &["b"], &attributes)
            .node("Loop", &["n", ""], &["rs"], &[("body", Attr::Graph(body.output("c").output("r")))]);
        let sketch = sketch.output("a").output("b").output("rs");
        let distinct: std::collections::HashSet<u64> =
            draw(&sketch, 1).concat().into_iter().map(f64::to_bits).collect();
        assert_eq!(distinct.len(), 4 * (2 + turns));
        assert_eq!(draw(&sketch, 1), draw(&sketch, 1));
        for other in [2, 1 + (1 << 32)] {
            assert_eq!(draw(&sketch, 1) == draw(&sketch, other), seed.is_some());
        }
    }
}

#[test]
fn empty_shapes_are_drawn_and_integers_are_not() {
    Sketch::single("RandomNormalLike", 21, &[], &[floats(&[0, 3], 0..0)]).expect(&[floats(&[0, 3], 0..0)]);
    Sketch::single("RandomNormalLike", 21, &[], &[ints(&[1])])
        .expect_error(ErrorKind::Model, "cannot draw int64");
}
