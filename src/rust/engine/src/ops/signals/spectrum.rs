//! The tables around a spectrogram: windows, and the mel filter bank.

use std::f64::consts::TAU;

use crate::ops::prelude::*;
use crate::ops::scalars::{read_number, read_size};

fn output_type(node: &Node) -> Result<DType> {
    let dtype = DType::from_code(node.attr_or("output_datatype", DType::F32 as i64)?)?;
    ensure!(dtype != DType::Str, Model, "it cannot give strings");
    Ok(dtype)
}

/// The sum of the window's harmonics, from the constant one up, each with its weight.
fn cosine_window(node: &Node, b: &mut Builder, weights: &[f64]) -> Result<Value> {
    let size = read_size(b, node.input(0)?, "size")?;
    let period = size as f64 - if node.attr_or("periodic", true)? { 0.0 } else { 1.0 };
    let sample = |at: usize| -> f64 {
        weights.iter().enumerate().map(|(k, weight)| weight * (TAU * (k * at) as f64 / period).cos()).sum()
    };
    Value::constant(output_type(node)?, &[size], (0..size).map(sample))
}

fn hamming_window(node: &Node, b: &mut Builder) -> Result<Value> {
    let [alpha, beta] = if node.opset() < 29 { [25.0 / 46.0, 21.0 / 46.0] } else { [0.54, 0.46] };
    cosine_window(node, b, &[node.attr_or("alpha", alpha)?, -node.attr_or("beta", beta)?])
}

/// A triangle for each band, with its corners on whole bins. The spacing is that of ONNX's own test data, whose
/// last corner falls one step short of the upper edge.
fn mel_weight_matrix(node: &Node, b: &mut Builder) -> Result<Value> {
    let mut size = |index, what| read_size(b, node.input(index)?, what);
    let bands = size(0, "count of bands")?;
    let length = size(1, "length")?;
    let rate = size(2, "sample rate")?;
    let mut edge = |index, what| read_number(b, node.input(index)?, what).map(|edge| edge.to_f64());
    let (lower, upper) = (edge(3, "lower edge")?, edge(4, "upper edge")?);
    ensure!(
        rate > 0 && 0.0 <= lower && lower <= upper,
        Model,
        "it has no bands from {lower} to {upper} Hz at {rate} Hz"
    );
    // Equal steps in mels are equal ratios of the frequency plus 700 Hz.
    let corner = |index: usize| {
        let ratio = ((upper + 700.0) / (lower + 700.0)).powf(index as f64 / (bands + 2) as f64);
        (((lower + 700.0) * ratio - 700.0) * (length + 1) as f64 / rate as f64).floor()
    };
    let weight = |at: usize| {
        let bin = (at / bands) as f64;
        let band = at % bands;
        let peak = corner(band + 1);
        let foot = corner(if bin < peak { band } else { band + 2 });
        if bin == peak { 1.0 } else { (1.0 - (bin - peak).abs() / (foot - peak).abs()).max(0.0) }
    };
    let bins = length / 2 + 1;
    Value::constant(output_type(node)?, &[bins, bands], (0..bins * bands).map(weight))
}

pub const OPERATORS: &[Operator] = &[
    one("BlackmanWindow", 17, |node, b| cosine_window(node, b, &[0.42, -0.5, 0.08])),
    one("HammingWindow", 17, hamming_window),
    one("HannWindow", 17, |node, b| cosine_window(node, b, &[0.5, -0.5])),
    one("MelWeightMatrix", 17, mel_weight_matrix),
];
