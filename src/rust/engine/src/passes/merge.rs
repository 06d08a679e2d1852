//! Joins a step and the map that reads its result into one step.

use std::sync::Arc;

use crate::graph::Origin;
use crate::program::{Expr, Op, Prim, Step, View};

/// Each operand takes a Vulkan binding, of which some devices have only 16.
const MAX_OPERANDS: usize = 8;
/// Longer formulas spill registers and compile slowly.
const MAX_INSTRUCTIONS: usize = 96;

/// `producer`, followed by `map` with the producer's value in place of operand `index`. Both must walk the
/// same shape already. An append may stand for the map, if the producer is a map.
pub fn merge(producer: &Step, map: &Step, index: usize) -> Option<Step> {
    let mut operands: Vec<View> = Vec::new();
    let mut load = |expr: &mut Expr, view: &View| {
        let position = operands.iter().position(|known| known == view).unwrap_or_else(|| {
            operands.push(view.clone());
            operands.len() - 1
        });
        expr.push(Op::Operand(position), view.compute_type())
    };
    let mut expr = Expr { code: Vec::with_capacity(producer.expr.code.len() + map.expr.code.len()) };
    let value = expr.append(&producer.expr, |expr, operand, _| load(expr, &producer.operands[operand]));
    let root =
        expr.append(
            &map.expr,
            |expr, operand, _| {
                if operand == index { value } else { load(expr, &map.operands[operand]) }
            },
        );
    if operands.len() > MAX_OPERANDS || expr.code.len() > MAX_INSTRUCTIONS {
        return None;
    }

    let nodes = joined_nodes([&producer.nodes[..], &map.nodes]);
    let lead = if map.prim == Prim::Map { producer } else { map };
    let prim = lead.prim.clone();
    let inputs = lead.inputs.clone();
    Some(Step { prim, inputs, expr: expr.finish(root), operands, output: map.output.clone(), nodes })
}

/// Each node once. The first stays first, since errors and profiles name the step after it.
pub fn joined_nodes<'a>(lists: impl IntoIterator<Item = &'a [Arc<Origin>]>) -> Vec<Arc<Origin>> {
    let mut nodes: Vec<Arc<Origin>> = lists.into_iter().flatten().cloned().collect();
    let lead = nodes.first().map(|node| node.id);
    nodes.sort_by_key(|node| (Some(node.id) != lead, node.id));
    nodes.dedup_by_key(|node| node.id);
    nodes
}

/// A step's views through other layouts.
pub fn with_layouts(step: &Step, layouts: impl IntoIterator<Item = crate::tensor::Layout>) -> Step {
    let mut moved = step.clone();
    moved
        .inputs
        .iter_mut()
        .chain(&mut moved.operands)
        .chain([&mut moved.output])
        .zip(layouts)
        .for_each(|(view, layout)| view.layout = layout);
    moved
}

/// A map over `shape`, which splits some of its axes.
pub fn refined(map: &Step, shape: &[usize]) -> Step {
    with_layouts(
        map,
        map.views().map(|view| view.layout.reshape(shape).expect("an axis can always be split")),
    )
}
