//! Tree ensembles. Answers are worked from the specification.

use crate::sketch::*;

const NAN: f32 = f32::NAN;

/// One branch at 0 on the only feature. Its leaves are 1, if the test holds, and 2.
fn stump<'a>(modes: &'a [&'a str; 3], yes: &'a [i64; 3]) -> Vec<(&'a str, Attr<'a>)> {
    vec![
        ("nodes_treeids", Attr::Ints(&[0; 3])),
        ("nodes_nodeids", Attr::Ints(&[0, 1, 2])),
        ("nodes_featureids", Attr::Ints(&[0; 3])),
        ("nodes_modes", Attr::Texts(modes)),
        ("nodes_values", Attr::Floats(&[0.0; 3])),
        ("nodes_truenodeids", Attr::Ints(yes)),
        ("nodes_falsenodeids", Attr::Ints(&[2, 0, 0])),
    ]
}

fn regressor(mode: &str, yes: i64, nan_passes: i64, x: Tensor) -> Sketch {
    let modes = [mode, "LEAF", "LEAF"];
    let yes = [yes, 0, 0];
    let nan_passes = [nan_passes, 0, 0];
    let mut attributes = stump(&modes, &yes);
    attributes.extend([
        ("nodes_missing_value_tracks_true", Attr::Ints(&nan_passes)),
        ("target_treeids", Attr::Ints(&[0, 0])),
        ("target_nodeids", Attr::Ints(&[1, 2])),
        ("target_ids", Attr::Ints(&[0, 0])),
        ("target_weights", Attr::Floats(&[1.0, 0.0])),
    ]);
    Sketch::single("ai.onnx.ml:TreeEnsembleRegressor", 21, &attributes, &[x])
}

#[test]
fn each_comparison_with_and_without_missing_values() {
    let cases = [
        ("BRANCH_LEQ", [1, 1, 0, 0]),
        ("BRANCH_LT", [1, 0, 0, 0]),
        ("BRANCH_GTE", [0, 1, 1, 0]),
        ("BRANCH_GT", [0, 0, 1, 0]),
        ("BRANCH_EQ", [0, 1, 0, 0]),
        ("BRANCH_NEQ", [1, 0, 1, 1]),
    ];
    // Enough rows for a whole block, some groups and some left over.
    for ((mode, mut expected), dtype) in
        cases.into_iter().flat_map(|case| [(case, DType::F32), (case, DType::F64)])
    {
        for nan_passes in [0, 1] {
            expected[3] |= nan_passes;
            let x = tensor(dtype, &[276, 1], [-1e-45, -0.0, 1e-45, NAN].repeat(69));
            regressor(mode, 1, nan_passes, x).expect(&[floats(&[276, 1], expected.repeat(69))]);
        }
    }
}

#[test]
fn broken_trees_and_narrow_inputs_are_errors() {
    for (yes, width, words) in [(0, 1, "cycle"), (7, 1, "has no node 7"), (1, 0, "0 feature(s)")] {
        regressor("BRANCH_LEQ", yes, 0, floats(&[1, width], vec![0; width]))
            .expect_error(ErrorKind::Model, words);
    }
}

#[test]
fn two_classes_with_one_score() {
    let cases = [
        ([0.25, 0.75], "NONE", [0.75, 0.25, 0.25, 0.75]),
        ([-2.0, 0.25], "NONE", [2.0, -2.0, -0.25, 0.25]),
        ([-(3f32.ln()), 4f32.ln()], "LOGISTIC", [0.75, 0.25, 0.2, 0.8]),
    ];
    for (weights, transform, scores) in cases {
        let mut attributes = stump(&["BRANCH_LEQ", "LEAF", "LEAF"], &[1, 0, 0]);
        attributes.extend([
            ("class_treeids", Attr::Ints(&[0, 0])),
            ("class_nodeids", Attr::Ints(&[1, 2])),
            ("class_ids", Attr::Ints(&[0, 0])),
            ("class_weights", Attr::Floats(&weights)),
            ("classlabels_int64s", Attr::Ints(&[5, 7])),
            ("post_transform", Attr::Text(transform)),
        ]);
        Sketch::new(21)
            .input("x", floats(&[2, 1], [-1, 1]))
            .node("ai.onnx.ml:TreeEnsembleClassifier", &["x"], &["label", "scores"], &attributes)
            .node("ai.onnx.ml:ZipMap", &["scores"], &["maps"], &[("classlabels_int64s", Attr::Ints(&[5, 7]))])
            .output("label")
            .output("maps")
            .expect(&[ints(&[5, 7]), ints(&[5, 7]), floats(&[2, 2], scores)]);
    }
}

#[test]
fn sets_shared_branches_and_aggregates() {
    // The first tree asks for 3 or 1, and else goes on to the second tree's root, which asks for at most 2.
    for (aggregate, expected) in
        [[5.5, 5.0, 6.5, 7.0], [11.0, 10.0, 13.0, 14.0], [5.0, 5.0, 6.0, 7.0], [6.0, 5.0, 7.0, 7.0]]
            .into_iter()
            .enumerate()
    {
        let attributes = [
            ("aggregate_function", Attr::Int(aggregate as i64)),
            ("n_targets", Attr::Int(1)),
            ("tree_roots", Attr::Ints(&[0, 1])),
            ("nodes_modes", Attr::Tensor(tensor(DType::U8, &[2], [6, 0]))),
            ("nodes_splits", Attr::Tensor(floats(&[2], [0, 2]))),
            ("membership_values", Attr::Tensor(floats(&[3], [3.0, 1.0, NAN]))),
            ("nodes_featureids", Attr::Ints(&[0, 0])),
            ("nodes_truenodeids", Attr::Ints(&[0, 1])),
            ("nodes_trueleafs", Attr::Ints(&[1, 1])),
            ("nodes_falsenodeids", Attr::Ints(&[1, 2])),
            ("nodes_falseleafs", Attr::Ints(&[0, 1])),
            ("leaf_targetids", Attr::Ints(&[0; 3])),
            ("leaf_weights", Attr::Tensor(floats(&[3], [6, 5, 7]))),
        ];
        Sketch::single("ai.onnx.ml:TreeEnsemble", 21, &attributes, &[floats(&[4, 1], 1..5)])
            .expect(&[floats(&[4, 1], expected)]);
    }
}
