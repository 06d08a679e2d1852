//! The lowering of a graph whose caches grow in place. For a bucket of lengths, it parts the nodes between the
//! prelude and the plan.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::links::{Link, inner_names, reads_only_shapes};
use super::prelude::{Constant, Pattern, Port, Prelude, PreludeNode, Read, Sizes, padded};
use super::roles::{Kind, Lowered, Role};
use super::unsuited;
use crate::graph::{self, Graph, ValueId};
use crate::lower::{Builder, Item, Value};
use crate::ops::graph::{Binding, Lowering, Outputs, Scope};
use crate::ops::node::Node;
use crate::ops::schedule::Visit;
use crate::ops::table;
use crate::tensor::{Axes, DType, Nested, Tensor};
use crate::{ErrorKind, Result};

/// The most new tokens in a run whose plan serves a bucket of lengths.
const MOST_NEW: usize = 64;
/// A node that reads a larger constant does real work, unless it only slices that.
const LARGEST_CONSTANT: usize = 1 << 16;
/// Larger constants are never equal, unless they are the same.
const LARGEST_COMPARED: usize = 16;

/// What one node made, and from what.
type Shared = (Box<dyn Any>, Vec<Value>, Vec<Value>);

pub struct Growth<'a> {
    pub(crate) graph: &'a Graph,
    pub links: &'a [Link],
    /// If there is a prelude: the true length of the caches, and how much longer their stand-in is.
    bucket: Option<[usize; 2]>,
    state: RefCell<State>,
    shared: RefCell<Vec<Shared>>,
}

#[derive(Default)]
struct State {
    roles: Vec<Role>,
    /// For each value of the prelude, the first that is sure to equal it.
    firsts: FxHashMap<ValueId, ValueId>,
    prelude: Prelude,
    /// What steps read in place of such a first value.
    imported: FxHashMap<ValueId, (Binding, Role)>,
    held: Option<Value>,
}

/// The tokens that a cache has room for. The steps are 256, and later a quarter of the length at most.
fn room_for(len: usize) -> usize {
    let needed = len + MOST_NEW + 1;
    needed.next_multiple_of((needed.next_power_of_two() / 8).max(256))
}

impl<'a> Growth<'a> {
    /// The length that stands in for all those of the bucket that `held` is in. It is greater.
    pub fn stand_in(held: usize) -> usize {
        room_for(held) - MOST_NEW
    }

    pub fn new(graph: &'a Graph, links: &'a [Link], bucket: Option<[usize; 2]>) -> Self {
        Self { graph, links, bucket, state: RefCell::default(), shared: RefCell::default() }
    }

    /// The room for a cache that has `len` tokens, as its shape says, after this run.
    pub(super) fn capacity(&self, len: usize) -> Result<usize> {
        match self.bucket {
            Some([held, spare]) if spare > 0 => {
                Some(room_for(held)).filter(|&room| len <= room).ok_or_else(unsuited)
            }
            _ => Ok(room_for(len)),
        }
    }

    pub(super) fn held(&self) -> Option<Value> {
        self.state.borrow().held.clone()
    }

    pub(super) fn once<K: Any + PartialEq>(
        &self,
        key: K,
        inputs: &[Value],
        make: impl FnOnce() -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let is_same = |(a, b): (&Value, &Value)| {
            a.view() == b.view()
                || (a.uniform().is_some() && a.uniform() == b.uniform() && a.shape() == b.shape())
        };
        let matches = |(own, known, _): &&Shared| {
            own.downcast_ref() == Some(&key)
                && known.len() == inputs.len()
                && known.iter().zip(inputs).all(is_same)
        };
        if let Some((_, _, made)) = self.shared.borrow().iter().find(matches) {
            return Ok(made.clone());
        }
        let made = make()?;
        self.shared.borrow_mut().push((Box::new(key), inputs.to_vec(), made.clone()));
        Ok(made)
    }

    /// The graph's inputs that are not buffers. `pasts` has the type and the stand-in shape of each link's, and
    /// `sides` has each input of the prelude with its stand-in shape.
    pub fn inputs(
        &self,
        b: &mut Builder,
        pasts: &[(DType, Axes)],
        sides: &[(ValueId, Tensor)],
        stand_ins: &[Vec<usize>],
    ) -> Result<Vec<(ValueId, Item)>> {
        let state = &mut *self.state.borrow_mut();
        let mut inputs = Vec::new();
        state.roles = vec![Role::Steady; self.graph.names.len()];
        for (link, (dtype, shape)) in self.links.iter().zip(pasts) {
            inputs.push((link.past, Value::filled(*dtype, shape, 0)?.into()));
            let role = Role::Growing { axis: Value::axis_of(link.axis, shape.len())?, kind: Kind::Cache };
            if self.bucket.is_some_and(|[_, spare]| spare > 0) {
                inner_names(self.graph, link.past).for_each(|id| state.roles[id.0] = role);
            }
        }
        let Some([held, _]) = self.bucket else { return Ok(inputs) };
        let held = b.supply(Tensor::from_values(DType::I32, &[], [held])?)?;
        state.prelude.held = held.view().buffer();
        state.held = Some(held);
        state.prelude.scope = vec![None; self.graph.names.len()];
        for ((id, tensor), shape) in sides.iter().zip(stand_ins) {
            inputs.push((*id, Value::from(padded(tensor, shape)?).into()));
            for id in inner_names(self.graph, *id) {
                state.prelude.bind(id, Value::from(tensor.clone()).into());
                state.roles[id.0] = Role::Prelude;
                state.firsts.insert(id, id);
            }
        }
        Ok(inputs)
    }

    /// Ends the lowering, with the prelude if the plan is for a bucket.
    pub fn finish(self, wanted: &[ValueId]) -> Result<Option<Prelude>> {
        let state = self.state.into_inner();
        let is_known = |id: ValueId| {
            state.roles[id.0] == Role::Steady || self.links.iter().any(|link| link.inner_present == id)
        };
        let are_known = match self.graph.captures.is_empty() {
            true => wanted.iter().copied().all(is_known),
            false => self.graph.outputs.iter().map(|port| port.value).all(is_known),
        };
        match self.bucket {
            Some(_) if !are_known => Err(unsuited()),
            bucket => Ok(bucket.map(|_| state.prelude)),
        }
    }

    /// Lowers a node that depends on the length. For any other it gives `None`.
    pub(in crate::ops) fn lower(
        &self,
        lowering: &Lowering,
        b: &mut Builder,
        visit: &Visit,
        scope: &mut Scope,
        wanted: &[ValueId],
    ) -> Result<Option<Outputs>> {
        let Some([_, spare]) = self.bucket else { return Ok(None) };
        if visit.reads.iter().all(|(id, _)| self.state.borrow().roles[id.0] == Role::Steady) {
            return Ok(None);
        }
        let node = &self.graph.nodes[visit.index];
        let Some(reads) = self.prelude_reads(b, node, scope)? else {
            return self.lower_in_plan(lowering, b, visit, scope, wanted).map(Some);
        };
        // The stand-in length may be one that the model refuses, such as a position beyond its table.
        let (outputs, _) =
            lowering
                .lower_node(b, &Node::new(node, scope, lowering), visit.operator, false)
                .map_err(|error| if error.kind == ErrorKind::Limit { error } else { unsuited() })?;
        let state = &mut *self.state.borrow_mut();
        let twin = state.twin_of(self.graph, node, &reads);
        for (place, id) in node.outputs.iter().enumerate().filter_map(|(place, id)| Some((place, (*id)?))) {
            state.roles[id.0] = Role::Prelude;
            state.firsts.insert(id, twin.and_then(|twin| twin.outputs[place]).unwrap_or(id));
        }
        if twin.is_none() {
            let prelude = &mut state.prelude;
            prelude.nodes.push(PreludeNode { index: visit.index, operator: visit.operator, reads });
            let plain = Lowering { growth: None, seed: None, ..*lowering };
            if !prelude.run_node(prelude.nodes.len() - 1, &plain, b, self.graph, spare)? {
                return Err(unsuited());
            }
        }
        Ok(Some(outputs))
    }

    /// What the node reads, if it belongs in the prelude.
    fn prelude_reads(
        &self,
        b: &mut Builder,
        node: &graph::Node,
        scope: &Scope,
    ) -> Result<Option<Vec<(ValueId, Read)>>> {
        if node.subgraphs().next().is_some() || table::draws(node) {
            return Ok(None);
        }
        let state = self.state.borrow();
        let mut reads = Vec::new();
        for id in node.reads() {
            let Some(binding) = &scope[id.0] else { return Ok(None) };
            let Nested::Tensor(value) = &*binding.item else { return Ok(None) };
            let is_light = value.len() <= LARGEST_CONSTANT || node.origin.op == "Slice";
            let read = match state.roles[id.0] {
                Role::Prelude => Read::Same(state.firsts[&id]),
                Role::Growing { axis, .. } if reads_only_shapes(node) => {
                    Read::Outline(Pattern { sizes: value.shape().to_vec(), growing: Some(axis) })
                }
                Role::Steady if value.is_constant() && is_light => {
                    let data = (value.len() <= LARGEST_COMPARED).then(|| b.read(value)).transpose()?;
                    Read::Constant(Rc::new(Constant(binding.clone(), data)))
                }
                _ => return Ok(None),
            };
            reads.push((id, read));
        }
        Ok(Some(reads))
    }

    /// Lowers a node to steps, which read the prelude's values from buffers.
    fn lower_in_plan(
        &self,
        lowering: &Lowering,
        b: &mut Builder,
        visit: &Visit,
        scope: &mut Scope,
        wanted: &[ValueId],
    ) -> Result<Outputs> {
        let node = &self.graph.nodes[visit.index];
        let spare = self.bucket.map_or(0, |[_, spare]| spare);
        let mut state = self.state.borrow_mut();
        let is_growing = |role: &Role| matches!(role, Role::Growing { .. });
        let sizes = match (node.origin.op.as_str(), &node.inputs[..]) {
            ("Reshape" | "Expand", &[Some(x), Some(sizes)]) if is_growing(&state.roles[x.0]) => Some(sizes),
            _ => None,
        };
        let mut roles: FxHashMap<ValueId, Role> = node.reads().map(|id| (id, state.roles[id.0])).collect();
        let mut stand_ins = Vec::new();
        let mut growing_size = None;
        for id in node.reads() {
            let (Role::Prelude, Some(stand_in)) = (roles[&id], scope[id.0].clone()) else { continue };
            if Some(id) == sizes {
                growing_size = state.check_sizes(b, id, &stand_in, spare)?;
                continue;
            }
            let (imported, role) = state.import(b, id, &stand_in, spare)?;
            roles.insert(id, role);
            scope[id.0] = Some(imported);
            stand_ins.push((id, stand_in));
        }
        drop(state);

        let seen = Node { returned: wanted, ..Node::new(node, scope, lowering) };
        let (outputs, _) = lowering.lower_node(b, &seen, visit.operator, false)?;
        if roles.values().any(is_growing) {
            let roles: Vec<_> =
                node.inputs.iter().map(|id| id.map_or(Role::Steady, |id| roles[&id])).collect();

            self.assign_roles(visit, &seen, &roles, &outputs, growing_size).ok_or_else(unsuited)?;
        }
        drop(seen);
        stand_ins.into_iter().for_each(|(id, stand_in)| scope[id.0] = Some(stand_in));
        Ok(outputs)
    }

    /// `growing_size` is the place, counted from the last, of the size that grows in the list that the node read.
    fn assign_roles(
        &self,
        visit: &Visit,
        node: &Node,
        roles: &[Role],
        outputs: &Outputs,
        growing_size: Option<usize>,
    ) -> Option<()> {
        let Nested::Tensor(first_output) = &**outputs.first()? else { return None };
        let found = Lowered { node, roles, first_output }.output_roles()?;
        let is_axis = |from_last| match found[0] {
            Role::Growing { axis, .. } => axis + 1 + from_last == first_output.rank(),
            _ => false,
        };
        for &(place, id) in &visit.outputs {
            self.state.borrow_mut().roles[id.0] = *found.get(place)?;
        }
        growing_size.is_none_or(is_axis).then_some(())
    }
}

impl State {
    /// A node of the prelude that gives the same.
    fn twin_of<'g>(
        &self,
        graph: &'g Graph,
        node: &graph::Node,
        reads: &[(ValueId, Read)],
    ) -> Option<&'g graph::Node> {
        let is_twin = |known: &&PreludeNode| {
            graph.nodes[known.index].does_the_same_as(node)
                && known.reads.iter().map(|read| &read.1).eq(reads.iter().map(|read| &read.1))
        };
        self.prelude.nodes.iter().find(is_twin).map(|known| &graph.nodes[known.index])
    }

    /// The stand-in and the true value of one that the prelude gives.
    fn both<'s>(&'s self, first: ValueId, stand_in: &'s Binding) -> Result<[&'s Value; 2]> {
        match (&*stand_in.item, self.prelude.value(first)) {
            (Nested::Tensor(stand_in), Some(actual))
                if actual.is_constant() && actual.dtype() != DType::Str =>
            {
                Ok([stand_in, actual])
            }
            _ => Err(unsuited()),
        }
    }

    /// Has each run check a list of sizes. Returns the place of the one that grows, counted from the last.
    fn check_sizes(
        &mut self,
        b: &mut Builder,
        id: ValueId,
        stand_in: &Binding,
        spare: usize,
    ) -> Result<Option<usize>> {
        let value = self.firsts[&id];
        let [stand_in, actual] = self.both(value, stand_in)?;
        let sizes = Pattern::between(&b.read(stand_in)?.to_i64s(), &b.read(actual)?.to_i64s(), spare as i64);
        let sizes = sizes.ok_or_else(unsuited)?;
        let from_last = sizes.growing.map(|place| sizes.sizes.len() - 1 - place);
        if self.prelude.sizes.iter().all(|known| known.value != value) {
            self.prelude.sizes.push(Sizes { value, sizes });
        }
        Ok(from_last)
    }

    /// The buffer that each run fills with a value of the prelude.
    fn import(
        &mut self,
        b: &mut Builder,
        id: ValueId,
        stand_in: &Binding,
        spare: usize,
    ) -> Result<(Binding, Role)> {
        let value = self.firsts[&id];
        if let Some(known) = self.imported.get(&value) {
            return Ok(known.clone());
        }
        let [stand_in, actual] = self.both(value, stand_in)?;
        let shape = Pattern::between(stand_in.shape(), actual.shape(), spare).ok_or_else(unsuited)?;
        let data = padded(&b.read(actual)?, &shape.sizes)?;
        let imported = b.supply(data)?;
        let role = shape.growing.map_or(Role::Steady, |axis| Role::Growing { axis, kind: Kind::Mask });
        self.prelude.ports.push(Port { value, shape, buffer: imported.view().buffer() });
        let known = (Binding { item: Rc::new(imported.into()), is_fixed: false }, role);
        self.imported.insert(value, known.clone());
        Ok(known)
    }
}
