//! The tables around a spectrogram: windows, and the mel filter bank.

use std::f64::consts::TAU;

use super::prelude::*;
use crate::tensor::MAX_ELEMENTS;

fn number_input(node: &Node, b: &mut Builder, index: usize) -> Result<f64> {
    let [number] = b.read(node.input(index)?)?.to_f64s()[..] else {
        bail!(Model, "input {index} is not one number")
    };
    Ok(number)
}

pub(super) fn size_input(node: &Node, b: &mut Builder, index: usize) -> Result<usize> {
    let size = number_input(node, b, index)?;
    ensure!(
        (0.0..=MAX_ELEMENTS as f64).contains(&size),
        Model,
        "input {index} is {size}, which is not a size"
    );
    Ok(size as usize)
}

fn output_type(node: &Node) -> Result<DType> {
    let dtype = DType::from_code(node.attr_or("output_datatype", DType::F32 as i64)?)?;
    ensure!(dtype != DType::Str, Model, "it cannot give strings");
    Ok(dtype)
}

/// The sum of the window's harmonics, from the constant one up, each with its weight.
fn cosine_window(node: &Node, b: &mut Builder, weights: &[f64]) -> Result<Value> {
    let size = size_input(node, b, 0)?;
    let period = size as f64 - if node.attr_or("periodic", true)? { 0.0 } else { 1.0 };
    let sample = |at: usize| -> f64 {
        weights.iter().enumerate().map(|(k, weight)| weight * (TAU * (k * at) as f64 / period).cos()).sum()
    };
    Value::constant(output_type(node)?, &[size], (0..size).map(sample))
}

/// A triangle for each band, with its corners on whole bins. The spacing is that of ONNX's own test data, whose
/// last corner falls one step short of the upper edge.
fn mel_weight_matrix(node: &Node, b: &mut Builder) -> Result<Value> {
    let (bands, length, rate) = (size_input(node, b, 0)?, size_input(node, b, 1)?, size_input(node, b, 2)?);
    let (lower, upper) = (number_input(node, b, 3)?, number_input(node, b, 4)?);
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
        let (bin, band) = ((at / bands) as f64, at % bands);
        let peak = corner(band + 1);
        let foot = corner(if bin < peak { band } else { band + 2 });
        if bin == peak { 1.0 } else { (1.0 - (bin - peak).abs() / (foot - peak).abs()).max(0.0) }
    };
    let bins = length / 2 + 1;
    Value::constant(output_type(node)?, &[bins, bands], (0..bins * bands).map(weight))
}

pub const OPERATORS: &[Operator] = &[
    one("BlackmanWindow", 17, |node, b| cosine_window(node, b, &[0.42, -0.5, 0.08])),
    one("HammingWindow", 17, |node, b| cosine_window(node, b, &[25.0 / 46.0, -21.0 / 46.0])),
    one("HannWindow", 17, |node, b| cosine_window(node, b, &[0.5, -0.5])),
    one("MelWeightMatrix", 17, mel_weight_matrix),
];
