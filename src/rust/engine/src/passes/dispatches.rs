//! Fewer dispatches for a decoder's token, where a GPU spends more time between steps than in them.
//!
//! It follows the cutting of steps to fit a device, so a buffer may have several writers.

use rustc_hash::FxHashMap;

use super::merge::joined_nodes;
use super::prune;
use super::usage::Usage;
use crate::program::{Binary, Buffer, Op, Prim, Program, RowOp, Step, View};
use crate::tensor::{ComputeType, Layout};

/// With more rows a product is tiled, and the norm is a small part of its time.
const MOST_ROWS: usize = 8;

/// No step gets more than `most_views`.
pub fn save_dispatches(mut program: Program, most_views: usize) -> Program {
    // With a scatter, buffers may be written again, and reads cannot move.
    let has = |of: fn(&Prim) -> bool| program.steps.iter().any(|step| of(&step.prim));
    if has(|prim| matches!(prim, Prim::Scatter(_))) || !has(|prim| matches!(prim, Prim::Append { .. })) {
        return program;
    }
    let usage = Usage::of(&program);
    for position in 0..program.steps.len() {
        for (reader, product) in
            normed_products(&program.steps, position, &usage, most_views).unwrap_or_default()
        {
            program.steps[reader] = product;
        }
    }
    program = prune(program);
    pair_appends(program, most_views)
}

/// The readers of an RMS norm with the norm inside them, if they are all products that can take it.
fn normed_products(
    steps: &[Step],
    position: usize,
    usage: &FxHashMap<Buffer, Usage>,
    most_views: usize,
) -> Option<Vec<(usize, Step)>> {
    let norm = &steps[position];
    let Prim::Rows(RowOp::Normalize { epsilon, center: false }) = norm.prim else { return None };
    let gains = gains_of(norm)?;
    let own = &usage[&norm.target()];
    let x = &norm.inputs[0];
    let is_whole = |view: &View| view.layout.is_dense() && view.covers_buffer();
    let depth = gains.layout.len();
    let suits =
        !own.is_exported && is_whole(x) && is_whole(&norm.output) && x.layout.len() <= MOST_ROWS * depth;
    let with_norm = |&reader: &usize| {
        let step = &steps[reader];
        let (Prim::MatMul, [left, right]) = (&step.prim, &step.inputs[..]) else { return None };
        let fits = suits
            && is_whole(left)
            && left.shape().last() == Some(&depth)
            && right.constant().is_some()
            && step.operands.iter().all(|operand| operand.source != norm.output.source)
            && step.views().count() < most_views;
        let product = Step {
            prim: Prim::NormedMatMul { epsilon },
            inputs: vec![x.with_layout(Layout::dense(left.shape())), right.clone(), gains.clone()],
            nodes: joined_nodes([&step.nodes[..], &norm.nodes]),
            ..step.clone()
        };
        fits.then_some((reader, product))
    };
    own.readers.iter().map(with_norm).collect()
}

/// The vector that a norm's formula multiplies each row by, if that is all it does and it is whole vectors of four.
fn gains_of(norm: &Step) -> Option<View> {
    let ([gains], [_, _, last]) = (&norm.operands[..], &norm.expr.code[..]) else { return None };
    let columns = gains.layout.rank() - 1;
    let row = gains.layout.axes(columns..columns + 1);
    let multiplies = matches!(last.op, Op::Binary(Binary::Mul, a, b) if a != b)
        && norm.expr.result_type() == Some(ComputeType::F32);
    let is_one_row = gains.layout.distinct_len() == row.len() && row == Layout::dense(&row.shape);
    (multiplies && is_one_row && row.len().is_multiple_of(4)).then(|| gains.with_layout(row))
}

/// Lets the append of the keys make that of the values too.
fn pair_appends(mut program: Program, most_views: usize) -> Program {
    let usage = Usage::of(&program);
    let mut is_gone = vec![false; program.steps.len()];
    for keys in 0..program.steps.len() {
        let Some(values) = partner_of(&program.steps, keys, &usage) else { continue };
        let Some(both) = paired(&program.steps[keys], &program.steps[values]) else { continue };
        if both.views().count() <= most_views {
            program.steps[keys.max(values)] = both;
            is_gone[keys.min(values)] = true;
        }
    }
    let mut is_gone = is_gone.into_iter();
    program.steps.retain(|_| is_gone.next() == Some(false));
    program
}

/// The append of the values that go with these keys, if only their attention reads either.
fn partner_of(steps: &[Step], keys: usize, usage: &FxHashMap<Buffer, Usage>) -> Option<usize> {
    let own = &usage[&steps[keys].target()];
    let (Prim::Append { .. }, [_], &[reader]) = (&steps[keys].prim, &own.writers[..], &own.readers[..])
    else {
        return None;
    };
    let (Prim::Attention { .. }, [_, k, v, ..]) = (&steps[reader].prim, &steps[reader].inputs[..]) else {
        return None;
    };
    let other =
        usage.get(&v.buffer()?).filter(|_| k.source == steps[keys].output.source && v.source != k.source)?;
    let &[values] = &other.writers[..] else { return None };
    (other.readers == own.readers).then_some(values)
}

fn paired(keys: &Step, values: &Step) -> Option<Step> {
    let ([start], [new]) = (&values.inputs[..], &values.operands[..]) else { return None };
    let like_keys = |view: &View| Some(view.with_layout(view.layout.reshape(keys.output.shape())?));
    let only_rounds = |op| {
        matches!(op, Op::Operand(_)) || matches!(op, Op::Narrow(dtype, _) if dtype == values.output.dtype)
    };
    let is_copy = values.expr.code.iter().all(|instr| only_rounds(instr.op))
        && values.output.layout.len() == keys.output.layout.len();
    let cache = is_copy.then(|| like_keys(&values.output))??;
    let is_alike = values.prim == keys.prim
        && cache.layout == keys.output.layout
        && [like_keys(start)?] == keys.inputs[..];
    let both = Step {
        inputs: vec![keys.inputs[0].clone(), like_keys(new)?, cache],
        nodes: joined_nodes([&keys.nodes[..], &values.nodes]),
        ..keys.clone()
    };
    is_alike.then_some(both)
}
