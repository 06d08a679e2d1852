//! Offsets in one arena, shared by buffers that are never alive together.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::Plan;
use crate::program::{Buffer, View};

/// The most that a Vulkan device may ask of a binding's offset, and a multiple of any cache line.
const ALIGNMENT: usize = 256;
/// Placing by size takes time that grows with the square of the buffers.
const MOST_BY_SIZE: usize = 2000;

/// All in bytes.
pub struct Memory {
    pub offsets: FxHashMap<Buffer, usize>,
    /// Of each step's scratch space.
    pub scratch: Vec<usize>,
    pub size: usize,
    /// The most that is alive at once, which no placement can undercut.
    pub live: usize,
}

struct Lifetime {
    bytes: usize,
    first_wave: usize,
    last_wave: usize,
}

impl Memory {
    /// `scratch` has the bytes that each step needs while it runs. Imports and exports get a place only
    /// `with_ports`.
    pub fn new(plan: &Plan, scratch: &[usize], with_ports: bool) -> Self {
        let (mut lifetimes, mut indices) = lifetimes_of(plan, scratch);
        let mut leave_out = |buffers: &[Buffer]| {
            for index in buffers.iter().filter_map(|buffer| indices.remove(buffer)) {
                lifetimes[index].bytes = 0;
            }
        };
        leave_out(&plan.caches);
        if !with_ports {
            leave_out(&plan.imports);
            leave_out(&plan.exports);
        }

        let live = most_alive(&lifetimes);
        let (mut offsets, mut size) = place_by_birth(&lifetimes);
        if size - live > live / 16 && lifetimes.len() <= MOST_BY_SIZE {
            (offsets, size) =
                std::cmp::min_by_key((offsets, size), place_by_size(&lifetimes), |placed| placed.1);
        }
        let scratch = offsets[..scratch.len()].to_vec();
        Self {
            offsets: indices.into_iter().map(|(buffer, index)| (buffer, offsets[index])).collect(),
            scratch,
            size,
            live,
        }
    }
}

/// Those of each step's scratch space and then of each buffer, and where each buffer's is among them.
fn lifetimes_of(plan: &Plan, scratch: &[usize]) -> (Vec<Lifetime>, FxHashMap<Buffer, usize>) {
    let lifetime = |bytes, wave| Lifetime { bytes, first_wave: wave, last_wave: wave };
    let mut lifetimes: Vec<_> =
        scratch.iter().zip(&plan.waves).map(|(&bytes, &wave)| lifetime(bytes, wave)).collect();
    let mut indices = FxHashMap::<Buffer, usize>::default();
    for (step, &wave) in plan.steps.iter().zip(&plan.waves) {
        for buffer in step.views().filter_map(View::buffer) {
            let index = *indices.entry(buffer).or_insert_with(|| {
                lifetimes.push(lifetime(buffer.bytes(), wave));
                lifetimes.len() - 1
            });
            lifetimes[index].last_wave = wave;
        }
    }
    plan.imports.iter().for_each(|buffer| lifetimes[indices[buffer]].first_wave = 0);
    plan.exports.iter().for_each(|buffer| lifetimes[indices[buffer]].last_wave = usize::MAX);
    (lifetimes, indices)
}

/// Each birth and death in order: its wave, whether it is a death, the bytes and the lifetime's index.
fn events(lifetimes: &[Lifetime]) -> Vec<(usize, bool, Reverse<usize>, usize)> {
    let both = |(index, life): (usize, &Lifetime)| {
        [(life.first_wave, false), (life.last_wave, true)]
            .map(|(wave, dies)| (wave, dies, Reverse(life.bytes), index))
    };
    let mut events: Vec<_> =
        lifetimes.iter().enumerate().filter(|entry| entry.1.bytes > 0).flat_map(both).collect();
    events.sort_unstable();
    events
}

fn most_alive(lifetimes: &[Lifetime]) -> usize {
    let totals = events(lifetimes).into_iter().scan(0, |total, (_, dies, Reverse(bytes), _)| {
        *total = if dies { *total - bytes } else { *total + bytes };
        Some(*total)
    });
    totals.max().unwrap_or(0)
}

/// The largest first, each as low as it fits among those that it lives with.
fn place_by_size(lifetimes: &[Lifetime]) -> (Vec<usize>, usize) {
    let mut order: Vec<usize> = (0..lifetimes.len()).filter(|&index| lifetimes[index].bytes > 0).collect();
    order.sort_by_key(|&index| Reverse(lifetimes[index].bytes));
    let mut offsets = vec![0; lifetimes.len()];
    let mut size = 0;
    // From the lowest offset.
    let mut placed: Vec<(usize, &Lifetime)> = Vec::new();
    for index in order {
        let life = &lifetimes[index];
        let mut offset = 0;
        for &(start, other) in &placed {
            if other.first_wave <= life.last_wave
                && life.first_wave <= other.last_wave
                && start < offset + life.bytes
            {
                offset = offset.max(start + other.bytes.next_multiple_of(ALIGNMENT));
            }
        }
        placed.insert(placed.partition_point(|entry| entry.0 <= offset), (offset, life));
        offsets[index] = offset;
        size = size.max(offset + life.bytes.next_multiple_of(ALIGNMENT));
    }
    (offsets, size)
}

/// In order of birth, each takes the tightest gap between those still alive, or else goes after them.
fn place_by_birth(lifetimes: &[Lifetime]) -> (Vec<usize>, usize) {
    let mut offsets = vec![0; lifetimes.len()];
    let mut size = 0;
    let mut gaps = Gaps::default();
    for (_, dies, Reverse(bytes), index) in events(lifetimes) {
        let bytes = bytes.next_multiple_of(ALIGNMENT);
        if dies {
            gaps.give_back(offsets[index], offsets[index] + bytes);
        } else {
            offsets[index] = gaps.take(bytes);
            size = size.max(gaps.top);
        }
    }
    (offsets, size)
}

/// The free parts of an arena. No two touch, and all from `top` on is free too.
#[derive(Default)]
struct Gaps {
    /// From start to end.
    ends: BTreeMap<usize, usize>,
    /// The length and the start of each.
    by_length: BTreeSet<(usize, usize)>,
    top: usize,
}

impl Gaps {
    fn take(&mut self, bytes: usize) -> usize {
        let Some(&(length, start)) = self.by_length.range((bytes, 0)..).next() else {
            self.top += bytes;
            return self.top - bytes;
        };
        self.remove(start);
        if length > bytes {
            self.give_back(start + bytes, start + length);
        }
        start
    }

    fn give_back(&mut self, mut start: usize, end: usize) {
        let end = self.remove(end).unwrap_or(end);
        if let Some((&before, _)) = self.ends.range(..start).next_back().filter(|gap| *gap.1 == start) {
            self.remove(before);
            start = before;
        }
        if end == self.top {
            self.top = start;
        } else {
            self.ends.insert(start, end);
            self.by_length.insert((end - start, start));
        }
    }

    /// The end of the gap that started there.
    fn remove(&mut self, start: usize) -> Option<usize> {
        self.ends.remove(&start).inspect(|end| _ = self.by_length.remove(&(end - start, start)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_that_live_together_never_overlap() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut draw = |_| {
            let first_wave = random.usize(..100);
            Lifetime { bytes: random.usize(1..5000), first_wave, last_wave: first_wave + random.usize(..6) }
        };
        let lifetimes: Vec<Lifetime> = (0..300).map(&mut draw).collect();
        for (offsets, size) in [place_by_birth(&lifetimes), place_by_size(&lifetimes)] {
            for (i, a) in lifetimes.iter().enumerate() {
                for (j, b) in lifetimes[..i].iter().enumerate() {
                    let together = a.first_wave <= b.last_wave && b.first_wave <= a.last_wave;
                    assert!(
                        !together || offsets[i] + a.bytes <= offsets[j] || offsets[j] + b.bytes <= offsets[i]
                    );
                }
            }
            assert!(
                (1.0..1.5).contains(&(size as f64 / most_alive(&lifetimes) as f64)),
                "memory is not reused"
            );
        }
    }
}
