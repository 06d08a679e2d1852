//! Moves a map into the steps that write the tensor it reads.
//!
//! That makes bias, residual and activation the epilogue of a convolution. A copy is a map too, so it also
//! makes producers write straight into a Concat's result, or into the layout that their reader wants.

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::{SmallVec, smallvec};

use super::merge::{merge, refined, with_layouts};
use super::usage::Usage;
use crate::interrupt;
use crate::program::{Buffer, Prim, Program, Step, View};
use crate::tensor::Remap;

type Place = SmallVec<[Step; 1]>;

pub fn fuse_epilogues(program: Program) -> Program {
    let usage = Usage::of(&program);
    let count = program.steps.len();
    // The longest path of steps that leads to each buffer.
    let mut depths = FxHashMap::<Buffer, usize>::with_capacity_and_hasher(count, FxBuildHasher);
    // What has become of each step so far. Producers move to their reader's place, where its operands exist.
    let mut places: Vec<Place> = Vec::with_capacity(count);
    for step in interrupt::heeding(program.steps.into_iter()) {
        let depth = |view: &View| view.buffer().and_then(|buffer| depths.get(&buffer)).copied().unwrap_or(0);
        let mut candidates: SmallVec<[usize; 4]> =
            (0..step.operands.len()).filter(|&i| is_sole_use(&step, i, &usage)).collect();
        // The operand that is ready last takes the map, so that the other producers can run beside it.
        candidates.sort_by_key(|&index| std::cmp::Reverse(depth(&step.operands[index])));
        let own_depth = step.reads().map(depth).max().unwrap_or(0) + 1;
        depths.entry(step.target()).and_modify(|known| *known = own_depth.max(*known)).or_insert(own_depth);

        let fused = candidates.into_iter().find_map(|index| {
            let writers = &usage[&step.operands[index].buffer()?].writers;
            let producers = writers.iter().flat_map(|&position| &places[position]);
            Some((
                writers,
                producers.map(|producer| fuse(producer, &step, index)).collect::<Option<Place>>()?,
            ))
        });
        match fused {
            Some((writers, steps)) => {
                writers.iter().for_each(|&position| places[position].clear());
                places.push(steps);
            }
            None => places.push(smallvec![step]),
        }
    }
    Program { steps: places.into_iter().flatten().collect(), ..program }
}

/// Whether `map` reads each element of a buffer once, through operand `index`, and nothing else reads it.
fn is_sole_use(map: &Step, index: usize, usage: &FxHashMap<Buffer, Usage>) -> bool {
    let view = &map.operands[index];
    map.prim == Prim::Map
        && view.covers_buffer()
        && view
            .buffer()
            .is_some_and(|buffer| usage[&buffer].is_private() && !usage[&buffer].writers.is_empty())
        && map.operands.iter().filter(|other| other.source == view.source).count() == 1
}

fn fuse(producer: &Step, map: &Step, index: usize) -> Option<Step> {
    // A device may lack 64-bit types, and their map must not take a convolution to the CPU with it.
    let is_wide = |step: &Step| step.expr.code.iter().any(|instr| instr.compute_type.size() == 8);
    if matches!(producer.prim, Prim::Scatter(_) | Prim::Recurrent(_))
        || (producer.prim != Prim::Map && is_wide(map) && !is_wide(producer))
    {
        return None;
    }
    if producer.output.layout == map.operands[index].layout {
        return merge(producer, map, index);
    }
    let remap =
        Remap::new(&producer.output.layout, &map.operands[index].layout, map.views().map(|v| &v.layout))?;
    let map = with_layouts(map, remap.layouts);
    if remap.shape == producer.output.layout.shape {
        merge(producer, &map, index)
    } else if producer.prim == Prim::Map {
        merge(&refined(producer, &remap.shape), &map, index)
    } else {
        None
    }
}
