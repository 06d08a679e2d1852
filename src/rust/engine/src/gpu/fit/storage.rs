//! Which of a program's buffers the device holds in f16.
//!
//! Those are a network's activations: what its products read and write, and what follows from that. Masks, positions,
//! coordinates and sums keep float32, as their range or their last digits matter.

use rustc_hash::FxHashSet;

use crate::gpu::device::Target;
use crate::gpu::kernels::recurrent;
use crate::gpu::launch::formula::needs_last_digits;
use crate::plan::Recurrent;
use crate::program::{Binary, Buffer, Op, Prim, Program, Reduction, RowOp, Step, Storage, Unary, View};

/// A smaller buffer costs no more time in float32.
const LEAST_LEN: usize = 1024;

/// The `pinned` buffers stay as they are, since their memory outlives the run.
pub fn narrow(program: &mut Program, pinned: &[Buffer], target: &Target) {
    let buffers = || program.steps.iter().flat_map(Step::views).filter_map(View::buffer);
    if !buffers().any(|buffer| target.may_round(buffer.dtype)) {
        return;
    }
    let mut wide = FxHashSet::from_iter(pinned.iter().copied());
    wide.extend(program.steps.iter().flat_map(beyond_kernels).filter_map(View::buffer));
    if target.kept_wide.imports {
        wide.extend(program.imports());
    }
    let chosen = if target.narrows_all {
        buffers().collect()
    } else {
        wide.extend(program.steps.iter().flat_map(sensitive).filter_map(View::buffer));
        wide.extend(buffers().filter(|buffer| buffer.len < LEAST_LEN));
        activations(&program.steps)
    };
    program.set_storage(|buffer| {
        let is_narrow = target.may_round(buffer.dtype) && chosen.contains(&buffer) && !wide.contains(&buffer);
        if is_narrow { Storage::F16 } else { Storage::Full }
    });
}

/// The operands of a product, a convolution or attention.
fn factors(step: &Step) -> &[View] {
    match step.prim {
        Prim::MatMul | Prim::NormedMatMul { .. } | Prim::Conv(_) => &step.inputs[..2],
        Prim::Attention { .. } => &step.inputs[..3],
        Prim::GroupedMatMul => &step.inputs[2..],
        _ => &[],
    }
}

fn activations(steps: &[Step]) -> FxHashSet<Buffer> {
    let mut found = FxHashSet::default();
    // A product's operands, and back from there through copies and norms.
    for step in steps.iter().rev() {
        found.extend(factors(step).iter().filter_map(View::buffer));
        if found.contains(&step.target()) {
            match step.prim {
                Prim::Map if step.is_copy() => found.extend(step.operands.iter().filter_map(View::buffer)),
                Prim::Rows(RowOp::Normalize { .. }) => found.extend(step.inputs[0].buffer()),
                _ => {}
            }
        }
    }
    // Then all that is made from those.
    for step in steps {
        let mut read = step.reads().filter_map(View::buffer);
        if read.any(|buffer| buffer.dtype.is_float() && found.contains(&buffer)) {
            found.insert(step.target());
        }
    }
    found
}

/// The views that the step's kernel has only at their full width.
fn beyond_kernels(step: &Step) -> Vec<&View> {
    match step.prim {
        Prim::Scatter(_) => step.views().collect(),
        Prim::Append { .. } => step.inputs.get(2).into_iter().chain([&step.output]).collect(),
        _ => Vec::new(),
    }
}

/// The views for which the range or the digits of f16 may not do.
fn sensitive(step: &Step) -> Vec<&View> {
    let mut views = match step.prim {
        _ if needs_last_digits(step) && factors(step).is_empty() => step.reads().collect(),
        Prim::Attention { .. } => step.inputs[3..].iter().collect(),
        Prim::Rows(RowOp::Softmax | RowOp::LogSoftmax) => vec![&step.inputs[0]],
        Prim::Reduce(op) if op.gives_position() => vec![&step.inputs[0]],
        _ => Vec::new(),
    };
    let accumulates =
        matches!(step.prim, Prim::Reduce(Reduction::Sum | Reduction::Product) | Prim::Rows(RowOp::Scan(_)));
    let feeds_itself =
        matches!(step.prim, Prim::Recurrent(_)) && !recurrent::is_persistent(&Recurrent::new(step));
    if accumulates || feeds_itself || ends_in_a_power(step) {
        views.push(&step.output);
    }
    views
}

/// As in a norm or a softmax that the graph spells out.
fn ends_in_a_power(step: &Step) -> bool {
    match step.expr.code.last().map(|instr| instr.op) {
        Some(Op::Unary(Unary::Exp, _) | Op::Binary(Binary::Pow, ..)) => true,
        Some(Op::Binary(Binary::Mul, a, b)) => a == b,
        _ => false,
    }
}
