//! A node as its operator sees it: inputs, typed attributes and subgraphs.

use std::cell::Cell;
use std::sync::Arc;

use super::graph::{Lowering, Scope};
use crate::graph::{self, Attribute, Graph, ValueId};
use crate::lower::{Builder, Item, Value};
use crate::tensor::{Nested, Tensor};
use crate::{Result, bail, ensure, error};

const LONGEST_LIST: usize = 1 << 20;

pub struct Node<'a> {
    pub(super) node: &'a graph::Node,
    pub(super) scope: &'a Scope,
    pub(super) lowering: &'a Lowering<'a>,
    /// Stands for the calls of subgraphs that led here, such as a loop's iteration.
    pub(super) path: u64,
    pub(super) forks: Cell<u64>,
    /// What the model gives to its caller. Within a subgraph, nothing.
    pub(super) returned: &'a [ValueId],
    /// Input 0, if the operator takes it and no later node needs it.
    pub(super) taken: Cell<Option<Item>>,
}

impl<'a> Node<'a> {
    /// A node outside any loop, whose outputs the graph does not return.
    pub(super) fn new(node: &'a graph::Node, scope: &'a Scope, lowering: &'a Lowering<'a>) -> Self {
        Self { node, scope, lowering, path: 0, forks: Cell::new(0), returned: &[], taken: Cell::new(None) }
    }

    pub fn opset(&self) -> i64 {
        self.node.opset
    }

    pub fn input_count(&self) -> usize {
        self.node.inputs.len()
    }

    pub fn output_count(&self) -> usize {
        self.node.outputs.len()
    }

    /// Whether the node names this output.
    pub fn wants(&self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(Option::is_some)
    }

    /// `part` as it goes into an output. Where the graph returns that output, as a decoder does its cache, half
    /// floats are rounded a part at a time, so that the whole needs no second pass.
    pub fn part_of(&self, b: &mut Builder, output: usize, part: &Value) -> Result<Value> {
        let id = self.node.outputs.get(output).copied().flatten();
        if id.is_some_and(|id| self.returned.contains(&id)) { b.round(part) } else { Ok(part.clone()) }
    }

    /// An input of any kind, unless it is left out.
    pub fn item(&self, index: usize) -> Option<&'a Item> {
        let id = self.node.inputs.get(index).copied().flatten()?;
        self.scope[id.0].as_ref().map(|binding| &*binding.item)
    }

    /// Input 0 for an operator marked `taking`, which can change a sequence with no copy if it is the last to read it.
    pub fn take_item(&self) -> Option<Item> {
        self.taken.take().or_else(|| self.item(0).cloned())
    }

    /// Whether its inputs, and all that its subgraphs see, are constants.
    pub fn reads_only_constants(&self) -> bool {
        let mut bindings = self.node.reads().filter_map(|id| self.scope[id.0].as_ref());
        bindings.all(|binding| binding.item.leaves().into_iter().all(Value::is_constant))
    }

    /// An input of any kind.
    pub fn required_item(&self, index: usize) -> Result<&'a Item> {
        self.item(index).ok_or_else(|| error!(Model, "input {index} is missing"))
    }

    pub fn optional(&self, index: usize) -> Result<Option<&'a Value>> {
        match self.item(index) {
            None => Ok(None),
            Some(Nested::Tensor(value)) => Ok(Some(value)),
            Some(other) => bail!(Model, "input {index} is {}, not a tensor", other.kind()),
        }
    }

    pub fn input(&self, index: usize) -> Result<&'a Value> {
        self.optional(index)?.ok_or_else(|| error!(Model, "input {index} is missing"))
    }

    /// An input of a floating-point type.
    pub fn floats(&self, index: usize) -> Result<&'a Value> {
        let value = self.input(index)?;
        ensure!(value.dtype().is_float(), Model, "input {index} is {}, not floats", value.dtype());
        Ok(value)
    }

    /// An input that has exactly `RANK` axes, and its shape.
    pub fn input_of_rank<const RANK: usize>(&self, index: usize) -> Result<(&'a Value, [usize; RANK])> {
        let value = self.input(index)?;
        let Ok(shape) = value.shape().try_into() else {
            bail!(Model, "input {index} has rank {}, but needs {RANK}", value.rank())
        };
        Ok((value, shape))
    }

    /// An input that has at least `rank` axes.
    pub fn input_from_rank(&self, index: usize, rank: usize) -> Result<&'a Value> {
        let value = self.input(index)?;
        ensure!(
            value.rank() >= rank,
            Model,
            "input {index} has rank {}, but needs {rank} or more",
            value.rank()
        );
        Ok(value)
    }

    pub fn inputs(&self) -> Result<Vec<Value>> {
        (0..self.input_count().max(1)).map(|index| self.input(index).cloned()).collect()
    }

    pub fn attr_opt<T: FromAttribute<'a>>(&self, name: &str) -> Result<Option<T>> {
        let Some(attribute) = self.node.attribute(name) else {
            return Ok(None);
        };
        T::from_attribute(attribute)
            .map(Some)
            .ok_or_else(|| error!(Model, "attribute `{name}` is not {}", T::KIND))
    }

    pub fn attr<T: FromAttribute<'a>>(&self, name: &str) -> Result<T> {
        self.attr_opt(name)?.ok_or_else(|| error!(Model, "attribute `{name}` is missing"))
    }

    pub fn attr_or<T: FromAttribute<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.attr_opt(name)?.unwrap_or(default))
    }

    /// The integers of an input, read on the host.
    pub fn ints(&self, b: &mut Builder, index: usize) -> Result<Vec<i64>> {
        let list = self.input(index)?;
        ensure!(
            list.len() <= LONGEST_LIST,
            Limit,
            "input {index} lists more than {LONGEST_LIST} sizes or axes"
        );
        Ok(b.read(list)?.to_i64s())
    }

    /// Integers that older opsets give as an attribute, and newer ones as an input.
    pub fn ints_or_attr(&self, b: &mut Builder, index: usize, name: &str) -> Result<Option<Vec<i64>>> {
        if self.item(index).is_some() { self.ints(b, index).map(Some) } else { self.attr_opt(name) }
    }

    /// Lowers one call of a subgraph, which sees the values around this node.
    pub fn call(&self, b: &mut Builder, graph: &Graph, inputs: Vec<Item>) -> Result<Vec<Item>> {
        let given = inputs.len();
        let needed = graph.inputs.len();
        ensure!(given == needed, Model, "its subgraph takes {needed} inputs, but is given {given}");
        let inputs = graph.inputs.iter().map(|port| port.value).zip(inputs).collect();
        let outputs: Vec<ValueId> = graph.outputs.iter().map(|port| port.value).collect();
        self.lowering.lower_within(b, graph, self.scope, inputs, &outputs, self.stream())
    }

    /// Well-mixed bits that differ for each node, each iteration of the loops around it, and each time it asks.
    pub fn stream(&self) -> u64 {
        let fork = self.forks.replace(self.forks.get() + 1);
        // SplitMix64's mixer.
        [self.node.origin.id as u64, fork].into_iter().fold(self.path, |state, part| {
            let x = (state ^ part).wrapping_add(0x9e37_79b9_7f4a_7c15);
            let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            x ^ x >> 31
        })
    }

    /// The node's one table for work on the host, which depends on attributes alone and is made once for a model.
    pub fn prepared<T: Send + Sync + 'static>(&self, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let cache = &self.lowering.folded.prepared;
        let key = self.node.origin.id;
        if let Some(known) = cache.borrow().get(&key).and_then(|known| known.clone().downcast().ok()) {
            return Ok(known);
        }
        let made = Arc::new(make()?);
        cache.borrow_mut().insert(key, made.clone());
        Ok(made)
    }

    /// An int64 scalar that the caller draws for each run. Only operators marked `random` have one.
    pub fn seed(&self) -> &'a Value {
        self.lowering.seed.as_ref().expect("the operator's row is marked `random`")
    }
}

pub trait FromAttribute<'a>: Sized {
    const KIND: &'static str;

    fn from_attribute(attribute: &'a Attribute) -> Option<Self>;
}

macro_rules! from_attribute {
    ($($type:ty, $kind:literal, $variant:ident($value:ident) => $convert:expr;)*) => {$(
        impl<'a> FromAttribute<'a> for $type {
            const KIND: &'static str = $kind;

            fn from_attribute(attribute: &'a Attribute) -> Option<Self> {
                if let Attribute::$variant($value) = attribute { $convert } else { None }
            }
        }
    )*};
}

/// Sizes in attributes stay below this, so that sums and products of a few of them cannot overflow.
fn size(value: i64) -> Option<usize> {
    i32::try_from(value).ok().and_then(|value| value.try_into().ok())
}

from_attribute! {
    f64, "a float", Float(x) => Some((*x).into());
    i64, "an integer", Int(x) => Some(*x);
    bool, "an integer", Int(x) => Some(*x != 0);
    usize, "a size", Int(x) => size(*x);
    &'a str, "a string", Text(x) => Some(x);
    &'a Tensor, "a tensor", Tensor(x) => Some(x);
    &'a Graph, "a graph", Graph(x) => Some(x);
    &'a [f32], "a list of floats", Floats(x) => Some(x);
    &'a [String], "a list of strings", Texts(x) => Some(x);
    &'a [i64], "a list of integers", Ints(x) => Some(x);
    Vec<i64>, "a list of integers", Ints(x) => Some(x.clone());
    Vec<usize>, "a list of sizes", Ints(x) => x.iter().copied().map(size).collect();
}
