//! `vulkonnx inspect`: what a model holds, and what it is compiled to.

use std::collections::BTreeMap;

use clap::Args;
use engine::Result;
use engine::graph::Model;
use engine::session::Session;
use engine::tensor::Nested;

use crate::inputs::Inputs;
use crate::load::Load;
use crate::report;

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    inputs: Inputs,
    /// List the steps that would run, too
    #[arg(long)]
    plan: bool,
    /// List what the Vulkan driver says of each shader, such as its registers
    #[arg(long, conflicts_with = "plan")]
    shaders: bool,
    #[command(flatten)]
    load: Load,
}

impl Inspect {
    /// It describes a model that cannot run, too, and then says why.
    pub fn run(&self) -> Result<()> {
        let model = engine::onnx::load_file(&self.inputs.model)?;
        print_model(&model);
        engine::ops::check_support(&model.graph)?;
        if !self.plan && !self.shaders {
            return Ok(());
        }
        let session = self.inputs.session(&self.load)?;
        let values = self.inputs.values(&session)?;
        if self.shaders { print_shaders(session, values) } else { print_plan(session, values) }
    }
}

fn print_model(model: &Model) {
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
}

fn print_shaders(session: Session, values: Vec<(String, Nested)>) -> Result<()> {
    for shader in session.shader_statistics(values)? {
        let counts: Vec<_> = shader.counts.iter().map(|(name, count)| format!("{name}={count}")).collect();
        println!("shader {}: {}", shader.variant, counts.join(", "));
    }
    Ok(())
}

fn print_plan(mut session: Session, values: Vec<(String, Nested)>) -> Result<()> {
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
    println!("{} steps and {dispatches} dispatches on {}", steps.len(), report::device_of(&session));
    let mebibytes = steps.iter().map(|step| step.bytes).sum::<f64>() / f64::from(1 << 20);
    println!("they move {mebibytes:.2} MiB");
    report::memory(&session);
    Ok(())
}
