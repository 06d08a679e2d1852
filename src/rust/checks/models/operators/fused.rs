//! The fused operators of onnxruntime's optimiser. The recorded answers are onnxruntime 1.32's.

use crate::recorded::*;
use crate::sketch::Attr::{Float, Floats, Int, Text};
use crate::sketch::DType::*;
use crate::sketch::*;

#[test]
fn activations_follow_a_bias_or_a_product() {
    let inputs = [wave(&[3], 1)];
    check("com.microsoft:Gelu", &[], &inputs, &[real(&[3], &[-0.1003, 0.58, -0.1543])]);
    let inputs = [wave(&[2, 2], 1), wave(&[2], 2)];
    check("com.microsoft:BiasGelu", &[], &inputs, &[real(&[2, 2], &[0.3457, -0.1003, 0.1497, -0.0275])]);
    let inputs = [wave(&[2, 2], 1), wave(&[2], 2)];
    check("com.microsoft:FastGelu", &[], &inputs, &[real(&[2, 2], &[0.3457, -0.1003, 0.1497, -0.0272])]);
    let inputs = [wave(&[3], 1)];
    check("com.microsoft:QuickGelu", &[], &inputs, &[real(&[3], &[-0.0988, 0.5864, -0.1496])]);
    let inputs = [wave(&[1, 1, 2, 3], 1), wave(&[2, 1, 2, 2], 2), wave(&[2], 3), wave(&[1, 2, 1, 2], 4)];
    check(
        "com.microsoft:FusedConv",
        &[("activation", Text("Clip")), ("activation_params", Floats(&[-1.0, 1.5]))],
        &inputs,
        &[real(&[1, 2, 1, 2], &[-1., 1.5, -1., 0.3125])],
    );
    let inputs = [wave(&[3, 2], 1), wave(&[3, 2], 2), wave(&[2], 3)];
    check(
        "com.microsoft:FusedGemm",
        &[
            ("transA", Int(1)),
            ("beta", Float(2.0)),
            ("activation", Text("LeakyRelu")),
            ("activation_alpha", Float(0.1)),
        ],
        &inputs,
        &[real(&[2, 2], &[-0.3063, 0.375, -0.1562, -0.0437])],
    );
    let inputs = [wave(&[3, 2, 2], 1), wave(&[2, 3, 1], 2)];
    check(
        "com.microsoft:FusedMatMul",
        &[("transBatchA", Int(1)), ("transA", Int(1)), ("alpha", Float(0.5))],
        &inputs,
        &[real(&[2, 2, 1], &[-0.7188, 0.6562, 0.125, -0.0938])],
    );
    let inputs = [wave(&[1, 1], 1), wave(&[1, 1], 2)];
    refuse(
        "com.microsoft:FusedGemm",
        &[("activation", Text("Mish"))],
        &inputs,
        ErrorKind::Unsupported,
        "`Mish`",
    );
}

#[test]
fn sums_are_normalised() {
    let inputs = [wave(&[2, 3], 1), wave(&[3], 2)];
    check(
        "SimplifiedLayerNormalization",
        &[],
        &inputs,
        &[
            real(&[2, 3], &[-0.3472, -1.3887, -0.4629, -0.7995, -1.066, -0.4264]),
            real(&[2, 1], &[1.8516, 0.8528]),
        ],
    );
    let inputs = [wave(&[2, 1, 3], 1), wave(&[1, 3], 2), wave(&[3], 3), wave(&[3], 4), wave(&[3], 5)];
    check(
        "com.microsoft:SkipLayerNormalization",
        &[],
        &inputs,
        &[
            real(&[2, 1, 3], &[-1.0342, 1., -0.6478, -0.9806, 1., -0.7403]),
            None,
            None,
            real(&[2, 1, 3], &[1.5, -1., 0.75, 0.5, -0.5, 0.25]),
        ],
    );
    let inputs = [wave(&[1, 2, 3], 1), wave(&[1, 2, 3], 2), wave(&[3], 3), wave(&[3], 4)];
    check(
        "com.microsoft:SkipSimplifiedLayerNormalization",
        &[],
        &inputs,
        &[
            real(&[1, 2, 3], &[-0.9258, 0., 0.5786, 0.9909, 0., 1.0322]),
            real(&[1, 2, 1], &[0., 0.]),
            real(&[1, 2, 1], &[1.8516, 0.6606]),
        ],
    );
}

#[test]
fn embeddings_are_summed_and_the_mask_counted() {
    let inputs = [
        whole(I32, &[1, 2], &[3, 0]),
        whole(I32, &[1, 2], &[0, 1]),
        wave(&[4, 3], 1),
        wave(&[2, 3], 2),
        wave(&[2, 3], 3),
        wave(&[3], 4),
        wave(&[3], 5),
        whole(I32, &[1, 2], &[1, 0]),
    ];
    check(
        "com.microsoft:EmbedLayerNormalization",
        &[],
        &inputs,
        &[
            real(&[1, 2, 3], &[1., -2.0863, 0.4827, 1., 0.4747, 0.75]),
            whole(I32, &[1], &[1]),
            real(&[1, 2, 3], &[-0.75, -1.25, -0.5, 0.25, 0.75, 0.5]),
        ],
    );
    let inputs = [
        whole(I32, &[1, 2], &[3, 0]),
        whole(I32, &[1, 2], &[0, 1]),
        bytes(&[4, 3], 1),
        bytes(&[2, 3], 2),
        bytes(&[2, 3], 3),
        bytes(&[3], 4),
        bytes(&[3], 5),
        whole(I32, &[1, 2], &[1, 0]),
        real(&[], &[0.01]),
        real(&[], &[0.02]),
        real(&[], &[0.03]),
        real(&[], &[0.04]),
        real(&[], &[0.05]),
        whole(U8, &[], &[90]),
        whole(U8, &[], &[100]),
        whole(U8, &[], &[110]),
        whole(U8, &[], &[120]),
        whole(U8, &[], &[130]),
    ];
    check(
        "com.microsoft:QEmbedLayerNormalization",
        &[("epsilon", Float(0.001))],
        &inputs,
        &[real(&[1, 2, 3], &[3.6085, -4.2, 4.0527, 3.9424, -7.4153, 1.1478]), whole(I32, &[1], &[1])],
    );
    let inputs = [
        whole(I32, &[1, 2], &[3, 0]),
        None,
        wave(&[4, 3], 1),
        wave(&[1, 3], 2),
        None,
        wave(&[3], 3),
        wave(&[3], 4),
    ];
    refuse("com.microsoft:EmbedLayerNormalization", &[], &inputs, ErrorKind::Input, "is given 2");
}
