//! Decides which of a program's buffers are stored as bytes or as bfloat16.

use rustc_hash::{FxHashMap, FxHashSet};

use super::choice::NarrowKernel;
use crate::cpu::operands::Resources;
use crate::program::{Buffer, Op, Prim, Program, Step, Storage, View};
use crate::tensor::{ComputeType, DType};

/// A buffer is narrow if no other program sees it, and all its kernels can take that. One of floats must also be read
/// by a kernel that would round it anyway.
pub fn narrow_buffers(program: &mut Program, resources: &Resources) {
    let has_bytes = program.steps.iter().any(|step| matches!(step.output.dtype, DType::U8 | DType::I8));
    if !has_bytes && resources.bf16.is_none() {
        return;
    }
    let needs = Needs::of(program, resources);
    let mut chosen = FxHashMap::<Buffer, Storage>::default();
    // What each buffer's values would fit, whether or not it may be narrow.
    let mut fitting = FxHashMap::<Buffer, Storage>::default();
    for step in &program.steps {
        let target = step.target();
        let own = if needs.rounded.contains(&target) { Storage::BF16 } else { byte_storage(step, &fitting) };
        let all = fitting.entry(target).or_insert(own);
        if *all != own {
            *all = Storage::Full;
        }
        chosen.insert(target, if needs.wide.contains(&target) { Storage::Full } else { *all });
    }
    program.set_storage(|buffer| chosen.get(&buffer).copied().unwrap_or_default());
}

/// What a program's kernels ask of its buffers.
struct Needs {
    /// Those that must be as wide as their compute type.
    wide: FxHashSet<Buffer>,
    /// Those that a kernel rounds to bfloat16 as it reads them.
    rounded: FxHashSet<Buffer>,
}

impl Needs {
    fn of(program: &Program, resources: &Resources) -> Self {
        let mut wide: FxHashSet<Buffer> = program.exports.iter().copied().collect();
        let mut rounded = FxHashSet::default();
        for step in &program.steps {
            let kernel = NarrowKernel::of(step, resources);
            let (narrow, others) = step.inputs.split_at(kernel.map_or(0, NarrowKernel::narrow_inputs));
            let floats = narrow.iter().filter(|view| view.compute_type() == ComputeType::F32);
            rounded.extend(floats.filter_map(View::buffer));
            wide.extend(others.iter().filter_map(View::buffer));
            if kernel.is_none() && !has_general_epilogue(step) {
                wide.extend(step.views().filter_map(View::buffer));
            }
        }
        Self { wide, rounded }
    }
}

/// Whether its kernel reads operands, and writes its output, only through `Epilogue`.
fn has_general_epilogue(step: &Step) -> bool {
    let is_f32 = step.inputs.first().is_some_and(|view| view.compute_type() == ComputeType::F32);
    match step.prim {
        Prim::Map => true,
        Prim::Rows(op) => is_f32 && !matches!(op, crate::program::RowOp::Scan(_)),
        _ => false,
    }
}

/// A buffer's own type is no proof that it holds bytes: sums that have yet to be rounded have it too.
fn byte_storage(step: &Step, fitting: &FxHashMap<Buffer, Storage>) -> Storage {
    match step.expr.code[step.expr.code.len() - 1].op {
        Op::Narrow(DType::U8, _) => Storage::U8,
        Op::Narrow(DType::I8, _) => Storage::I8,
        Op::Operand(index) => {
            let copied = step.operands[index].buffer().and_then(|buffer| fitting.get(&buffer));
            copied.copied().filter(|&storage| storage != Storage::BF16).unwrap_or_default()
        }
        _ => Storage::Full,
    }
}
