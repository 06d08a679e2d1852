//! Collects steps, folds those that read only constants, and ends a segment when the host needs a value.

use std::sync::{Arc, Weak};

use super::repeat::OpenBody;
use super::{Opening, Value};
use crate::graph::Origin;
use crate::program::{Buffer, Program, Repeat, Slots, Source, Step, View, reference};
use crate::tensor::{DType, Layout, Tensor, check_rank, checked_len};
use crate::{Result, ensure};

/// Constants that take fewer elements and multiply-adds are folded by the reference, which needs no plan.
const LEAST_FAST_FOLD: f64 = 512.0;

/// Nodes and steps in one plan, which takes about a kilobyte for each. Nested loops would multiply without bound.
const MAX_LOWERED: usize = 5_000_000;

pub type HostFunction = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync;

/// Work that no primitive does. The shapes of its results may depend on the data.
pub struct HostCall {
    pub node: Option<Arc<Origin>>,
    pub inputs: Vec<View>,
    pub function: Box<HostFunction>,
    /// The id of the buffer for its first result. The others follow.
    pub first_id: usize,
    /// Whether it is an operator's work, which plans show, and not arithmetic on lengths.
    pub is_work: bool,
}

/// Whoever lowers a graph and can run what has been lowered so far.
pub trait Runner {
    /// Takes the next segment. After it, only buffers that are not `dead` are read.
    fn segment(&mut self, program: Program, dead: Vec<Buffer>) -> Result<()>;
    /// The data of a view, which all that is lowered from here on depends on.
    fn read(&mut self, view: &View) -> Result<Tensor>;
    /// Runs a program that reads only constants, as fast as it can, and leaves its exports in `slots`.
    fn fold(&mut self, program: Program, slots: &mut Slots) -> Result<()>;

    /// Runs a loop, and returns how many turns it took.
    fn repeat(&mut self, repeat: Repeat) -> Result<usize>;

    /// Whether a step that does the work of several may be used. If not, they are spelled out.
    fn has_kernel(&self, step: &Step) -> bool;
    /// Whether a product may be of bytes and their zero points.
    fn multiplies_bytes(&self) -> bool;
    /// Has a cache's memory ready before the next segment.
    fn open(&mut self, cache: Opening) -> Result<()>;
    /// Takes this run's data for a buffer that no stage fills.
    fn supply(&mut self, buffer: Buffer, tensor: Tensor);
    /// The buffer and the shape of each result.
    fn host(&mut self, call: HostCall) -> Result<Vec<(Buffer, Vec<usize>)>>;
}

pub struct Builder<'a> {
    pub(super) runner: &'a mut dyn Runner,
    /// Since the last segment ended, in the order of their targets' ids.
    pub(super) steps: Vec<Step>,
    /// Those that no segment has declared dead.
    buffers: Vec<(Buffer, Weak<()>)>,
    pub(super) next_id: usize,
    pub(super) body: Option<OpenBody>,
    lowered: usize,
    /// The node that new steps belong to.
    pub node: Option<Arc<Origin>>,
}

impl<'a> Builder<'a> {
    /// The graph's inputs are the buffers with ids below `inputs`.
    pub fn new(runner: &'a mut dyn Runner, inputs: usize) -> Self {
        Self {
            runner,
            steps: Vec::new(),
            buffers: Vec::new(),
            next_id: inputs,
            body: None,
            lowered: 0,
            node: None,
        }
    }

    /// A dense value over a buffer that the runner holds.
    pub fn import(&mut self, buffer: Buffer, shape: &[usize]) -> Result<Value> {
        check_rank(shape.len())?;
        if buffer.len == 0 {
            return Tensor::zeros(buffer.dtype, shape).map(Value::from);
        }
        Ok(self.track(View {
            source: Source::Buffer(buffer),
            layout: Layout::dense(shape),
            dtype: buffer.dtype,
        }))
    }

    /// Takes note of more nodes or steps.
    pub fn count(&mut self, more: usize) -> Result<()> {
        self.lowered += more;
        ensure!(
            self.lowered <= MAX_LOWERED,
            Limit,
            "the model unrolls to more than {MAX_LOWERED} nodes and steps"
        );
        Ok(())
    }

    /// Buffers made from now on have this id or a greater one.
    pub fn next_id(&self) -> usize {
        self.next_id
    }

    /// The data of `value`. Unless it is a constant, the graph is lowered again whenever it changes, so
    /// this is for shapes, axes and conditions.
    pub fn read(&mut self, value: &Value) -> Result<Tensor> {
        if value.is_constant() || value.is_empty() {
            return Self::known(value);
        }
        self.finish_writing([value])?;
        self.runner.read(&value.view)
    }

    /// Calls `function` on the host at each run. The graph is lowered again only when a result's shape changes.
    pub fn host(
        &mut self,
        inputs: &[&Value],
        function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Result<Vec<Value>> {
        self.call_host(inputs, Box::new(function), true)
    }

    /// As `host`, for arithmetic on lengths. Like that on shapes, it is no step of a plan.
    pub fn count_on_host(
        &mut self,
        inputs: &[Value],
        function: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
    ) -> Result<Vec<Value>> {
        self.call_host(&Vec::from_iter(inputs), Box::new(function), false)
    }

    fn call_host(
        &mut self,
        inputs: &[&Value],
        function: Box<HostFunction>,
        is_work: bool,
    ) -> Result<Vec<Value>> {
        let inputs: Vec<Value> = inputs.iter().map(|value| self.round(value)).collect::<Result<_>>()?;
        if inputs.iter().all(Value::is_constant) {
            let tensors: Vec<Tensor> = inputs.iter().map(Self::known).collect::<Result<_>>()?;
            return Ok(function(&tensors)?.into_iter().map(Value::from).collect());
        }
        self.finish_writing(&inputs)?;
        let inputs = inputs.iter().map(|value| value.view.clone()).collect();
        let call = HostCall { node: self.node.clone(), inputs, function, first_id: self.next_id, is_work };
        let results = self.runner.host(call)?;
        self.next_id += results.len();
        results.into_iter().map(|(buffer, shape)| self.import(buffer, &shape)).collect()
    }

    /// Hands the pending steps to the runner. It exports each buffer that a value still refers to.
    /// Those that are `kept` stay where they are computed.
    pub fn end_segment(&mut self, kept: Vec<Buffer>) -> Result<()> {
        let (live, dead): (Vec<_>, Vec<_>) =
            self.buffers.drain(..).partition(|(_, alive)| alive.strong_count() > 0);
        self.buffers = live;
        let written: rustc_hash::FxHashSet<Buffer> = self.steps.iter().map(Step::target).collect();
        let exports =
            self.buffers.iter().map(|entry| entry.0).filter(|buffer| written.contains(buffer)).collect();
        let dead = dead.into_iter().map(|entry| entry.0).filter(|buffer| !written.contains(buffer)).collect();
        self.runner.segment(Program { steps: std::mem::take(&mut self.steps), exports, kept }, dead)
    }

    fn finish_writing<'v>(&mut self, values: impl IntoIterator<Item = &'v Value> + Clone) -> Result<()> {
        if self.is_speculating() || values.clone().into_iter().any(|value| self.varies(&value.view)) {
            return self.give_up();
        }
        let is_pending =
            |buffer: Buffer| self.steps.binary_search_by_key(&buffer.id, |s| s.target().id).is_ok();
        let any_pending = values.into_iter().filter_map(|value| value.view.buffer()).any(is_pending);
        if any_pending { self.end_segment(Vec::new()) } else { Ok(()) }
    }

    fn known(value: &Value) -> Result<Tensor> {
        if value.is_empty() {
            Tensor::zeros(value.dtype(), value.shape())
        } else {
            value.view.read(&Slots::default())
        }
    }

    fn track(&mut self, view: View) -> Value {
        let alive = Arc::new(());
        if let Some(buffer) = view.buffer() {
            self.buffers.push((buffer, Arc::downgrade(&alive)));
        }
        Value { view, alive: Some(alive), unrounded: false }
    }

    /// What keeps a buffer alive, as a value of it does.
    pub(super) fn hold(&self, buffer: Buffer) -> Option<Arc<()>> {
        self.buffers.iter().rfind(|entry| entry.0 == buffer)?.1.upgrade()
    }

    /// The next buffer, for `emit` to fill. `layout` has no gaps.
    pub(super) fn allocate(&self, dtype: DType, layout: Layout) -> Result<View> {
        let buffer = Buffer::new(self.next_id, checked_len(&layout.shape)?, dtype);
        Ok(View { source: Source::Buffer(buffer), layout, dtype })
    }

    /// Adds the steps that together fill `whole`, or runs them now if they read only constants.
    pub(super) fn emit(&mut self, whole: View, mut steps: Vec<Step>, unrounded: bool) -> Result<Value> {
        if whole.layout.is_empty() {
            return Tensor::zeros(whole.dtype, whole.shape()).map(Value::from);
        }
        self.count(steps.len())?;
        steps.retain(|step| !step.output.layout.is_empty());
        ensure!(steps.iter().all(Step::is_in_bounds), Model, "it reaches outside a tensor");
        let unrounded = unrounded && whole.dtype.is_narrow();
        if steps.iter().flat_map(Step::reads).all(|view| view.constant().is_some()) {
            let mut slots = Slots::default();
            let work: f64 = steps
                .iter()
                .map(|step| {
                    step.multiply_adds() + step.views().map(|view| view.layout.len() as f64).sum::<f64>()
                })
                .sum();
            let program = Program { steps, exports: whole.buffer().into_iter().collect(), kept: Vec::new() };
            if work < LEAST_FAST_FOLD {
                reference::run_program(&program, &mut slots)?
            } else {
                self.runner.fold(program, &mut slots)?
            }
            let source = Source::Constant(whole.source_in(&slots).clone());
            return Ok(Value { view: View { source, ..whole }, alive: None, unrounded });
        }
        if steps.iter().flat_map(Step::reads).any(|view| self.varies(view)) {
            return Ok(self.add_to_body(whole, steps, unrounded));
        }
        self.next_id += 1;
        steps.iter_mut().for_each(|step| step.nodes = self.node.iter().cloned().collect());
        self.steps.append(&mut steps);
        Ok(Value { unrounded, ..self.track(whole) })
    }
}
