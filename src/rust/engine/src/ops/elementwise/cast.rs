//! Changes of element type.

use crate::interrupt::heeding;
use crate::ops::prelude::*;
use crate::ops::strings::text::new_strings;
use crate::tensor::{Scalar, Tensor, reserved};

/// About the length of a number as text.
const USUAL_DIGITS: usize = 16;

/// The names that opset 1 gives to types, in the order of their codes.
const TYPE_NAMES: [&str; 15] = [
    "FLOAT",
    "UINT8",
    "INT8",
    "UINT16",
    "INT16",
    "INT32",
    "INT64",
    "STRING",
    "BOOL",
    "FLOAT16",
    "DOUBLE",
    "UINT32",
    "UINT64",
    "COMPLEX64",
    "COMPLEX128",
];

fn cast(node: &Node, b: &mut Builder) -> Result<Value> {
    let code = match node.attr::<&str>("to") {
        Ok(name) => match TYPE_NAMES.iter().position(|known| known.eq_ignore_ascii_case(name)) {
            Some(position) => position as i64 + 1,
            None => bail!(Model, "`{name}` is not an ONNX element type"),
        },
        Err(_) => node.attr("to")?,
    };
    convert(node, b, node.input(0)?, DType::from_code(code)?)
}

pub fn convert(node: &Node, b: &mut Builder, x: &Value, to: DType) -> Result<Value> {
    let saturate = node.attr_or("saturate", true)?;
    let x = match x {
        x if x.dtype() == to => return b.round(x),
        x if to == DType::Str => return on_host(b, x, print),
        x if x.dtype() == DType::Str => on_host(b, x, move |x| parse(x, to))?,
        x => x.clone(),
    };
    match to {
        DType::F8E8M0 => power_of_two(b, &x, node.attr_or("round_mode", "up")?, saturate),
        _ if is_always_finite(to) || (saturate && is_float8(to)) => {
            b.map([&x], |[x]| saturating_cast(x.cast(DType::F32), to))
        }
        _ => b.cast(&x, to),
    }
}

/// The types that the `saturate` attribute applies to.
pub fn is_float8(dtype: DType) -> bool {
    dtype.is_float() && dtype.bits() == 8
}

/// The floats of 4 and 6 bits have neither infinities nor NaN.
fn is_always_finite(dtype: DType) -> bool {
    dtype.is_float() && dtype.bits() < 8
}

/// A float, held within the finite range of a narrow type and then cast to it.
pub fn saturating_cast(x: Term, to: DType) -> Term {
    let finite = |max: f64| ((-max).into(), max.into());
    let (least, greatest) = to.minifloat().map_or(to.extremes(), |format| finite(format.max));
    // Where a type has no NaN, ONNX gives it the pattern of negative zero.
    let x = if is_always_finite(to) { x.is_nan().select(x.literal(-0.0), x) } else { x };
    x.clamp(least, greatest).cast(to)
}

/// To float8e8m0, whose own rounding is to the nearest power of two, with ties going up.
fn power_of_two(b: &mut Builder, x: &Value, mode: &str, saturate: bool) -> Result<Value> {
    ensure!(matches!(mode, "up" | "down" | "nearest"), Model, "`{mode}` is not a rounding mode");
    b.map([x], |[x]| {
        let x = x.cast(DType::F32).abs();
        let held = x.clamp(2f64.powi(-127), 2f64.powi(127));
        let near = held.cast(DType::F8E8M0);
        let y = match mode {
            "up" => near.lt(held).select(near * 2.0, near),
            "down" => near.gt(held).select(near * 0.5, near),
            _ => near,
        };
        if saturate { y } else { held.equals(x).select(y, f64::NAN) }
    })
}

fn on_host(
    b: &mut Builder,
    x: &Value,
    function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Value> {
    Ok(b.host(&[x], move |inputs| Ok(vec![function(&inputs[0])?]))?.remove(0))
}

/// The shortest plain decimal that reads back as the same number.
fn print(x: &Tensor) -> Result<Tensor> {
    let text = |value: Scalar| match value {
        Scalar::Float(f64::INFINITY) => "INF".into(),
        Scalar::Float(f64::NEG_INFINITY) => "-INF".into(),
        Scalar::Float(value) if x.dtype() != DType::F64 => (value as f32).to_string(),
        value => value.to_string(),
    };
    new_strings(x.shape(), x.len() * USUAL_DIGITS, x.values().map(text))
}

/// The numbers, in a type that is wide enough for the cast to `to` to do the rounding.
fn parse(x: &Tensor, to: DType) -> Result<Tensor> {
    let number = |text: &String| {
        let text = text.trim();
        let integer = text.parse().map(Scalar::Int).or_else(|_| text.parse().map(Scalar::Unsigned));
        match (integer, text.parse()) {
            (Ok(integer), _) if to.is_integer() => Ok(integer),
            (_, Ok(float)) => Ok(Scalar::Float(float)),
            _ => bail!(Input, "{text:?} is not a number"),
        }
    };
    let mut numbers = reserved(x.len());
    for text in heeding(x.strings().iter()) {
        numbers.push(number(text)?);
    }
    Tensor::from_values(if to.is_float() { to.compute_type().dtype() } else { to }, x.shape(), numbers)
}

fn bit_cast(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = &b.round(node.input(0)?)?;
    let to = DType::from_code(node.attr("to")?)?;
    let from = x.dtype();
    ensure!(from.bits() == to.bits() && to != DType::Str, Model, "it cannot read the bits of {from} as {to}");
    if from == to || !(from.is_float() || to.is_float()) {
        return b.cast(x, to);
    }
    on_host(b, x, move |x| match (from.minifloat(), to.minifloat()) {
        (None, None) if from.compute_type().size() == to.compute_type().size() => {
            Tensor::build(to, x.shape(), |bytes: &mut [u8]| {
                bytes.copy_from_slice(x.bytes());
                Ok(())
            })
        }
        // A uint32 has a wider compute type than a float32.
        (None, None) if from == DType::F32 => {
            Tensor::from_values(to, x.shape(), x.as_slice::<u32>().iter().map(|&bits| i64::from(bits)))
        }
        (None, None) => Tensor::build(to, x.shape(), |words: &mut [u32]| {
            words.iter_mut().zip(x.values()).for_each(|(word, value)| *word = value.to_i64() as u32);
            Ok(())
        }),
        (source, target) => {
            let reread = |value: Scalar| {
                let bits = source.map_or(value.to_i64() as u64, |format| format.encode(value.to_f64()));
                let bits = bits & ((1 << to.bits()) - 1);
                target.map_or(Scalar::Int(bits as i64), |format| format.decode(bits).into())
            };
            Tensor::from_values(to, x.shape(), x.values().map(reread))
        }
    })
}

pub const OPERATORS: &[Operator] = &[
    one("BitCast", 26, bit_cast).host(),
    one("Cast", 1, cast),
    one("CastLike", 15, |node, b| convert(node, b, node.input(0)?, node.input(1)?.dtype())),
];
