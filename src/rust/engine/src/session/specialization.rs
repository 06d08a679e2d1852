//! The stages that a graph became for one set of input shapes, and their replay.
//!
//! Lowering and running take turns: when an operator needs a value (a shape that was computed, a loop's
//! condition), the steps so far run as a segment, and the value is kept as a guard. A later run replays the
//! stages while the guards hold. At the first that does not, the graph is lowered again. Lowering is
//! deterministic, so it asks for the same stages up to that point, and those are neither compiled nor run twice.

use super::backends::{Backends, Part};
use super::caches::RunCaches;
use super::plans::Footprint;
use super::repeat::Repeated;

use crate::error::catching;
use crate::graph::{Graph, ValueId};
use crate::lower::{Builder, HostCall, Item, Opening, Runner, Value};
use crate::ops::{Folded, Growth, Lowering, Prelude, unsuited};
use crate::passes;
use crate::plan::{Activity, Handle, StepInfo, Stopwatch};
use crate::program::{Buffer, Program, Repeat, Slots, Step, View};
use crate::tensor::{Nested, Tensor};
use crate::{Error, Result, interrupt};

enum Stage {
    Segment {
        parts: Vec<Part>,
        dead: Vec<Buffer>,
    },
    /// The later stages hold only while the view has this data.
    Guard {
        view: View,
        seen: Option<Tensor>,
    },
    /// The later stages hold only while the results have these types and shapes.
    Host {
        call: HostCall,
        results: Vec<(Buffer, Vec<usize>)>,
    },
    /// The later stages hold only while it takes as many turns, if they depend on that.
    Repeat(Repeated),
    Cache(Opening),
}

/// One run of a graph.
pub struct Call<'a> {
    pub graph: &'a Graph,
    pub folded: &'a Folded,
    /// All but those that `caches` has.
    pub inputs: Vec<&'a (ValueId, Nested)>,
    pub caches: Option<&'a RunCaches<'a>>,
    pub seed: Option<&'a Tensor>,
    /// An output, and the one row of each of its matrices that is wanted.
    pub picked: Option<&'a (ValueId, Tensor)>,
    pub wanted: &'a [ValueId],
    /// Those of them that stay where they are computed.
    pub kept: &'a [ValueId],
    /// Without it, only what lowering needs is run, and there are no outputs.
    pub to_the_end: bool,
}

#[derive(Default)]
pub struct Specialization {
    stages: Vec<Stage>,
    /// Known once the graph has been lowered to its end. Until then, the next run goes on from the stages there are.
    outputs: Option<Vec<Nested<View>>>,
    /// For a plan that serves a bucket of lengths.
    prelude: Option<Prelude>,
    pub footprint: Footprint,
}

/// The state of a run.
struct Progress<'a> {
    stages: &'a mut Vec<Stage>,
    backends: &'a mut Backends,
    slots: Slots,
    /// Stages that have run.
    done: usize,
    /// Stages that lowering has asked for.
    lowered: usize,
    watch: &'a mut Stopwatch,
    /// A stage's error, before lowering has added the node that happened to be waiting for it.
    failure: Option<Error>,
    call: &'a Call<'a>,
    /// What each of the run's caches becomes.
    presents: Vec<Option<Tensor>>,
    /// Stages that no longer hold. They keep the weights as kernels hold them until the new ones do.
    retired: Vec<Stage>,
    footprint: &'a mut Footprint,
}

impl Call<'_> {
    /// The tensors that are the first buffers.
    fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        let inputs = self.inputs.iter().flat_map(|input| input.1.leaves());
        inputs.chain(self.seed).chain(self.picked.map(|picked| &picked.1))
    }

    /// The cache that an output is.
    fn link_of(&self, output: ValueId) -> Option<usize> {
        self.caches?.links.iter().position(|link| link.present == output)
    }
}

impl Specialization {
    pub fn run(
        &mut self,
        call: &Call,
        backends: &mut Backends,
        watch: &mut Stopwatch,
    ) -> Result<Vec<Nested>> {
        let slots: Slots =
            call.tensors().enumerate().map(|(id, tensor)| (buffer_for(id, tensor), tensor.clone())).collect();
        watch.note_inputs(slots.keys().copied());
        let mut progress = Progress {
            stages: &mut self.stages,
            backends,
            slots,
            done: 0,
            lowered: 0,
            watch,
            failure: None,
            call,
            presents: vec![None; call.caches.map_or(0, |caches| caches.links.len())],
            retired: Vec::new(),
            footprint: &mut self.footprint,
        };

        if !progress.replay(self.prelude.as_mut())? || self.outputs.is_none() {
            self.outputs = None;
            self.prelude = None;
            let (outputs, prelude) =
                lower(call, &mut progress).map_err(|error| progress.failure.take().unwrap_or(error))?;
            self.outputs = Some(outputs);
            self.prelude = prelude;
        }
        if !call.to_the_end {
            return Ok(Default::default());
        }
        progress.run_until(progress.stages.len())?;
        progress.outputs(self.outputs.as_deref().unwrap_or_default())
    }

    pub fn release(&mut self) {
        for stage in &mut self.stages {
            if let Stage::Segment { parts, .. } = stage {
                parts.iter_mut().for_each(|part| part.executable.release());
            }
        }
    }

    pub fn describe(&self) -> Vec<StepInfo> {
        self.stages.iter().flat_map(Stage::describe).collect()
    }
}

fn buffer_for(id: usize, tensor: &Tensor) -> Buffer {
    Buffer::new(id, tensor.len(), tensor.dtype())
}

/// The outputs, and the prelude of a plan that serves a bucket of lengths.
fn lower(call: &Call, progress: &mut Progress) -> Result<(Vec<Nested<View>>, Option<Prelude>)> {
    progress.watch.begin(Activity::Compile);
    let optimize = progress.backends.optimize;
    let mut b = Builder::new(progress, call.tensors().count());
    let mut ids = 0..;
    let mut import =
        |tensor: &Tensor| b.import(buffer_for(ids.next().unwrap_or_default(), tensor), tensor.shape());
    let inputs = call.inputs.iter().map(|(id, value)| Ok((*id, value.try_map(&mut import)?)));
    let mut inputs: Vec<_> = inputs.collect::<Result<_>>()?;
    let seed = call.seed.map(&mut import).transpose()?;
    let rows = call.picked.map(|picked| import(&picked.1)).transpose()?;
    let growth =
        call.caches.map(|caches| Growth::new(caches.found.graph(call.graph), &caches.links, caches.bucket));
    if let Some((growth, caches)) = growth.as_ref().zip(call.caches) {
        inputs.extend(growth.inputs(&mut b, &caches.outlines, &caches.sides, &caches.side_shapes)?);
    }

    let lowering = Lowering { folded: call.folded, optimize, seed, growth: growth.as_ref() };
    let items = lowering.lower(&mut b, call.graph, inputs, call.wanted)?;
    let prelude = growth.map(|growth| growth.finish(call.wanted)).transpose()?.flatten();
    let output = |(item, &id)| as_output(call, &mut b, id, item, rows.as_ref());
    let outputs: Vec<Item> = items.into_iter().zip(call.wanted).map(output).collect::<Result<_>>()?;
    let kept = outputs.iter().zip(call.wanted).filter(|(_, id)| call.kept.contains(id));
    b.end_segment(
        kept.flat_map(|(item, _)| item.leaves()).filter_map(|value| value.view().buffer()).collect(),
    )?;
    let views = outputs.iter().map(|item| item.try_map(&mut |value: &Value| Ok(value.view().clone())));
    Ok((views.collect::<Result<_>>()?, prelude))
}

/// A value in the form that the caller gets.
fn as_output(call: &Call, b: &mut Builder, id: ValueId, item: Item, rows: Option<&Value>) -> Result<Item> {
    let rows = rows.filter(|_| call.picked.is_some_and(|picked| picked.0 == id));
    match (&item, rows) {
        _ if call.link_of(id).is_some() => Ok(item),
        (Nested::Tensor(x), Some(rows))
            if matches!(*x.shape(), [batch, tokens, _] if batch == rows.len() && tokens > 1)
                && !x.is_empty() =>
        {
            let picked = b.pick_rows(x, rows)?;
            b.dense_item(&picked.into())
        }
        _ => b.dense_item(&item),
    }
}

impl Progress<'_> {
    /// Runs all that decides whether the stages hold, and returns whether they do.
    fn replay(&mut self, prelude: Option<&mut Prelude>) -> Result<bool> {
        if !self.run_prelude(prelude)? {
            self.retire_from(0);
            return Ok(false);
        }
        let last_guard = self.stages.iter().rposition(|stage| !matches!(stage, Stage::Segment { .. }));
        self.run_until(last_guard.map_or(0, |last| last + 1))
    }

    /// Returns whether the stages have all that they need of one.
    fn run_prelude(&mut self, prelude: Option<&mut Prelude>) -> Result<bool> {
        let Call { graph, folded, caches, .. } = *self.call;
        let Some((caches, bucket)) = caches.and_then(|caches| Some((caches, caches.bucket?))) else {
            return Ok(true);
        };
        let Some(prelude) = prelude else { return Ok(false) };
        let lowering = Lowering { folded, optimize: true, seed: None, growth: None };
        let filled = prelude.run(
            &lowering,
            &mut Builder::new(self, 0),
            caches.found.graph(graph),
            &caches.sides,
            bucket,
        )?;
        Ok(filled.map(|filled| self.slots.extend(filled)).is_some())
    }

    fn outputs(&mut self, outputs: &[Nested<View>]) -> Result<Vec<Nested>> {
        let call = self.call;
        self.watch.begin_outputs(outputs.iter().flat_map(Nested::leaves).filter_map(View::buffer));
        let is_deferring = self.backends.gpu.as_ref().is_some_and(|gpu| gpu.is_deferring());
        let read = |(output, &id): (&Nested<View>, &ValueId)| {
            if let Some(link) = call.link_of(id) {
                return self.presents[link].clone().map(Nested::Tensor).ok_or_else(unsuited);
            }
            output.try_map(&mut |view| match call.kept.contains(&id) {
                true => view.pick(&self.slots)?.in_own_memory(),
                false if is_deferring => view.pick(&self.slots),
                false => view.read(&self.slots),
            })
        };
        outputs.iter().zip(call.wanted).map(read).collect()
    }

    /// Runs the stages before `end`. If one finds something new, it drops those after it and returns false.
    fn run_until(&mut self, end: usize) -> Result<bool> {
        while self.done < end {
            interrupt::check()?;
            if let (Stage::Cache(opening), Some(caches)) = (&self.stages[self.done], self.call.caches) {
                let holder = self.backends.holder().ok_or_else(unsuited)?;
                self.presents[opening.link] = Some(caches.open(opening, &mut self.slots, holder)?);
            }
            let holds = self.stages[self.done].run(&mut self.slots, self.watch, self.call.to_the_end)?;
            self.done += 1;
            if !holds {
                self.retire_from(self.done);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn retire_from(&mut self, first: usize) {
        if first < self.stages.len() {
            self.retired.extend(self.stages.drain(first..));
            *self.footprint = Footprint::default();
        }
    }

    fn compile(&mut self, program: Program) -> Result<Vec<Part>> {
        let mut program = self.backends.optimized(program)?;
        if self.call.caches.is_some_and(|caches| caches.bucket.is_some()) {
            let end = |stage: &Stage| match stage {
                Stage::Cache(opening) => Some((opening.buffer, opening.total.clone())),
                _ => None,
            };
            if !passes::stop_at_cache_ends(
                &mut program,
                &self.stages.iter().filter_map(end).collect::<Vec<_>>(),
            )? {
                return Err(unsuited());
            }
        }
        self.footprint.add(&program.steps);
        self.backends.placed(program)
    }

    /// The next stage that lowering asks for: one that has run already, or else a new one, run now.
    fn ask(&mut self, new: Stage) -> Result<&Stage> {
        self.ask_with(|_| Ok(new))
    }

    fn ask_with(&mut self, new: impl FnOnce(&mut Backends) -> Result<Stage>) -> Result<&Stage> {
        self.lowered += 1;
        if self.lowered > self.stages.len() {
            self.stages.push(new(self.backends)?);
            self.run_until(self.lowered).inspect_err(|error| self.failure = Some(error.clone()))?;
            self.watch.begin(Activity::Compile);
        }
        Ok(&self.stages[self.lowered - 1])
    }
}

impl Runner for Progress<'_> {
    fn segment(&mut self, program: Program, dead: Vec<Buffer>) -> Result<()> {
        self.lowered += 1;
        if self.lowered > self.stages.len() {
            let parts = self.compile(program)?;
            self.stages.push(Stage::Segment { parts, dead });
        }
        Ok(())
    }

    fn fold(&mut self, program: Program, slots: &mut Slots) -> Result<()> {
        self.backends.on_host(program)?.run(slots, &mut Stopwatch::default())
    }

    fn has_kernel(&self, step: &Step) -> bool {
        self.backends.has_kernel(step)
    }

    fn multiplies_bytes(&self) -> bool {
        self.backends.multiplies_bytes()
    }

    fn read(&mut self, view: &View) -> Result<Tensor> {
        match self.ask(Stage::Guard { view: view.clone(), seen: None })? {
            Stage::Guard { seen: Some(seen), .. } => Ok(seen.clone()),
            _ => unreachable!("lowering is deterministic"),
        }
    }

    fn open(&mut self, cache: Opening) -> Result<()> {
        self.ask(Stage::Cache(cache)).map(drop)
    }

    fn supply(&mut self, buffer: Buffer, tensor: Tensor) {
        self.slots.insert(buffer, tensor);
    }

    fn repeat(&mut self, repeat: Repeat) -> Result<usize> {
        match self.ask_with(|backends| Repeated::new(repeat, backends).map(Stage::Repeat))? {
            Stage::Repeat(repeated) => Ok(repeated.turns),
            _ => unreachable!("lowering is deterministic"),
        }
    }

    fn host(&mut self, call: HostCall) -> Result<Vec<(Buffer, Vec<usize>)>> {
        match self.ask(Stage::Host { call, results: Vec::new() })? {
            Stage::Host { results, .. } => Ok(results.clone()),
            _ => unreachable!("lowering is deterministic"),
        }
    }
}

impl Stage {
    /// Returns whether it found what it found the time before.
    fn run(&mut self, slots: &mut Slots, watch: &mut Stopwatch, to_the_end: bool) -> Result<bool> {
        watch.begin(Activity::Prepare);
        match self {
            Self::Segment { parts, dead } => {
                parts.iter_mut().try_for_each(|part| part.run(slots, watch))?;
                dead.iter().for_each(|buffer| drop(slots.remove(buffer)));
                Ok(true)
            }
            Self::Guard { view, seen } => {
                watch.begin(Activity::Guard(view.buffer().map(Handle::from)));
                Ok(seen.replace(view.read(slots)?) == *seen)
            }
            Self::Cache(_) => Ok(true),
            Self::Host { call, results } if !call.is_work => {
                run_host(call, slots).map(|found| std::mem::replace(results, found) == *results)
            }
            Self::Host { call, results } => {
                watch.begin_step(0);
                let holds = run_host(call, slots).map(|found| std::mem::replace(results, found) == *results);
                watch.end_part(|| self.describe().into());
                holds
            }
            Self::Repeat(repeated) => repeated.run(slots, watch, !to_the_end),
        }
    }

    fn describe(&self) -> Vec<StepInfo> {
        match self {
            Self::Segment { parts, .. } => parts.iter().flat_map(|part| part.executable.describe()).collect(),
            Self::Guard { .. } | Self::Cache(_) => Vec::new(),
            Self::Host { call, .. } if !call.is_work => Vec::new(),
            Self::Repeat(repeated) => repeated.describe(),
            Self::Host { call, results } => {
                let read: usize =
                    call.inputs.iter().map(|view| view.layout.len() * view.compute_type().size()).sum();
                let written: usize = results.iter().map(|result| result.0.bytes()).sum();
                let shape = results.first().map(|result| result.1.clone()).unwrap_or_default();
                vec![StepInfo {
                    reads: call.inputs.iter().filter_map(View::buffer).map(Handle::from).collect(),
                    writes: results.iter().map(|result| result.0.into()).collect(),
                    ..StepInfo::host(call.node.as_ref(), shape, read + written)
                }]
            }
        }
    }
}

/// Leaves the results in `slots`, and returns the buffer and the shape of each.
fn run_host(call: &HostCall, slots: &mut Slots) -> Result<Vec<(Buffer, Vec<usize>)>> {
    let inputs: Vec<Tensor> = call.inputs.iter().map(|view| view.read(slots)).collect::<Result<_>>()?;
    let outputs =
        catching(|| (call.function)(&inputs)).map_err(|error| call.node.iter().fold(error, Error::at))?;
    let keep = |(id, tensor): (usize, Tensor)| {
        let result = (buffer_for(id, &tensor), tensor.shape().to_vec());
        slots.insert(result.0, tensor);
        result
    };
    Ok((call.first_id..).zip(outputs).map(keep).collect())
}
