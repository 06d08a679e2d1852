//! Moves each dequantisation into the maps and behind the sums that read it, so that the bytes are what stays in
//! memory. A quantisation that only undoes it goes too.

use rustc_hash::FxHashMap;

use super::inline::inline;
use super::merge::joined_nodes;
use super::usage::Usage;
use crate::program::{Binary, Buffer, Expr, Op, Prim, Program, Reduction, Source, Step};
use crate::tensor::{ComputeType, DType};

/// The maps that were moved stay in the program, for `prune` to drop.
pub fn inline_dequantization(mut program: Program) -> Program {
    if !program.steps.iter().any(is_dequantization) {
        return program;
    }
    let usage = Usage::of(&program);
    let mut dequantizations = FxHashMap::<Buffer, Step>::default();
    // Buffers that have the same bytes as an earlier one.
    let mut originals = FxHashMap::<Buffer, Buffer>::default();
    for step in &mut program.steps {
        read_originals(step, &originals);
        if let Some(sum) = sum_of_codes(step, &dequantizations) {
            *step = sum;
        }
        if step.prim != Prim::Map {
            continue;
        }
        while let Some(merged) = inline_one(step, &dequantizations) {
            *step = merged;
        }
        if usage[&step.target()].writers.len() > 1 || !step.output.covers_buffer() {
            continue;
        }
        if is_round_trip(step) {
            step.expr = Expr::of(Op::Operand(0), ComputeType::I32);
            if let Some(original) = copied_whole(step) {
                originals.insert(step.target(), original);
            }
        } else if is_dequantization(step) {
            dequantizations.insert(step.target(), step.clone());
        }
    }
    program
}

fn read_originals(step: &mut Step, originals: &FxHashMap<Buffer, Buffer>) {
    for view in step.inputs.iter_mut().chain(&mut step.operands) {
        if let Some(&original) = view.buffer().and_then(|buffer| originals.get(&buffer)) {
            view.source = Source::Buffer(original);
        }
    }
}

/// The buffer that a copy reads, if it takes all of it and moves no element.
fn copied_whole(copy: &Step) -> Option<Buffer> {
    let from = &copy.operands[0];
    if from.layout == copy.output.layout && from.covers_buffer() { from.buffer() } else { None }
}

fn inline_one(map: &Step, dequantizations: &FxHashMap<Buffer, Step>) -> Option<Step> {
    let mut operands = map.operands.iter().enumerate();
    operands.find_map(|(index, view)| inline(dequantizations.get(&view.buffer()?)?, map, index))
}

/// A sum of dequantised values as a sum of their codes, which is dequantised afterwards.
fn sum_of_codes(sum: &Step, dequantizations: &FxHashMap<Buffer, Step>) -> Option<Step> {
    if sum.prim != Prim::Reduce(Reduction::Sum) || sum.expr.code.len() != 1 {
        return None;
    }
    let input = sum.inputs.first()?;
    let map =
        dequantizations.get(&input.buffer()?).filter(|map| map.operands[0].layout == map.output.layout)?;
    let found = map.expr.dequantization(map.expr.code.len() - 1)?;
    let count = (input.layout.len() / sum.output.layout.len()) as f64;
    let mut expr = Expr::of(Op::Result, ComputeType::I32);
    let mut value = expr.push(Op::Convert(0), ComputeType::F32);
    for (f, number) in [
        (Binary::Sub, count * f64::from(map.expr.number(found.zero)?)),
        (Binary::Mul, map.expr.number(found.scale)?.into()),
    ] {
        let number = expr.push(Op::Literal(number.into()), ComputeType::F32);
        value = expr.push(Op::Binary(f, value, number), ComputeType::F32);
    }
    let inputs = vec![map.operands[0].with_layout(input.layout.clone())];
    let nodes = joined_nodes([&sum.nodes[..], &map.nodes]);
    // Float32 holds every such sum exactly.
    (count * 255.0 < f64::from(1 << 24)).then(|| Step { inputs, expr, nodes, ..sum.clone() })
}

fn reads_only_bytes(step: &Step) -> bool {
    matches!(&step.operands[..], [codes] if matches!(codes.dtype, DType::U8 | DType::I8))
}

/// With one scale and one zero point.
fn is_dequantization(step: &Step) -> bool {
    let Step { expr, .. } = step;
    step.prim == Prim::Map
        && reads_only_bytes(step)
        && expr
            .dequantization(expr.code.len() - 1)
            .is_some_and(|found| expr.code[found.codes].op == Op::Operand(0))
}

/// Whether a map gives back the bytes that it reads.
fn is_round_trip(map: &Step) -> bool {
    let Step { expr, .. } = map;
    let Some(there) = expr.quantization(expr.code.len() - 1) else { return false };
    let Some(back) = expr.dequantization(there.x) else { return false };
    reads_only_bytes(map)
        && expr.code[back.codes].op == Op::Operand(0)
        && there.dtype == map.operands[0].dtype
        && (there.scale, there.zero) == (Some(back.scale), back.zero)
        && expr.number(back.scale).is_some_and(|scale| (1e-30..1e30).contains(&scale))
}
