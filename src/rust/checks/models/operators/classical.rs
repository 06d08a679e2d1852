//! `ai.onnx.ml` apart from trees, and the optimisers. Answers are worked from the specification, except where noted.

use crate::sketch::*;

const NAN: f32 = f32::NAN;

fn ml(op: &str, attributes: &[(&str, Attr)], inputs: &[Tensor]) -> Sketch {
    Sketch::single(&format!("ai.onnx.ml:{op}"), 21, attributes, inputs)
}

fn with_outputs(mut sketch: Sketch, more: &[&str]) -> Sketch {
    sketch.graph().node[0].output.extend(more.iter().map(|&name| name.into()));
    more.iter().fold(sketch, |sketch, name| sketch.output(name))
}

fn words(shape: &[usize], texts: &[&str]) -> Tensor {
    Tensor::from_strings(shape, texts.iter().map(|&text| text.into()).collect())
}

#[test]
fn features_are_prepared() {
    let norm = |name| vec![("norm", Attr::Text(name))];
    let cases = [
        (
            "Scaler",
            vec![("offset", Attr::Floats(&[1.0, 2.0])), ("scale", Attr::Floats(&[2.0]))],
            [4.0, -12.0, -2.0, -4.0],
        ),
        ("Normalizer", norm("MAX"), [1.0, -4.0 / 3.0, 0.0, 0.0]),
        ("Normalizer", norm("L1"), [3.0 / 7.0, -4.0 / 7.0, 0.0, 0.0]),
        ("Normalizer", norm("L2"), [0.6, -0.8, 0.0, 0.0]),
        ("Binarizer", vec![], [1.0, 0.0, 0.0, 0.0]),
        ("Imputer", vec![("imputed_value_floats", Attr::Floats(&[7.0, 8.0]))], [3.0, -4.0, 7.0, 8.0]),
    ];
    for (op, attributes, expected) in cases {
        ml(op, &attributes, &[floats(&[2, 2], [3, -4, 0, 0])]).expect(&[floats(&[2, 2], expected)]);
    }
    let attributes =
        [("imputed_value_floats", Attr::Floats(&[7.0])), ("replaced_value_float", Attr::Float(NAN))];
    ml("Imputer", &attributes, &[floats(&[2], [NAN, 0.0])]).expect(&[floats(&[2], [7, 0])]);
    ml("ArrayFeatureExtractor", &[], &[ints(&[5, 6, 7]), ints(&[2, 0])]).expect(&[tensor(
        DType::I64,
        &[1, 2],
        [7, 5],
    )]);
    ml("FeatureVectorizer", &[("inputdimensions", Attr::Ints(&[1, 2]))], &[ints(&[5, 6]), ints(&[7])])
        .expect(&[floats(&[1, 3], [5, 7, 0])]);
}

#[test]
fn categories_are_encoded() {
    let keys =
        [("keys_floats", Attr::Floats(&[NAN, 0.0, 1.0, 1.0])), ("values_int64s", Attr::Ints(&[1, 2, 3, 4]))];
    ml("LabelEncoder", &keys, &[floats(&[4], [-NAN, -0.0, 1.0, 2.0])]).expect(&[ints(&[1, 2, 4, -1])]);
    ml("LabelEncoder", &keys, &[words(&[1], &["a"])]).expect_error(ErrorKind::Model, "among keys of float32");
    let classes = || ("classes_strings", Attr::Texts(&["a", "b"]));
    let cats = || ("cats_strings", Attr::Texts(&["a", "b"]));
    for (op, attributes) in [
        ("LabelEncoder", vec![classes()]),
        ("CategoryMapper", vec![cats(), ("cats_int64s", Attr::Ints(&[0, 1]))]),
    ] {
        ml(op, &attributes, &[words(&[2], &["b", "c"])]).expect(&[ints(&[1, -1])]);
        ml(op, &attributes, &[ints(&[1, -1])]).expect(&[words(&[2], &["b", "_Unused"])]);
    }
    let one_hot =
        |zeros| ml("OneHotEncoder", &[cats(), ("zeros", Attr::Int(zeros))], &[words(&[2], &["b", "c"])]);
    one_hot(1).expect(&[floats(&[2, 2], [0, 1, 0, 0])]);
    one_hot(0).expect_error(ErrorKind::Input, "`c` is not one of its categories");
}

#[test]
fn maps_become_rows() {
    let cases = [
        (
            "DictVectorizer",
            vec![("int64_vocabulary", Attr::Ints(&[2, 9, 0]))],
            floats(&[1, 3], [1.5, 0.0, 2.5]),
        ),
        ("CastMap", vec![], floats(&[1, 2], [2.5, 1.5])),
        ("CastMap", vec![("cast_to", Attr::Text("TO_STRING"))], words(&[1, 2], &["2.5", "1.5"])),
        (
            "CastMap",
            vec![("map_form", Attr::Text("SPARSE")), ("max_map", Attr::Int(4))],
            floats(&[1, 4], [2.5, 0.0, 1.5, 0.0]),
        ),
    ];
    for (op, attributes, expected) in cases {
        Sketch::new(21)
            .input("map", Nested::Map { keys: ints(&[2, 0]), values: floats(&[2], [1.5, 2.5]) })
            .node(&format!("ai.onnx.ml:{op}"), &["map"], &["y"], &attributes)
            .output("y")
            .expect(&[expected]);
    }
}

#[test]
fn linear_scores_are_transformed() {
    // PROBIT's are onnxruntime's, which approximates.
    let cases = [
        ("NONE", [0.2, 0.0, 0.5]),
        ("LOGISTIC", [0.54983, 0.5, 0.62246]),
        ("SOFTMAX", [0.3156, 0.25839, 0.42601]),
        ("SOFTMAX_ZERO", [0.42556, 0.0, 0.57444]),
        ("PROBIT", [-0.84176, f32::NEG_INFINITY, 0.0]),
    ];
    for (transform, scores) in cases {
        let mut attributes = [
            ("classlabels_strings", Attr::Texts(&["a", "b", "c"])),
            ("coefficients", Attr::Floats(&[0.1, 0.0, 0.0, 1.0, 0.5, 0.5])),
            ("intercepts", Attr::Floats(&[0.0, -1.0, -1.0])),
            ("post_transform", Attr::Text(transform)),
        ];
        let x = [ints(&[2, 1])];
        let scores = floats(&[1, 3], scores);
        with_outputs(ml("LinearClassifier", &attributes, &x), &["z"])
            .expect(&[words(&[1], &["c"]), scores.clone()]);
        attributes[0] = ("targets", Attr::Int(3));
        ml("LinearRegressor", &attributes, &x).expect(&[scores]);
        ml("LinearRegressor", &attributes, &[ints(&[1; 4])]).expect_error(ErrorKind::Model, "rows of 4");
    }
}

#[test]
fn each_kernel_and_features_on_a_large_scale() {
    let cases = [
        ("LINEAR", [1.0, 3.0], 2.0, -3.0),
        ("POLY", [1.0, 3.0], 2.0, -11.0),
        ("SIGMOID", [1.0, 3.0], 2.0, 0.9647),
        ("RBF", [1.0, 3.0], 1.0, 1.86466),
        ("RBF", [10_000.3, -20_000.0], 10_001.3, 1.60653),
    ];
    for (kernel, vectors, x, expected) in cases {
        let attributes = [
            ("kernel_type", Attr::Text(kernel)),
            ("kernel_params", Attr::Floats(&[0.5, 1.0, 2.0])),
            ("n_supports", Attr::Int(2)),
            ("support_vectors", Attr::Floats(&vectors)),
            ("coefficients", Attr::Floats(&[1.0, -1.0])),
            ("rho", Attr::Floats(&[1.0])),
        ];
        ml("SVMRegressor", &attributes, &[floats(&[1, 1], [x])]).expect(&[floats(&[1, 1], [expected])]);
    }
}

/// Answers are onnxruntime 1.32's.
#[test]
fn three_classes_vote_in_pairs() {
    let calibrated = vec![("prob_a", Attr::Floats(&[-2.0; 3])), ("prob_b", Attr::Floats(&[0.0, 0.1, 0.0]))];
    let cases = [
        (vec![], [0.49347, 0.49445, 0.49542, -0.18072, -0.41928, -0.65784]),
        (calibrated, [0.57645, 0.25404, 0.16951, 0.19986, 0.19236, 0.60778]),
    ];
    for (mut attributes, scores) in cases {
        attributes.extend([
            ("classlabels_ints", Attr::Ints(&[4, 5, 6])),
            ("vectors_per_class", Attr::Ints(&[1; 3])),
            ("support_vectors", Attr::Floats(&[0.0, 1.0, 3.0])),
            ("coefficients", Attr::Floats(&[1.0, -1.0, -0.5, 0.5, 1.0, -1.0])),
            ("rho", Attr::Floats(&[0.1, 0.0, -0.1])),
            ("kernel_type", Attr::Text("RBF")),
            ("kernel_params", Attr::Floats(&[0.5, 0.0, 0.0])),
        ]);
        let classify = |x| with_outputs(ml("SVMClassifier", &attributes, &[x]), &["z"]);
        classify(floats(&[2, 1], [0.0, 2.5])).expect(&[ints(&[4, 6]), floats(&[2, 3], scores)]);
        classify(floats(&[0, 1], 0..0)).expect(&[ints(&[]), floats(&[0, 3], 0..0)]);
    }
}

#[test]
fn optimisers_take_one_step() {
    let halves = || vec![("alpha", Attr::Float(0.5)), ("beta", Attr::Float(0.5))];
    let in_mode = |mode| halves().into_iter().chain([("mode", Attr::Text(mode))]).collect();
    let cases: [(_, _, &[i32], &[f32]); 4] = [
        ("Adagrad", vec![("decay_factor", Attr::Float(1.0))], &[9], &[0.8, 25.0]),
        ("Momentum", in_mode("standard"), &[2], &[-0.5, 3.0]),
        ("Momentum", in_mode("nesterov"), &[2], &[-1.75, 3.0]),
        ("Adam", halves(), &[2, 2], &[1.0 - 0.5f32.sqrt(), 3.0, 9.0]),
    ];
    let one = |x: f32| floats(&[1], [x]);
    for (op, attributes, states, expected) in cases {
        let mut inputs = vec![floats(&[], [0.5]), tensor(DType::I64, &[], [1]), one(1.0), one(4.0)];
        inputs.extend(states.iter().map(|&state| one(state as f32)));
        let mut sketch = Sketch::single(&format!("ai.onnx.preview.training:{op}"), 21, &attributes, &inputs);
        let import = &mut sketch.proto.opset_import[1];
        import.domain = Some("ai.onnx.preview.training".into());
        import.version = Some(1);
        with_outputs(sketch, &["v", "h"][..states.len()])
            .expect(&Vec::from_iter(expected.iter().map(|&x| one(x))));
    }
}
