//! The stages that a graph became for one set of input shapes, and their replay.
//!
//! Lowering and running take turns: when an operator needs a value (a shape that was computed, a loop's
//! condition), the steps so far run as a segment, and the value is kept as a guard. A later run replays the
//! stages while the guards hold. At the first that does not, the graph is lowered again. Lowering is
//! deterministic, so it asks for the same stages up to that point, and those are neither compiled nor run twice.

use super::backends::{Backends, Part};
use super::repeat::Repeated;

use crate::error::catching;
use crate::graph::{Graph, ValueId};
use crate::lower::{Builder, HostCall, Item, Runner, Value};
use crate::ops::{Folded, Lowering};
use crate::plan::{Activity, Handle, StepInfo, Stopwatch};
use crate::program::{Buffer, Program, Repeat, Slots, View};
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
}

/// One run of a graph.
pub struct Call<'a> {
    pub graph: &'a Graph,
    pub folded: &'a Folded,
    pub inputs: Vec<(ValueId, Nested)>,
    pub seed: Option<Tensor>,
    pub wanted: &'a [ValueId],
    /// Those of them that stay where they are computed.
    pub kept: &'a [ValueId],
    /// Without it, only what lowering needs is run, and there are no outputs.
    pub to_the_end: bool,
}

#[derive(Default)]
pub struct Trace {
    stages: Vec<Stage>,
    /// Known once the graph has been lowered to its end. Until then, the next run goes on from the stages there are.
    outputs: Option<Vec<Nested<View>>>,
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
    to_the_end: bool,
}

impl Trace {
    pub fn run(&mut self, call: Call, backends: &mut Backends, watch: &mut Stopwatch) -> Result<Vec<Nested>> {
        let tensors: Vec<&Tensor> =
            call.inputs.iter().flat_map(|input| input.1.leaves()).chain(&call.seed).collect();
        let slots: Slots = tensors
            .iter()
            .enumerate()
            .map(|(id, &tensor)| (buffer_for(id, tensor), tensor.clone()))
            .collect();
        watch.note_inputs(slots.keys().copied());
        let mut progress = Progress {
            stages: &mut self.stages,
            backends,
            slots,
            done: 0,
            lowered: 0,
            watch,
            failure: None,
            to_the_end: call.to_the_end,
        };

        let last_guard = progress.stages.iter().rposition(|stage| !matches!(stage, Stage::Segment { .. }));
        let holds = progress.run_until(last_guard.map_or(0, |last| last + 1))?;
        let outputs = match self.outputs.take().filter(|_| holds) {
            Some(outputs) => outputs,
            None => lower(&call, tensors.len(), &mut progress)
                .map_err(|error| progress.failure.take().unwrap_or(error))?,
        };
        let outputs = self.outputs.insert(outputs);
        if !call.to_the_end {
            return Ok(Default::default());
        }
        progress.run_until(progress.stages.len())?;
        progress.watch.begin_outputs(outputs.iter().flat_map(Nested::leaves).filter_map(View::buffer));
        let read = |(output, id): (&Nested<View>, &ValueId)| {
            let read = if call.kept.contains(id) { View::pick } else { View::read };
            output.try_map(&mut |view| read(view, &progress.slots))
        };
        outputs.iter().zip(call.wanted).map(read).collect()
    }

    pub fn describe(&self) -> Vec<StepInfo> {
        self.stages.iter().flat_map(Stage::describe).collect()
    }
}

fn buffer_for(id: usize, tensor: &Tensor) -> Buffer {
    Buffer { id, len: tensor.len(), dtype: tensor.dtype() }
}

fn lower(call: &Call, inputs: usize, progress: &mut Progress) -> Result<Vec<Nested<View>>> {
    progress.watch.begin(Activity::Compile);
    let optimize = progress.backends.optimize;
    let mut b = Builder::new(progress, inputs);
    let mut ids = 0..;
    let mut import =
        |tensor: &Tensor| b.import(buffer_for(ids.next().unwrap_or_default(), tensor), tensor.shape());
    let inputs = call
        .inputs
        .iter()
        .map(|(id, value)| Ok((*id, value.try_map(&mut import)?)))
        .collect::<Result<_>>()?;
    let seed = call.seed.as_ref().map(import).transpose()?;

    let items =
        Lowering { folded: call.folded, optimize, seed }.lower(&mut b, call.graph, inputs, call.wanted)?;
    let outputs: Vec<Item> = items.iter().map(|item| b.dense_item(item)).collect::<Result<_>>()?;
    let kept = outputs.iter().zip(call.wanted).filter(|(_, id)| call.kept.contains(id));
    b.end_segment(
        kept.flat_map(|(item, _)| item.leaves()).filter_map(|value| value.view().buffer()).collect(),
    )?;
    outputs.iter().map(|item| item.try_map(&mut |value: &Value| Ok(value.view().clone()))).collect()
}

impl Progress<'_> {
    /// Runs the stages before `end`. If one finds something new, it drops those after it and returns false.
    fn run_until(&mut self, end: usize) -> Result<bool> {
        while self.done < end {
            interrupt::check()?;
            let holds = self.stages[self.done].run(&mut self.slots, self.watch, self.to_the_end)?;
            self.done += 1;
            if !holds {
                self.stages.truncate(self.done);
                return Ok(false);
            }
        }
        Ok(true)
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
            self.stages.push(Stage::Segment { parts: self.backends.compile(program)?, dead });
        }
        Ok(())
    }

    fn fold(&mut self, program: Program, slots: &mut Slots) -> Result<()> {
        self.backends.on_host(program)?.run(slots, &mut Stopwatch::default())
    }

    fn read(&mut self, view: &View) -> Result<Tensor> {
        match self.ask(Stage::Guard { view: view.clone(), seen: None })? {
            Stage::Guard { seen: Some(seen), .. } => Ok(seen.clone()),
            _ => unreachable!("lowering is deterministic"),
        }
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
            Self::Guard { .. } => Vec::new(),
            Self::Repeat(repeated) => repeated.describe(),
            Self::Host { call, results } => {
                let read: usize = call.inputs.iter().map(|view| view.layout.len() * view.lane().size()).sum();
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
