//! What the commands print about devices, models and values.

use std::collections::BTreeMap;

use engine::Result;
use engine::cpu::Simd;
use engine::session::{Options, Session};
use engine::tensor::{Nested, show};

use crate::Load;
use crate::inputs::Inputs;

pub fn devices() -> Result<()> {
    println!("cpu       {} threads, {}", Options::default().threads, Simd::chosen()?.name());
    match engine::gpu::devices() {
        Ok(devices) => (1..).zip(devices).for_each(|(row, device)| {
            let (kind, gibibytes) = (device.kind.name(), device.memory as f64 / f64::from(1 << 30));
            println!("vulkan:{row}  {} ({kind}, {gibibytes:.1} GiB, {})", device.name, device.driver);
        }),
        Err(error) => println!("{error}"),
    }
    Ok(())
}

pub fn device_of(session: &Session) -> String {
    session.gpu_name().map_or_else(|| format!("CPU, {} threads", session.threads()), String::from)
}

/// It describes a model that cannot run, too, and then says why.
pub fn model(inputs: &Inputs, load: &Load, with_plan: bool, with_shaders: bool) -> Result<()> {
    let model = engine::onnx::load_file(&inputs.model)?;
    let graph = &model.graph;
    let opset = model.opset_version.map_or("none".into(), |version| version.to_string());
    println!(
        "graph: {}\nproducer: {}\nIR version: {}, opset: {opset}",
        graph.name, model.producer, model.ir_version
    );
    graph.inputs.iter().for_each(|port| println!("input {}: {}", port.name, port.spec));
    graph.outputs.iter().for_each(|port| println!("output {}: {}", port.name, port.spec));
    let weights: usize = graph.weights.iter().map(|weight| weight.1.len()).sum();
    println!("{} nodes, {} weight tensors with {weights} values", graph.nodes.len(), graph.weights.len());
    let mut counts = BTreeMap::<&str, usize>::new();
    graph.all_nodes().iter().for_each(|node| *counts.entry(&node.origin.op).or_default() += 1);
    counts.iter().for_each(|(op, count)| println!("{count:7} {op}"));
    engine::ops::check_support(graph)?;

    if !with_plan && !with_shaders {
        return Ok(());
    }
    let mut session = inputs.session(load)?;
    let values = inputs.values(&session)?;
    if with_shaders {
        for shader in session.shader_statistics(values)? {
            let counts = Vec::from_iter(shader.counts.iter().map(|(name, count)| format!("{name}={count}")));
            println!("shader {}: {}", shader.variant, counts.join(", "));
        }
        return Ok(());
    }
    let steps = session.plan(Some(values))?;
    for (number, step) in (1..).zip(&steps) {
        let place = if step.on_gpu { "vulkan" } else { "cpu" };
        let nodes: Vec<&str> = step.nodes.iter().map(|node| node.op.as_str()).collect();
        println!(
            "{number:4} {place:6} {:8} {}  {}  {}",
            step.kind.name(),
            step.label,
            nodes.join(","),
            step.variant
        );
    }
    let dispatches: usize = steps.iter().map(|step| step.dispatches).sum();
    println!("{} steps and {dispatches} dispatches on {}", steps.len(), device_of(&session));
    memory(&session);
    Ok(())
}

pub fn memory(session: &Session) {
    let Some(used) = session.device_memory() else { return };
    let [weights, arena, live, staging, reserved] =
        [used.weights, used.arena, used.live, used.staging, used.reserved]
            .map(|bytes| bytes as f64 / f64::from(1 << 20));
    println!(
        "device memory: {reserved:.1} MiB, of which weights {weights:.1}, arena {arena:.1} (at most {live:.1} alive), staging {staging:.1}"
    );
}

/// The type, the shape and the first few elements.
pub fn value(value: &Nested) -> String {
    const SHOWN: usize = 6;
    let Nested::Tensor(tensor) = value else {
        return format!("{} of {} tensor(s)", value.kind(), value.leaves().len());
    };
    let number = |x: engine::tensor::Scalar| {
        if tensor.dtype().is_float() { format!("{:.5e}", x.to_f64()) } else { x.to_string() }
    };
    let elements = tensor.strings().iter().map(|text| format!("{text:?}")).chain(tensor.values().map(number));
    let more = if tensor.len() > SHOWN { " ..." } else { "" };
    format!(
        "{} [{}] {}{more}",
        tensor.dtype(),
        show(tensor.shape()),
        elements.take(SHOWN).collect::<Vec<_>>().join(" ")
    )
}
