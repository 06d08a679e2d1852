//! The walk through a graph that some of its values need. It is the same for all shapes, and is worked out once.

use std::rc::Rc;

use smallvec::SmallVec;

use super::graph::Binding;
use super::table::{self, Operator};
use crate::graph::{Graph, ValueId};
use crate::lower::Value;

pub struct Schedule {
    pub wanted: Vec<ValueId>,
    /// The scope that the walk starts from, which has the weights.
    pub(super) weights: Vec<Option<Binding>>,
    pub visits: Vec<Visit>,
}

pub struct Visit {
    /// The node's place in its graph.
    pub index: usize,
    /// That of its origin.
    pub id: usize,
    pub operator: Option<&'static Operator>,
    /// Each with whether this is its last use. A value is dropped then, so that a segment's end keeps only what is
    /// still needed.
    pub reads: SmallVec<[(ValueId, bool); 3]>,
    /// Those that are used, each after its place among the node's.
    pub outputs: SmallVec<[(usize, ValueId); 1]>,
}

impl Schedule {
    pub fn new(graph: &Graph, wanted: &[ValueId]) -> Self {
        let mut visits = Vec::new();
        let mut is_used = vec![false; graph.names.len()];
        wanted.iter().for_each(|id| is_used[id.0] = true);
        for (index, node) in graph.nodes.iter().enumerate().rev() {
            let used = |(place, id): (usize, &Option<ValueId>)| Some((place, id.filter(|id| is_used[id.0])?));
            let outputs: SmallVec<_> = node.outputs.iter().enumerate().filter_map(used).collect();
            if !outputs.is_empty() {
                let reads =
                    node.reads().map(|id| (id, !std::mem::replace(&mut is_used[id.0], true))).collect();
                visits.push(Visit { index, id: node.origin.id, operator: table::find(node), reads, outputs });
            }
        }
        visits.reverse();
        let mut weights = vec![None; graph.names.len()];
        for (id, weight) in graph.weights.iter().filter(|weight| is_used[weight.0.0]) {
            weights[id.0] =
                Some(Binding { item: Rc::new(Value::from(weight.clone()).into()), is_fixed: true });
        }
        Self { wanted: wanted.to_vec(), weights, visits }
    }
}
