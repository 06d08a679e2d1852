//! Between floats and quantised values, which stand for `(value - zero) * scale`.

use crate::ops::arrays::shape::require_shape;
use crate::ops::elementwise::cast::{is_float8, saturating_cast};
use crate::ops::prelude::*;
use crate::program::Reduction;

/// A scale and a zero point, each of which broadcasts to the values that they describe.
pub struct Scaling {
    pub scale: Value,
    /// It has the quantised type.
    pub zero: Value,
}

impl Scaling {
    /// From two inputs of a node. A zero point that is left out is a 0 of `dtype`.
    pub fn of(node: &Node, scale: usize, zero: usize, dtype: DType) -> Result<Self> {
        Ok(Self { scale: parameter(node.input(scale)?), zero: zero_point(node, zero, dtype)? })
    }

    /// From input `scale` and the next, which must be single numbers.
    pub fn per_tensor(node: &Node, scale: usize, dtype: DType) -> Result<Self> {
        let found = Self::of(node, scale, scale + 1, dtype)?;
        let is_single = found.scale.rank() + found.zero.rank() == 0;
        ensure!(is_single, Model, "inputs {scale} and {} must be single numbers", scale + 1);
        Ok(found)
    }

    /// As float32.
    pub fn dequantize(&self, b: &mut Builder, x: &Value) -> Result<Value> {
        b.map([x, &self.scale, &self.zero], |[x, scale, zero]| (real(x) - real(zero)) * real(scale))
    }

    pub fn quantize(&self, b: &mut Builder, x: &Value) -> Result<Value> {
        b.map([x, &self.scale, &self.zero], |[x, scale, zero]| nearest(real(x) / real(scale), zero))
    }
}

/// A scale or a zero point, as a scalar if it has one element.
pub fn parameter(value: &Value) -> Value {
    if value.len() == 1 { value.permute(&[]) } else { value.clone() }
}

pub fn zero_point(node: &Node, index: usize, dtype: DType) -> Result<Value> {
    node.optional(index)?.map_or_else(|| Value::filled(dtype, &[], 0), |zero| Ok(parameter(zero)))
}

pub fn real(x: Term) -> Term {
    x.cast(DType::F32)
}

/// The value of the zero point's type that is nearest to so many steps from it.
pub fn nearest<'a>(steps: Term<'a>, zero: Term<'a>) -> Term<'a> {
    let steps = if zero.dtype().is_float() { steps } else { steps.round() };
    saturating_cast(steps + real(zero), zero.dtype())
}

/// A type that an attribute names, where 0 names none.
fn named_type(node: &Node, name: &str) -> Result<Option<DType>> {
    node.attr_opt(name)?.filter(|&code| code != 0).map(DType::from_code).transpose()
}

/// Input 0 with inputs 1 and 2 in shapes that broadcast to it. Whole blocks get an axis of their own.
fn line_up(node: &Node, b: &mut Builder, dtype: DType) -> Result<(Value, Scaling)> {
    let x = node.input(0)?;
    let scaling = Scaling::of(node, 1, 2, dtype)?;
    if scaling.scale.rank() + scaling.zero.rank() == 0 {
        return Ok((x.clone(), scaling));
    }
    let axis = if x.rank() == 1 { 0 } else { x.axis(node.attr_or("axis", 1)?)? };
    let size = x.shape()[axis];
    let block = node.attr_or("block_size", 0usize)?.min(size.max(1));
    let around = |sizes: &[usize]| [&x.shape()[..axis], sizes, &x.shape()[axis + 1..]].concat();
    let needed = if block == 0 { vec![size] } else { around(&[size.div_ceil(block)]) };
    let is_whole = block > 0 && size.is_multiple_of(block);

    let mut fit = |value: Value| -> Result<Value> {
        if value.rank() == 0 {
            return Ok(value);
        }
        require_shape("its scale or zero point", &value, &needed)?;
        if block == 0 {
            return Ok(value.aligned(axis, x.rank()));
        }
        let repeated = value.with_layout(value.layout().insert_axis(axis + 1, block, 0));
        if is_whole {
            return Ok(repeated);
        }
        Ok(b.reshape(&repeated, &around(&[needed[axis] * block]))?.slice(axis, 0, size, 1))
    };
    let scaling = Scaling { scale: fit(scaling.scale)?, zero: fit(scaling.zero)? };
    Ok((if is_whole { b.reshape(x, &around(&[needed[axis], block]))? } else { x.clone() }, scaling))
}

fn quantize_linear(node: &Node, b: &mut Builder) -> Result<Value> {
    let named = named_type(node, "output_dtype")?;
    let (x, Scaling { scale, zero }) = line_up(node, b, named.unwrap_or(DType::U8))?;
    let to = zero.dtype();
    ensure!(
        named.is_none_or(|named| named == to),
        Model,
        "its zero point is {to}, unlike its `output_dtype`"
    );
    let is_half = matches!(scale.dtype(), DType::F16 | DType::BF16);
    let precision =
        named_type(node, "precision")?.unwrap_or(if is_half { scale.dtype() } else { DType::F32 });
    ensure!(precision.is_float(), Model, "it cannot divide with the precision of {precision}");
    let overflows = is_float8(to) && !node.attr_or("saturate", true)?;
    let y = b.map([&x, &scale, &zero], |[x, scale, zero]| {
        let steps = real((x.cast(precision) / scale.cast(precision)).cast(precision));
        if overflows { (steps + real(zero)).cast(to) } else { nearest(steps, zero) }
    })?;
    b.reshape(&y, node.input(0)?.shape())
}

fn dequantize_linear(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, scaling) = line_up(node, b, node.input(0)?.dtype())?;
    let y = scaling.dequantize(b, &x)?;
    let y = b.cast(&y, named_type(node, "output_dtype")?.unwrap_or(scaling.scale.dtype()))?;
    b.reshape(&y, node.input(0)?.shape())
}

/// `x` as uint8, over a range that just holds its values and 0.
pub fn quantize_to_fit(b: &mut Builder, x: &Value) -> Result<(Value, Scaling)> {
    let axes: Vec<usize> = (0..x.rank()).collect();
    let low = b.reduce(Reduction::Min, x, &axes)?.permute(&[]);
    let high = b.reduce(Reduction::Max, x, &axes)?.permute(&[]);
    let scale = b.map([&low, &high], |[low, high]| {
        let range = real(high).max(0) - real(low).min(0);
        range.equals(0).select(range.literal(1), range / 255)
    })?;
    let zero =
        b.map([&low, &scale], |[low, scale]| saturating_cast((-real(low) / scale).round(), DType::U8))?;
    let scaling = Scaling { scale, zero };
    Ok((scaling.quantize(b, x)?, scaling))
}

fn dynamic_quantize_linear(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let (y, Scaling { scale, zero }) = quantize_to_fit(b, node.input(0)?)?;
    Ok(vec![y.into(), scale.into(), zero.into()])
}

pub const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", 10, dequantize_linear),
    one("DequantizeLinear", 1, dequantize_linear).domain("com.microsoft"),
    many("DynamicQuantizeLinear", 11, dynamic_quantize_linear),
    one("QuantizeLinear", 10, quantize_linear),
    one("QuantizeLinear", 1, quantize_linear).domain("com.microsoft"),
];
