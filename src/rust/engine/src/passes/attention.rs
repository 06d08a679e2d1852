//! Makes one step of a product, a softmax of its rows and a product with that, so that scores never reach memory.

use super::merge::joined_nodes;
use super::origin::{Origins, Term};
use super::prune;
use crate::program::{Binary, Expr, Op, Prim, Program, RowOp, Step, Unary, View};
use crate::tensor::Lane;

/// It follows the fusion of epilogues, which leaves scale and mask in the first product's formula.
pub fn fuse_attention(mut program: Program, can_run: impl Fn(&Step) -> bool) -> Program {
    if program.steps.iter().all(|step| step.prim != Prim::Rows(RowOp::Softmax)) {
        return program;
    }
    let mut origins = Origins::new(&program);
    let fused = |(at, step)| Some((at, as_attention(step, &mut origins).filter(&can_run)?));
    for (at, attention) in Vec::from_iter(program.steps.iter().enumerate().filter_map(fused)) {
        program.steps[at] = attention;
    }
    prune(program)
}

fn as_attention(last: &Step, origins: &mut Origins) -> Option<Step> {
    let (Prim::MatMul, [weights, values]) = (&last.prim, &last.inputs[..]) else { return None };
    let softmax = origins.private_writer(weights).filter(|step| step.prim == Prim::Rows(RowOp::Softmax))?;
    let first = origins.private_writer(&softmax.inputs[0]).filter(|step| step.prim == Prim::MatMul)?;
    let has_same_rows = |view: &View| {
        view.covers_buffer() && view.layout.is_dense() && view.shape().last() == weights.shape().last()
    };
    let is_chain = first.inputs.iter().chain([values]).all(|view| view.lane() == Lane::F32)
        && [weights, &softmax.output, &softmax.inputs[0], &first.output].into_iter().all(has_same_rows)
        && first.output.shape() == weights.shape()
        && first.operands.iter().all(|mask| mask.source != first.output.source)
        && last.reads().filter(|view| view.source == weights.source).count() == 1;
    let zeroes_nan = zeroes_nan(&softmax.expr).filter(|_| is_chain)?;

    // Exporters scale the queries and the keys, where scaling the scores is free.
    let (mut scale, mut nodes) = (1.0, Vec::new());
    let unscaled = |side: &View| {
        origins.nodes.clear();
        let term = origins.private_writer(side).map(|_| Term::View(side.clone()));
        match term.and_then(|term| origins.with_number(Binary::Mul, &term)) {
            Some((Term::View(view), factor)) if (1e-6..1e6).contains(&factor) => {
                scale *= factor;
                nodes.append(&mut origins.nodes);
                view
            }
            _ => side.clone(),
        }
    };
    let sides: Vec<View> = first.inputs.iter().map(unscaled).collect();
    Some(Step {
        prim: Prim::Attention { score: scaled(&first.expr, scale), zeroes_nan },
        inputs: [&sides[..], std::slice::from_ref(values), &first.operands].concat(),
        nodes: joined_nodes([&first.nodes[..], &nodes, &softmax.nodes, &last.nodes]),
        ..last.clone()
    })
}

/// Whether a formula gives 0 for NaN, or `None` if it changes any other value.
fn zeroes_nan(expr: &Expr) -> Option<bool> {
    let op = |reg: usize| expr.code[reg].op;
    match op(expr.code.len() - 1) {
        Op::Result => Some(false),
        Op::Select(test, zero, x) => {
            let is_zero = matches!(op(zero), Op::Literal(number) if !number.is_true());
            (is_zero && op(x) == Op::Result && op(test) == Op::Unary(Unary::IsNan, x)).then_some(true)
        }
        _ => None,
    }
}

/// The formula of `factor` times the result.
fn scaled(expr: &Expr, factor: f64) -> Expr {
    if factor == 1.0 {
        return expr.clone();
    }
    let mut whole = Expr::of(Op::Result, Lane::F32);
    let factor = whole.push(Op::Literal(f64::from(factor as f32).into()), Lane::F32);
    let product = whole.push(Op::Binary(Binary::Mul, 0, factor), Lane::F32);
    let mut moved: Vec<usize> = Vec::new();
    for instr in &expr.code {
        let op = instr.op.map_args(|reg| moved[reg]);
        moved.push(if op == Op::Result { product } else { whole.push(op, instr.lane) });
    }
    whole.finish(moved[moved.len() - 1])
}
