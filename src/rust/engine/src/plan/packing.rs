//! Copies right-hand matrices into the panels that the kernels of both back ends stream through.

use std::sync::{Mutex, PoisonError};

use super::Panels;
use super::winograd::{PRODUCTS, filter_points};
use crate::Result;
use crate::interrupt::skipping_tasks;
use crate::tensor::{Block, Elements, Layout, Tensor, filled, listed};
use crate::threads::Pool;

/// A constant in panels of `width` columns.
pub fn packed(pool: &Pool, constant: &Tensor, panels: &Panels, width: usize) -> Result<Block> {
    let mut block = Block::lasting(panels.len(width) * constant.dtype().compute_type().size())?;
    skipping_tasks(|| constant.with_elements(|source| pack(pool, source, panels, width, &mut block)))?;
    Ok(block)
}

pub fn pack(pool: &Pool, source: Elements, panels: &Panels, width: usize, packed: &mut [u8]) {
    let packer = Packer::new(panels, width);
    let len = panels.depth() * width;
    if let Elements::Wide(source) = source {
        let fill = |index, panel: &mut [[u8; 8]]| packer.fill_with(source, |x| x, index, panel);
        pool.for_chunks(bytemuck::cast_slice_mut(packed), len, fill);
    } else if panels.is_transformed() {
        transform(pool, source, &packer, bytemuck::cast_slice_mut(packed));
    } else {
        pool.for_chunks(bytemuck::cast_slice_mut(packed), len, |index, panel| {
            packer.fill(source, index, panel)
        });
    }
}

pub struct Packer<'a> {
    panels: &'a Panels,
    width: usize,
    /// Where each row starts in a matrix and in a panel, in the order that the rows have in memory.
    rows: Vec<(isize, usize)>,
}

impl<'a> Packer<'a> {
    pub fn new(panels: &'a Panels, width: usize) -> Self {
        let order = panels.depths.order();
        let from = panels.depths.permute(&order);
        let to = Layout::dense(&panels.depths.shape).permute(&order);
        let rows = from.offsets().zip(to.offsets()).map(|(from, to)| (from as isize, to * width));
        Self { panels, width, rows: listed(from.len(), rows) }
    }

    /// One panel of 32-bit elements, before any transform.
    pub fn fill(&self, source: Elements, index: usize, panel: &mut [i32]) {
        match source {
            Elements::Unsigned(source) => self.fill_with(source, i32::from, index, panel),
            Elements::Signed(source) => self.fill_with(source, i32::from, index, panel),
            Elements::Words(source) => self.fill_with(source, i32::from_le_bytes, index, panel),
            Elements::F16(source) => self.fill_with(source, Elements::widen_f16, index, panel),
            Elements::BF16(source) => self.fill_with(source, Elements::widen_bf16, index, panel),
            Elements::Wide(_) => unreachable!("64-bit elements are packed as they are"),
        }
    }

    fn fill_with<S: Copy, T: bytemuck::Pod>(
        &self,
        source: &[S],
        convert: impl Fn(S) -> T,
        index: usize,
        panel: &mut [T],
    ) {
        // Columns that are read side by side. More would evict one another from the first-level cache.
        const TOGETHER: usize = 8;
        let Self { panels, width, ref rows } = *self;
        let per_batch = panels.columns.div_ceil(width);
        let stride = panels.column_stride;
        let first = index % per_batch * width;
        let start = panels.batches.offset_of(index / per_batch) + first as isize * stride;
        let columns = width.min(panels.columns - first);
        if columns < width {
            panel.fill(T::zeroed());
        }
        if stride == 1 {
            for &(from, to) in rows {
                let pairs =
                    panel[to..][..columns].iter_mut().zip(&source[(start + from) as usize..][..columns]);
                pairs.for_each(|(to, &from)| *to = convert(from));
            }
            return;
        }
        for rows in rows.chunks(256) {
            for column in (0..columns).step_by(TOGETHER) {
                for &(from, to) in rows {
                    let value =
                        |j: usize| convert(source[(start + from + (column + j) as isize * stride) as usize]);
                    let to = &mut panel[to..][column..columns];
                    match to.first_chunk_mut::<TOGETHER>() {
                        Some(to) => *to = std::array::from_fn(value),
                        None => to.iter_mut().enumerate().for_each(|(j, to)| *to = value(j)),
                    }
                }
            }
        }
    }
}

/// Each panel of 3x3 filters becomes a panel in each of Winograd's matrices.
fn transform(pool: &Pool, source: Elements, packer: &Packer, packed: &mut [f32]) {
    const STRETCH: usize = 256;
    let Packer { panels, width, .. } = *packer;
    let per_batch = panels.columns.div_ceil(width);
    let len = panels.depth() * width;
    let mut targets: Vec<Vec<&mut [f32]>> =
        (0..panels.batches.len() * per_batch).map(|_| Vec::new()).collect();
    for (index, panel) in packed.chunks_mut(len).enumerate() {
        targets[index / (PRODUCTS * per_batch) * per_batch + index % per_batch].push(panel);
    }
    let targets: Vec<_> = targets.into_iter().map(Mutex::new).collect();
    pool.run(targets.len(), &|index| {
        let mut targets = targets[index].lock().unwrap_or_else(PoisonError::into_inner);
        let mut taps = filled(9 * len, 0);
        packer.fill(source, index, &mut taps);
        let taps = bytemuck::cast_slice::<_, f32>(&taps);
        let points = filter_points();
        let mut lines = [[0.0; STRETCH]; 3];
        for start in (0..len).step_by(STRETCH) {
            let end = len.min(start + STRETCH);
            for (j, &across) in points.iter().enumerate() {
                for (y, line) in lines.iter_mut().enumerate() {
                    mix(across, [0, 1, 2].map(|x| &taps[(3 * y + x) * len..][start..end]), line);
                }
                for (i, &down) in points.iter().enumerate() {
                    mix(down, lines.each_ref().map(|line| &line[..]), &mut targets[6 * i + j][start..end]);
                }
            }
        }
    });
}

fn mix([a, b, c]: [f32; 3], [x, y, z]: [&[f32]; 3], sums: &mut [f32]) {
    sums.iter_mut().zip(x).zip(y).zip(z).for_each(|(((sum, x), y), z)| *sum = a * x + b * y + c * z);
}
