//! Layers of language models other than attention. The recorded answers are those of ONNX 1.24's reference, and of
//! onnxruntime 1.32 for its own operators.

// A recorded answer may lie near a well-known constant.
#![allow(clippy::approx_constant)]

use crate::recorded::*;
use crate::sketch::Attr::{Float, Graph, Int, Ints, Text};
use crate::sketch::DType::*;
use crate::sketch::*;

#[test]
fn causal_convolutions_hand_on_their_state() {
    let inputs = [wave(&[1, 2, 2], 1), wave(&[2, 1, 2], 2), wave(&[2], 3), wave(&[1, 2, 3], 4)];
    check(
        "CausalConvWithState",
        &[("dilation", Int(3)), ("activation", Text("silu"))],
        &inputs,
        &[
            real(&[1, 2, 2], &[-0.2406, -0.2689, -0.1528, -0.132]),
            real(&[1, 2, 3], &[-0.25, -0.25, 0.75, -0.75, -0.5, -1.25]),
        ],
    );
    let inputs = [wave(&[1, 3, 1, 2], 1), wave(&[2, 1, 3], 2)];
    check(
        "com.microsoft:CausalConvWithState",
        &[("channels_last", Int(1))],
        &inputs,
        &[
            real(&[1, 3, 1, 2], &[-0.125, 0., 0., -0.375, 0.9375, 0.4375]),
            real(&[1, 2, 1, 2], &[-0.5, -1.25, 1.25, -1.]),
        ],
    );
}

#[test]
fn linear_attention_updates_its_state() {
    let inputs = [
        wave(&[1, 2, 2], 1),
        wave(&[1, 2, 2], 2),
        wave(&[1, 2, 2], 3),
        None,
        wave(&[1, 2, 4], 4),
        wave(&[1, 2, 1], 5),
    ];
    check(
        "LinearAttention",
        &[("q_num_heads", Int(1)), ("kv_num_heads", Int(1)), ("v_num_heads", Int(2))],
        &inputs,
        &[
            real(&[1, 2, 2], &[0.6629, 0., -0.3076, -0.0249]),
            real(&[1, 2, 2, 1], &[0.1693, 0.2803, -0.2812, 0.1406]),
            real(&[1, 2, 2, 2, 1], &[-0.75, 1., 0., 0., 0.1693, 0.2803, -0.2812, 0.1406]),
        ],
    );
    let inputs = [
        wave(&[1, 5, 4], 1),
        wave(&[1, 5, 2], 2),
        wave(&[1, 5, 1], 3),
        wave(&[1, 1, 2, 1], 4),
        None,
        wave(&[1, 5, 1], 5),
    ];
    check(
        "LinearAttention",
        &[
            ("q_num_heads", Int(2)),
            ("kv_num_heads", Int(1)),
            ("update_rule", Text("delta")),
            ("scale", Float(0.5)),
        ],
        &inputs,
        &[
            real(
                &[1, 5, 2],
                &[0.375, -0.625, -0.582, 0.5352, -0.2617, 0.0818, 0.2454, -0.5398, 0.0132, -0.0356],
            ),
            real(&[1, 1, 2, 1], &[0.4966, 1.0989]),
            real(
                &[1, 5, 1, 2, 1],
                &[0., 1., -0.0938, 1.0469, 0.3926, 1.0469, 0.3926, 1.0469, 0.4966, 1.0989],
            ),
        ],
    );
    let inputs = [wave(&[1, 4, 2], 1), wave(&[1, 4, 2], 2), wave(&[1, 4, 2], 3), None, wave(&[1, 4, 2], 4)];
    check(
        "com.microsoft:LinearAttention",
        &[("q_num_heads", Int(1)), ("kv_num_heads", Int(2)), ("update_rule", Text("gated"))],
        &inputs,
        &[
            real(&[1, 4, 2], &[0.6629, 0., -0.5371, 0.0331, -0.7482, -0.2227, 0.9894, -0.1851]),
            real(&[1, 2, 2, 1], &[-1.3464, 1.0627, -0.9394, -0.4966]),
        ],
    );
    let inputs = [wave(&[1, 1, 2], 1), wave(&[2], 2), wave(&[2], 3), wave(&[1, 1, 2], 4)];
    check(
        "com.microsoft:LinearAttentionGate",
        &[],
        &inputs,
        &[real(&[1, 1, 2], &[-0.9741, 0.]), real(&[1, 1, 2], &[0.5, 0.7311])],
    );
}

#[test]
fn rows_pick_their_weights() {
    let inputs =
        [wave(&[2, 3], 1), wave(&[3, 3, 2], 2), whole(I64, &[2, 2], &[2, 0, 2, 2]), wave(&[3, 2], 3)];
    check(
        "GroupedMatMul",
        &[],
        &inputs,
        &[real(&[2, 2, 2], &[0.5625, 0.3125, -0.5625, 0.0625, 0.9375, -1.1875, 0.9375, -1.1875])],
    );
    let inputs = [wave(&[2, 3], 1), wave(&[3, 1, 3], 2), whole(I32, &[2, 1], &[1, 0])];
    check("GroupedMatMul", &[("transB", Int(1))], &inputs, &[real(&[2, 1, 1], &[-0.3125, -2.6875])]);
}

#[test]
fn tokens_are_routed_to_experts() {
    let inputs = [
        wave(&[2, 2], 1),
        real(&[2, 3], &[0.1, 1.2, -0.4, 2., 0.3, 0.9]),
        wave(&[3, 2, 2], 2),
        wave(&[3, 2], 3),
        wave(&[3, 2, 2], 4),
        wave(&[3, 2], 5),
    ];
    check(
        "com.microsoft:MoE",
        &[("k", Int(2)), ("activation_type", Text("gelu"))],
        &inputs,
        &[real(&[2, 2], &[0.7995, -0.1343, 0.6264, -0.4703])],
    );
    let inputs = [
        wave(&[1, 2, 2], 1),
        real(&[2, 3], &[0.1, 1.2, -0.4, 2., 0.3, 0.9]),
        wave(&[3, 4, 2], 2),
        None,
        wave(&[3, 2, 2], 4),
    ];
    check(
        "com.microsoft:MoE",
        &[
            ("k", Int(2)),
            ("activation_type", Text("swiglu")),
            ("swiglu_fusion", Int(1)),
            ("normalize_routing_weights", Int(1)),
            ("activation_alpha", Float(1.702)),
            ("activation_beta", Float(1.0)),
            ("swiglu_limit", Float(0.5)),
        ],
        &inputs,
        &[real(&[1, 2, 2], &[-0.3104, 0.3678, 0.1676, -0.2497])],
    );
    let inputs = [
        wave(&[1, 16], 1),
        real(&[1, 3], &[0.1, 1.2, -0.4]),
        bytes(&[3, 32, 8], 2),
        small(&[3, 32], 3),
        None,
        bytes(&[3, 16, 8], 4),
        small(&[3, 16], 5),
        wave(&[3, 16], 6),
    ];
    check(
        "com.microsoft:QMoE",
        &[
            ("k", Int(2)),
            ("activation_type", Text("swiglu")),
            ("swiglu_fusion", Int(1)),
            ("normalize_routing_weights", Int(1)),
        ],
        &inputs,
        &[real(
            &[1, 16],
            &[
                -0.7908, -0.2841, 0.473, 0.1272, 0.026, -0.0423, -0.0975, 0.9919, 0.0188, -0.6293, -0.6827,
                -0.3244, 0.2814, -1.0485, 0.2939, -0.0187,
            ],
        )],
    );
}

#[test]
fn positions_have_three_axes() {
    let inputs =
        [wave(&[1, 1, 8], 1), whole(I64, &[3, 1, 1], &[0, 2, 1]), wave(&[3, 4], 2), wave(&[3, 4], 3)];
    check(
        "com.microsoft:MRotaryEmbedding",
        &[("num_heads", Int(1)), ("mrope_section", Ints(&[2, 1, 1])), ("mrope_layout", Int(0))],
        &inputs,
        &[real(&[1, 1, 8], &[1.0625, -0.75, -0.625, 0.6875, 1.1875, 1., 0.3125, -1.0625])],
    );
    let inputs =
        [wave(&[1, 1, 8], 1), whole(I64, &[3, 1, 1], &[0, 2, 1]), wave(&[3, 4], 2), wave(&[3, 4], 3)];
    check(
        "com.microsoft:MRotaryEmbedding",
        &[("num_heads", Int(1)), ("mrope_section", Ints(&[2, 1, 1])), ("mrope_layout", Int(1))],
        &inputs,
        &[real(&[1, 1, 8], &[1.0625, -0.875, -0.625, -0.4375, 1.1875, -1.4375, 0.3125, -1.1875])],
    );
}

#[test]
fn repeats_are_barred() {
    let inputs = [whole(I64, &[1, 5], &[0, 2, 0, 1, 0]), wave(&[1, 4], 1)];
    check(
        "com.microsoft:NGramRepeatBlock",
        &[("ngram_size", Int(1))],
        &inputs,
        &[real(&[1, 4], &[-f64::INFINITY, -f64::INFINITY, -f64::INFINITY, -1.25])],
    );
    let inputs = [whole(I64, &[1, 5], &[0, 2, 0, 1, 0]), wave(&[1, 4], 1)];
    check(
        "com.microsoft:NGramRepeatBlock",
        &[("ngram_size", Int(2))],
        &inputs,
        &[real(&[1, 4], &[-0.25, -f64::INFINITY, -f64::INFINITY, -1.25])],
    );
}

fn small(shape: &[usize], seed: usize) -> Option<Tensor> {
    wave(shape, seed).map(|x| floats(shape, x.to_f64s().into_iter().map(|x| x / 16.0)))
}

#[test]
fn grouped_products_equal_the_reference_at_awkward_sizes() {
    let random = &mut fastrand::Rng::with_seed(1);
    for (tokens, depth, columns, is_transposed) in
        [(1, 1, 1, 0), (5, 67, 35, 0), (9, 16, 20, 1), (3, 33, 17, 1)]
    {
        let shape = if is_transposed == 1 { [4, columns, depth] } else { [4, depth, columns] };
        let picks = tensor(I64, &[tokens, 2], (0..2 * tokens).map(|_| random.i64(0..3)));
        let sketch = Sketch::new(29)
            .input("x", noise(&[tokens, depth], random))
            .weight("w", noise(&shape, random))
            .input("picks", picks)
            .node("GroupedMatMul", &["x", "w", "picks"], &["product"], &[("transB", Int(is_transposed))])
            .node("Tanh", &["product"], &["y"], &[])
            .output("y");
        sketch.expect(&sketch.reference().unwrap());
    }
}

#[test]
fn an_expert_that_is_not_picked_is_not_read() {
    let weights = real(&[2, 1, 1], &[f64::NAN, 3.0]);
    let inputs = [real(&[1, 1], &[2.0]), real(&[1, 2], &[0.0, 1.0]), weights.clone(), None, weights];
    check("com.microsoft:MoE", &[("normalize_routing_weights", Int(1))], &inputs, &[real(&[1, 1], &[18.0])]);
    refuse("com.microsoft:MoE", &[("k", Int(3))], &inputs, ErrorKind::Model, "3 of 2 experts");
    let inputs = [wave(&[1, 2], 1), wave(&[3, 2, 2], 2), whole(I64, &[1, 1], &[3])];
    refuse("GroupedMatMul", &[], &inputs, ErrorKind::Input, "index 3");
}

/// With one feature, doubling a score of ln 2 gives weights of 1 to 4.
#[test]
fn scores_and_weights_pass_through_subgraphs() {
    let doubling = || Sketch::new(29).parameter("x").node("Add", &["x", "x"], &["y"], &[]).output("y");
    let inputs = [
        real(&[1, 1, 1, 1], &[1.0]),
        real(&[1, 1, 2, 1], &[0.0, 2f64.ln()]),
        real(&[1, 1, 2, 1], &[15.0, 30.0]),
    ];
    let op = "ai.onnx.preview:FlexAttention";
    check(op, &[], &inputs, &[real(&[1, 1, 1, 1], &[25.0])]);
    check(op, &[("score_mod", Graph(doubling()))], &inputs, &[real(&[1, 1, 1, 1], &[27.0])]);
    check(op, &[("prob_mod", Graph(doubling()))], &inputs, &[real(&[1, 1, 1, 1], &[50.0])]);
}

#[test]
fn streams_are_mixed() {
    let inputs = [wave(&[1, 4], 1), wave(&[4], 2)];
    check(
        "com.microsoft:BranchwiseRMSNorm",
        &[("num_branches", Int(2))],
        &inputs,
        &[real(&[1, 4], &[-0.3354, -1.3416, -0.2626, 0.3283])],
    );
    let inputs = [wave(&[1, 2, 2], 1), wave(&[1, 2], 2)];
    check(
        "com.microsoft:HyperConnectionPreMix",
        &[("reduction_scale", Float(0.5))],
        &inputs,
        &[real(&[1, 2], &[0.1562, 0.9062])],
    );
    let inputs = [wave(&[1, 4], 1), wave(&[1, 2], 2), wave(&[1, 2, 1], 3), wave(&[1, 2, 2], 4)];
    check(
        "com.microsoft:HyperConnectionPostMix",
        &[("num_branches", Int(2))],
        &inputs,
        &[real(&[1, 4], &[-0.625, 1.3125, 0.25, 2.])],
    );
    let inputs = [
        wave(&[1, 1, 2, 2], 1),
        wave(&[1, 1, 2, 2], 2),
        wave(&[1, 1, 2], 3),
        wave(&[2, 2], 4),
        wave(&[2, 2], 5),
        wave(&[2, 2], 6),
    ];
    check(
        "com.microsoft:EngramGate",
        &[],
        &inputs,
        &[real(&[1, 1, 2, 2], &[-0.7104, 0., -0.5737, 0.]), real(&[1, 1, 2, 2], &[1.0606, 0., 1.4142, 0.])],
    );
}

#[test]
fn packed_sequences_keep_their_own_states() {
    let inputs = [
        wave(&[5, 1, 2], 1),
        wave(&[5, 1, 2], 2),
        wave(&[5, 2, 1], 3),
        whole(I32, &[3], &[0, 1, 5]),
        wave(&[5, 2], 4),
        wave(&[5, 2], 5),
        wave(&[2, 2, 1, 2], 6),
        wave(&[2], 7),
        wave(&[2], 8),
    ];
    check(
        "com.microsoft:GatedDeltaNet",
        &[
            ("gate_activation", Text("softplus")),
            ("beta_activation", Text("sigmoid")),
            ("qk_l2_norm", Int(1)),
        ],
        &inputs,
        &[
            real(
                &[5, 2, 1],
                &[0.4928, 0.0198, -0.2392, -0.03, -0.3136, -0.2906, 0.4495, -0.0572, 0.1361, 0.2823],
            ),
            real(&[2, 2, 1, 2], &[-0.5062, 0.5659, -0.0244, 0.0214, -0.5625, -0.1924, -0.7476, -0.3992]),
        ],
    );
    let inputs = [
        wave(&[2, 5], 1),
        None,
        None,
        None,
        wave(&[2, 1, 2], 4),
        wave(&[2, 1], 5),
        wave(&[1, 1, 1, 2], 6),
        wave(&[1], 7),
        wave(&[2], 8),
    ];
    check(
        "com.microsoft:GatedDeltaNet",
        &[("gate_activation", Text("sigmoid"))],
        &inputs,
        &[real(&[2, 1, 1], &[-0.7145, -0.1033]), real(&[1, 1, 1, 2], &[0.3527, -0.8262])],
    );
}

#[test]
fn experts_are_picked_from_the_best_groups() {
    let inputs = [real(&[1, 6], &[2., -3., 1., 0.5, 0., 0.1]), real(&[6], &[0., 0., 0., 0.1, 0.2, 0.])];
    check(
        "com.microsoft:MoEGroupRouter",
        &[("n_group", Int(3)), ("topk_group", Int(2)), ("top_k", Int(3)), ("router_sentinel", Float(-9.0))],
        &inputs,
        &[real(&[1, 6], &[-9., -9., -0.3133, -0.4741, -0.6931, -9.])],
    );
}
