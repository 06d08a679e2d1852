//! Float operators between DequantizeLinear nodes, computed from the codes that those read.
//!
//! Exporters write a quantised convolution as a float one whose two inputs are dequantised. `read_codes` points such a
//! node at the codes and their scalings, and the operator then multiplies bytes where the types allow it.

use rustc_hash::FxHashMap;

use super::quantization::{Scaling, parameter, real, zero_point};
use super::quantized_product::{convolve_bytes, is_bytes};
use crate::graph::{self, Attribute, Graph, ValueId};
use crate::ops::arrays::shape::require_shape;
use crate::ops::images::convolution::convolve;
use crate::ops::prelude::*;

/// The attribute of a node that reads codes. For each side it has the axis of the scales, and whether the matrix was
/// transposed after it was dequantised. No file can have it, since a node with an unknown attribute is refused.
const SIDES: &str = "sides of codes";
/// The input that has the first side's scale. Its zero point follows, and then the same for the second side.
const FIRST_SCALE: usize = 3;
/// Sums of more products of bytes could overflow an int32, which the float operator would not.
const DEEPEST: usize = 1 << 15;

/// The dequantising nodes stay in the graph, where they cost nothing unless something else reads them.
pub fn read_codes(graph: &mut Graph, multiplies_bytes: impl FnOnce() -> bool) {
    if !graph.nodes.iter().any(|node| node.origin.op == "DequantizeLinear") || !multiplies_bytes() {
        return;
    }
    let outputs =
        graph.nodes.iter().enumerate().filter_map(|(index, node)| Some(((*node.outputs.first()?)?, index)));
    let writers: FxHashMap<ValueId, usize> = outputs.collect();
    for index in 0..graph.nodes.len() {
        let node = &graph.nodes[index];
        let sides = match (node.domain.as_str(), node.origin.op.as_str()) {
            ("", "Conv" | "Gemm" | "MatMul") => 2,
            ("", "MaxPool") if node.outputs.len() == 1 => 1,
            _ => continue,
        };
        let find = |side: usize| dequantized(graph, &writers, (*node.inputs.get(side)?)?);
        let Some(found) = (0..sides).map(find).collect::<Option<Vec<_>>>() else { continue };
        let node = &mut graph.nodes[index];
        node.inputs.resize(FIRST_SCALE, None);
        let mut described = Vec::new();
        for (side, ([codes, scale, zero], description)) in found.into_iter().enumerate() {
            node.inputs[side] = codes;
            node.inputs.extend([scale, zero]);
            described.extend(description);
        }
        node.attributes.push((SIDES.into(), Attribute::Ints(described)));
    }
}

/// The inputs of the node that dequantised a value, and its part of `SIDES`.
fn dequantized(
    graph: &Graph,
    writers: &FxHashMap<ValueId, usize>,
    value: ValueId,
) -> Option<([Option<ValueId>; 3], [i64; 2])> {
    let writer = |value: ValueId| Some(&graph.nodes[*writers.get(&value)?]);
    let mut node = writer(value)?;
    let is_transposed = transposes_matrix(node);
    if is_transposed {
        node = writer((*node.inputs.first()?)?)?;
    }
    let is_plain = |(name, value): &(String, Attribute)| {
        matches!((name.as_str(), value), ("axis", Attribute::Int(_)) | (_, Attribute::Int(0)))
    };
    let axis = if let Some(&Attribute::Int(axis)) = node.attribute("axis") { axis } else { 1 };
    let inputs = [0, 1, 2].map(|index| node.inputs.get(index).copied().flatten());
    let suits = node.origin.op == "DequantizeLinear" && node.attributes.iter().all(is_plain);
    (suits && inputs[..2].iter().all(Option::is_some)).then_some((inputs, [axis, is_transposed.into()]))
}

fn transposes_matrix(node: &graph::Node) -> bool {
    node.origin.op == "Transpose"
        && matches!(node.attribute("perm"), Some(Attribute::Ints(order)) if order == &[1, 0])
}

pub fn reads_codes(node: &Node) -> bool {
    node.node.attribute(SIDES).is_some()
}

/// One input of a node that reads codes. The scaling has the codes' rank, or is a pair of scalars.
struct Side {
    index: usize,
    codes: Value,
    scaling: Scaling,
}

impl Side {
    fn of(node: &Node, index: usize) -> Result<Self> {
        let &[axis, is_transposed] = &node.attr::<&[i64]>(SIDES)?[2 * index..][..2] else {
            unreachable!("it has two")
        };
        let codes = node.input(index)?;
        let fit = |value: Value| -> Result<Value> {
            if value.rank() == 0 {
                return Ok(value);
            }
            let axis = if codes.rank() == 1 { 0 } else { codes.axis(axis)? };
            require_shape("its scale or zero point", &value, &codes.shape()[axis..=axis])?;
            Ok((0..axis).fold(value.aligned(axis, codes.rank()), |value, _| value.unsqueeze(0)))
        };
        let scale = fit(parameter(node.input(FIRST_SCALE + 2 * index)?))?;
        let zero = fit(zero_point(node, FIRST_SCALE + 2 * index + 1, codes.dtype())?)?;
        let side = Self { index, codes: codes.clone(), scaling: Scaling { scale, zero } };
        if is_transposed == 0 {
            return Ok(side);
        }
        ensure!(
            codes.rank() == 2,
            Model,
            "input {index} is transposed as a matrix, but has rank {}",
            codes.rank()
        );
        Ok(side.transposed())
    }

    /// With its last two axes swapped.
    fn transposed(self) -> Self {
        let swap = |x: Value| if x.rank() < 2 { x } else { x.move_axis(x.rank() - 1, x.rank() - 2) };
        let scaling = Scaling { scale: swap(self.scaling.scale), zero: swap(self.scaling.zero) };
        Self { index: self.index, codes: swap(self.codes), scaling }
    }

    fn inputs(&self) -> [usize; 3] {
        [self.index, FIRST_SCALE + 2 * self.index, FIRST_SCALE + 2 * self.index + 1]
    }

    /// What the DequantizeLinear node would have given.
    fn floats(&self, node: &Node, b: &mut Builder) -> Result<Value> {
        node.derived(b, self.index, &self.inputs(), |b| {
            let floats = self.scaling.dequantize(b, &self.codes)?;
            b.cast(&floats, self.scaling.scale.dtype())
        })
    }

    /// The scaling as scalars or as lists, if the codes are bytes whose scaling changes along no other axis.
    fn along(&self, axis: Option<usize>) -> Option<Scaling> {
        let Scaling { scale, zero } = &self.scaling;
        let listed = |value: &Value| match value.rank() {
            0 => Some(value.clone()),
            _ => axis.filter(|&axis| value.shape()[axis] == value.len()).map(|axis| value.permute(&[axis])),
        };
        let suits = is_bytes(&self.codes, zero) && scale.dtype() == DType::F32 && !self.codes.is_empty();
        Some(Scaling { scale: listed(scale)?, zero: listed(zero)? }).filter(|_| suits)
    }
}

/// What one unit of the sums stands for.
fn unit(node: &Node, b: &mut Builder, left: &Scaling, right: &Scaling) -> Result<Value> {
    let scales = [FIRST_SCALE, FIRST_SCALE + 2];
    node.derived(b, FIRST_SCALE, &scales, |b| {
        b.map([&left.scale, &right.scale], |[left, right]| left * right)
    })
}

/// Without its bias.
pub fn convolve_codes(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = Side::of(node, 0)?;
    let w = Side::of(node, 1)?;
    let depth: usize = w.codes.shape().iter().skip(1).product();
    if let Some((left, right)) = x.along(None).zip(w.along(Some(0))).filter(|_| depth <= DEEPEST)
        && let Some(sums) =
            convolve_bytes(node, b, [&x.codes, &w.codes], [&left.zero, &right.zero], [1, FIRST_SCALE + 3])?
    {
        let unit = unit(node, b, &left, &right)?;
        return b.map([&sums, &unit.aligned(1, sums.rank())], |[sum, unit]| real(sum) * unit);
    }
    let x = x.floats(node, b)?;
    let w = w.floats(node, b)?;
    convolve(node, b, &x, &w)
}

/// The product of the two sides, each of which may be transposed first.
pub fn multiply_codes(node: &Node, b: &mut Builder, transposes: [bool; 2]) -> Result<Value> {
    let side = |index: usize| {
        Side::of(node, index).map(|side| if transposes[index] { side.transposed() } else { side })
    };
    let x = side(0)?;
    let w = side(1)?;
    let columns = w.codes.rank().checked_sub(1);
    let is_shallow = x.codes.shape().last().is_some_and(|&depth| depth <= DEEPEST);
    if let Some((left, right)) = x.along(None).zip(w.along(columns)).filter(|_| is_shallow)
        && let Some(sums) = b.matmul_of_bytes([&x.codes, &w.codes], [&left.zero, &right.zero])?
    {
        let unit = unit(node, b, &left, &right)?;
        return b.map([&sums, &unit], |[sum, unit]| real(sum) * unit);
    }
    let x = x.floats(node, b)?;
    let w = w.floats(node, b)?;
    b.matmul(&x, &w)
}

/// `pool` takes the maximum of each window, which a positive scale does not move.
pub fn pool_codes(
    node: &Node,
    b: &mut Builder,
    pool: impl FnOnce(&mut Builder, &Value) -> Result<Value>,
) -> Result<Value> {
    let x = Side::of(node, 0)?;
    let is_positive = |scaling: &Scaling| scaling.scale.uniform().is_some_and(|scale| scale.to_f64() > 0.0);
    let Some(scaling) = x.along(None).filter(is_positive) else {
        let floats = x.floats(node, b)?;
        return pool(b, &floats);
    };
    let greatest = pool(b, &x.codes)?;
    let greatest = b.round(&greatest)?;
    scaling.dequantize(b, &greatest)
}
