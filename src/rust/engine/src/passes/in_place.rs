//! Lets a buffer take the memory of one that it copies, where that one is not read again. A scatter then writes in
//! place, and so does a loop's body to its carried values.
//!
//! These passes come last. After them a step may write a buffer that an earlier step has read.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::program::{Buffer, Carried, Expr, Op, Prim, Program, Source, Step, View};
use crate::tensor::Layout;

/// How many steps a scatter is delayed by at most.
const LONGEST_DELAY: usize = 512;

pub fn write_in_place(mut program: Program) -> Program {
    if program.steps.iter().any(|step| matches!(step.prim, Prim::Scatter(_))) {
        drop_copies(&mut program, &[]);
    }
    program
}

/// Makes a loop's body leave each carried value in its `current` buffer.
pub fn close_loop(mut body: Program, carried: &[Carried], optimize: bool) -> Program {
    if optimize {
        drop_copies(&mut body, carried);
    }
    let spans = spans(&body.steps);
    let mut names = FxHashMap::default();
    for &Carried { current, next, .. } in carried {
        let Some(&(first_write, _)) = spans.get(&next) else { continue };
        let is_free = spans.get(&current).is_none_or(|&(_, last_use)| {
            last_use < first_write
                || (last_use == first_write && reads_where_it_writes(&body.steps[last_use], current))
        });
        if optimize && is_free {
            names.insert(next, current);
        } else {
            body.steps.push(copy(next, current));
        }
    }
    rename(&mut body.steps, &names);
    body
}

/// The first and the last step that touches each buffer.
fn spans(steps: &[Step]) -> FxHashMap<Buffer, (usize, usize)> {
    let mut spans = FxHashMap::default();
    for (position, step) in steps.iter().enumerate() {
        for buffer in step.views().filter_map(View::buffer) {
            spans.entry(buffer).or_insert((position, position)).1 = position;
        }
    }
    spans
}

/// Of imports, only the carried values may be overwritten.
fn drop_copies(program: &mut Program, carried: &[Carried]) {
    delay_scatters(&mut program.steps);
    let spans = spans(&program.steps);
    let exports: FxHashSet<Buffer> = program.exports.iter().copied().collect();
    let nexts: FxHashMap<Buffer, Buffer> = carried.iter().map(|value| (value.current, value.next)).collect();
    // For each buffer that may be overwritten, the first that had its memory.
    let mut roots: FxHashMap<Buffer, Buffer> = nexts.keys().map(|&current| (current, current)).collect();
    // An export lends its name to the memory that it ends up in.
    let mut exported = FxHashMap::default();
    let mut positions = 0..;
    program.steps.retain(|step| {
        let position = positions.next();
        let target = step.target();
        let dying =
            copied(step).filter(|source| Some(spans[source].1) == position && !exports.contains(source));
        let root = dying
            .filter(|_| Some(spans[&target].0) == position)
            .and_then(|source| roots.get(&source).copied());
        // A carried value's memory can leave a turn only as its own next value.
        let root = root
            .filter(|root| !exports.contains(&target) || nexts.get(root).is_none_or(|&next| next == target));
        if let Some(root) = root.filter(|root| exports.contains(&target) && !nexts.contains_key(root)) {
            exported.insert(root, target);
        }
        roots.entry(target).or_insert(root.unwrap_or(target));
        root.is_none()
    });
    roots.values_mut().for_each(|root| *root = *exported.get(root).unwrap_or(root));
    rename(&mut program.steps, &roots);
}

/// The buffer that a step copies whole, to the same places of another.
fn copied(step: &Step) -> Option<Buffer> {
    let ([source], [_]) = (&step.operands[..], &step.expr.code[..]) else { return None };
    let is_whole =
        source.layout == step.output.layout && source.covers_buffer() && step.output.covers_buffer();
    source.buffer().filter(|_| step.prim == Prim::Map && is_whole)
}

/// Moves each scatter behind the other readers of its source, unless they depend on it.
fn delay_scatters(steps: &mut [Step]) {
    let spans = spans(steps);
    for start in (0..steps.len().saturating_sub(1)).rev() {
        let is_scatter = matches!(steps[start + 1].prim, Prim::Scatter(_))
            && steps[start + 1].target() == steps[start].target();
        let Some(source) = copied(&steps[start]).filter(|_| is_scatter) else { continue };
        if spans[&source].1 == start {
            continue;
        }
        let reads_source = |step: &Step| step.reads().any(|view| view.buffer() == Some(source));
        let end = steps.len().min(start + LONGEST_DELAY);
        let last = steps[start..end].iter().rposition(reads_source).unwrap_or(0);
        let stretch = &mut steps[start..=start + last];
        let mut late = FxHashSet::from_iter([stretch[0].target()]);
        let mut is_blocked = false;
        for step in &stretch[1..] {
            if step.views().filter_map(View::buffer).any(|buffer| late.contains(&buffer)) {
                late.insert(step.target());
                is_blocked |= reads_source(step);
            }
        }
        if !is_blocked {
            stretch.sort_by_key(|step| late.contains(&step.target()));
        }
    }
}

/// Whether it is a map that reads each element of `buffer` only to write the element in the same place.
fn reads_where_it_writes(step: &Step, buffer: Buffer) -> bool {
    let is_in_step = |view: &View| view.buffer() != Some(buffer) || view.layout == step.output.layout;
    step.prim == Prim::Map && step.target() != buffer && step.operands.iter().all(is_in_step)
}

fn rename(steps: &mut [Step], names: &FxHashMap<Buffer, Buffer>) {
    for step in steps {
        for view in step.inputs.iter_mut().chain(&mut step.operands).chain([&mut step.output]) {
            if let Some(&name) = view.buffer().and_then(|buffer| names.get(&buffer)) {
                view.source = Source::Buffer(name);
            }
        }
    }
}

fn copy(from: Buffer, to: Buffer) -> Step {
    let whole = |buffer: Buffer| View {
        source: Source::Buffer(buffer),
        layout: Layout::dense(&[buffer.len]),
        dtype: buffer.dtype,
    };
    Step {
        prim: Prim::Map,
        inputs: Vec::new(),
        expr: Expr::of(Op::Operand(0), to.dtype.compute_type()),
        operands: vec![whole(from)],
        output: whole(to),
        nodes: Vec::new(),
    }
}
