//! What a step is called. A fused step takes the name of what costs its time, not of its first node.

use engine::plan::{StepInfo, StepKind};

use crate::{Kind, Step};

/// By the first word of a step's label: the operators that do such work, and the name for a step that was
/// recognised in smaller nodes.
const PRIMITIVES: [(&str, &[&str], &str); 6] = [
    ("MUL_MAT", &["MatMul", "Gemm", "Einsum", "Conv", "Attention", "RNN", "GRU", "LSTM"], ""),
    ("CONV", &["Conv"], ""),
    ("FLASH_ATTN", &["Attention"], "Attention"),
    ("NORM", &["Norm"], "LayerNormalization"),
    ("RMS_NORM", &["Norm"], "RMSNormalization"),
    ("SOFT_MAX", &["Softmax", "Attention"], "Softmax"),
];

/// Element-wise operators that cost next to nothing beside any other.
const CHEAP: [&str; 7] = ["Add", "Sub", "Mul", "Div", "Neg", "Cast", "Where"];

/// Operators that only say where elements lie, which costs a fused step nothing.
const LAYOUTS: [&str; 10] = [
    "Reshape",
    "Transpose",
    "Concat",
    "Slice",
    "Split",
    "Expand",
    "Squeeze",
    "Unsqueeze",
    "Flatten",
    "Identity",
];

pub fn describe(info: &StepInfo) -> Step {
    let kind = match info.kind {
        StepKind::Upload => Kind::Upload,
        StepKind::Compute => Kind::Compute,
        StepKind::Copy => Kind::Copy,
        StepKind::Download => Kind::Download,
    };
    if info.nodes.is_empty() {
        return Step::plain(kind, &info.label);
    }
    let ops: Vec<_> = info.nodes.iter().map(|node| node.op.as_str()).collect();
    let (lead, op) =
        if ops.len() > 1 && kind == Kind::Compute { lead(&info.label, &ops) } else { (0, ops[0].into()) };
    let nodes: Vec<_> = info.nodes.iter().map(|node| node.name.clone()).collect();
    Step { kind, name: nodes[lead].clone(), op, label: info.label.clone(), nodes }
}

/// The place of the node that names a fused step, and the step's operator.
fn lead(label: &str, ops: &[&str]) -> (usize, String) {
    if let Some((_, doers, whole)) = PRIMITIVES.iter().find(|primitive| label.starts_with(primitive.0)) {
        return match ops.iter().position(|op| doers.iter().any(|doer| op.contains(doer))) {
            Some(place) => (place, ops[place].into()),
            None => (0, if whole.is_empty() { ops[0] } else { whole }.to_string()),
        };
    }
    if !label.starts_with("MAP") {
        return (0, ops[0].into());
    }
    let computes = |op: &&str| !LAYOUTS.contains(op);
    let dear = ops.iter().position(|op| computes(op) && !CHEAP.contains(op));
    let place = dear.or_else(|| ops.iter().position(computes)).unwrap_or(0);
    let mut distinct = vec![ops[place]];
    for op in ops {
        if computes(op) && !distinct.contains(op) {
            distinct.push(op);
        }
    }
    (place, distinct.join("+"))
}
