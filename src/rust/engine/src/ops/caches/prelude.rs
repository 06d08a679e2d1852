//! All that depends on the true length of the caches: shape arithmetic and masks. The host works it out at each
//! run, by lowering its nodes with constant inputs.

use std::rc::Rc;

use super::links::inner_names;
use crate::graph::{Graph, ValueId};
use crate::lower::{Builder, Item, Value};
use crate::ops::graph::{Binding, Lowering};
use crate::ops::node::Node;
use crate::ops::table::Operator;
use crate::program::Buffer;
use crate::tensor::{DType, Layout, Nested, Tensor};
use crate::{Result, interrupt};

#[derive(Default)]
pub struct Prelude {
    /// The constants that its nodes read, and the latest value of each that they give.
    pub(super) scope: Vec<Option<Binding>>,
    pub(super) nodes: Vec<PreludeNode>,
    pub(super) ports: Vec<Port>,
    pub(super) sizes: Vec<Sizes>,
    /// For the true number of tokens in the caches.
    pub(super) held: Option<Buffer>,
}

pub(super) struct PreludeNode {
    /// Its place in the graph.
    pub index: usize,
    pub operator: Option<&'static Operator>,
    /// Each value that it reads, with where that comes from.
    pub reads: Vec<(ValueId, Read)>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Read {
    /// The first of the prelude's values that is sure to equal it.
    Same(ValueId),
    /// A growing value, of which only the shape is read.
    Outline(Pattern),
    Constant(Rc<Constant>),
}

pub(super) struct Constant(pub Binding, pub Option<Tensor>);

/// Small constants are compared by their data, since each layer works out the same ones.
impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0.item, &other.0.item) || (self.1.is_some() && self.1 == other.1)
    }
}

/// Sizes at the stand-in length, of which one may grow.
#[derive(Clone, PartialEq)]
pub(super) struct Pattern<T = usize> {
    pub sizes: Vec<T>,
    pub growing: Option<usize>,
}

/// A value that steps read, padded to its stand-in shape.
pub(super) struct Port {
    pub value: ValueId,
    pub shape: Pattern,
    /// An empty value has none.
    pub buffer: Option<Buffer>,
}

/// A list of sizes that a growing value was reshaped or expanded to.
pub(super) struct Sizes {
    pub value: ValueId,
    pub sizes: Pattern<i64>,
}

impl<T: Copy + PartialEq + std::ops::Sub<Output = T>> Pattern<T> {
    /// `None` unless `actual` is `stand_in`, with at most one size that is less by `spare`.
    pub fn between(stand_in: &[T], actual: &[T], spare: T) -> Option<Self>
    where
        T: PartialOrd,
    {
        let growing = stand_in.iter().zip(actual).position(|(a, b)| a != b);
        let pattern = Self { sizes: stand_in.to_vec(), growing };
        (growing.is_none_or(|axis| stand_in[axis] >= spare) && pattern.actual(spare) == actual)
            .then_some(pattern)
    }

    /// Where the stand-in length exceeds the true one by `spare`.
    pub fn actual(&self, spare: T) -> Vec<T> {
        let size = |(axis, &size): (usize, &T)| if Some(axis) == self.growing { size - spare } else { size };
        self.sizes.iter().enumerate().map(size).collect()
    }
}

impl Pattern {
    /// `None` if a size would be negative.
    fn checked(&self, spare: usize) -> Option<Vec<usize>> {
        self.growing.is_none_or(|axis| self.sizes[axis] >= spare).then(|| self.actual(spare))
    }
}

impl Prelude {
    pub(super) fn bind(&mut self, id: ValueId, item: Item) {
        self.scope[id.0] = Some(Binding { item: Rc::new(item), is_fixed: false });
    }

    pub(super) fn value(&self, id: ValueId) -> Option<&Value> {
        if let Nested::Tensor(value) = &*self.scope[id.0].as_ref()?.item { Some(value) } else { None }
    }

    /// Works out one of its nodes. Returns false if that cannot be done for this length.
    pub(super) fn run_node(
        &mut self,
        index: usize,
        lowering: &Lowering,
        b: &mut Builder,
        graph: &Graph,
        spare: usize,
    ) -> Result<bool> {
        let PreludeNode { index, operator, reads } = &self.nodes[index];
        for (id, read) in reads {
            self.scope[id.0] = match read {
                Read::Same(first) => self.scope[first.0].clone(),
                Read::Constant(constant) => Some(constant.0.clone()),
                Read::Outline(shape) => {
                    let Some(shape) = shape.checked(spare) else { return Ok(false) };
                    Some(Binding {
                        item: Rc::new(Value::filled(DType::F32, &shape, 0)?.into()),
                        is_fixed: false,
                    })
                }
            };
        }
        let node = &graph.nodes[*index];
        let outputs = lowering.lower_node(b, &Node::new(node, &self.scope, lowering), *operator, false)?.0;
        for (id, item) in node.outputs.iter().zip(outputs) {
            if let Some(id) = id {
                self.scope[id.0] = Some(Binding { item, is_fixed: false });
            }
        }
        Ok(true)
    }

    /// The data of each buffer that it fills, or `None` if the plan does not hold for these `inputs`.
    pub fn run(
        &mut self,
        lowering: &Lowering,
        b: &mut Builder,
        graph: &Graph,
        inputs: &[(ValueId, Tensor)],
        [held, spare]: [usize; 2],
    ) -> Result<Option<Vec<(Buffer, Tensor)>>> {
        for (id, tensor) in inputs {
            inner_names(graph, *id).for_each(|id| self.bind(id, Value::from(tensor.clone()).into()));
        }
        for index in interrupt::heeding(0..self.nodes.len()) {
            if !self.run_node(index, lowering, b, graph, spare)? {
                return Ok(None);
            }
        }
        for Sizes { value, sizes } in &self.sizes {
            let Some(value) = self.value(*value) else { return Ok(None) };
            if b.read(value)?.to_i64s() != sizes.actual(spare as i64) {
                return Ok(None);
            }
        }
        let mut filled = Vec::new();
        if let Some(buffer) = self.held {
            filled.push((buffer, Tensor::from_values(DType::I32, &[], [held])?));
        }
        for port in &self.ports {
            let fits = |value: &&Value| port.shape.checked(spare).is_some_and(|shape| shape == value.shape());
            let Some(value) = self.value(port.value).filter(fits) else { return Ok(None) };
            if let Some(buffer) = port.buffer {
                filled.push((buffer, padded(&b.read(value)?, &port.shape.sizes)?));
            }
        }
        Ok(Some(filled))
    }
}

/// Numbers with zeros after them, along the one axis where `shape` is longer.
pub(super) fn padded(tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let Some(axis) = shape.iter().zip(tensor.shape()).position(|(a, b)| a != b) else {
        return Ok(tensor.clone());
    };
    let step = Layout::dense(shape).strides[axis] as usize * tensor.dtype().compute_type().size();
    Tensor::build(tensor.dtype(), shape, |bytes: &mut [u8]| {
        let runs = tensor.bytes().chunks((tensor.shape()[axis] * step).max(1));
        for (to, from) in bytes.chunks_mut((shape[axis] * step).max(1)).zip(runs) {
            to[..from.len()].copy_from_slice(from);
        }
        Ok(())
    })
}
