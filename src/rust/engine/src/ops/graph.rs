//! Walks a graph and lowers each node.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::caches::Growth;
use super::node::Node;
use super::schedule::{Schedule, Visit};
use super::table::{self, Operator};
use crate::error::catching;
use crate::graph::{Graph, ValueId};
use crate::lower::{Builder, Item, Value};
use crate::tensor::{Nested, check_rank};
use crate::{Result, ensure, error, interrupt};

/// What is worked out once for a model, whatever the shapes of its inputs. Keys start with a node's id.
pub struct Folded {
    /// The latest of each graph, under its first node.
    schedules: RefCell<FxHashMap<usize, Rc<Schedule>>>,
    /// The outputs of nodes that depend on weights alone.
    outputs: RefCell<FxHashMap<usize, Outputs>>,
    /// Values that a node derived from weights, each under a slot.
    pub(super) values: RefCell<FxHashMap<(usize, usize), Value>>,
    /// What operators on the host make from their attributes.
    pub(super) prepared: RefCell<FxHashMap<usize, Arc<dyn Any + Send + Sync>>>,
    pub(super) workers: Workers,
}

/// The model's threads, for operators on the host. It calls a task once with each index below a count.
pub type Workers = Arc<dyn Fn(usize, &(dyn Fn(usize) + Sync)) + Send + Sync>;

impl Folded {
    pub fn new(workers: Workers) -> Self {
        Self {
            schedules: RefCell::default(),
            outputs: RefCell::default(),
            values: RefCell::default(),
            prepared: RefCell::default(),
            workers,
        }
    }

    fn schedule(&self, graph: &Graph, wanted: &[ValueId]) -> Rc<Schedule> {
        let new = || Rc::new(Schedule::new(graph, wanted));
        let Some(first) = graph.nodes.first() else { return new() };
        let mut schedules = self.schedules.borrow_mut();
        let latest = schedules.entry(first.origin.id).or_insert_with(new);
        if latest.wanted != wanted {
            *latest = new();
        }
        latest.clone()
    }
}

pub(super) type Outputs = SmallVec<[Rc<Item>; 2]>;

/// What stays the same while a graph and its subgraphs are lowered for one set of shapes.
pub struct Lowering<'a> {
    pub folded: &'a Folded,
    /// Without it, a node that only rearranges its input makes a real copy.
    pub optimize: bool,
    /// An int64 scalar, for a model with random operators.
    pub seed: Option<Value>,
    /// Where caches grow in place.
    pub growth: Option<&'a Growth<'a>>,
}

#[derive(Clone)]
pub(super) struct Binding {
    pub item: Rc<Item>,
    /// Whether it is the same for all inputs, of all shapes.
    pub is_fixed: bool,
}

/// The values of a graph that are defined and still needed.
pub(super) type Scope = [Option<Binding>];

impl Lowering<'_> {
    /// The `wanted` values of a model's own graph, given its inputs.
    pub fn lower(
        &self,
        b: &mut Builder,
        graph: &Graph,
        inputs: Vec<(ValueId, Item)>,
        wanted: &[ValueId],
    ) -> Result<Vec<Item>> {
        let outputs = self.lower_within(b, graph, &[], inputs, wanted, 0)?;
        outputs.iter().map(|item| item.try_map(&mut |value| b.round(value))).collect()
    }

    /// `path` tells this call of a subgraph from its other calls.
    pub(super) fn lower_within(
        &self,
        b: &mut Builder,
        graph: &Graph,
        outer: &Scope,
        inputs: Vec<(ValueId, Item)>,
        wanted: &[ValueId],
        path: u64,
    ) -> Result<Vec<Item>> {
        let schedule = self.folded.schedule(graph, wanted);
        b.count(1 + schedule.visits.len())?;
        let mut scope = schedule.weights.clone();
        for (inner, from) in &graph.captures {
            scope[inner.0] = outer[from.0].clone();
        }
        for (id, item) in inputs {
            scope[id.0] = Some(Binding { item: Rc::new(item), is_fixed: false });
        }

        let walk = Walk {
            graph,
            path,
            returned: if outer.is_empty() { wanted } else { &[] },
            growth: self.growth.filter(|growth| std::ptr::eq(growth.graph, graph)),
        };
        let caller = b.node.take();
        for visit in &schedule.visits {
            let (outputs, is_fixed) = self.visit(b, &walk, visit, &mut scope)?;
            for &(place, id) in &visit.outputs {
                scope[id.0] = Some(Binding { item: outputs[place].clone(), is_fixed });
            }
            for &(id, is_last_use) in &visit.reads {
                if is_last_use {
                    scope[id.0] = None;
                }
            }
        }
        b.node = caller;
        take_outputs(graph, scope, wanted)
    }

    /// A node's outputs, and whether they are fixed. It is lowered unless an earlier walk has folded it.
    fn visit(
        &self,
        b: &mut Builder,
        walk: &Walk,
        visit: &Visit,
        scope: &mut Scope,
    ) -> Result<(Outputs, bool)> {
        let Walk { graph, path, returned, growth } = *walk;
        let is_fixed =
            visit.reads.iter().all(|(id, _)| scope[id.0].as_ref().is_some_and(|bound| bound.is_fixed));
        if is_fixed && let Some(known) = self.folded.outputs.borrow().get(&visit.id) {
            return Ok((known.clone(), true));
        }
        interrupt::check()?;
        if let Some(growth) = growth
            && let Some(outputs) = growth.lower(self, b, visit, scope, returned)?
        {
            return Ok((outputs, false));
        }
        let taken = Cell::new(take_input(visit, scope));
        let node = Node { path, returned, taken, ..Node::new(&graph.nodes[visit.index], scope, self) };
        self.lower_node(b, &node, visit.operator, is_fixed)
    }

    /// The node's outputs, and whether they are fixed.
    pub(super) fn lower_node(
        &self,
        b: &mut Builder,
        seen: &Node,
        operator: Option<&Operator>,
        is_fixed: bool,
    ) -> Result<(Outputs, bool)> {
        let origin = &seen.node.origin;
        b.node = Some(origin.clone());
        catching(|| self.apply_operator(b, seen, operator, is_fixed)).map_err(|error| error.at(origin))
    }

    fn apply_operator(
        &self,
        b: &mut Builder,
        seen: &Node,
        operator: Option<&Operator>,
        is_fixed: bool,
    ) -> Result<(Outputs, bool)> {
        let operator = operator.ok_or_else(|| error!(Unsupported, "its operator is not supported"))?;
        let node = seen.node;
        let first_new = b.next_id();
        let outputs = operator.lower(seen, b)?;
        let named = node.outputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        ensure!(outputs.len() >= named, Model, "it names {named} outputs, but has {}", outputs.len());

        let settle = |item| self.settle(b, item, first_new).map(Rc::new);
        let outputs: Outputs = outputs.into_iter().take(named).map(settle).collect::<Result<_>>()?;
        let is_fixed = is_fixed
            && outputs.iter().flat_map(|item| item.leaves()).all(Value::is_constant)
            && !table::draws(node);
        if is_fixed {
            self.folded.outputs.borrow_mut().insert(node.origin.id, outputs.clone());
        }
        Ok((outputs, is_fixed))
    }

    /// A node's output as later nodes see it. The buffers that the node has made have ids from `first_new` on.
    fn settle(&self, b: &mut Builder, mut item: Item, first_new: usize) -> Result<Item> {
        if let Nested::Tensor(value) = &mut item {
            check_rank(value.rank())?;
            if !self.optimize && value.view().buffer().is_some_and(|buffer| buffer.id < first_new) {
                *value = b.copy(value)?;
            }
            if !value.dtype().is_half() {
                *value = b.round(value)?;
            }
        }
        Ok(item)
    }
}

/// What stays the same for all nodes of one call of a graph.
#[derive(Clone, Copy)]
struct Walk<'a> {
    graph: &'a Graph,
    path: u64,
    /// The values that the model returns, which for a subgraph are none.
    returned: &'a [ValueId],
    /// If it is this graph whose caches grow.
    growth: Option<&'a Growth<'a>>,
}

fn take_outputs(graph: &Graph, scope: Vec<Option<Binding>>, wanted: &[ValueId]) -> Result<Vec<Item>> {
    let left_out = |id: &ValueId| error!(Model, "`{}` is an input that was left out", graph.names[id.0]);
    let output = |id: &ValueId| Ok(scope[id.0].as_ref().ok_or_else(|| left_out(id))?.item.clone());
    let outputs: Vec<Rc<Item>> = wanted.iter().map(output).collect::<Result<_>>()?;
    // An item that nothing else holds is then moved, and not cloned.
    drop(scope);
    Ok(outputs.into_iter().map(Rc::unwrap_or_clone).collect())
}

/// The first input of a node whose operator takes it, at its last use.
fn take_input(visit: &Visit, scope: &mut Scope) -> Option<Item> {
    let &(id, is_last_use) = visit.reads.first()?;
    let binding = scope[id.0].take_if(|_| is_last_use && visit.operator.is_some_and(|row| row.is_taking))?;
    Some(Rc::unwrap_or_clone(binding.item))
}
