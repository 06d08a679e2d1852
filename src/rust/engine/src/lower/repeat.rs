//! Lowers a loop's body once, for values that change from turn to turn. Steps that read none of those are
//! emitted before the loop.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::movement::copy_step;
use super::unrolled::is_better_unrolled;
use super::{Builder, Span, Value};
use crate::program::{Buffer, Carried, Drain, Feed, LoopPorts, Program, Repeat, Step, View};
use crate::tensor::{DType, Layout};
use crate::{Result, bail};

/// So many turns would take years. Exporters write a loop that only its condition ends with a greater count.
pub const ENDLESS: u64 = 1 << 48;

/// A loop from some turn on.
pub struct Loop<'v> {
    pub first_turn: i64,
    pub most_turns: u64,
    pub carried: &'v [Value],
    /// Each gives the turns its slices along the first axis.
    pub scanned: &'v [Value],
}

/// What a turn starts from.
pub struct TurnStart {
    /// An int64 scalar.
    pub number: Value,
    pub carried: Vec<Value>,
    pub slices: Vec<Value>,
}

pub struct TurnEnd {
    pub carried: Vec<Value>,
    pub stacked: Vec<Value>,
    pub condition: Option<Value>,
}

pub struct LoopEnd {
    pub carried: Vec<Value>,
    /// With the turns as a new first axis.
    pub stacked: Vec<Value>,
}

/// The body that is being lowered.
pub(super) struct OpenBody {
    pub steps: Vec<Step>,
    /// The buffers that change from turn to turn.
    varying: FxHashSet<Buffer>,
    /// Keeps alive the buffers from outside that its steps read.
    held: Vec<Arc<()>>,
    pub number: Option<Value>,
    /// Of its turns.
    pub numbers: Span,
    /// Within one side of a branch, whether the turn takes that side.
    pub is_needed: Option<Value>,
    most_turns: u64,
    /// Whether lowering has asked for something that differs between turns.
    is_stuck: bool,
}

impl OpenBody {
    fn new(outline: &Loop) -> Self {
        Self {
            steps: Vec::new(),
            varying: FxHashSet::default(),
            held: Vec::new(),
            number: None,
            numbers: [outline.first_turn, outline.first_turn + (outline.most_turns - 1) as i64],
            is_needed: None,
            most_turns: outline.most_turns,
            is_stuck: false,
        }
    }
}

impl Builder<'_> {
    /// Runs `body` as a loop, or gives `None` if it is to be unrolled: where a shape depends on the turn, where
    /// that is faster, or where `body` itself gives `None`.
    pub fn repeat(
        &mut self,
        outline: &Loop,
        body: impl FnOnce(&mut Self, TurnStart) -> Result<Option<TurnEnd>>,
    ) -> Result<Option<LoopEnd>> {
        if let Some(outer) = &self.body {
            // Of nested loops, the one with more turns is repeated.
            let is_shorter = outline.most_turns <= outer.most_turns.min(ENDLESS);
            return if is_shorter { Ok(None) } else { self.give_up() };
        }
        if outline.carried.iter().chain(outline.scanned).any(|value| value.dtype() == DType::Str) {
            return Ok(None);
        }
        let carried: Vec<Value> =
            outline.carried.iter().map(|x| self.contiguous(x)).collect::<Result<_>>()?;
        let scanned: Vec<Value> =
            outline.scanned.iter().map(|x| self.contiguous(x)).collect::<Result<_>>()?;
        let node = self.node.clone();
        self.body = Some(OpenBody::new(outline));
        let lowered = self.lower_turn(&Loop { carried: &carried, scanned: &scanned, ..*outline }, body);
        let OpenBody { steps, held, is_stuck, .. } = self.body.take().expect("the body is open");
        self.node = node;
        let has_strings = steps.iter().flat_map(Step::views).any(|view| view.dtype == DType::Str);
        if is_stuck || has_strings {
            return Ok(None);
        }
        let Some((ports, ends)) = lowered? else { return Ok(None) };
        if is_better_unrolled(&steps, &ports) {
            return Ok(None);
        }
        self.end_segment(Vec::new())?;
        let drained = ports.drained.iter().map(|port| port.0);
        let exports = ports.carried.iter().map(|value| value.next).chain(drained).collect();
        let body = Program { steps, exports, ..Program::default() };
        let turns = self.runner.repeat(Repeat { body, ports })?;
        drop(held);
        self.after_loop(ends, turns).map(Some)
    }

    /// The number of the turn, within a body that is repeated.
    pub fn turn_number(&self) -> Option<Value> {
        self.body.as_ref()?.number.clone()
    }

    /// Whether a view changes from turn to turn of the body that is being lowered.
    pub fn varies(&self, view: &View) -> bool {
        self.body.as_ref().zip(view.buffer()).is_some_and(|(body, buffer)| body.varying.contains(&buffer))
    }

    /// Ends the lowering of a body, which is then unrolled.
    pub fn give_up<T>(&mut self) -> Result<T> {
        self.open_body().is_stuck = true;
        bail!(Unsupported, "it needs a plan for each turn of its loop")
    }

    /// Takes the steps that fill `whole`, which has the next id.
    pub(super) fn add_to_body(&mut self, whole: View, mut steps: Vec<Step>, unrounded: bool) -> Value {
        let outside = steps.iter().flat_map(Step::reads).filter(|view| !self.varies(view));
        let held: Vec<_> = outside.filter_map(|view| self.hold(view.buffer()?)).collect();
        steps.iter_mut().for_each(|step| step.nodes = self.node.iter().cloned().collect());
        self.next_id += 1;
        let body = self.open_body();
        body.held.extend(held);
        body.steps.append(&mut steps);
        body.varying.extend(whole.buffer());
        Value { view: whole, alive: None, unrounded }
    }

    pub(super) fn open_body(&mut self) -> &mut OpenBody {
        self.body.as_mut().expect("the body is open")
    }

    fn contiguous(&mut self, x: &Value) -> Result<Value> {
        if x.is_empty() || x.layout().is_dense() { Ok(x.clone()) } else { self.copy(x) }
    }

    /// A value that no step writes, and that is another at each turn. An empty one is a constant.
    fn new_port(&mut self, dtype: DType, shape: &[usize]) -> Result<Value> {
        if shape.contains(&0) {
            return Value::filled(dtype, shape, 0);
        }
        let whole = self.allocate(dtype, Layout::dense(shape))?;
        Ok(self.add_to_body(whole, Vec::new(), dtype.is_half()))
    }

    /// A buffer that each turn fills with `x`, unless that is empty.
    fn write_port(&mut self, x: &Value) -> Result<Option<Buffer>> {
        if x.is_empty() {
            return Ok(None);
        }
        let whole = self.allocate(x.dtype(), Layout::dense(x.shape()))?;
        let steps = vec![copy_step(x, whole.clone())?];
        Ok(self.add_to_body(whole, steps, false).view.buffer())
    }

    fn lower_turn(
        &mut self,
        outline: &Loop,
        body: impl FnOnce(&mut Self, TurnStart) -> Result<Option<TurnEnd>>,
    ) -> Result<Option<(LoopPorts, Ends)>> {
        let start = self.new_turn(outline)?;
        let fed = feeds(&start, outline);
        let carried = start.carried.clone();
        let Some(end) = body(self, start)? else { return Ok(None) };
        let is_alike = |(a, b): (&Value, &Value)| a.dtype() == b.dtype() && a.shape() == b.shape();
        if !carried.iter().zip(&end.carried).all(is_alike) {
            return Ok(None);
        }
        let mut ports = LoopPorts {
            carried: Vec::new(),
            fed,
            drained: Vec::new(),
            most_turns: outline.most_turns,
            is_counted: !end.stacked.is_empty(),
        };
        if !self.write_condition(end.condition.as_ref(), &mut ports)? {
            return Ok(None);
        }
        let stacked = end.stacked.iter().map(|slice| self.write_stacked(slice, &mut ports));
        let stacked = stacked.collect::<Result<_>>()?;
        for ((initial, current), next) in outline.carried.iter().zip(&carried).zip(&end.carried) {
            if let (Some(current), Some(next)) = (current.view.buffer(), self.write_port(next)?) {
                ports.carried.push(Carried { initial: initial.view.clone(), current, next });
            }
        }
        Ok(Some((ports, Ends { carried, stacked })))
    }

    /// Values that stand for those of any turn.
    fn new_turn(&mut self, outline: &Loop) -> Result<TurnStart> {
        let number = self.new_port(DType::I64, &[])?;
        self.open_body().number = Some(number.clone());
        let carried = outline.carried.iter().map(|x| self.new_port(x.dtype(), x.shape()));
        let carried = carried.collect::<Result<_>>()?;
        let slices = outline.scanned.iter().map(|x| self.new_port(x.dtype(), &x.shape()[1..]));
        Ok(TurnStart { number, carried, slices: slices.collect::<Result<_>>()? })
    }

    /// Returns whether the loop may both go on and end.
    fn write_condition(&mut self, condition: Option<&Value>, ports: &mut LoopPorts) -> Result<bool> {
        let Some(condition) = condition else { return Ok(true) };
        if !self.varies(&condition.view) {
            return Ok(ports.most_turns < ENDLESS && self.read(condition)?.get(0).is_true());
        }
        let flag = self.cast(condition, DType::Bool)?;
        if let Some(port) = self.write_port(&flag)? {
            ports.drained.push((port, Drain::Condition));
        }
        Ok(true)
    }

    /// The id of the stack, and the value of one turn.
    fn write_stacked(&mut self, slice: &Value, ports: &mut LoopPorts) -> Result<(usize, Value)> {
        let port = self.write_port(slice)?;
        let id = self.next_id;
        self.next_id += 1;
        if let Some(port) = port {
            ports.drained.push((port, Drain::Stack(id)));
        }
        Ok((id, slice.clone()))
    }

    fn after_loop(&mut self, ends: Ends, turns: usize) -> Result<LoopEnd> {
        let mut last = |value: Value| match value.view.buffer() {
            Some(buffer) => Ok(Value { unrounded: value.unrounded, ..self.import(buffer, value.shape())? }),
            None => Ok(value),
        };
        let carried = ends.carried.into_iter().map(&mut last).collect::<Result<_>>()?;
        let stack = |(id, slice): (usize, Value)| {
            let buffer = Buffer::new(id, turns * slice.len(), slice.dtype());
            let whole = self.import(buffer, &[&[turns], slice.shape()].concat())?;
            Ok(Value { unrounded: slice.unrounded, ..whole })
        };
        Ok(LoopEnd { carried, stacked: ends.stacked.into_iter().map(stack).collect::<Result<_>>()? })
    }
}

/// What the host writes before each turn.
fn feeds(start: &TurnStart, outline: &Loop) -> Vec<(Buffer, Feed)> {
    let mut fed = Vec::new();
    if let Some(port) = start.number.view.buffer() {
        fed.push((port, Feed::Number(outline.first_turn)));
    }
    for (slice, whole) in start.slices.iter().zip(outline.scanned) {
        if let Some(port) = slice.view.buffer() {
            fed.push((port, Feed::Slices(whole.view.clone())));
        }
    }
    fed
}

/// What a loop leaves, as its body saw it.
struct Ends {
    carried: Vec<Value>,
    stacked: Vec<(usize, Value)>,
}
