//! Which of a model's nodes run on the GPU, and which on the CPU.

use std::collections::{BTreeMap, HashMap};

use crate::plan::StepInfo;
use crate::tensor::DType;

/// Nodes that were folded, or became views, run nowhere and are not counted.
#[derive(Debug, Default)]
pub struct Placement {
    /// Stretches of steps on one back end.
    pub splits: usize,
    pub gpu_nodes: usize,
    /// A node with any step on the CPU counts here, under its operator.
    pub cpu_nodes: BTreeMap<String, usize>,
    /// The precision that was used: `f16` or `bf16` if any step has it, and else `f32`.
    pub dtype: &'static str,
}

impl Placement {
    pub(super) fn of(steps: &[StepInfo]) -> Self {
        let mut nodes = HashMap::new();
        for step in steps {
            step.nodes.iter().for_each(|node| *nodes.entry(node).or_insert(true) &= step.on_gpu);
        }
        let splits = steps.chunk_by(|a, b| a.on_gpu == b.on_gpu).count();
        let dtype = match steps.iter().map(|step| step.precision).find(|dtype| dtype.is_half()) {
            Some(DType::F16) => "f16",
            Some(_) => "bf16",
            None => "f32",
        };
        let mut placement = Self { splits, dtype, ..Self::default() };
        for (node, on_gpu) in nodes {
            *if on_gpu {
                &mut placement.gpu_nodes
            } else {
                placement.cpu_nodes.entry(node.op.clone()).or_default()
            } += 1;
        }
        placement
    }
}
