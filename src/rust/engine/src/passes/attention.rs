//! Makes one step of a product, a softmax of its rows and a product with that, so that scores never reach memory.

use super::merge::joined_nodes;
use super::origin::Origins;
use super::prune;
use crate::program::{Binary, Blind, Expr, Op, Prim, Program, RowOp, Step, Unary, View};
use crate::tensor::{ComputeType, Layout, Remap};

/// It follows the fusion of epilogues, which leaves scale and mask in the first product's formula.
pub fn fuse_attention(mut program: Program, can_run: impl Fn(&Step) -> bool) -> Program {
    if program.steps.iter().any(|step| step.prim == Prim::Rows(RowOp::Softmax)) {
        let origins = Origins::new(&program);
        let fused = |(at, step)| Some((at, as_attention(step, &origins).filter(&can_run)?));
        for (at, attention) in program.steps.iter().enumerate().filter_map(fused).collect::<Vec<_>>() {
            program.steps[at] = attention;
        }
        program = prune(program);
    }
    program.steps.iter_mut().for_each(share_keys);
    program
}

fn as_attention(last: &Step, origins: &Origins) -> Option<Step> {
    let (Prim::MatMul, [weights, values]) = (&last.prim, &last.inputs[..]) else { return None };
    let softmax = origins.private_writer(weights).filter(|step| step.prim == Prim::Rows(RowOp::Softmax))?;
    let first = origins.private_writer(&softmax.inputs[0]).filter(|step| step.prim == Prim::MatMul)?;
    let has_same_rows = |view: &View| {
        view.covers_buffer() && view.layout.is_dense() && view.shape().last() == weights.shape().last()
    };
    let is_chain = first.inputs.iter().chain([values]).all(|view| view.compute_type() == ComputeType::F32)
        && [weights, &softmax.output, &softmax.inputs[0], &first.output].into_iter().all(has_same_rows)
        && first.output.shape() == weights.shape()
        && first.operands.iter().all(|mask| mask.source != first.output.source)
        && last.reads().filter(|view| view.source == weights.source).count() == 1;
    let blind = blind_of(&softmax.expr).filter(|_| is_chain)?;
    let mut step = Step {
        prim: Prim::Attention { score: first.expr.clone(), blind, has_spans: false },
        inputs: [&first.inputs[..], std::slice::from_ref(values), &first.operands].concat(),
        nodes: joined_nodes([&first.nodes[..], &softmax.nodes, &last.nodes]),
        ..last.clone()
    };
    for side in 0..3 {
        while let Some(shorter) = read_through(&step, side, origins) {
            step = shorter;
        }
    }
    Some(step)
}

/// Reads the source of a map in place of its result. Exporters scale the queries and the keys, where scaling the
/// scores is free, and they repeat the keys and the values for the heads that share them.
fn read_through(step: &Step, side: usize, origins: &Origins) -> Option<Step> {
    let view = &step.inputs[side];
    let map =
        origins.private_writer(view).filter(|map| map.prim == Prim::Map && map.output.covers_buffer())?;
    let [source] = &map.operands[..] else { return None };
    let factor = factor_of(&map.expr).filter(|&factor| side < 2 || factor == 1.0)?;
    let mut remap = Remap::new(&view.layout, &map.output.layout, [&source.layout].into_iter())?;
    let (batch, matrix) = remap.shape.split_last_chunk::<2>()?;
    if !view.shape().ends_with(matrix) || source.compute_type() != ComputeType::F32 {
        return None;
    }

    let mut step = step.clone();
    for view in step.inputs.iter_mut().chain(&mut step.operands).chain([&mut step.output]) {
        let own = &view.shape()[view.layout.rank() - 2..];
        view.layout = view.layout.reshape(&[batch, own].concat())?;
    }
    step.inputs[side] = source.with_layout(remap.layouts.pop()?);
    step.nodes = joined_nodes([&step.nodes[..], &map.nodes]);
    if let Prim::Attention { score, .. } = &mut step.prim {
        *score = scaled(score, factor);
    }
    Some(step)
}

/// The moderate number that a formula multiplies its one operand by.
fn factor_of(expr: &Expr) -> Option<f64> {
    let op = |reg: usize| expr.code[reg].op;
    let factor = match op(expr.code.len() - 1) {
        Op::Operand(_) => 1.0,
        Op::Binary(Binary::Mul, a, b) => match (op(a), op(b)) {
            (Op::Operand(_), Op::Literal(number)) | (Op::Literal(number), Op::Operand(_)) => number.to_f64(),
            _ => return None,
        },
        _ => return None,
    };
    (1e-6..1e6).contains(&factor).then_some(factor)
}

/// Where each head has one query, the heads that share keys and values become the queries of one batch. A kernel
/// then reads those once.
fn share_keys(step: &mut Step) {
    if !matches!(step.prim, Prim::Attention { .. }) {
        return;
    }
    let rank = step.output.layout.rank();
    let rows = rank - 2;
    let stands_still = |axis: usize| {
        let (_, spans) = step.masks_and_spans();
        step.inputs[1..3].iter().chain(spans).all(|view| view.layout.strides[axis] == 0)
    };
    let shape = step.output.shape();
    let Some(heads) = (0..rows).rfind(|&axis| shape[rows] == 1 && shape[axis] > 1 && stands_still(axis))
    else {
        return;
    };
    let mut order = Vec::from_iter(0..rank);
    order.swap(heads, rows);
    let swapped = |layout: &Layout| layout.permute(&order);
    for (index, view) in step.inputs.iter_mut().enumerate() {
        view.layout = match index {
            1 | 2 => view.layout.slice(heads, 0, 1, 1),
            _ => swapped(&view.layout),
        };
    }
    for view in step.operands.iter_mut().chain([&mut step.output]) {
        view.layout = swapped(&view.layout);
    }
}

/// From the formula that follows a softmax. `None` if it changes any value but NaN.
fn blind_of(expr: &Expr) -> Option<Blind> {
    let op = |reg: usize| expr.code[reg].op;
    match op(expr.code.len() - 1) {
        Op::Result => Some(Blind::Nan),
        Op::Select(test, zero, x) => {
            let is_zero = matches!(op(zero), Op::Literal(number) if !number.is_true());
            let replaces_nan = op(x) == Op::Result && op(test) == Op::Unary(Unary::IsNan, x);
            (is_zero && replaces_nan).then_some(Blind::ZeroLikeNan)
        }
        _ => None,
    }
}

/// The formula of `factor` times the result.
fn scaled(expr: &Expr, factor: f64) -> Expr {
    if factor == 1.0 {
        return expr.clone();
    }
    let mut whole = Expr::of(Op::Result, ComputeType::F32);
    let factor = whole.push(Op::Literal(f64::from(factor as f32).into()), ComputeType::F32);
    let product = whole.push(Op::Binary(Binary::Mul, 0, factor), ComputeType::F32);
    let mut moved: Vec<usize> = Vec::new();
    for instr in &expr.code {
        let op = instr.op.map_args(|reg| moved[reg]);
        moved.push(if op == Op::Result { product } else { whole.push(op, instr.compute_type) });
    }
    whole.finish(moved[moved.len() - 1])
}
