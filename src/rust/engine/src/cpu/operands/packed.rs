//! A step's second input as the CPU's kernels read it: packed once if it is a constant, and else at each run.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::Resources;
use crate::Result;
use crate::cpu::kernel::{Context, source_len};
use crate::cpu::microkernels::tile::Arithmetic;
use crate::cpu::simd::strided::Rows;
use crate::interrupt::skipping_tasks;
use crate::plan::Panels;
use crate::plan::packing::{Packer, pack};
use crate::program::Step;
use crate::tensor::{Block, Elements, filled};
use crate::threads::Pool;

/// Packed weights, which all plans of a model share.
pub struct Weights {
    pub block: Block,
    /// For floats, once it has been asked.
    is_finite: OnceLock<bool>,
}

impl Weights {
    pub fn new(block: Block) -> Self {
        Self { block, is_finite: OnceLock::new() }
    }
}

pub struct Packed {
    panels: Panels,
    width: usize,
    arithmetic: Arithmetic,
    /// No word holds rows from two runs of this many. The last word of a run is filled up with zeros.
    run: usize,
    source_len: usize,
    constant: Option<Arc<Weights>>,
}

impl Packed {
    pub fn new(step: &Step, panels: Panels, width: usize, resources: &mut Resources) -> Result<Self> {
        Self::of_words(step, panels, width, Arithmetic::Floats, 1, resources)
    }

    pub fn of_words(
        step: &Step,
        panels: Panels,
        width: usize,
        arithmetic: Arithmetic,
        run: usize,
        resources: &mut Resources,
    ) -> Result<Self> {
        let run = if arithmetic == Arithmetic::Floats { 1 } else { run };
        let packed =
            Self { panels, width, arithmetic, run, source_len: source_len(&step.inputs[1]), constant: None };
        let Some(tensor) = step.inputs[1].constant() else { return Ok(packed) };
        let Resources { weights, pool, .. } = resources;
        let form = (run << 32 | width) << 2 | arithmetic as usize;
        let weights = weights.get(tensor, Some((&packed.panels, form)), || {
            let mut block = Block::lasting(packed.scratch_bytes())?;
            skipping_tasks(|| tensor.with_elements(|source| packed.fill(pool, source, &mut block)))?;
            Ok(Arc::new(Weights::new(block)))
        })?;
        Ok(Self { constant: Some(weights), ..packed })
    }

    pub fn arithmetic(&self) -> Arithmetic {
        self.arithmetic
    }

    pub fn is_constant(&self) -> bool {
        self.constant.is_some()
    }

    /// Whether they are constant floats, of which none is infinite or NaN.
    pub fn is_finite(&self, pool: &Pool) -> bool {
        const TASK: usize = 1 << 14;
        let Some(weights) = &self.constant else { return false };
        if let Some(&known) = weights.is_finite.get() {
            return known;
        }
        let floats: &[f32] = bytemuck::cast_slice(&weights.block);
        let is_finite = AtomicBool::new(true);
        pool.run(floats.len().div_ceil(TASK), &|task| {
            let own = &floats[task * TASK..floats.len().min((task + 1) * TASK)];
            is_finite.fetch_and(own.iter().fold(true, |all, x| all & x.is_finite()), Relaxed);
        });
        // An interrupt may have left tasks out.
        !crate::interrupt::is_stopped() && *weights.is_finite.get_or_init(|| is_finite.into_inner())
    }

    /// Rows of words in a panel.
    pub fn depth(&self) -> usize {
        self.panels.depth() / self.run * self.run.div_ceil(4 / self.arithmetic.element_size())
    }

    pub fn scratch_bytes(&self) -> usize {
        if self.constant.is_some() {
            0
        } else {
            self.panels.len(self.width) / self.panels.depth() * self.depth() * 4
        }
    }

    /// It takes the start of the scratch space.
    pub fn get<'a>(&'a self, context: &'a Context) -> &'a [f32] {
        if let Some(weights) = &self.constant {
            return bytemuck::cast_slice(&weights.block);
        }
        // SAFETY: the kernel asked for `scratch_bytes`, and calls this once a run.
        let packed = unsafe { std::slice::from_raw_parts_mut(context.scratch(), self.scratch_bytes()) };
        self.fill(context.pool, Elements::Words(context.source(1, self.source_len)), packed);
        bytemuck::cast_slice(packed)
    }

    /// One of the panels in what `get` gave.
    pub fn panel(&self, all: &[f32], index: usize) -> Rows {
        let len = self.depth() * self.width;
        Rows::new(all[index * len..][..len].as_ptr(), self.width)
    }

    fn fill(&self, pool: &Pool, source: Elements, packed: &mut [u8]) {
        let Self { ref panels, width, run, .. } = *self;
        if self.arithmetic == Arithmetic::Floats {
            return pack(pool, source, panels, width, packed);
        }
        let packer = Packer::new(panels, width);
        pool.for_chunks(bytemuck::cast_slice_mut::<u8, i32>(packed), self.depth() * width, |index, panel| {
            let mut wide = filled(panels.depth() * width, 0);
            packer.fill(source, index, &mut wide);
            let pairs = wide.chunks(run * width).flat_map(|run| run.chunks(2 * width));
            for (words, pair) in panel.chunks_mut(width).zip(pairs) {
                words.iter_mut().zip(pair).for_each(|(word, first)| *word = first & 0xffff);
                words.iter_mut().zip(&pair[width..]).for_each(|(word, second)| *word |= second << 16);
            }
        });
    }
}
