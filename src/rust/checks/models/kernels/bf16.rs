//! Products, convolutions and attention in bfloat16, on the stand-ins and on any real instructions.

use vulkonnx_engine::cpu::Simd;
use vulkonnx_engine::session::{Device, Options, Request};

use super::bytes::each_multiplier;
use super::{CONVS, Conv, PRODUCTS, agree, conv, product};
use crate::sketch::Attr::{Int, Ints};
use crate::sketch::*;

fn in_bf16() -> Vec<Options> {
    let has_bf16 = |options: &Options| {
        options.simd.is_some_and(|simd| simd.name().contains("bf16") || simd.name().contains("amx"))
    };
    each_multiplier()
        .into_iter()
        .filter(has_bf16)
        .map(|options| Options { allows_bf16: true, ..options })
        .collect()
}

fn used_dtype(sketch: &Sketch, options: Options) -> &'static str {
    let mut session = sketch.session(options).unwrap();
    session.run(sketch.inputs.clone(), &Request::default()).unwrap();
    session.placement().unwrap().dtype
}

/// With all its floats cut to what bfloat16 holds, so that one product loses nothing.
fn representable(mut sketch: Sketch) -> Sketch {
    let cut = |x: f32| f32::from_bits(x.to_bits() & !0xffff);
    for (_, input) in &mut sketch.inputs {
        let own = input.leaves()[0];
        *input = floats(own.shape(), own.as_slice().iter().copied().map(cut)).into();
    }
    for weight in &mut sketch.graph().initializer {
        let bytes = weight.raw_data.as_ref().unwrap().as_chunks().0.iter();
        weight.raw_data =
            Some(bytes.flat_map(|&float| cut(f32::from_le_bytes(float)).to_le_bytes()).collect());
    }
    sketch
}

/// Each output differs from the reference, by no more than a few roundings to 8 bits would make it.
#[track_caller]
fn is_near(sketch: &Sketch) {
    let expected = sketch.reference().unwrap();
    for options in in_bf16() {
        for (got, expected) in sketch.run(options.clone()).unwrap().iter().zip(&expected) {
            let pairs = got.leaves()[0].to_f64s().into_iter().zip(expected.to_f64s());
            let error = pairs.map(|(x, y)| (x - y).powi(2)).sum::<f64>();
            let relative = (error / expected.to_f64s().iter().map(|y| y * y).sum::<f64>()).sqrt();
            assert!((1e-4..1e-2).contains(&relative), "{relative} with {options:?}");
        }
    }
}

#[test]
fn products_of_bfloat16_lose_nothing() {
    let convs: &[Conv] =
        &[(&[1, 3, 17, 19], &[20, 3, 7, 7], 2, 1, 3), (&[1, 130, 4, 5], &[70, 130, 3, 3], 1, 1, 1)];
    let products: &[(&[usize], &[usize])] = &[(&[70, 64], &[64, 150]), (&[19, 1101], &[1101, 40])];
    for is_constant in [true, false] {
        let convs =
            CONVS[..4].iter().chain(&CONVS[10..11]).chain(convs).map(|shapes| conv(shapes, is_constant));
        let products = PRODUCTS.iter().chain(products).map(|shapes| product(shapes, is_constant));
        convs.chain(products).for_each(|sketch| agree(&representable(sketch), in_bf16()));
    }
}

fn layers() -> Sketch {
    let random = &mut fastrand::Rng::with_seed(6);
    (Sketch::new(20).input("x", noise(&[2, 20, 6, 7], random)).weight("shape", ints(&[2, 64, 42])))
        .weight("first", noise(&[32, 20, 3, 3], random))
        .weight("second", noise(&[32, 32, 1, 1], random))
        .weight("third", noise(&[64, 37], random))
        .weight("gain", noise(&[37], random))
        .weight("last", noise(&[37, 18], random))
        .node("Conv", &["x", "first"], &["a"], &[("pads", Ints(&[1, 1, 1, 1]))])
        .node("Relu", &["a"], &["b"], &[])
        .node("Conv", &["b", "second"], &["c"], &[])
        .node("Add", &["c", "b"], &["d"], &[])
        .node("Concat", &["d", "b"], &["e"], &[("axis", Int(1))])
        .node("Reshape", &["e", "shape"], &["f"], &[])
        .node("Transpose", &["f"], &["g"], &[("perm", Ints(&[0, 2, 1]))])
        .node("MatMul", &["g", "third"], &["h"], &[])
        .node("LayerNormalization", &["h", "gain"], &["i"], &[])
        .node("Gelu", &["i"], &["j"], &[])
        .node("MatMul", &["j", "last"], &["y"], &[])
        .output("y")
}

#[test]
fn activations_between_products_take_sixteen_bits() {
    let sketch = layers();
    is_near(&sketch);
    for options in in_bf16() {
        let steps = sketch.session(options).unwrap().plan(Some(sketch.inputs.clone())).unwrap();
        assert_eq!(steps[steps.len() - 1].reads[0].bytes, 2 * (2 * 42 * 37));
    }
}

#[test]
fn attention_takes_masks_windows_and_any_lengths() {
    let random = &mut fastrand::Rng::with_seed(7);
    let causal = || ("is_causal", Int(1));
    let cases = [
        ([40, 64, 32, 32], vec![], false),
        ([37, 51, 19, 70], vec![], true),
        ([75, 75, 16, 5], vec![causal()], false),
        ([170, 170, 16, 16], vec![causal(), ("left_window_size", Int(21))], false),
    ];
    for ([queries, keys, depth, width], attributes, has_mask) in cases {
        let shapes =
            [[1, 2, queries, depth], [1, 2, keys, depth], [1, 2, keys, width], [1, 1, queries, keys]];
        let inputs = shapes.map(|shape| noise(&shape, random));
        let inputs = &inputs[..3 + usize::from(has_mask)];
        let sketch = Sketch::single("Attention", 25, &attributes, inputs);
        is_near(&sketch);
        // Now a step writes each side, which is then stored as bfloat16.
        let mut computed = sketch;
        for (side, name) in ["q", "k", "v"].into_iter().enumerate() {
            let given = std::mem::replace(&mut computed.graph().node[0].input[side], name.into());
            computed = computed.node("Sin", &[&given], &[name], &[]);
        }
        is_near(&computed);
    }
}

#[test]
fn float32_is_kept_where_bfloat16_gains_nothing_or_is_not_allowed() {
    let allowed = |simd| Options { simd: Some(simd), allows_bf16: true, ..on(Device::Cpu) };
    let stand_in = allowed(Simd::stand_ins()[1]);
    assert_eq!(used_dtype(&layers(), stand_in.clone()), "bf16");
    let positions = product(&(&[300, 1], &[1, 32]), true);
    let plain = [
        (layers(), Options { allows_bf16: false, ..stand_in.clone() }),
        (layers(), allowed(Simd::available()[0])),
        (positions, stand_in),
    ];
    for (sketch, options) in plain {
        assert_eq!(used_dtype(&sketch, options.clone()), "f32");
        agree(&sketch, [options]);
    }
}
