//! Walks a graph and lowers each node.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::node::Node;
use super::table;
use crate::graph::{self, Graph, ValueId};
use crate::lower::{Builder, Item, Value};
use crate::tensor::{Nested, check_rank};
use crate::{Result, ensure, error, interrupt};

/// What is worked out once for a model, whatever the shapes of its inputs. Keys start with a node's id.
pub struct Folded {
    /// The outputs of nodes that depend on weights alone.
    outputs: RefCell<FxHashMap<usize, Outputs>>,
    /// Values that a node derived from weights, each under a slot.
    pub(super) values: RefCell<FxHashMap<FoldKey, Vec<Item>>>,
    /// What operators on the host make from their attributes.
    pub(super) prepared: RefCell<FxHashMap<usize, Arc<dyn Any + Send + Sync>>>,
    pub(super) workers: Workers,
}

/// The model's threads, for operators on the host. It calls a task once with each index below a count.
pub type Workers = Arc<dyn Fn(usize, &(dyn Fn(usize) + Sync)) + Send + Sync>;

impl Folded {
    pub fn new(workers: Workers) -> Self {
        Self {
            outputs: RefCell::default(),
            values: RefCell::default(),
            prepared: RefCell::default(),
            workers,
        }
    }
}

type FoldKey = (usize, Option<usize>);
type Outputs = SmallVec<[Rc<Item>; 2]>;

/// What stays the same while a graph and its subgraphs are lowered for one set of shapes.
pub struct Lowering<'a> {
    pub folded: &'a Folded,
    /// Without it, a node that only rearranges its input makes a real copy.
    pub optimize: bool,
    /// An int64 scalar, for a model with random operators.
    pub seed: Option<Value>,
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
        self.lower_within(b, graph, &[], inputs, wanted, 0)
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
        let mut scope: Vec<Option<Binding>> = vec![None; graph.names.len()];
        for (id, weight) in &graph.weights {
            scope[id.0] = Some(Binding { item: Rc::new(Value::from(weight.clone()).into()), is_fixed: true });
        }
        for (inner, from) in &graph.captures {
            scope[inner.0] = outer[from.0].clone();
        }
        for (id, item) in inputs {
            scope[id.0] = Some(Binding { item: Rc::new(item), is_fixed: false });
        }

        // A value is dropped after its last use, so that a segment's end keeps only what is still needed.
        let (nodes, mut uses) = needed_nodes(graph, wanted);
        let caller = b.node.take();
        for node in nodes {
            interrupt::check()?;
            b.node = Some(node.origin.clone());
            let is_fixed = node.reads().all(|id| scope[id.0].as_ref().is_some_and(|bound| bound.is_fixed));
            let (outputs, is_fixed) =
                self.lower_node(b, node, &scope, is_fixed, path).map_err(|e| e.at(&node.origin))?;
            for (id, item) in node.outputs.iter().zip(outputs) {
                if let Some(id) = id.filter(|id| uses[id.0] > 0) {
                    scope[id.0] = Some(Binding { item, is_fixed });
                }
            }
            for id in node.reads() {
                uses[id.0] -= 1;
                scope[id.0].take_if(|_| uses[id.0] == 0);
            }
        }
        b.node = caller;
        let left_out = |id: &ValueId| error!(Model, "`{}` is an input that was left out", graph.names[id.0]);
        wanted
            .iter()
            .map(|id| Ok(Item::clone(&scope[id.0].as_ref().ok_or_else(|| left_out(id))?.item)))
            .collect()
    }

    /// The node's outputs, and whether they are fixed.
    fn lower_node(
        &self,
        b: &mut Builder,
        node: &graph::Node,
        scope: &Scope,
        is_fixed: bool,
        path: u64,
    ) -> Result<(Outputs, bool)> {
        if is_fixed && let Some(outputs) = self.folded.outputs.borrow().get(&node.origin.id) {
            return Ok((outputs.clone(), true));
        }
        let operator =
            table::find(node).ok_or_else(|| error!(Unsupported, "its operator is not supported"))?;
        let first_new = b.next_id();
        let outputs = operator.lower(&Node { node, scope, lowering: self, path, forks: Cell::new(0) }, b)?;
        let named = node.outputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        ensure!(outputs.len() >= named, Model, "it names {named} outputs, but has {}", outputs.len());

        let mut settled = Outputs::new();
        for mut item in outputs.into_iter().take(named) {
            if let Nested::Tensor(value) = &mut item {
                check_rank(value.rank())?;
                if !self.optimize && value.view().buffer().is_some_and(|buffer| buffer.id < first_new) {
                    *value = b.copy(value)?;
                }
                if value.dtype().is_narrow() {
                    *value = b.cast(value, value.dtype())?;
                }
            }
            settled.push(Rc::new(item));
        }
        let outputs = settled;
        let is_fixed = is_fixed
            && outputs.iter().flat_map(|item| item.leaves()).all(Value::is_constant)
            && !table::draws(node);
        if is_fixed {
            self.folded.outputs.borrow_mut().insert(node.origin.id, outputs.clone());
        }
        Ok((outputs, is_fixed))
    }
}

/// The nodes that the `wanted` values depend on, and how often each value is used.
fn needed_nodes<'g>(graph: &'g Graph, wanted: &[ValueId]) -> (Vec<&'g graph::Node>, Vec<usize>) {
    let (mut nodes, mut uses) = (Vec::new(), vec![0; graph.names.len()]);
    wanted.iter().for_each(|id| uses[id.0] += 1);
    for node in graph.nodes.iter().rev() {
        if node.outputs.iter().flatten().any(|id| uses[id.0] > 0) {
            node.reads().for_each(|id| uses[id.0] += 1);
            nodes.push(node);
        }
    }
    nodes.reverse();
    (nodes, uses)
}
