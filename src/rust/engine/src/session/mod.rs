//! A loaded model, ready to run: it checks inputs, and keeps a trace for each set of shapes it has seen.

mod backends;
mod options;
mod placement;
mod repeat;
mod signature;
mod trace;
mod tuning;

use std::sync::Arc;

use backends::Backends;
pub use options::{Device, Options};
pub use placement::Placement;
use signature::Signature;
use trace::Trace;
pub use tuning::{Trial, Tuning, USUAL_TRIALS};

use crate::cpu::{Cpu, Pool, Simd};
use crate::error::catching;
use crate::gpu::{DeviceMemory, Gpu, GpuOptions, Statistics};
use crate::graph::{Model, Port, ValueId};
use crate::ops::{self, Folded};
use crate::plan::{Activity, StepInfo, Stopwatch};
use crate::tensor::{DType, Nested, Tensor};
use crate::{Error, Result, ensure, error};

/// The most sets of input shapes whose plans are kept. The one used longest ago goes first.
const MAX_TRACES: usize = 32;

pub struct Session {
    model: Model,
    options: Options,
    /// The Vulkan device's name, if there is one.
    gpu_name: Option<String>,
    backends: Backends,
    folded: Folded,
    is_random: bool,
    /// The one used last is last.
    traces: Vec<(Signature, Trace)>,
    latest_run: Option<Signature>,
}

/// What to compute, beyond the inputs.
#[derive(Clone, Default)]
pub struct Request {
    /// Any tensors of the graph. Without it, the graph's outputs.
    pub outputs: Option<Vec<String>>,
    /// Those of the outputs that stay where they are computed. Reading them takes `Tensor::on_host`.
    pub keep: Vec<String>,
    /// For a model with random operators.
    pub seed: i64,
}

pub struct Answer {
    pub outputs: Vec<(String, Nested)>,
}

impl Session {
    pub fn new(model: Model, options: Options) -> Result<Self> {
        ops::check_support(&model.graph)?;
        let gpu_options = options.gpu.clone().map_or_else(GpuOptions::from_environment, Ok)?;
        let gpu = options
            .device
            .open()?
            .map(|device| Gpu::new(device, options.threads, gpu_options, options.allows_halves));
        let cpu = Cpu::new(options.threads, options.simd.map_or_else(Simd::chosen, Ok)?);
        let pool = Pool::shared(options.threads);
        let session = Self {
            gpu_name: gpu.as_ref().map(Gpu::name),
            backends: Backends::new(cpu, gpu, &options),
            folded: Folded::new(Arc::new(move |count, task| pool.run(count, task))),
            is_random: ops::is_random(&model.graph),
            traces: Vec::new(),
            latest_run: None,
            model,
            options,
        };
        for (name, shape) in &session.options.input_shapes {
            let in_option = |error: Error| Error {
                message: format!("`{name}` in `input_shapes` {}", error.message),
                hint: None,
                ..error
            };
            session.input(name)?.spec.check_shape(shape).map_err(in_option)?;
        }
        Ok(session)
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn threads(&self) -> usize {
        self.options.threads
    }

    pub fn gpu_name(&self) -> Option<&str> {
        self.gpu_name.as_deref()
    }

    /// Whether a run uses its request's seed.
    pub fn is_random(&self) -> bool {
        self.is_random
    }

    pub fn input(&self, name: &str) -> Result<&Port> {
        let graph = &self.model.graph;
        let port = graph.inputs.iter().chain(&graph.optional_inputs).find(|port| port.name == name);
        port.ok_or_else(|| error!(Input, "the model has no input `{name}`").hint(self.list_inputs()))
    }

    /// The shape that the options give for an input.
    pub fn preferred_shape(&self, name: &str) -> Option<&[usize]> {
        self.options.input_shapes.iter().find(|entry| entry.0 == name).map(|entry| &entry.1[..])
    }

    pub fn run(&mut self, inputs: Vec<(String, Nested)>, request: &Request) -> Result<Answer> {
        self.run_timed(inputs, request, &mut Stopwatch::default())
    }

    /// The caller starts and stops `watch`, so that it covers the conversion of values, and outlives an error.
    pub fn run_timed(
        &mut self,
        inputs: Vec<(String, Nested)>,
        request: &Request,
        watch: &mut Stopwatch,
    ) -> Result<Answer> {
        watch.begin(Activity::Prepare);
        let outputs = self.advance(inputs, request, true, watch)?;
        let names = match &request.outputs {
            Some(names) => names.clone(),
            None => self.model.graph.outputs.iter().map(|port| port.name.clone()).collect(),
        };
        Ok(Answer { outputs: names.into_iter().zip(outputs).collect() })
    }

    /// The steps for `inputs`, or else those of the latest run, or else those for placeholder inputs.
    /// Only steps that shapes depend on are run to find them.
    pub fn plan(&mut self, inputs: Option<Vec<(String, Nested)>>) -> Result<Vec<StepInfo>> {
        let latest = self.traces.iter().find(|entry| Some(&entry.0) == self.latest_run.as_ref());
        let placeholder = |port: &Port| {
            Ok((port.name.clone(), catching(|| port.spec.placeholder(self.preferred_shape(&port.name)))?))
        };
        let inputs = match (inputs, latest) {
            (Some(inputs), _) => inputs,
            (None, Some((_, trace))) => return Ok(trace.describe()),
            (None, None) => self.model.graph.inputs.iter().map(placeholder).collect::<Result<_>>()?,
        };
        self.advance(inputs, &Request::default(), false, &mut Stopwatch::default())?;
        Ok(self.traces[self.traces.len() - 1].1.describe())
    }

    pub fn placement(&mut self) -> Result<Placement> {
        Ok(Placement::of(&self.plan(None)?))
    }

    pub fn device_memory(&self) -> Option<DeviceMemory> {
        self.backends.gpu.as_ref().map(Gpu::memory)
    }

    /// What the driver says of each dispatch for these inputs. Nothing is allocated or run on the device.
    pub fn shader_statistics(mut self, inputs: Vec<(String, Nested)>) -> Result<Vec<Statistics>> {
        (self.traces, self.backends.statistics) = (Vec::new(), Some(Vec::new()));
        self.plan(Some(inputs))?;
        Ok(self.backends.statistics.unwrap_or_default())
    }

    /// Makes the trace for these inputs the last one and, if `to_the_end`, runs all of it.
    fn advance(
        &mut self,
        inputs: Vec<(String, Nested)>,
        request: &Request,
        to_the_end: bool,
        watch: &mut Stopwatch,
    ) -> Result<Vec<Nested>> {
        let inputs = self.check_inputs(inputs)?;
        if let Some(gpu) = &mut self.backends.gpu
            && gpu.recover()?
        {
            self.traces.clear();
        }
        let wanted = self.wanted(request)?;
        let kept = request.keep.iter().map(|name| {
            let found = self.model.graph.find(name).filter(|id| wanted.contains(id));
            found.ok_or_else(|| {
                error!(Input, "`keep` names `{name}`, which is not among the outputs")
                    .hint(format!("The graph's are {}.", list(&self.model.graph.outputs)))
            })
        });
        let kept = kept.collect::<Result<_>>()?;
        let signature = Signature::new(&inputs, wanted, kept)?;
        let known = self.traces.iter().rposition(|entry| entry.0 == signature);
        let mut trace = known.map_or_else(Trace::default, |index| self.traces.remove(index).1);

        let seed =
            self.is_random.then(|| Tensor::from_values(DType::I64, &[], [request.seed])).transpose()?;
        let call = trace::Call {
            graph: &self.model.graph,
            folded: &self.folded,
            inputs,
            seed,
            wanted: &signature.outputs,
            kept: &signature.kept,
            to_the_end,
        };
        let answer = catching(|| trace.run(call, &mut self.backends, watch))
            .map_err(|error| signature.explain(&self.model.graph, error));
        if to_the_end && answer.is_ok() {
            self.latest_run = Some(signature.clone());
        }
        self.traces.drain(..(self.traces.len() + 1).saturating_sub(MAX_TRACES));
        self.traces.push((signature, trace));
        answer
    }

    /// The inputs in the graph's order. An optional that is left out is empty.
    fn check_inputs(&self, inputs: Vec<(String, Nested)>) -> Result<Vec<(ValueId, Nested)>> {
        let mut checked: Vec<(ValueId, Nested)> = Vec::with_capacity(inputs.len());
        for (name, value) in inputs {
            let port = self.input(&name)?;
            ensure!(
                checked.iter().all(|entry| entry.0 != port.value),
                Input,
                "input `{name}` is given twice"
            );
            port.spec.check(&value).map_err(|error| about_input(&name, error))?;
            checked.push((port.value, value));
        }
        for port in &self.model.graph.inputs {
            if checked.iter().all(|entry| entry.0 != port.value) {
                let is_optional = matches!(port.spec, crate::graph::Spec::Optional(_));
                if !is_optional {
                    return Err(error!(Input, "input `{}` is missing", port.name).hint(self.list_inputs()));
                }
                checked.push((port.value, Nested::Absent));
            }
        }
        checked.sort_by_key(|entry| entry.0.0);
        Ok(checked)
    }

    fn wanted(&self, request: &Request) -> Result<Vec<ValueId>> {
        let graph = &self.model.graph;
        let Some(names) = &request.outputs else {
            return Ok(graph.outputs.iter().map(|port| port.value).collect());
        };
        let unknown = |name| {
            error!(Input, "the graph has no tensor `{name}`")
                .hint(format!("Its outputs are {}.", list(&graph.outputs)))
        };
        names.iter().map(|name| graph.find(name).ok_or_else(|| unknown(name))).collect()
    }

    fn list_inputs(&self) -> String {
        format!("The model takes {}.", list(&self.model.graph.inputs))
    }
}

/// Completes an error whose message reads on from an input's name.
pub fn about_input(name: &str, error: Error) -> Error {
    Error { message: format!("input `{name}` {}", error.message), ..error }
}

fn list(ports: &[Port]) -> String {
    let names: Vec<String> = ports.iter().map(|port| format!("`{}`", port.name)).collect();
    if names.is_empty() { "nothing".into() } else { names.join(", ") }
}
