//! The turns of a Loop or a Scan. The body is lowered once and repeated where one plan serves all turns. Otherwise
//! each turn is lowered on its own, and its shapes and branches may differ from the one before.

use super::carried::{Change, changes};
use super::control::as_tensor;
use crate::graph::Graph;
use crate::lower::{ENDLESS, Loop, LoopEnd, TurnEnd, TurnStart};
use crate::ops::prelude::*;
use crate::ops::scalars::read_number;
use crate::ops::table::draws;
use crate::ops::unrolling::MAX_UNROLLED;
use crate::tensor::{Nested, listed};
use crate::{error, interrupt};

/// Parts are joined this many at a time, since each segment's end looks at every buffer that is alive.
const PARTS_A_CHUNK: usize = 1024;
/// Fewer turns are unrolled, which lets their steps fuse with those around them.
const LEAST_REPEATED: u64 = 4;
/// The first turn may settle the shapes, as when a scalar start is broadcast, so a second attempt follows it.
const ATTEMPTS: u64 = 2;

/// The parts of a tensor that grows along one axis.
struct Growing {
    axis: usize,
    chunks: Vec<Value>,
    parts: Vec<Value>,
}

impl Growing {
    fn new(axis: usize, parts: Vec<Value>) -> Self {
        Self { axis, chunks: Vec::new(), parts }
    }

    fn push(&mut self, b: &mut Builder, part: Value) -> Result<()> {
        if self.parts.len() == PARTS_A_CHUNK {
            self.chunks.push(b.concat(&std::mem::take(&mut self.parts), self.axis)?);
        }
        self.parts.push(part);
        Ok(())
    }

    /// Takes the parts of many turns, which lie along a new first axis.
    fn push_stacked(&mut self, b: &mut Builder, stacked: &Value) -> Result<()> {
        let mut shape = stacked.shape()[1..].to_vec();
        shape[self.axis] *= stacked.shape()[0];
        let joined = b.reshape(&stacked.move_axis(0, self.axis), &shape)?;
        self.push(b, joined)
    }

    fn join(mut self, b: &mut Builder) -> Result<Value> {
        self.chunks.append(&mut self.parts);
        b.concat(&self.chunks, self.axis)
    }
}

/// A carried value or a scan output, after the turns so far.
enum Slot {
    Changing(Item),
    Unchanged(Item),
    /// The body is given an empty sequence, and gives what it adds.
    Sequence(Vec<Item>),
    /// The body is given this empty tensor, and gives what it adds.
    Concatenated(Value, Growing),
    Scanned(Growing),
}

impl Slot {
    fn carried(initial: Item, change: Change) -> Self {
        match (change, initial) {
            (Change::None, item) => Self::Unchanged(item),
            (Change::Appends, Nested::Sequence(items)) => Self::Sequence(items),
            (Change::Concatenates(axis), Nested::Tensor(x)) => match x.axis(axis) {
                Ok(axis) => Self::Concatenated(x.slice(axis, 0, 0, 1), Growing::new(axis, vec![x])),
                Err(_) => Self::Changing(x.into()),
            },
            (_, item) => Self::Changing(item),
        }
    }

    /// What the body is given. `changing` gives that for a value that changes.
    fn input(&mut self, changing: impl FnOnce(&mut Item) -> Option<Item>) -> Option<Item> {
        match self {
            Self::Changing(item) => changing(item),
            Self::Unchanged(item) => Some(item.clone()),
            Self::Sequence(_) => Some(Nested::Sequence(Vec::new())),
            Self::Concatenated(empty, _) => Some(empty.clone().into()),
            Self::Scanned(_) => None,
        }
    }

    /// Takes the body's output of one turn.
    fn update(&mut self, b: &mut Builder, output: Item) -> Result<()> {
        match self {
            Self::Changing(item) => *item = output,
            Self::Unchanged(_) => {}
            Self::Sequence(items) => append(items, output.leaves().into_iter().cloned())?,
            Self::Concatenated(_, whole) => whole.push(b, as_tensor(&output, "a carried value")?.clone())?,
            Self::Scanned(whole) => whole.push(b, as_tensor(&output, "a scan output")?.unsqueeze(0))?,
        }
        Ok(())
    }

    /// Takes the outputs of many turns: the last of a value that changes, and else a stack for each tensor.
    fn update_from(&mut self, b: &mut Builder, mut values: Vec<Value>) -> Result<()> {
        match self {
            Self::Changing(item) => *item = values.remove(0).into(),
            Self::Unchanged(_) => {}
            Self::Sequence(items) => {
                let len = values.iter().map(|stacked| stacked.shape()[0]).sum();
                b.count(len)?;
                let element = |at: usize| values[at % values.len()].select(0, at / values.len());
                append(items, listed(len, (0..len).map(element)).into_iter())?;
            }
            Self::Concatenated(_, whole) => whole.push_stacked(b, &values[0])?,
            Self::Scanned(whole) => whole.push(b, values.remove(0))?,
        }
        Ok(())
    }

    fn finish(self, b: &mut Builder) -> Result<Item> {
        match self {
            Self::Changing(item) | Self::Unchanged(item) => Ok(item),
            Self::Sequence(items) => Ok(Nested::Sequence(items)),
            Self::Concatenated(_, whole) | Self::Scanned(whole) => whole.join(b).map(Item::from),
        }
    }
}

fn append(items: &mut Vec<Item>, tensors: impl Iterator<Item = Value>) -> Result<()> {
    for x in tensors {
        super::sequence::require_fit(items, &x)?;
        items.push(x.into());
    }
    Ok(())
}

pub struct Iteration<'a> {
    node: &'a Node<'a>,
    body: &'a Graph,
    /// Whether the body takes the turn's number and a condition first, and gives a condition first, as a Loop's does.
    is_counted: bool,
    scanned: &'a [Value],
    /// The carried values, and then the scan outputs.
    slots: Vec<Slot>,
}

impl<'a> Iteration<'a> {
    /// The body has an input and an output for each carried value.
    pub fn new(
        node: &'a Node<'a>,
        body: &'a Graph,
        is_counted: bool,
        carried: Vec<Item>,
        scanned: &'a [Value],
    ) -> Self {
        let outputs = &body.outputs[usize::from(is_counted)..];
        let changes = changes(body, &body.inputs[2 * usize::from(is_counted)..][..carried.len()], outputs);
        let mut slots: Vec<Slot> =
            carried.into_iter().zip(changes).map(|(x, change)| Slot::carried(x, change)).collect();
        slots.resize_with(outputs.len(), || Slot::Scanned(Growing::new(0, Vec::new())));
        Self { node, body, is_counted, scanned, slots }
    }

    /// The last carried values, and then the scan outputs, after one turn or more. A `condition` is true.
    pub fn run(
        mut self,
        b: &mut Builder,
        most_turns: u64,
        mut condition: Option<Value>,
    ) -> Result<Vec<Item>> {
        for turn in 0..most_turns {
            if turn < ATTEMPTS
                && self.is_worth_repeating(most_turns - turn)
                && self.repeat(b, turn, most_turns - turn)?
            {
                break;
            }
            self.check_length(turn, most_turns)?;
            let next = self.unroll(b, turn)?;
            // A condition from outside the loop needs reading only once.
            if let Some(next) = next.filter(|next| Some(next.view()) != condition.as_ref().map(Value::view)) {
                if turn + 1 < most_turns && !read_number(b, &next, "condition")?.is_true() {
                    break;
                }
                condition = Some(next);
            }
            interrupt::check()?;
        }
        self.slots.into_iter().map(|slot| slot.finish(b)).collect()
    }

    /// A loop over constants is unrolled, which folds it.
    fn is_worth_repeating(&self, turns: u64) -> bool {
        match turns {
            ..LEAST_REPEATED => false,
            ENDLESS.. => self.may_break(),
            _ => turns > MAX_UNROLLED as u64 || !self.node.reads_only_constants(),
        }
    }

    fn may_break(&self) -> bool {
        self.is_counted && may_break(self.body)
    }

    /// A loop that is sure to reach the limit is refused once it is known that it cannot be repeated.
    fn check_length(&self, turn: u64, most_turns: u64) -> Result<()> {
        let limit = MAX_UNROLLED as u64;
        if turn < limit && (turn != ATTEMPTS - 1 || most_turns <= limit || self.may_break()) {
            return Ok(());
        }
        let hint = "More are allowed only if it can end, and its shapes and branches are the same at each.";
        Err(error!(Limit, "it does not end within {limit} iterations").hint(hint))
    }

    /// The body's condition, if it has one, and its other outputs.
    fn call(&self, b: &mut Builder, number: &Value, inputs: Vec<Item>) -> Result<(Option<Value>, Vec<Item>)> {
        if !self.is_counted {
            return Ok((None, self.node.call(b, self.body, inputs)?));
        }
        let mut outputs = call_counted(self.node, b, self.body, number, inputs)?;
        let condition = as_tensor(&outputs.remove(0), "its body's condition")?.clone();
        Ok((Some(condition), outputs))
    }

    /// Lowers one turn, and returns its condition.
    fn unroll(&mut self, b: &mut Builder, turn: u64) -> Result<Option<Value>> {
        let take = |item: &mut Item| Some(std::mem::replace(item, Nested::Absent));
        let mut inputs: Vec<Item> = self.slots.iter_mut().filter_map(|slot| slot.input(take)).collect();
        inputs.extend(self.scanned.iter().map(|x| Item::from(x.select(0, turn as usize))));
        let (condition, outputs) = self.call(b, &Value::filled(DType::I64, &[], turn)?, inputs)?;
        self.slots.iter_mut().zip(outputs).try_for_each(|(slot, output)| slot.update(b, output))?;
        Ok(condition)
    }

    /// Lowers all turns from `first` on as one, and returns whether that could be done.
    fn repeat(&mut self, b: &mut Builder, first: u64, most_turns: u64) -> Result<bool> {
        let mut carried = Vec::new();
        for slot in &self.slots {
            match slot {
                Slot::Changing(Nested::Tensor(x)) => carried.push(x.clone()),
                Slot::Changing(_) => return Ok(false),
                _ => {}
            }
        }
        let rest = |x: &Value| x.slice(0, first as usize, most_turns as usize, 1);
        let scanned: Vec<_> = self.scanned.iter().map(rest).collect();
        let outline = Loop { first_turn: first as i64, most_turns, carried: &carried, scanned: &scanned };
        let mut counts = Vec::new();
        let end = b.repeat(&outline, |b, start| self.repeated_turn(b, start, &mut counts))?;
        let Some(LoopEnd { carried, stacked }) = end else { return Ok(false) };
        let mut carried = carried.into_iter();
        let mut stacked = stacked.into_iter();
        for (slot, count) in self.slots.iter_mut().zip(counts) {
            let values = if let Slot::Changing(_) = slot { &mut carried } else { &mut stacked };
            slot.update_from(b, values.take(count).collect())?;
        }
        Ok(true)
    }

    /// `counts` gets the number of tensors that the turn gives to each slot.
    fn repeated_turn(
        &mut self,
        b: &mut Builder,
        start: TurnStart,
        counts: &mut Vec<usize>,
    ) -> Result<Option<TurnEnd>> {
        let mut carried = start.carried.into_iter().map(Item::from);
        let mut inputs: Vec<Item> =
            self.slots.iter_mut().filter_map(|slot| slot.input(|_| carried.next())).collect();
        inputs.extend(start.slices.into_iter().map(Item::from));
        let (condition, outputs) = self.call(b, &start.number, inputs)?;
        if condition.as_ref().is_some_and(|x| x.len() != 1 || x.dtype() == DType::Str) {
            return Ok(None);
        }
        let mut end = TurnEnd { carried: Vec::new(), stacked: Vec::new(), condition };
        for (slot, output) in self.slots.iter().zip(outputs) {
            let before = end.carried.len() + end.stacked.len();
            match (slot, output) {
                (Slot::Unchanged(_), _) => {}
                (Slot::Sequence(_), added) => end.stacked.extend(added.leaves().into_iter().cloned()),
                (Slot::Changing(_), Nested::Tensor(x)) => end.carried.push(x),
                (_, Nested::Tensor(x)) => end.stacked.push(x),
                _ => return Ok(None),
            }
            counts.push(end.carried.len() + end.stacked.len() - before);
        }
        Ok(Some(end))
    }
}

/// Lowers one call of a Loop's body, which takes the turn's number and a true condition in the ranks that it declares.
pub fn call_counted(
    node: &Node,
    b: &mut Builder,
    body: &Graph,
    number: &Value,
    carried: Vec<Item>,
) -> Result<Vec<Item>> {
    let ones = |input: usize| vec![1; body.inputs[input].spec.dims().map_or(0, <[_]>::len)];
    let own = [number.broadcast_to(&ones(0))?, Value::filled(DType::Bool, &ones(1), true)?];
    node.call(b, body, own.into_iter().map(Item::from).chain(carried).collect())
}

/// Whether a Loop's condition can change: it depends on the iteration, on a carried value or on chance.
fn may_break(body: &Graph) -> bool {
    let mut varies = vec![false; body.names.len()];
    body.inputs.iter().enumerate().for_each(|(index, port)| varies[port.value.0] = index != 1);
    for node in &body.nodes {
        let own = draws(node) || node.reads().any(|id| varies[id.0]);
        node.outputs.iter().flatten().for_each(|id| varies[id.0] = own);
    }
    varies[body.outputs[0].value.0]
}
