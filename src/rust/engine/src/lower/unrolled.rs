//! The short loops that could be repeated, and run faster unrolled.

use rustc_hash::FxHashSet;

use crate::program::{Buffer, Feed, LoopPorts, Prim, Step, View};

/// Up to so many turns, a loop over layers is unrolled, which lets their weights be packed and uploaded once.
const MOST_LAYERS: u64 = 1024;
/// The elements of a matrix that is worth packing once.
const LEAST_WEIGHTS: usize = 4096;
/// Up to so many turns, a loop over large tensors is unrolled. They would else enter and leave it in host memory.
const FEW_TURNS: u64 = 64;
const MANY_BYTES: usize = 1 << 20;

pub fn is_better_unrolled(body: &[Step], ports: &LoopPorts) -> bool {
    (ports.most_turns <= MOST_LAYERS && picks_weights(body, ports))
        || (ports.most_turns <= FEW_TURNS
            && !ports.has_condition()
            && bytes_crossing(body, ports) >= MANY_BYTES)
}

/// Whether a product's weights depend on nothing but constants and the turn's number.
fn picks_weights(body: &[Step], ports: &LoopPorts) -> bool {
    let is_foreseen = |feed: &Feed| match feed {
        Feed::Slices(view) => view.constant().is_some(),
        Feed::Number(_) => true,
    };
    let mut foreseen: FxHashSet<Buffer> =
        ports.fed.iter().filter(|port| is_foreseen(&port.1)).map(|port| port.0).collect();
    for step in body {
        if let (Prim::MatMul | Prim::Conv(_), Some(weights)) =
            (&step.prim, step.inputs.get(1).and_then(View::buffer))
            && weights.len >= LEAST_WEIGHTS
            && foreseen.contains(&weights)
        {
            return true;
        }
        if step.reads().filter_map(View::buffer).all(|buffer| foreseen.contains(&buffer)) {
            foreseen.insert(step.target());
        }
    }
    false
}

fn bytes_crossing(body: &[Step], ports: &LoopPorts) -> usize {
    let mut seen: FxHashSet<Buffer> = body.iter().map(Step::target).collect();
    let imports =
        body.iter().flat_map(Step::reads).filter_map(View::buffer).filter(|&buffer| seen.insert(buffer));
    let streamed = ports.fed.iter().map(|port| port.0).chain(ports.drained.iter().map(|port| port.0));
    imports.map(Buffer::bytes).sum::<usize>()
        + ports.most_turns as usize * streamed.map(Buffer::bytes).sum::<usize>()
}
