//! Descriptions of models, plans and devices as R lists, a column an entry.

use std::collections::BTreeSet;

use engine::gpu::DeviceInfo;
use engine::graph::{Dim, Meaning, Port, Spec};
use engine::plan::StepInfo;
use engine::session::{Placement, Session, Tuning};
use engine::tensor::DType;
use extendr_api::prelude::*;

use crate::to_r::{named, text, texts};

pub fn column<T, U>(rows: &[T], cell: impl Fn(&T) -> U) -> Vec<U> {
    rows.iter().map(cell).collect()
}

/// What never changes about a loaded model.
pub fn model(session: &Session) -> Robj {
    let model = session.model();
    let graph = &session.model().graph;
    let ops: BTreeSet<&str> = graph.all_nodes().iter().map(|node| node.origin.op.as_str()).collect();
    let summary = list!(
        ir_version = model.ir_version as i32,
        opset_version = model.opset_version.map(|version| version as i32),
        producer = text(&model.producer),
        graph_name = text(&graph.name),
        n_nodes = graph.nodes.len() as i32,
        n_initializers = graph.weights.len() as i32,
        ops = texts(ops.into_iter())
    );
    let weights: usize =
        graph.weights.iter().map(|(_, weight)| (weight.len() * weight.dtype().bits()).div_ceil(8)).sum();
    let meanings = graph.meanings();
    let classes = ("classes", classes(&meanings));
    let description = list!(
        summary = summary,
        inputs = ports(&graph.inputs),
        outputs = List::from_pairs(ports(&graph.outputs).iter().chain([classes]).collect::<Vec<_>>()),
        scores = column(&meanings, score_kind),
        mixes_rows = graph.quantizes_dynamically(),
        weight_bytes = weights as f64,
        is_random = session.is_random()
    );
    description.into()
}

/// A shape is `NULL` where the rank is open, or the value is not a tensor.
fn ports(ports: &[Port]) -> List {
    let size = |dim: &Dim| dim.fixed().and_then(|size| i32::try_from(size).ok());
    let shapes =
        column(ports, |port| port.spec.dims().map_or(().into(), |dims| Robj::from(column(dims, size))));
    let types = column(ports, |port| port.spec.to_string());
    let names = || texts(ports.iter().map(|port| port.name.as_str()));
    list!(
        shapes = named(List::from_values(shapes), names()),
        types = named(texts(types.iter().map(String::as_str)), names()),
        kinds = column(ports, |port| kind(&port.spec))
    )
}

/// What sort of column suits a port.
fn kind(spec: &Spec) -> &'static str {
    match spec {
        Spec::Tensor { dtype: DType::Str, .. } => "text",
        Spec::Tensor { dtype: DType::Bool, .. } => "logical",
        Spec::Tensor { dtype, .. } if dtype.is_float() => "float",
        Spec::Tensor { .. } => "integer",
        Spec::Optional(inner) => kind(inner),
        Spec::Unknown => "unknown",
        Spec::Sequence(_) | Spec::Map { .. } => "nested",
    }
}

fn classes(meanings: &[Meaning]) -> Robj {
    let classes = column(meanings, |meaning| match meaning {
        Meaning::Classes(labels) => texts(labels.iter().map(String::as_str)).into(),
        _ => Robj::from(()),
    });
    List::from_values(classes).into()
}

fn score_kind(meaning: &Meaning) -> &'static str {
    match meaning {
        Meaning::Probabilities => "probabilities",
        Meaning::Logits => "logits",
        Meaning::OneSigned => "neither",
        Meaning::Classes(_) | Meaning::Unknown => "unknown",
    }
}

pub fn plan(steps: &[StepInfo]) -> Robj {
    let nodes = column(steps, |step| texts(step.nodes.iter().map(|node| node.name.as_str())));
    let columns = list!(
        step = (1..=steps.len() as i32).collect::<Vec<_>>(),
        kind = column(steps, |step| step.kind.name()),
        device = column(steps, |step| if step.on_gpu { "vulkan" } else { "cpu" }),
        nodes = List::from_values(nodes),
        shape = List::from_values(column(steps, |step| column(&step.shape, |&size| size as i32))),
        flops = column(steps, |step| step.flops),
        bytes = column(steps, |step| step.bytes),
        dispatches = column(steps, |step| step.dispatches as i32),
        barrier = column(steps, |step| step.barrier),
        label = texts(steps.iter().map(|step| step.label.as_str())),
        variant = texts(steps.iter().map(|step| step.variant.as_str()))
    );
    columns.into()
}

pub fn tunings(found: &[Tuning]) -> Robj {
    let columns = list!(
        label = texts(found.iter().map(|tuning| tuning.label.as_str())),
        steps = column(found, |tuning| tuning.steps as i32),
        rule = texts(found.iter().map(|tuning| tuning.trials[0].variant.as_str())),
        rule_us = column(found, |tuning| tuning.trials[0].micros),
        winner = texts(found.iter().map(|tuning| tuning.winner().variant.as_str())),
        winner_us = column(found, |tuning| tuning.winner().micros)
    );
    columns.into()
}

pub fn placement(placement: &Placement) -> Robj {
    let counts: Vec<i32> = placement.cpu_nodes.values().map(|&count| count as i32).collect();
    let cpu_nodes = named(counts, texts(placement.cpu_nodes.keys().map(String::as_str)));
    let columns = list!(
        splits = placement.splits as i32,
        gpu_nodes = placement.gpu_nodes as i32,
        cpu_nodes = cpu_nodes,
        dtype = placement.dtype
    );
    columns.into()
}

pub fn devices(devices: &[DeviceInfo]) -> Robj {
    let columns = list!(
        index = (1..=devices.len() as i32).collect::<Vec<_>>(),
        name = column(devices, |device| device.name.clone()),
        kind = column(devices, |device| device.kind.name()),
        driver = column(devices, |device| device.driver.clone()),
        memory = column(devices, |device| device.memory as f64),
        free_memory = column(devices, |device| device.free_memory as f64),
        api_version = column(devices, |device| device.api_version.clone())
    );
    columns.into()
}
