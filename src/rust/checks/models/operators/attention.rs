//! Attention and rotary embeddings. The recorded answers are onnxruntime 1.32's, or ONNX's reference's. Those with a
//! cap and a mask, or with a window, are NumPy's, by the formulas of ONNX 1.24.

use crate::recorded::*;
use crate::sketch::Attr::{Float, Int};
use crate::sketch::DType::*;
use crate::sketch::*;

#[test]
fn heads_share_keys_and_a_cache_grows() {
    let inputs = [
        wave(&[1, 2, 4], 1),
        wave(&[1, 2, 2], 2),
        wave(&[1, 2, 1], 3),
        None,
        wave(&[1, 1, 1, 2], 4),
        wave(&[1, 1, 1, 1], 5),
    ];
    check(
        "Attention",
        &[("q_num_heads", Int(2)), ("kv_num_heads", Int(1)), ("is_causal", Int(1))],
        &inputs,
        &[
            real(&[1, 2, 2], &[0.5346, -0.6359, -0.5477, 0.4947]),
            real(&[1, 1, 3, 2], &[0., 1., 0.75, -1., 0.5, -0.25]),
            real(&[1, 1, 3, 1], &[1., -1., 0.]),
        ],
    );
    let inputs = [wave(&[1, 3, 1, 2], 1), wave(&[1, 2, 1, 2], 2), wave(&[1, 2, 1, 2], 3)];
    refuse("Attention", &[], &inputs, ErrorKind::Model, "cannot share 2 key heads");
}

#[test]
fn masks_leave_keys_out() {
    let inputs = [
        wave(&[1, 1, 2, 2], 1),
        wave(&[1, 1, 2, 2], 2),
        wave(&[1, 1, 2, 2], 3),
        whole(Bool, &[2, 2], &[1, 0, 0, 0]),
    ];
    check("Attention", &[], &inputs, &[real(&[1, 1, 2, 2], &[-1., 0., 0., 0.])]);
    let inputs = [
        wave(&[2, 1, 1, 2], 1),
        wave(&[2, 1, 4, 2], 2),
        wave(&[2, 1, 4, 1], 3),
        wave(&[2, 1, 1, 3], 4),
        None,
        None,
        whole(I64, &[2], &[2, 3]),
    ];
    check("Attention", &[], &inputs, &[real(&[2, 1, 1, 1], &[-0.1912, -0.1634])]);
    let inputs = [wave(&[1, 1, 2, 2], 1), wave(&[1, 1, 2, 2], 2), wave(&[1, 1, 2, 1], 3)];
    check(
        "Attention",
        &[("is_causal", Int(1)), ("softcap", Float(0.5))],
        &inputs,
        &[real(&[1, 1, 2, 1], &[-1., -0.5935])],
    );
    let inputs = [wave(&[1, 1, 1, 2], 1), wave(&[1, 1, 3, 2], 2), wave(&[1, 1, 3, 1], 3), wave(&[1, 3], 4)];
    check(
        "Attention",
        &[("softcap", Float(0.5)), ("qk_matmul_output_mode", Int(2))],
        &inputs,
        &[
            real(&[1, 1, 1, 1], &[-0.4614]),
            real(&[1, 1, 3, 2], &[0.75, -1., 0.5, -0.25, -0.5, 0.]),
            real(&[1, 1, 3, 1], &[-1., 0., -1.25]),
            real(&[1, 1, 1, 3], &[-0.4341, 0.7924, -0.1625]),
        ],
    );
}

#[test]
fn windows_limit_how_far_a_query_sees() {
    let inputs = [wave(&[1, 1, 4, 2], 1), wave(&[1, 1, 4, 2], 2), wave(&[1, 1, 4, 1], 3)];
    let before = [("left_window_size", Int(1)), ("is_causal", Int(1))];
    check("Attention", &before, &inputs, &[real(&[1, 1, 4, 1], &[-1., -0.6398, -0.3215, -0.6089])]);
    let after = [("left_window_size", Int(0)), ("right_window_size", Int(1))];
    check("Attention", &after, &inputs, &[real(&[1, 1, 4, 1], &[-0.3913, -0.6664, 0.4238, 0.75])]);
}

#[test]
fn causal_queries_are_the_last_tokens_of_a_padded_cache() {
    let q = wave(&[2, 1, 2, 2], 1);
    let k = wave(&[2, 1, 4, 2], 2);
    let v = wave(&[2, 1, 4, 1], 3);
    let inputs = [q, k, v, None, None, None, whole(I64, &[2], &[3, 1])];
    check(
        "Attention",
        &[("is_causal", Int(1))],
        &inputs,
        &[real(&[2, 1, 2, 1], &[-0.3913, -0.8176, 0., 0.5])],
    );
}

#[test]
fn a_mask_does_not_turn_nan_into_zero() {
    let q = real(&[1, 2, 1, 2], &[f64::NAN, 0., 1., 0.]);
    let mask = whole(Bool, &[1, 2, 1, 2], &[1, 1, 0, 0]);
    let inputs = [q, wave(&[1, 2, 2, 2], 2), wave(&[1, 2, 2, 1], 3), mask];
    check("Attention", &[], &inputs, &[real(&[1, 2, 1, 1], &[f64::NAN, 0.])]);
}

#[test]
fn pairs_of_features_turn() {
    let inputs = [wave(&[1, 2, 4], 1), wave(&[3, 2], 2), wave(&[3, 2], 3), whole(I64, &[1, 2], &[2, 0])];
    check(
        "RotaryEmbedding",
        &[("num_heads", Int(1))],
        &inputs,
        &[real(&[1, 2, 4], &[0.375, 1.25, 0.125, 0.75, 0.6875, 1., -1.4375, -1.])],
    );
    let inputs = [wave(&[1, 1, 1, 6], 1), wave(&[1, 1, 2], 2), wave(&[1, 1, 2], 3)];
    check(
        "RotaryEmbedding",
        &[("interleaved", Int(1)), ("rotary_embedding_dim", Int(4))],
        &inputs,
        &[real(&[1, 1, 1, 6], &[0.5625, 0.8125, 0.5, 1.25, 1.25, -1.])],
    );
    let inputs = [wave(&[1, 2, 4], 1), whole(I64, &[1], &[1]), wave(&[3, 1], 2), wave(&[3, 1], 3)];
    check(
        "com.microsoft:RotaryEmbedding",
        &[],
        &inputs,
        &[real(&[1, 2, 4], &[0.25, -0.75, 0.5, 1.25, -0.625, -2.0625, 1.125, 0.8125])],
    );
    let inputs = [wave(&[1, 1, 1, 4], 1), wave(&[1, 1, 3], 2), wave(&[1, 1, 3], 3)];
    refuse("RotaryEmbedding", &[], &inputs, ErrorKind::Model, "cannot turn 4 features");
}

#[test]
fn onnxruntime_masks_padding_by_length_or_by_token() {
    let inputs = [wave(&[2, 2, 3], 1), wave(&[3, 6], 2), wave(&[6], 3), whole(I32, &[2], &[2, 1])];
    check(
        "com.microsoft:Attention",
        &[("num_heads", Int(2))],
        &inputs,
        &[real(&[2, 2, 2], &[1.2573, 1.3125, 1.2598, 1.3125, 1.375, 2.25, 1.375, 2.25])],
    );
    let inputs = [wave(&[1, 3, 3], 1), wave(&[3, 3], 2), wave(&[3], 3), whole(I32, &[2], &[3, 1])];
    check(
        "com.microsoft:Attention",
        &[("num_heads", Int(1))],
        &inputs,
        &[real(&[1, 3, 1], &[-1.4575, -1.3864, -1.5073])],
    );
    let inputs = [
        wave(&[1, 2, 3], 1),
        wave(&[3, 3], 2),
        wave(&[3], 3),
        whole(I32, &[1, 3], &[0, 1, 1]),
        wave(&[2, 1, 1, 1, 1], 4),
    ];
    check(
        "com.microsoft:Attention",
        &[("num_heads", Int(1)), ("unidirectional", Int(1))],
        &inputs,
        &[
            real(&[1, 2, 1], &[-1.875, -1.9081]),
            real(&[2, 1, 1, 3, 1], &[0., 0.25, 1.375, 1., -1.875, -2.875]),
        ],
    );
    let inputs = [
        bytes(&[1, 2, 2], 1),
        bytes(&[2, 6], 2),
        wave(&[6], 3),
        real(&[], &[0.01]),
        real(&[], &[0.01]),
        None,
        whole(U8, &[], &[99]),
        whole(U8, &[], &[120]),
    ];
    check(
        "com.microsoft:QAttention",
        &[("num_heads", Int(1))],
        &inputs,
        &[real(&[1, 2, 2], &[0.3316, 0.5185, 0.1847, 0.2398])],
    );
    let inputs = [
        wave(&[1, 2, 2], 1),
        wave(&[1, 3, 2], 2),
        wave(&[1, 3, 4], 3),
        wave(&[8], 4),
        whole(I32, &[1, 3], &[1, 0, 1]),
        wave(&[1, 2, 2, 3], 5),
    ];
    check(
        "com.microsoft:MultiHeadAttention",
        &[("num_heads", Int(2))],
        &inputs,
        &[real(&[1, 2, 4], &[-2.1211, -1.3945, -1.0298, 0.899, -2.0736, -1.6322, -1.2262, 1.8808])],
    );
    let inputs = [wave(&[1, 2, 3], 1), wave(&[3, 3], 2), wave(&[3], 3)];
    refuse(
        "com.microsoft:Attention",
        &[("num_heads", Int(1)), ("do_rotary", Int(1))],
        &inputs,
        ErrorKind::Unsupported,
        "do_rotary",
    );
}

#[test]
fn each_sequence_of_a_decoder_has_its_own_length() {
    let inputs = [
        wave(&[2, 1, 8], 1),
        wave(&[2, 1, 8], 2),
        wave(&[2, 1, 8], 3),
        wave(&[2, 1, 1, 8], 4),
        wave(&[2, 1, 1, 8], 5),
        whole(I32, &[2], &[1, 0]),
        whole(I32, &[], &[2]),
    ];
    check(
        "com.microsoft:GroupQueryAttention",
        &[("num_heads", Int(1)), ("kv_num_heads", Int(1))],
        &inputs,
        &[
            real(
                &[2, 1, 8],
                &[
                    0.7084, -0.6406, 0.4584, 0.1094, -0.1406, 0.3594, 0.7084, -0.3906, -0.75, -1.25, -1.,
                    -0.5, 0.5, -0.75, 1.25, 1.25,
                ],
            ),
            real(
                &[2, 1, 2, 8],
                &[
                    0., 1., -0.25, -1., -1.25, -0.75, 0., 1.25, 0.75, -1., 0.5, -0.25, -0.5, 0., 0.75, -0.75,
                    1., 0.5, 0.75, 1.25, -0.5, 1., 0.25, 0.25, 0., 0., 0., 0., 0., 0., 0., 0.,
                ],
            ),
            real(
                &[2, 1, 2, 8],
                &[
                    1., -0.75, 0.75, 0., -0.25, 0.25, 1., -0.5, -1., 0., -1.25, 0.75, 0.5, 1., -1., 0.25,
                    -0.75, -1.25, -1., -0.5, 0.5, -0.75, 1.25, 1.25, 0., 0., 0., 0., 0., 0., 0., 0.,
                ],
            ),
        ],
    );
    let inputs = [
        wave(&[1, 1, 48], 1),
        None,
        None,
        wave(&[1, 1, 4, 16], 2),
        wave(&[1, 1, 4, 16], 3),
        whole(I32, &[1], &[2]),
        whole(I32, &[], &[3]),
        wave(&[4, 8], 4),
        wave(&[4, 8], 5),
        None,
        None,
        wave(&[1], 6),
    ];
    check(
        "com.microsoft:GroupQueryAttention",
        &[
            ("num_heads", Int(1)),
            ("kv_num_heads", Int(1)),
            ("do_rotary", Int(1)),
            ("local_window_size", Int(2)),
            ("softcap", Float(1.0)),
        ],
        &inputs,
        &[real(
            &[1, 1, 16],
            &[
                -0.6275, -0.0334, 0.365, 0.1264, -0.2052, -0.2624, 0.1145, 0.9257, -0.1599, -0.7086, -0.3531,
                -0.1933, -0.229, 0.8565, 0.0907, 0.229,
            ],
        )],
    );
    let inputs = [
        wave(&[1, 1, 24], 1),
        None,
        None,
        wave(&[1, 1, 1, 8], 2),
        wave(&[1, 1, 1, 8], 3),
        whole(I32, &[1], &[5]),
        whole(I32, &[], &[2]),
    ];
    refuse(
        "com.microsoft:GroupQueryAttention",
        &[("num_heads", Int(1)), ("kv_num_heads", Int(1))],
        &inputs,
        ErrorKind::Input,
        "a sequence of 6 does not fit",
    );
}
