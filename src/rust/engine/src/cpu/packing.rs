//! Right-hand matrices in the panels that the kernels stream through.

use std::sync::Arc;

use super::Pool;
use super::kernel::{Context, Resources, source_len};
use crate::Result;
use crate::plan::Panels;
use crate::program::Step;
use crate::tensor::{Block, Tensor};

/// A constant in panels of `width` columns.
pub fn packed(pool: &Pool, constant: &Tensor, panels: &Panels, width: usize) -> Result<Block> {
    let size = constant.dtype().lane().size();
    let mut block = Block::zeroed(panels.len(width) * size)?;
    match size {
        4 => pack::<u32>(pool, constant.as_slice(), panels, width, bytemuck::cast_slice_mut(&mut block)),
        _ => pack::<u64>(pool, constant.as_slice(), panels, width, bytemuck::cast_slice_mut(&mut block)),
    }
    Ok(block)
}

fn pack<T: bytemuck::Pod + Send + Sync>(
    pool: &Pool,
    source: &[T],
    panels: &Panels,
    width: usize,
    packed: &mut [T],
) {
    pool.for_chunks(packed, panels.chunk_len(width), |index, panel| panels.fill(source, index, width, panel));
}

/// A step's second input, in 32-bit lanes: packed once if it is a constant, and else at each run.
pub struct Packed {
    panels: Panels,
    width: usize,
    /// For int16: within each run of this many rows, each word holds two rows, or the last row and 0.
    paired_runs: Option<usize>,
    source_len: usize,
    constant: Option<Arc<Block>>,
}

impl Packed {
    pub fn new(
        step: &Step,
        panels: Panels,
        width: usize,
        paired_runs: Option<usize>,
        resources: &mut Resources,
    ) -> Result<Self> {
        let mut packed =
            Self { panels, width, paired_runs, source_len: source_len(&step.inputs[1]), constant: None };
        if let Some(tensor) = step.inputs[1].constant() {
            let Resources { weights, pool, .. } = resources;
            let form = width + paired_runs.map_or(0, |run| run << 16);
            packed.constant = Some(weights.get(tensor, Some((&packed.panels, form)), || {
                let mut block = Block::zeroed(packed.scratch_bytes())?;
                packed.fill(pool, tensor.as_slice(), bytemuck::cast_slice_mut(&mut block));
                Ok(Arc::new(block))
            })?);
        }
        Ok(packed)
    }

    /// Rows of words in a panel.
    pub fn depth(&self) -> usize {
        let depth = self.panels.depth();
        self.paired_runs.map_or(depth, |run| depth / run * run.div_ceil(2))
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
        if let Some(block) = &self.constant {
            return bytemuck::cast_slice(block);
        }
        // SAFETY: the kernel asked for `scratch_bytes`, and calls this once a run.
        let packed = unsafe { std::slice::from_raw_parts_mut(context.scratch(), self.scratch_bytes() / 4) };
        self.fill(context.pool, context.source(1, self.source_len), packed);
        bytemuck::cast_slice(packed)
    }

    fn fill(&self, pool: &Pool, source: &[u32], packed: &mut [u32]) {
        let Self { ref panels, width, .. } = *self;
        let Some(run) = self.paired_runs else { return pack(pool, source, panels, width, packed) };
        pool.for_chunks(packed, self.depth() * width, |index, panel| {
            let mut wide = vec![0; panels.chunk_len(width)];
            panels.fill(source, index, width, &mut wide);
            let pairs = wide.chunks(run * width).flat_map(|run| run.chunks(2 * width));
            for (words, pair) in panel.chunks_mut(width).zip(pairs) {
                for (column, word) in words.iter_mut().enumerate() {
                    *word = pair[column] & 0xffff | pair.get(width + column).map_or(0, |second| second << 16);
                }
            }
        });
    }
}
