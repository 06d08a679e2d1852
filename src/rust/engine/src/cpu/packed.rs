//! A step's second input as the CPU's kernels read it: packed once if it is a constant, and else at each run.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::kernel::{Context, Resources, source_len};
use super::tile::{Arithmetic, Rows};
use super::vector::LEFT_BYTE_OFFSET;
use crate::Result;
use crate::interrupt::skipping_tasks;
use crate::plan::Panels;
use crate::plan::packing::{Packer, pack, zeros};
use crate::program::Step;
use crate::tensor::{Block, Elements, Tensor};
use crate::threads::Pool;

/// Packed weights, which all plans of a model share.
pub struct Weights {
    pub block: Block,
    pub arithmetic: Arithmetic,
    /// For quads: where each panel starts, and which words of the depth it repeats.
    pub uneven: Vec<(usize, Vec<u32>)>,
    /// For floats, once it has been asked.
    pub is_finite: OnceLock<bool>,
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

#[derive(Clone, Copy)]
pub struct Panel<'a> {
    pub rows: Rows,
    pub repeated: &'a [u32],
    /// What each row of sums starts from.
    pub start: Option<Rows>,
}

impl Packed {
    pub fn new(step: &Step, panels: Panels, width: usize, resources: &mut Resources) -> Result<Self> {
        Self::of_words(step, panels, width, Arithmetic::Floats, 1, resources)
    }

    /// Quads, which are for constants of one run, become pairs where those would be faster.
    pub fn of_words(
        step: &Step,
        panels: Panels,
        width: usize,
        arithmetic: Arithmetic,
        run: usize,
        resources: &mut Resources,
    ) -> Result<Self> {
        let run = if arithmetic == Arithmetic::Floats { 1 } else { run };
        let mut packed =
            Self { panels, width, arithmetic, run, source_len: source_len(&step.inputs[1]), constant: None };
        let Some(tensor) = step.inputs[1].constant() else { return Ok(packed) };
        let Resources { weights, pool, simd, .. } = resources;
        let panels = packed.panels.clone();
        let form = (run << 32 | width) << 2 | arithmetic as usize;
        let weights = weights.get(tensor, Some((&panels, form)), || {
            if arithmetic == Arithmetic::Quads {
                if let Some(quads) = skipping_tasks(|| packed.quads(pool, tensor, simd.has_dots()))? {
                    return Ok(Arc::new(quads));
                }
                packed.arithmetic = Arithmetic::Pairs;
            }
            let mut block = Block::lasting(packed.scratch_bytes())?;
            skipping_tasks(|| tensor.with_elements(|source| packed.fill(pool, source, &mut block)))?;
            Ok(Arc::new(Weights {
                block,
                arithmetic: packed.arithmetic,
                uneven: Vec::new(),
                is_finite: OnceLock::new(),
            }))
        })?;
        Ok(Self { arithmetic: weights.arithmetic, constant: Some(weights), ..packed })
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
        self.panels.depth() / self.run * self.run.div_ceil(1 << self.arithmetic as usize)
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
    pub fn panel<'a>(&'a self, all: &'a [f32], index: usize) -> Panel<'a> {
        let len = self.depth() * self.width;
        let uneven = self.constant.as_ref().and_then(|weights| weights.uneven.get(index));
        let (start, repeated) =
            uneven.map_or((index * len, &[][..]), |(start, repeated)| (start + self.width, repeated));
        let rows = Rows::new(all[start..][..len].as_ptr(), self.width);
        Panel { rows, repeated, start: uneven.map(|(start, _)| Rows::new(all[*start..].as_ptr(), 0)) }
    }

    fn fill(&self, pool: &Pool, source: Elements, packed: &mut [u8]) {
        let Self { ref panels, width, run, .. } = *self;
        if self.arithmetic == Arithmetic::Floats {
            return pack(pool, source, panels, width, packed);
        }
        let packer = Packer::new(panels, width);
        pool.for_chunks(bytemuck::cast_slice_mut::<u8, i32>(packed), self.depth() * width, |index, panel| {
            let mut wide = zeros(panels.depth() * width);
            packer.fill(source, index, &mut wide);
            let pairs = wide.chunks(run * width).flat_map(|run| run.chunks(2 * width));
            for (words, pair) in panel.chunks_mut(width).zip(pairs) {
                words.iter_mut().zip(pair).for_each(|(word, first)| *word = first & 0xffff);
                words.iter_mut().zip(&pair[width..]).for_each(|(word, second)| *word |= second << 16);
            }
        });
    }

    /// `None` if more than a quarter of the rows would be repeated.
    fn quads(&self, pool: &Pool, tensor: &Tensor, has_dots: bool) -> Result<Option<Weights>> {
        let Self { ref panels, width, .. } = *self;
        let made: Vec<_> = (0..panels.len(width) / panels.depth() / width).map(|_| OnceLock::new()).collect();
        let packer = Packer::new(panels, width);
        tensor.with_elements(|source| {
            pool.run(made.len(), &|index| {
                let mut wide = zeros(4 * self.depth() * width);
                packer.fill(source, index, &mut wide[..panels.depth() * width]);
                made[index].get_or_init(|| panel_of_quads(&wide, width, has_dots));
            })
        })?;
        let made: Vec<(Vec<i32>, Vec<u32>)> = made.into_iter().filter_map(OnceLock::into_inner).collect();
        if 4 * made.iter().map(|panel| panel.1.len()).sum::<usize>() > made.len() * self.depth() {
            return Ok(None);
        }
        let mut block = Block::lasting(made.iter().map(|panel| 4 * panel.0.len()).sum())?;
        let mut uneven = Vec::new();
        let mut start = 0;
        for (words, repeated) in made {
            bytemuck::cast_slice_mut(&mut block)[start..][..words.len()].copy_from_slice(&words);
            uneven.push((start, repeated));
            start += words.len();
        }
        Ok(Some(Weights { block, arithmetic: Arithmetic::Quads, uneven, is_finite: OnceLock::new() }))
    }
}

/// A row that takes away what the left bytes gain by their offset, then the rows of quads.
///
/// Without dot products, the processor adds each two neighbouring products in an int16, and saturates. So a row in
/// which that could happen keeps only its even bytes, and is repeated at the end with the odd ones.
fn panel_of_quads(wide: &[i32], width: usize, has_dots: bool) -> (Vec<i32>, Vec<u32>) {
    let mut words = vec![0i32; width + wide.len() / 4];
    let mut repeats = Vec::new();
    let mut repeated = Vec::new();
    let (starts, rows) = words.split_at_mut(width);
    for (index, (row, four)) in rows.chunks_mut(width).zip(wide.chunks(4 * width)).enumerate() {
        let [a, b, c, d] = [0, 1, 2, 3].map(|i| &four[i * width..][..width]);
        let mut may_saturate = false;
        for j in 0..width {
            starts[j] = starts[j].wrapping_sub(i32::from(LEFT_BYTE_OFFSET) * (a[j] + b[j] + c[j] + d[j]));
            row[j] = a[j] & 255 | (b[j] & 255) << 8 | (c[j] & 255) << 16 | d[j] << 24;
            may_saturate |= ((a[j] + b[j]).abs() > 128) | ((c[j] + d[j]).abs() > 128);
        }
        if may_saturate && !has_dots {
            repeats.extend(row.iter().map(|word| word & !0x00ff_00ff));
            row.iter_mut().for_each(|word| *word &= 0x00ff_00ff);
            repeated.push(index as u32);
        }
    }
    words.append(&mut repeats);
    (words, repeated)
}
