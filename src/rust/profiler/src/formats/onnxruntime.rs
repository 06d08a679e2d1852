//! The profile that onnxruntime writes with `enable_profiling`.

use rustc_hash::FxHashMap;
use serde_json::Value;

use super::draft::{Draft, Extent, Task};
use super::events::{amount, items, text};
use super::slices::{Slice, Slices, innermost};
use crate::{Kind, Source, Span, Step};

const KERNEL: &str = "_kernel_time";
/// The operators that only move data.
const COPIES: &str = "Cast Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Pad \
                      ReorderInput ReorderOutput Reshape Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze";

fn is_node(slice: &Slice) -> bool {
    slice.category == "Node" && slice.name.ends_with(KERNEL)
}

fn is_run(slice: &Slice) -> bool {
    slice.category == "Session" && slice.name == "model_run"
}

pub fn wrote(slices: &Slices) -> bool {
    slices.all.iter().any(|slice| is_node(slice) || slice.category == "Session")
}

pub fn draft(slices: Slices) -> Draft {
    let mut draft = Draft::foreign(Source::Onnxruntime);
    if slices.all.iter().any(|slice| slice.category == "Kernel") {
        draft.warn("the times are those of the nodes on the host, and the GPU's kernels are left out");
    }
    let (nodes, mut runs): (Vec<Slice>, Vec<Slice>) = slices.all.into_iter().partition(is_node);
    runs.retain(is_run);
    runs.sort_by(|a, b| a.start_us.total_cmp(&b.start_us));
    // The runs of each thread, and under `None` those of all.
    let mut of_thread = FxHashMap::<Option<usize>, Vec<usize>>::default();
    for (index, run) in runs.iter().enumerate() {
        let extent =
            Extent { worker: run.worker(&mut draft), start_us: run.start_us, duration_us: run.duration_us };
        draft.runs.insert(index, extent);
        [Some(run.thread), None]
            .into_iter()
            .for_each(|thread| of_thread.entry(thread).or_default().push(index));
    }

    for node in innermost(nodes) {
        let around = |thread| {
            let own = of_thread.get(&thread)?;
            let begun = &own[..own.partition_point(|&run| runs[run].start_us <= node.start_us)];
            // Both are rounded down to whole microseconds.
            begun.last().copied().filter(|&run| node.start_us <= runs[run].end_us() + 1.0)
        };
        // A run's own event comes after its nodes, so a cut file has nodes with none.
        let run = around(Some(node.thread)).or_else(|| around(None)).unwrap_or(runs.len());
        let sizes = ["activation_size", "parameter_size", "output_size"].map(|key| amount(&node.args[key]));
        let bytes = sizes.into_iter().sum::<Option<f64>>().unwrap_or(f64::NAN);
        let leaf = Span { run, bytes, ..node.leaf(step(&node), &mut draft) };
        draft.tasks.push(Task::new(leaf));
    }
    draft
}

fn step(node: &Slice) -> Step {
    let (name, op) = (node.name.strip_suffix(KERNEL).unwrap_or(&node.name), text(&node.args["op_name"]));
    let kind = match op {
        "MemcpyFromHost" => Kind::Upload,
        "MemcpyToHost" => Kind::Download,
        _ if COPIES.split(' ').any(|copy| copy == op) => Kind::Copy,
        _ => Kind::Compute,
    };
    let shapes = [("src", "input_type_shape"), ("dst", "output_type_shape")];
    let shapes =
        shapes.into_iter().filter_map(|(word, key)| Some(format!(" {word}({})", axes(&node.args[key][0])?)));
    let label = shapes.fold(op.to_string(), |label, shape| label + &shape);
    Step { kind, name: name.into(), op: op.into(), label, nodes: vec![name.into()] }
}

/// Of `{"float": [1, 3, 8, 8]}`, as the perf log has them: innermost first, and padded to five.
fn axes(typed: &Value) -> Option<String> {
    let mut axes: Vec<String> =
        items(typed.as_object()?.values().next()?).iter().rev().map(Value::to_string).collect();
    axes.resize(axes.len().max(5), "1".into());
    Some(axes.join(","))
}
