//! Matrix products and convolutions of quantised values, summed exactly in int32.

use super::quantization::{Scaling, nearest, parameter, quantize_to_fit, real, zero_point};
use crate::ops::images::convolution::{add_bias, convolve, window_of};
use crate::ops::prelude::*;
use crate::tensor::{Elements, Layout, Tensor};

/// Narrow groups of a convolution are joined up to so many filters, which are kept under this slot of their node.
const JOINED_FILTERS: usize = 16;
const JOINED_SLOT: usize = 100;

/// Where a list of scales or zero points lies in its tensor.
#[derive(Clone, Copy)]
enum Along {
    First,
    Rows,
    Columns,
}

impl Along {
    fn place(self, value: &Value, rank: usize) -> Value {
        match (self, parameter(value)) {
            (Self::First, list) if list.rank() == 1 => list.aligned(0, rank),
            (Self::Rows, list) if list.rank() == 1 => list.unsqueeze(1),
            (_, value) => value,
        }
    }
}

/// `x - zero`: as int16, which holds any difference of bytes and has kernels of its own, or else as float32.
fn subtract(b: &mut Builder, x: &Value, zero: &Value) -> Result<Value> {
    let dtype = x.dtype();
    let zero = zero.broadcast_to(x.shape())?;
    ensure!(dtype.bits() == 8 && dtype != DType::Bool, Model, "it cannot take {dtype}");
    ensure!(zero.dtype() == dtype, Model, "it has a zero point of {} for values of {dtype}", zero.dtype());
    if dtype.is_float() {
        return b.map([x, &zero], |[x, zero]| real(x) - real(zero));
    }
    b.map([x, &zero], |[x, zero]| (x.cast(DType::I32) - zero.cast(DType::I32)).cast(DType::I16))
}

/// Whether both are int8, or both uint8.
pub fn is_bytes(codes: &Value, zero: &Value) -> bool {
    matches!(codes.dtype(), DType::I8 | DType::U8) && zero.dtype() == codes.dtype()
}

/// The product as one step, if the back end has a kernel for it.
fn multiply_bytes(b: &mut Builder, sides: [&Value; 2], zeros: [&Value; 2]) -> Result<Option<Value>> {
    let suits = is_bytes(sides[0], zeros[0]) && is_bytes(sides[1], zeros[1]);
    if suits { b.matmul_of_bytes(sides, zeros) } else { Ok(None) }
}

/// The same for a convolution with the node's attributes. `weights` has the inputs that the second side and its zero
/// point come from.
pub fn convolve_bytes(
    node: &Node,
    b: &mut Builder,
    [x, w]: [&Value; 2],
    zeros: [&Value; 2],
    weights: [usize; 2],
) -> Result<Option<Value>> {
    if !is_bytes(x, zeros[0]) || !is_bytes(w, zeros[1]) || !b.multiplies_bytes() {
        return Ok(None);
    }
    let window = window_of(node, x, w)?;
    let groups: usize = node.attr_or("group", 1)?;
    let joined = groups_to_join(x, w, zeros[1], groups);
    let w = match joined {
        1 => w.clone(),
        _ => node.derived(b, JOINED_SLOT, &weights, |b| join_groups(b, w, zeros[1], groups, joined))?,
    };
    b.conv_of_bytes([x, &w], zeros, groups / joined, &window.axes, &window.outputs)
}

/// How many neighbouring groups should be multiplied as one, to fill a vector. Depthwise ones have their own kernel.
fn groups_to_join(x: &Value, w: &Value, zero: &Value, groups: usize) -> usize {
    let filters = w.shape()[0];
    let channels = w.shape()[1];
    let is_sound = !w.is_empty()
        && filters.is_multiple_of(groups)
        && channels.checked_mul(groups) == Some(x.shape()[1])
        && (zero.rank() == 0 || zero.shape() == [filters]);
    if !is_sound || !w.is_constant() || !zero.is_constant() || (filters == groups && channels == 1) {
        return 1;
    }
    (1..=JOINED_FILTERS / (filters / groups)).rfind(|&joined| groups.is_multiple_of(joined)).unwrap_or(1)
}

/// Weights for groups that are `joined` times as large, with the zero point where a filter meets another's channels.
fn join_groups(b: &mut Builder, w: &Value, zero: &Value, groups: usize, joined: usize) -> Result<Value> {
    let mut shape = w.shape().to_vec();
    let filters = shape[0];
    let is_own = (0..filters * joined).map(|at| at / joined / (filters / groups) % joined == at % joined);
    let is_own = Value::constant(DType::Bool, &[filters, joined], is_own)?.aligned(0, w.rank() + 1);
    let zero = zero.broadcast_to(&[filters])?.aligned(0, w.rank() + 1);
    let spread = b.map([&is_own, &w.unsqueeze(1), &zero], |[is_own, w, zero]| is_own.select(w, zero))?;
    shape[1] *= joined;
    b.reshape(&spread, &shape)
}

/// Whether a zero point is a constant that is 0 everywhere.
fn is_zero(b: &mut Builder, zero: &Value) -> Result<bool> {
    Ok(zero.is_constant() && b.read(zero)?.bytes().iter().all(|&byte| byte == 0))
}

/// Input `index` less its zero point, which is input `zero`.
fn centered(node: &Node, b: &mut Builder, index: usize, zero: usize, along: Along) -> Result<Value> {
    node.derived(b, index, &[index, zero], |b| {
        let x = node.input(index)?;
        let zero = zero_point(node, zero, x.dtype())?;
        // Symmetric weights need no second copy, since bytes and int16 have one compute type.
        along.place(&zero, x.rank()).broadcast_to(x.shape())?;
        if is_bytes(x, &zero) && x.is_constant() && is_zero(b, &zero)? {
            let whole = Layout::dense(x.shape());
            return Ok(b.read(x)?.pick(&whole, DType::I16)?.into());
        }
        subtract(b, x, &along.place(&zero, x.rank()))
    })
}

/// The product of centred matrices: int32, unless either holds floats.
fn multiply(b: &mut Builder, left: &Value, right: &Value) -> Result<Value> {
    if left.dtype().is_float() || right.dtype().is_float() {
        let left = b.cast(left, DType::F32)?;
        let right = b.cast(right, DType::F32)?;
        return b.matmul(&left, &right);
    }
    let sums = b.matmul(left, right)?;
    b.cast(&sums, DType::I32)
}

/// The product of inputs `left[0]` and `right[0]`, whose zero points are inputs `left[1]` and `right[1]`.
pub fn product(node: &Node, b: &mut Builder, left: [usize; 2], right: [usize; 2]) -> Result<Value> {
    let x = node.input(left[0])?;
    times_weights(node, b, x, &Along::Rows.place(&zero_point(node, left[1], x.dtype())?, x.rank()), right)
}

/// Where the weights are a matrix of int8 around 0, the product is one of signed bytes, which devices multiply
/// four at a time: `(x - zero) w = (x - middle) w + (middle - zero) sum(w)`.
fn times_weights(node: &Node, b: &mut Builder, x: &Value, zero: &Value, right: [usize; 2]) -> Result<Value> {
    let w = node.input(right[0])?;
    let w_zero = zero_point(node, right[1], w.dtype())?;
    if let Some(sums) = multiply_bytes(b, [x, w], [zero, &w_zero])? {
        return Ok(sums);
    }
    let is_symmetric = is_zero(b, &w_zero)?;
    let has_bytes = is_bytes(x, zero) && w.dtype() == DType::I8;
    if !(has_bytes && is_symmetric && w.is_constant() && w.rank() == 2 && !w.is_empty() && zero.len() == 1) {
        let left = subtract(b, x, zero)?;
        let right = centered(node, b, right[0], right[1], Along::Columns)?;
        return multiply(b, &left, &right);
    }
    w_zero.broadcast_to(w.shape())?;
    let totals = node.derived(b, right[1], &right[..1], |b| {
        let weights = b.read(w)?;
        let fill = |totals: &mut [i32]| {
            weights.with_elements(|elements| match elements {
                Elements::Signed(bytes) => add_rows(bytes, totals),
                _ => add_rows(weights.as_slice::<i32>(), totals),
            })
        };
        Tensor::build(DType::I32, &w.shape()[1..], fill).map(Value::from)
    })?;
    let middle = if x.dtype() == DType::U8 { 128 } else { 0 };
    let signed = if middle == 0 {
        x.clone()
    } else {
        b.map([x], |[x]| (x.cast(DType::I32) - middle).cast(DType::I8))?
    };
    let sums = multiply(b, &signed, w)?;
    b.map([&sums, &zero.permute(&[]), &totals], |[sum, zero, total]| {
        sum - (zero.cast(DType::I32) - middle) * total
    })
}

fn add_rows<T: Copy + Into<i32>>(matrix: &[T], totals: &mut [i32]) {
    for row in matrix.chunks(totals.len()) {
        totals.iter_mut().zip(row).for_each(|(total, &weight)| *total = total.wrapping_add(weight.into()));
    }
}

/// What one unit of a product stands for.
fn unit(b: &mut Builder, left: &Value, right: &Value) -> Result<Value> {
    b.map([&Along::Rows.place(left, 2), &parameter(right)], |[left, right]| real(left) * real(right))
}

/// Sums, in units of `unit`, as quantised values.
fn requantize(b: &mut Builder, sums: &Value, unit: &Value, to: &Scaling) -> Result<Value> {
    let factor = b.map([unit, &to.scale], |[unit, scale]| unit / real(scale))?.broadcast_to(sums.shape())?;
    b.map([sums, &factor, &to.zero], |[sum, factor, zero]| nearest(real(sum) * factor, zero))
}

/// A product as floats, given the scales of its two sides.
pub fn to_float(b: &mut Builder, sums: &Value, scales: [&Value; 2], bias: Option<&Value>) -> Result<Value> {
    let unit = unit(b, scales[0], scales[1])?.broadcast_to(sums.shape())?;
    let y = b.map([sums, &unit], |[sum, unit]| real(sum) * unit)?;
    let y = match bias {
        Some(bias) => b.map([&y, &bias.broadcast_to(y.shape())?], |[y, bias]| y + real(bias))?,
        None => y,
    };
    b.cast(&y, scales[0].dtype())
}

fn qlinear_matmul(node: &Node, b: &mut Builder) -> Result<Value> {
    let sums = product(node, b, [0, 2], [3, 5])?;
    let unit = unit(b, node.input(1)?, node.input(4)?)?;
    let Scaling { scale, zero } = Scaling::of(node, 6, 7, DType::U8)?;
    let zero = Along::Rows.place(&zero, 2).broadcast_to(sums.shape())?;
    requantize(b, &sums, &unit, &Scaling { scale: Along::Rows.place(&scale, 2), zero })
}

fn matmul_integer_to_float(node: &Node, b: &mut Builder) -> Result<Value> {
    let sums = product(node, b, [0, 4], [1, 5])?;
    to_float(b, &sums, [node.input(2)?, node.input(3)?], node.optional(6)?)
}

fn dynamic_quantize_matmul(node: &Node, b: &mut Builder) -> Result<Value> {
    let (left, scaling) = quantize_to_fit(b, node.input(0)?)?;
    let sums = times_weights(node, b, &left, &scaling.zero, [1, 3])?;
    to_float(b, &sums, [&scaling.scale, node.input(2)?], node.optional(4)?)
}

fn qgemm_sums(node: &Node, b: &mut Builder) -> Result<Value> {
    let side = |index: usize, flag: &str| {
        let x = node.input(index)?;
        ensure!(x.rank() == 2, Model, "input {index} is not a matrix");
        let order = if node.attr_or(flag, false)? { [1, 0] } else { [0, 1] };
        Ok((x.permute(&order), zero_point(node, index + 2, x.dtype())?))
    };
    let left = side(0, "transA")?;
    let right = side(3, "transB")?;
    if let Some(sums) = multiply_bytes(b, [&left.0, &right.0], [&left.1, &right.1])? {
        return Ok(sums);
    }
    let mut matrix = |index, flag, along, along_transposed| {
        if node.attr_or(flag, false)? {
            return Ok(centered(node, b, index, index + 2, along_transposed)?.permute(&[1, 0]));
        }
        centered(node, b, index, index + 2, along)
    };
    let left = matrix(0, "transA", Along::Rows, Along::Columns)?;
    let right = matrix(3, "transB", Along::Columns, Along::Rows)?;
    multiply(b, &left, &right)
}

fn qgemm(node: &Node, b: &mut Builder) -> Result<Value> {
    let mut sums = qgemm_sums(node, b)?;
    if let Some(c) = node.optional(6)? {
        sums = b.map([&sums, &c.broadcast_to(sums.shape())?], |[sum, c]| sum + c)?;
    }
    let left_scale = crate::ops::algebra::linear::scale(b, node.input(1)?, node.attr_or("alpha", 1.0)?)?;
    if node.item(7).is_none() {
        return to_float(b, &sums, [&left_scale, node.input(4)?], None);
    }
    let unit = unit(b, &left_scale, node.input(4)?)?;
    requantize(b, &sums, &unit, &Scaling::per_tensor(node, 7, node.input(0)?.dtype())?)
}

/// Padding comes after the zero point is taken away, so it stands for 0.
fn conv_sums(node: &Node, b: &mut Builder, x: [usize; 2], w: [usize; 2]) -> Result<Value> {
    let is_single = node.optional(x[1])?.is_none_or(|zero| zero.len() == 1);
    ensure!(is_single, Model, "input {} must be a single number", x[1]);
    let codes = node.input(x[0])?;
    let weights = node.input(w[0])?;
    let is_last = node.attr_or("channels_last", false)? && codes.rank() > 2;
    let channels_first = |x: &Value| if is_last { x.move_axis(x.rank() - 1, 1) } else { x.clone() };
    let zeros = [&zero_point(node, x[1], codes.dtype())?, &zero_point(node, w[1], weights.dtype())?];
    if let Some(sums) = convolve_bytes(node, b, [&channels_first(codes), weights], zeros, w)? {
        return Ok(sums);
    }
    let x = centered(node, b, x[0], x[1], Along::First)?;
    let w = centered(node, b, w[0], w[1], Along::First)?;
    let sums = convolve(node, b, &channels_first(&x), &w)?;
    b.cast(&sums, DType::I32)
}

fn qlinear_conv(node: &Node, b: &mut Builder) -> Result<Value> {
    let sums = conv_sums(node, b, [0, 2], [3, 5])?;
    let sums = add_bias(b, sums, node.optional(8)?)?;
    let x = Scaling::per_tensor(node, 1, DType::U8)?;
    let unit = unit(b, &x.scale, &Along::First.place(node.input(4)?, sums.rank() - 1))?;
    requantize(b, &sums, &unit, &Scaling::per_tensor(node, 6, x.zero.dtype())?)
}

fn channels_last_qlinear_conv(node: &Node, b: &mut Builder) -> Result<Value> {
    let y = qlinear_conv(node, b)?;
    Ok(if node.attr_or("channels_last", false)? { y.move_axis(1, y.rank() - 1) } else { y })
}

fn matmul_integer16(node: &Node, b: &mut Builder) -> Result<Value> {
    let sides = [node.input(0)?, node.input(1)?];
    let types = sides.map(Value::dtype);
    ensure!(
        types.iter().all(|dtype| matches!(dtype, DType::I16 | DType::U16)),
        Model,
        "it needs 16-bit integers"
    );
    let [left, right] = sides.map(|side| b.cast(side, DType::I32));
    let sums = b.matmul(&left?, &right?)?;
    b.cast(&sums, if types == [DType::U16; 2] { DType::U32 } else { DType::I32 })
}

pub const OPERATORS: &[Operator] = &[
    one("ConvInteger", 10, |node, b| conv_sums(node, b, [0, 2], [1, 3])),
    one("DynamicQuantizeMatMul", 1, dynamic_quantize_matmul).domain("com.microsoft"),
    one("MatMulInteger", 10, |node, b| product(node, b, [0, 2], [1, 3])),
    one("MatMulInteger16", 1, matmul_integer16).domain("com.microsoft"),
    one("MatMulIntegerToFloat", 1, matmul_integer_to_float).domain("com.microsoft"),
    one("QGemm", 1, qgemm).domain("com.microsoft"),
    one("QLinearConv", 10, qlinear_conv),
    one("QLinearConv", 1, channels_last_qlinear_conv).domain("com.microsoft"),
    one("QLinearMatMul", 10, qlinear_matmul),
];
