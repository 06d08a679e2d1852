//! The profile that onnxruntime writes with `enable_profiling`.

use engine::Result;
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::draft::{Draft, Extent, Task};
use super::fields::{amount, items, text};
use super::slices::{Slice, Slices, innermost};
use crate::analysis::shown;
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

/// Whether it is one of the sorts that onnxruntime writes. Older releases put fences around each node.
fn is_known(slice: &Slice) -> bool {
    match slice.category.as_str() {
        "Node" => [KERNEL, "_fence_before", "_fence_after"].iter().any(|end| slice.name.ends_with(end)),
        category => ["Session", "Kernel", "Api"].contains(&category) && !slice.name.ends_with(KERNEL),
    }
}

pub fn wrote(slices: &Slices) -> bool {
    let is_start = |slice: &Slice| slice.category == "Session" && slice.name == "session_initialization";
    slices.all.iter().any(|slice| is_node(slice) || is_run(slice) || is_start(slice))
}

pub fn draft(slices: Slices) -> Result<Draft> {
    let mut draft = Draft::foreign(Source::Onnxruntime);
    warn_of_left_out(&slices.all, &mut draft);
    let (nodes, mut runs): (Vec<Slice>, Vec<Slice>) = slices.all.into_iter().partition(is_node);
    runs.retain(is_run);
    runs.sort_by(|a, b| a.start_us.total_cmp(&b.start_us));
    for (index, run) in runs.iter().enumerate() {
        let extent =
            Extent { worker: run.worker(&mut draft), start_us: run.start_us, duration_us: run.duration_us };
        draft.runs.insert(index, extent);
    }

    let finder = RunFinder::new(&runs);
    let mut stray = None;
    for node in innermost(nodes) {
        let run = finder.around(&node, Some(node.thread)).or_else(|| finder.around(&node, None));
        // A run's own event comes after its nodes, so the last nodes of a cut file have none.
        if run.is_none() && runs.last().is_some_and(|last| node.event < last.event) {
            stray.get_or_insert(node.event);
        }
        let leaf = leaf(&node, &mut draft).map_err(|error| error.at(format_args!("event {}", node.event)))?;
        draft.tasks.push(Task::new(Span { run: run.unwrap_or(runs.len()), ..leaf }));
    }
    if let Some(event) = stray {
        draft.warn(format!("nodes that lie in no `model_run` count as one more run, first event {event}"));
    }
    Ok(draft)
}

fn warn_of_left_out(slices: &[Slice], draft: &mut Draft) {
    if slices.iter().any(|slice| slice.category == "Kernel") {
        draft.warn("the times are those of the nodes on the host, and the GPU's kernels are left out");
    }
    if let Some(odd) = slices.iter().find(|slice| !is_known(slice)) {
        let category = shown(&odd.category, 20);
        let name = shown(&odd.name, 40);
        let first = format!("event {} with `cat` \"{category}\" and `name` \"{name}\"", odd.event);
        draft.warn(format!("events of no known sort are left out, first {first}"));
    }
}

struct RunFinder<'a> {
    /// In the order of their starts.
    runs: &'a [Slice],
    /// The runs of each thread, and under `None` those of all.
    of_thread: FxHashMap<Option<usize>, Vec<usize>>,
}

impl<'a> RunFinder<'a> {
    fn new(runs: &'a [Slice]) -> Self {
        let mut of_thread = FxHashMap::<_, Vec<usize>>::default();
        for (index, run) in runs.iter().enumerate() {
            of_thread.entry(Some(run.thread)).or_default().push(index);
            of_thread.entry(None).or_default().push(index);
        }
        Self { runs, of_thread }
    }

    /// The run of this thread, or of any, within which a node starts.
    fn around(&self, node: &Slice, thread: Option<usize>) -> Option<usize> {
        let own = self.of_thread.get(&thread)?;
        let begun = &own[..own.partition_point(|&run| self.runs[run].start_us <= node.start_us)];
        // Both are rounded down to whole microseconds.
        begun.last().copied().filter(|&run| node.start_us <= self.runs[run].end_us() + 1.0)
    }
}

fn leaf(node: &Slice, draft: &mut Draft) -> Result<Span> {
    let sizes = ["activation_size", "parameter_size", "output_size"].map(|key| amount(&node.args[key], key));
    Ok(Span { bytes: sizes.into_iter().sum::<Result<f64>>()?, ..node.leaf(step(node)?, draft) })
}

fn step(node: &Slice) -> Result<Step> {
    let name = node.name.strip_suffix(KERNEL).unwrap_or(&node.name);
    let op = text(&node.args["op_name"], "op_name")?;
    let kind = match op {
        "MemcpyFromHost" => Kind::Upload,
        "MemcpyToHost" => Kind::Download,
        _ if COPIES.split(' ').any(|copy| copy == op) => Kind::Copy,
        _ => Kind::Compute,
    };
    let mut label = op.to_string();
    for (word, key) in [("src", "input_type_shape"), ("dst", "output_type_shape")] {
        // Each is a list such as `[{"float": [1, 3, 8, 8]}]`.
        if let Some(shape) = node.args[key][0].as_object().and_then(|typed| typed.values().next()) {
            label += &format!(" {word}({})", axes(shape, key)?);
        }
    }
    Ok(Step { kind, name: name.into(), op: op.into(), label, nodes: vec![name.into()] })
}

/// As the perf log has them: innermost first, and padded to five.
fn axes(shape: &Value, key: &str) -> Result<String> {
    let sizes = items(shape, key)?.iter().rev().map(|size| Ok(amount(size, key)?.to_string()));
    let mut axes: Vec<String> = sizes.collect::<Result<_>>()?;
    axes.resize(axes.len().max(5), "1".into());
    Ok(axes.join(","))
}
