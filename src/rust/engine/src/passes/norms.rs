//! Finds layer and RMS normalisation where an exporter has spelled them out, and makes each one step.

use super::merge::joined_nodes;
use super::origin::{Origins, Term};
use crate::program::{Binary, Expr, Op, Prim, Program, RowOp, Step, Unary, View};
use crate::tensor::ComputeType;

/// The steps that it replaces stay, for `prune` to drop unless something else reads them.
pub fn find_norms(mut program: Program) -> Program {
    let has_root =
        |step: &Step| step.expr.code.iter().any(|instr| matches!(instr.op, Op::Unary(Unary::Sqrt, _)));
    if !program.steps.iter().any(has_root) {
        return program;
    }
    let mut origins = Origins::new(&program);
    let found =
        program.steps.iter().enumerate().filter_map(|(at, step)| Some((at, as_norm(step, &mut origins)?)));
    for (at, norm) in Vec::from_iter(found) {
        program.steps[at] = norm;
    }
    program
}

/// Reads a term as `a / b`, or as `a * (1 / b)` in either order.
fn quotient(origins: &mut Origins, term: &Term) -> Option<[Term; 2]> {
    if let Some(sides) = origins.binary(Binary::Div, term) {
        return Some(sides);
    }
    let [a, b] = origins.binary(Binary::Mul, term)?;
    for (dividend, factor) in [(&a, &b), (&b, &a)] {
        if let Some([Term::Number(1.0), divisor]) = origins.binary(Binary::Div, factor) {
            return Some([dividend.clone(), divisor]);
        }
    }
    None
}

fn is_square(origins: &mut Origins, term: &Term, root: &Term) -> bool {
    origins.binary(Binary::Mul, term) == Some([root.clone(), root.clone()])
        || origins.binary(Binary::Pow, term) == Some([root.clone(), Term::Number(2.0)])
}

/// `d / sqrt(mean(d * d) + epsilon)` along one axis, where `d` may be `x - mean(x)`.
fn as_norm(step: &Step, origins: &mut Origins) -> Option<Step> {
    if step.operands.len() != 2 {
        return None;
    }
    origins.nodes.clear();
    let [deviation, spread] = quotient(origins, &Term::View(step.output.clone()))?;
    let Term::View(View { layout, .. }) = &spread else { return None };
    let axis = (0..layout.rank()).find(|&axis| layout.shape[axis] > 1 && layout.strides[axis] == 0)?;
    let len = Term::Number(layout.shape[axis] as f64);
    let averaged = |origins: &mut Origins, mean: &Term| {
        let [sum, _] = origins.binary(Binary::Div, mean).filter(|[_, count]| *count == len)?;
        origins.summands(&sum, axis)
    };

    let padded = origins.unary(Unary::Sqrt, &spread)?;
    let (variance, epsilon) = origins.with_number(Binary::Add, &padded)?;
    let squares = averaged(origins, &variance)?;
    if !is_square(origins, &squares, &deviation) {
        return None;
    }

    let known = origins.nodes.len();
    let (x, center) = match origins.binary(Binary::Sub, &deviation) {
        Some([x, mean]) if averaged(origins, &mean).as_ref() == Some(&x) => (x, true),
        _ => {
            // The nodes that were just looked at are no part of the norm.
            origins.nodes.truncate(known);
            (deviation, false)
        }
    };
    let Term::View(x) = x else { return None };
    let order: Vec<usize> =
        x.layout.order().into_iter().filter(|&other| other != axis).chain([axis]).collect();
    let as_rows = |view: &View| view.with_layout(view.layout.permute(&order));
    Some(Step {
        prim: Prim::Rows(RowOp::Normalize { epsilon: epsilon as f32, center }),
        inputs: vec![as_rows(&x)],
        expr: Expr::of(Op::Result, ComputeType::F32),
        operands: Vec::new(),
        output: as_rows(&step.output),
        nodes: joined_nodes([&origins.nodes[..]]),
    })
}
