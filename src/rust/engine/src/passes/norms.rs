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

/// `d / sqrt(mean(d * d) + epsilon)` along one axis, where `d` may be `x - mean(x)`.
fn as_norm(step: &Step, origins: &mut Origins) -> Option<Step> {
    origins.nodes.clear();
    let whole = Term::View(Some(step.output.clone()).filter(|_| step.operands.len() == 2)?);
    let [deviation, spread] = origins.binary(Binary::Div, &whole).or_else(|| {
        let [a, b] = origins.binary(Binary::Mul, &whole)?;
        [(&a, &b), (&b, &a)].into_iter().find_map(|(x, factor)| {
            match origins.binary(Binary::Div, factor)? {
                [Term::Number(1.0), spread] => Some([x.clone(), spread]),
                _ => None,
            }
        })
    })?;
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
    let is_square = origins.binary(Binary::Mul, &squares) == Some([deviation.clone(), deviation.clone()])
        || origins.binary(Binary::Pow, &squares) == Some([deviation.clone(), Term::Number(2.0)]);
    let known = origins.nodes.len();
    let centered = origins
        .binary(Binary::Sub, &deviation)
        .filter(|[x, mean]| averaged(origins, mean).as_ref() == Some(x));
    origins.nodes.truncate(if centered.is_some() { usize::MAX } else { known });

    let prim = Prim::Rows(RowOp::Normalize { epsilon: epsilon as f32, center: centered.is_some() });
    let (true, Term::View(x)) = (is_square, centered.map_or(deviation, |[x, _]| x)) else { return None };
    let order: Vec<usize> =
        x.layout.order().into_iter().filter(|&other| other != axis).chain([axis]).collect();
    let as_rows = |view: &View| view.with_layout(view.layout.permute(&order));
    Some(Step {
        prim,
        inputs: vec![as_rows(&x)],
        expr: Expr::of(Op::Result, ComputeType::F32),
        operands: Vec::new(),
        output: as_rows(&step.output),
        nodes: joined_nodes([&origins.nodes[..]]),
    })
}
