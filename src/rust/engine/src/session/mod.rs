//! A loaded model, ready to run: it checks inputs, and keeps a specialization for each set of shapes it has seen.

mod backends;
mod caches;
mod choice;
pub(crate) mod one_node;
mod options;
mod overlap;
mod placement;
mod plans;
mod repeat;
mod signature;
mod specialization;
mod tuning;

use std::sync::Arc;

use backends::Backends;
use caches::{RunCaches, Way};
pub use choice::Choice;
pub use options::{Device, Options};
pub use overlap::Started;
pub use placement::Placement;
use plans::Plans;
use rustc_hash::FxHashSet;
use signature::Signature;
use specialization::{Call, Specialization};
pub use tuning::{Trial, Tuning, USUAL_TRIALS};

use crate::cpu::{Cpu, Simd};
use crate::error::catching;
use crate::gpu::{DeviceMemory, Gpu, GpuOptions, Statistics};
use crate::graph::{Model, Port, ValueId};
use crate::ops::{self, Caches, Folded};
use crate::plan::{Activity, StepInfo, Stopwatch};
use crate::tensor::{DType, Nested, Tensor};
use crate::threads::Pool;
use crate::{Error, ErrorKind, Result, ensure, error};

pub struct Session {
    model: Model,
    options: Options,
    /// The Vulkan device's name, if there is one.
    gpu_name: Option<String>,
    gpu_failure: Option<Error>,
    backends: Backends,
    folded: Folded,
    is_random: bool,
    has_equal_outputs: bool,
    caches: Vec<Caches>,
    plans: Plans,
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
    /// An output, and a row for each index of its first axis. If it is `[batch, tokens, columns]` with several tokens,
    /// it comes as `[batch, 1, columns]`, and as little as may be is computed for the other rows.
    pub rows: Option<(String, Vec<usize>)>,
}

pub struct Answer {
    pub outputs: Vec<(String, Nested)>,
}

impl Session {
    pub fn new(mut model: Model, options: Options) -> Result<Self> {
        ops::check_support(&model.graph)?;
        let (gpu, gpu_failure) = open_gpu(&options)?;
        let mut cpu = Cpu::new(options.threads, options.simd.map_or_else(Simd::chosen, Ok)?);
        if options.allows_bf16 {
            cpu.allow_bf16();
        }
        let pool = Pool::shared(options.threads);
        let gpu_name = gpu.as_ref().map(Gpu::name);
        let backends = Backends::new(cpu, gpu, &options);
        let caches = Caches::of(&model.graph);
        // The analysis of growing caches knows nodes only as files have them.
        if caches.iter().all(|found| found.links.is_empty()) {
            ops::read_codes(&mut model.graph, || backends.multiplies_bytes());
        }
        let distinct_outputs: FxHashSet<_> = model.graph.outputs.iter().map(|port| port.value).collect();
        let session = Self {
            gpu_name,
            gpu_failure,
            backends,
            folded: Folded::new(Arc::new(move |count, task| pool.run(count, task))),
            is_random: ops::is_random(&model.graph),
            has_equal_outputs: distinct_outputs.len() < model.graph.outputs.len(),
            caches,
            plans: Plans::default(),
            latest_run: None,
            model,
            options,
        };
        session.check_input_shapes()?;
        Ok(session)
    }

    fn check_input_shapes(&self) -> Result<()> {
        for (name, shape) in &self.options.input_shapes {
            let in_option = |error: Error| Error {
                message: format!("`{name}` in `input_shapes` {}", error.message),
                hint: None,
                ..error
            };
            self.input(name)?.spec.check_shape(shape).map_err(in_option)?;
        }
        Ok(())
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

    /// Why the model is on the CPU though the machine has a GPU, which its user should be told.
    pub fn gpu_failure(&self) -> Option<&Error> {
        self.gpu_failure.as_ref()
    }

    pub fn has_run(&self) -> bool {
        self.latest_run.is_some()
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
        let outputs: Vec<_> = names.into_iter().zip(outputs).collect();
        // One may be the same value as another that is kept.
        if !request.keep.is_empty() && self.has_equal_outputs {
            for (_, value) in outputs.iter().filter(|(name, _)| !request.keep.contains(name)) {
                value.leaves().into_iter().try_for_each(|tensor| tensor.on_host().map(drop))?;
            }
        }
        Ok(Answer { outputs })
    }

    /// The steps for `inputs`, or else those of the latest run, or else those for placeholder inputs.
    /// Only steps that shapes depend on are run to find them.
    pub fn plan(&mut self, inputs: Option<Vec<(String, Nested)>>) -> Result<Vec<StepInfo>> {
        let latest = self
            .latest_run
            .as_ref()
            .and_then(|signature| self.plans.find(signature)?.specialization.as_ref());
        let placeholder = |port: &Port| {
            Ok((port.name.clone(), catching(|| port.spec.placeholder(self.preferred_shape(&port.name)))?))
        };
        let inputs = match (inputs, latest) {
            (Some(inputs), _) => inputs,
            (None, Some(specialization)) => return Ok(specialization.describe()),
            (None, None) => self.model.graph.inputs.iter().map(placeholder).collect::<Result<_>>()?,
        };
        self.advance(inputs, &Request::default(), false, &mut Stopwatch::default())?;
        Ok(self.plans.latest().map(Specialization::describe).unwrap_or_default())
    }

    pub fn placement(&mut self) -> Result<Placement> {
        Ok(Placement::of(&self.plan(None)?))
    }

    pub fn device_memory(&self) -> Option<DeviceMemory> {
        self.backends.gpu.as_ref().map(Gpu::memory)
    }

    /// What the driver says of each dispatch for these inputs. Nothing is allocated or run on the device.
    pub fn shader_statistics(mut self, inputs: Vec<(String, Nested)>) -> Result<Vec<Statistics>> {
        self.plans.clear();
        self.backends.statistics = Some(Vec::new());
        self.plan(Some(inputs))?;
        Ok(self.backends.statistics.unwrap_or_default())
    }

    /// Makes the specialization for these inputs the last one and, if `to_the_end`, runs all of it.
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
            self.plans.clear();
        }
        // The earlier plans hold the weights on the device until the new ones have taken them over.
        let mut _earlier = self.outdated_plans();
        loop {
            let answer = self.attempt(&inputs, request, to_the_end, watch);
            if answer.is_ok() {
                return answer;
            }
            match self.outdated_plans() {
                Some(plans) => _earlier = Some(plans),
                None => return answer,
            }
        }
    }

    /// Takes all plans, if the GPU has learnt that they do not suit.
    fn outdated_plans(&mut self) -> Option<Plans> {
        self.backends.gpu.as_mut().is_some_and(Gpu::adapt).then(|| std::mem::take(&mut self.plans))
    }

    fn attempt(
        &mut self,
        inputs: &[(ValueId, Nested)],
        request: &Request,
        to_the_end: bool,
        watch: &mut Stopwatch,
    ) -> Result<Vec<Nested>> {
        let wanted = self.wanted(request)?;
        let kept: Vec<ValueId> =
            request.keep.iter().map(|name| self.among(&wanted, name, "keep")).collect::<Result<_>>()?;
        let seed =
            self.is_random.then(|| Tensor::from_values(DType::I64, &[], [request.seed])).transpose()?;
        let picked = self.picked(request, &wanted)?;

        for way in [Way::Bucket, Way::Exact, Way::Plain] {
            let caches = self
                .backends
                .holder()
                .and_then(|_| RunCaches::new(way, &self.caches, inputs, &wanted, &kept));
            if caches.is_none() && way != Way::Plain {
                continue;
            }
            let taken: Vec<_> = caches.iter().flat_map(RunCaches::lowered).map(|input| input.0).collect();
            let call = Call {
                graph: &self.model.graph,
                folded: &self.folded,
                inputs: inputs.iter().filter(|input| !taken.contains(&input.0)).collect(),
                caches: caches.as_ref(),
                seed: seed.as_ref(),
                picked: picked.as_ref(),
                wanted: &wanted,
                kept: &kept,
                to_the_end,
            };
            let signature = Signature::new(&call, way)?;
            let Some(mut specialization) = self.plans.take(&signature) else { continue };
            let answer = catching(|| specialization.run(&call, &mut self.backends, watch));
            if to_the_end && answer.is_ok() && self.latest_run.as_ref() != Some(&signature) {
                self.latest_run = Some(signature.clone());
            }
            // A plainer way either works, or says what is wrong in terms of the true inputs.
            match answer.as_ref().map_err(|error| error.kind) {
                Err(ErrorKind::Unsupported) if way != Way::Plain => self.plans.put(signature, None),
                Err(ErrorKind::Model) if way != Way::Plain => self.plans.put(signature, Some(specialization)),
                _ => {
                    // This may change the error's kind, so it comes after the choice.
                    let answer = answer.map_err(|error| signature.explain(call.graph, error));
                    self.plans.put(signature, Some(specialization));
                    return answer;
                }
            }
        }
        unreachable!("the plain way always answers")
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
        names.iter().map(|name| self.value_named(name).ok_or_else(|| unknown(name))).collect()
    }

    /// Outputs that are computed alike are one value.
    fn value_named(&self, name: &str) -> Option<ValueId> {
        let graph = &self.model.graph;
        graph
            .outputs
            .iter()
            .find(|port| port.name == name)
            .map(|port| port.value)
            .or_else(|| graph.find(name))
    }

    /// The output that an argument of a request names.
    fn among(&self, wanted: &[ValueId], name: &str, argument: &str) -> Result<ValueId> {
        self.value_named(name).filter(|id| wanted.contains(id)).ok_or_else(|| {
            error!(Input, "`{argument}` names `{name}`, which is not among the outputs")
                .hint(format!("The graph's are {}.", list(&self.model.graph.outputs)))
        })
    }

    fn picked(&self, request: &Request, wanted: &[ValueId]) -> Result<Option<(ValueId, Tensor)>> {
        let Some((name, rows)) = &request.rows else { return Ok(None) };
        let rows = Tensor::from_values(DType::I32, &[rows.len()], rows.iter().copied())?;
        Ok(Some((self.among(wanted, name, "rows")?, rows)))
    }

    fn list_inputs(&self) -> String {
        format!("The model takes {}.", list(&self.model.graph.inputs))
    }
}

/// The GPU that the options lead to, or else the error that kept a GPU of this machine from being chosen.
fn open_gpu(options: &Options) -> Result<(Option<Gpu>, Option<Error>)> {
    let gpu_options = options.gpu.clone().map_or_else(GpuOptions::from_environment, Ok)?;
    Ok(match options.device.open(options.threads)? {
        Some(Choice::Gpu(device)) => {
            (Some(Gpu::new(device, options.threads, gpu_options, options.allows_f16)), None)
        }
        Some(Choice::Failed(error)) => (None, Some(error)),
        Some(Choice::Cpu(_)) | None => (None, None),
    })
}

/// Completes an error whose message reads on from an input's name.
pub fn about_input(name: &str, error: Error) -> Error {
    Error { message: format!("input `{name}` {}", error.message), ..error }
}

fn list(ports: &[Port]) -> String {
    let names: Vec<String> = ports.iter().map(|port| format!("`{}`", port.name)).collect();
    if names.is_empty() { "nothing".into() } else { names.join(", ") }
}
