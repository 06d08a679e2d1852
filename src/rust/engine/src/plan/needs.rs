//! Which steps of a program have to end before which others begin.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::program::{Buffer, Prim, Step, View};

/// Positions of earlier steps.
pub type Needs = SmallVec<[usize; 4]>;

#[derive(Default)]
struct Users {
    /// That all its writers write.
    elements: usize,
    writers: Needs,
    readers: Needs,
}

/// For each step: those that write what it reads or the same elements as it does, and those that read what it writes.
pub fn needs_of(steps: &[Step]) -> Vec<Needs> {
    let mut users = FxHashMap::<Buffer, Users>::default();
    for step in steps {
        users.entry(step.target()).or_default().elements += step.output.layout.len();
    }
    let of_step = |(position, step): (usize, &Step)| {
        let target = step.target();
        let mut needs = Needs::new();
        for buffer in step.reads().filter_map(View::buffer) {
            // Nothing waits for the readers of a buffer that no step writes.
            let Some(source) = users.get_mut(&buffer) else { continue };
            needs.extend_from_slice(&source.writers);
            if buffer != target {
                source.readers.push(position);
            }
        }
        let own = users.entry(target).or_default();
        needs.extend_from_slice(&own.readers);
        // The writers of a buffer cover it. If they write no more elements than it has, no two write the same.
        if own.elements > target.len || matches!(step.prim, Prim::Scatter(_)) {
            needs.append(&mut own.writers);
            own.readers.clear();
        }
        own.writers.push(position);
        needs
    };
    steps.iter().enumerate().map(of_step).collect()
}
