//! Random tensors. Each element is a hash of a key and its position, so any device can draw them in any order.

use super::shape::sizes;
use crate::ops::prelude::*;
use crate::program::{Binary, Reduction, RowOp, Unary};
use crate::tensor::checked_len;

/// The random bits that a float32 holds exactly.
const UNIT: f64 = 1.0 / (1 << 24) as f64;

/// MurmurHash3's mixer: a bijection on 32 bits in which each bit of the input reaches all of the output.
fn mix(x: Term) -> Term {
    let x = (x ^ x.binary(Binary::ShiftRight, 16)) * 0x85eb_ca6b_u32.cast_signed();
    let x = (x ^ x.binary(Binary::ShiftRight, 13)) * 0xc2b2_ae35_u32.cast_signed();
    x ^ x.binary(Binary::ShiftRight, 16)
}

/// Two int32 words, new at each call. A `seed` attribute gives the same ones at every run.
fn key(node: &Node, b: &mut Builder) -> Result<Value> {
    let stream = node.stream();
    let salt = Value::constant(DType::I32, &[2], [stream as i32, (stream >> 32) as i32])?;
    let seed = match node.attr_opt::<f64>("seed")? {
        Some(seed) => Value::filled(DType::I64, &[], seed.to_bits())?,
        None => node.seed().clone(),
    };
    // A repeated body is called once. An odd factor keeps its turns apart from those of neighbouring seeds.
    let seed = match b.turn_number() {
        Some(turn) => b.map([&seed, &turn], |[seed, turn]| seed + turn * 0x2545_f491_4f6c_dd1d_i64)?,
        None => seed,
    };
    b.map([&salt, &seed], |[salt, seed]| {
        mix(mix(seed.cast(DType::I32) ^ salt) + seed.binary(Binary::ShiftRight, 32).cast(DType::I32))
    })
}

/// Float32 multiples of `UNIT`, from 0 up to but without 1.
fn draw(node: &Node, b: &mut Builder, shape: &[usize]) -> Result<Value> {
    // Positions come from two short tables, and not from one as long as the result.
    let len = checked_len(shape)?;
    let width = len.isqrt().next_power_of_two();
    let height = len.div_ceil(width);
    let starts = Value::constant(DType::I32, &[height, 1], (0..height).map(|row| row * width))?;
    let key = key(node, b)?;
    let inputs = [&starts, &Value::iota(DType::I32, width)?, &key.select(0, 0), &key.select(0, 1)];
    let drawn = b.map(inputs, |[start, column, first, second]| {
        mix(mix((start + column) ^ first) + second).binary(Binary::ShiftRight, 8).cast(DType::F32) * UNIT
    })?;
    let flat = b.reshape(&drawn, &[height * width])?;
    b.reshape(&flat.slice(0, 0, len, 1), shape)
}

/// From 0 up to but without 1, in the compute type of `dtype`.
fn fractions(node: &Node, b: &mut Builder, dtype: DType, shape: &[usize]) -> Result<Value> {
    ensure!(dtype.is_float(), Model, "it cannot draw {dtype}");
    let coarse = draw(node, b, shape)?;
    if dtype != DType::F64 {
        return Ok(coarse);
    }
    let fine = draw(node, b, shape)?;
    b.map([&coarse, &fine], |[coarse, fine]| coarse.cast(dtype) + fine.cast(dtype) * UNIT)
}

fn dtype_or(node: &Node, default: DType) -> Result<DType> {
    node.attr_opt("dtype")?.map_or(Ok(default), DType::from_code)
}

/// The type and shape to draw, from the input where there is one.
fn outline(node: &Node) -> Result<(DType, Vec<usize>)> {
    match node.optional(0)? {
        Some(x) => Ok((dtype_or(node, x.dtype())?, x.shape().to_vec())),
        None => Ok((dtype_or(node, DType::F32)?, sizes(node.attr("shape")?)?)),
    }
}

fn uniform(node: &Node, b: &mut Builder) -> Result<Value> {
    let (dtype, shape) = outline(node)?;
    let low = node.attr_or("low", 0.0)?;
    let high = node.attr_or("high", 1.0)?;
    let u = fractions(node, b, dtype, &shape)?;
    b.map([&u], |[u]| (u * (high - low) + low).cast(dtype))
}

/// Box and Muller's transform. The angle stays within pi of 0, where GPUs give an accurate cosine.
fn normal(node: &Node, b: &mut Builder) -> Result<Value> {
    let (dtype, shape) = outline(node)?;
    let mean = node.attr_or("mean", 0.0)?;
    let scale = node.attr_or("scale", 1.0)?;
    let u = fractions(node, b, dtype, &shape)?;
    let v = fractions(node, b, dtype, &shape)?;
    b.map([&u, &v], |[u, v]| {
        let radius = ((-u + 1).ln() * -2).max(0).sqrt();
        (radius * ((v - 0.5) * std::f64::consts::TAU).unary(Unary::Cos) * scale + mean).cast(dtype)
    })
}

fn bernoulli(node: &Node, b: &mut Builder) -> Result<Value> {
    let p = node.input(0)?;
    let dtype = dtype_or(node, p.dtype())?;
    let u = fractions(node, b, p.dtype(), p.shape())?;
    b.map([&u, p], |[u, p]| u.lt(p).cast(dtype))
}

/// A sample is the number of classes whose running probability a uniform draw has reached.
fn multinomial(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let &[batch, classes @ 1..=usize::MAX] = x.shape() else {
        bail!(Model, "its input has shape {}, not batch x classes", show(x.shape()))
    };
    let u = fractions(node, b, x.dtype(), &[batch, node.attr_or("sample_size", 1)?, 1])?;
    let probabilities = b.rows(RowOp::Softmax, x, 1)?;
    let running = b.rows(RowOp::Scan(Reduction::Sum), &probabilities, 1)?.unsqueeze(1);
    let bounds = running.slice(2, 0, classes - 1, 1);
    let total = running.slice(2, classes - 1, 1, 1);
    let reached = b.map([&bounds, &u, &total], |[bound, u, total]| bound.le(u * total).cast(DType::I32))?;
    let samples = b.reduce(Reduction::Sum, &reached, &[2])?.select(2, 0);
    b.cast(&samples, dtype_or(node, DType::I32)?)
}

pub const OPERATORS: &[Operator] = &[
    one("Bernoulli", 15, bernoulli).random(),
    one("Multinomial", 7, multinomial).random(),
    one("RandomNormal", 1, normal).random(),
    one("RandomNormalLike", 1, normal).random(),
    one("RandomUniform", 1, uniform).random(),
    one("RandomUniformLike", 1, uniform).random(),
];
