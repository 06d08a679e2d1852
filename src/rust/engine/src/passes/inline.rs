//! Computes a map inside the maps that read it, through whatever views they read it by.

use smallvec::SmallVec;

use super::merge::{merge, refined, with_layouts};
use super::usage::Usage;
use crate::interrupt;
use crate::program::{Binary, Op, Prim, Program, Step};
use crate::tensor::Remap;

/// The inlined maps stay in the program, for `prune` to drop once nothing reads them.
pub fn inline_maps(mut program: Program) -> Program {
    let usage = Usage::of(&program);
    for position in interrupt::heeding(0..program.steps.len()) {
        let (earlier, [map, ..]) = program.steps.split_at_mut(position) else { continue };
        let buffers: SmallVec<[_; 4]> = map.operands.iter().filter_map(|view| view.buffer()).collect();
        for buffer in buffers {
            let (Prim::Map | Prim::Append { .. }, &[writer]) = (&map.prim, &usage[&buffer].writers[..])
            else {
                continue;
            };
            let producer = &earlier[writer];
            let reads: SmallVec<[usize; 4]> =
                (0..map.operands.len()).filter(|&i| map.operands[i].buffer() == Some(buffer)).collect();
            let Some(&index) = reads.first() else { continue };
            let repeats = reads.len() > 1 || map.operands[index].layout.is_broadcast();
            let is_worthwhile =
                producer.is_copy() || (usage[&buffer].is_private() && (!repeats || is_cheap(producer)));
            if producer.prim == Prim::Map
                && is_worthwhile
                && let Some(merged) = inline(producer, map, index)
            {
                *map = merged;
            }
        }
    }
    program
}

/// Whether computing it again costs about as little as loading its result.
fn is_cheap(map: &Step) -> bool {
    let cost = |op| match op {
        Op::Unary(f, _) if !f.is_cheap() => 8,
        Op::Binary(Binary::Pow | Binary::Rem, ..) => 8,
        Op::Unary(..) | Op::Binary(..) | Op::Select(..) => 1,
        _ => 0,
    };
    map.expr.code.iter().map(|instr| cost(instr.op)).sum::<usize>() <= 1
}

pub fn inline(producer: &Step, map: &Step, index: usize) -> Option<Step> {
    if producer.output.layout == map.operands[index].layout {
        return merge(producer, map, index);
    }
    let views = producer.views().map(|view| &view.layout);
    let remap = Remap::new(&map.operands[index].layout, &producer.output.layout, views)?;
    merge(&with_layouts(producer, remap.layouts), &refined(map, &remap.shape), index)
}
