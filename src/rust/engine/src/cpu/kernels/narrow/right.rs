//! Right matrices in panels of words, as a multiplier reads them.

use std::sync::Arc;

use super::source_elements;
use crate::Result;
use crate::cpu::kernel::Context;
use crate::cpu::microkernels::multiplier::{Limits, Multiplier, Operands};
use crate::cpu::operands::Resources;
use crate::cpu::simd::strided::{Strided, copy};
use crate::cpu::simd::{Routine, Simd, Vector, round_to_bf16};
use crate::interrupt::skipping_tasks;
use crate::plan::Panels;
use crate::program::View;
use crate::tensor::{Block, DType, Elements, filled, listed};
use crate::threads::Pool;

/// Columns that are gathered before they are turned into rows of the panel.
const GATHERED: usize = 16;
const LIMIT_WORDS: usize = size_of::<Limits>() / 4;

/// A product's second input: packed once if it is a constant, and else at each run.
pub struct Right {
    packer: Packer,
    view: View,
    constant: Option<Arc<Block>>,
}

struct Packer {
    panels: Panels,
    multiplier: &'static Multiplier,
    simd: Simd,
    /// In words.
    depth: usize,
    /// What makes the source's bytes signed.
    flip: u8,
}

/// One packed matrix.
pub struct Matrix<'a> {
    pub panels: &'a [u32],
    /// Of each column, for bytes.
    pub totals: &'a [i32],
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    pub limits: &'a [Limits],
}

impl Right {
    pub fn new(
        view: &View,
        panels: Panels,
        multiplier: &'static Multiplier,
        resources: &mut Resources,
    ) -> Result<Self> {
        let depth = multiplier.words(panels.depth());
        let flip = if view.dtype == DType::U8 { 0x80 } else { 0 };
        let packer = Packer { panels, multiplier, simd: resources.simd, depth, flip };
        let Resources { narrow_weights, pool, .. } = resources;
        let pack_once = |tensor| {
            narrow_weights.get(tensor, Some((&packer.panels, multiplier.operands.size())), || {
                let mut block = Block::lasting(packer.bytes())?;
                let words = bytemuck::cast_slice_mut(&mut block);
                skipping_tasks(|| tensor.with_elements(|source| packer.pack(pool, source, words)))?;
                Ok(Arc::new(block))
            })
        };
        let constant = view.constant().map(pack_once).transpose()?;
        Ok(Self { packer, view: view.clone(), constant })
    }

    /// In words.
    pub fn depth(&self) -> usize {
        self.packer.depth
    }

    /// What packing has taken from each byte.
    pub fn shift(&self) -> i32 {
        self.packer.flip.into()
    }

    pub fn scratch_bytes(&self) -> usize {
        if self.constant.is_some() { 0 } else { self.packer.bytes() }
    }

    /// All matrices. It takes the scratch space.
    pub fn get<'a>(&'a self, context: &'a Context) -> &'a [u32] {
        if let Some(block) = &self.constant {
            return bytemuck::cast_slice(block);
        }
        // SAFETY: the kernel asked for `scratch_bytes`, and calls this once a run.
        let words = unsafe { std::slice::from_raw_parts_mut(context.scratch(), self.scratch_bytes() / 4) };
        self.packer.pack(context.pool, source_elements(context, 1, &self.view), words);
        words
    }

    /// One of those that `get` gave.
    pub fn matrix<'a>(&self, all: &'a [u32], index: usize) -> Matrix<'a> {
        let [panels, totals, limits] = self.packer.parts(all, index);
        Matrix { panels, totals: bytemuck::cast_slice(totals), limits: bytemuck::cast_slice(limits) }
    }
}

impl Packer {
    /// Words in the panels, the totals and the limits of one matrix.
    fn lens(&self) -> [usize; 3] {
        let columns = self.panels.columns.next_multiple_of(self.multiplier.width);
        let totals = if self.multiplier.operands == Operands::Bf16 { 0 } else { columns };
        let limits = if self.multiplier.has_limits { (self.depth / 4 + 1) * LIMIT_WORDS } else { 0 };
        [self.depth * columns, totals, limits]
    }

    fn bytes(&self) -> usize {
        4 * self.panels.batches.len() * self.lens().iter().sum::<usize>()
    }

    /// The panels of all matrices come first, then all totals, and then all limits.
    fn parts<'a>(&self, mut all: &'a [u32], matrix: usize) -> [&'a [u32]; 3] {
        self.lens().map(|len| {
            let (own, rest) = all.split_at(self.panels.batches.len() * len);
            all = rest;
            &own[matrix * len..][..len]
        })
    }

    fn pack(&self, pool: &Pool, source: Elements, all: &mut [u32]) {
        let Panels { ref batches, ref depths, columns, column_stride, .. } = self.panels;
        let Multiplier { width, operands, .. } = *self.multiplier;
        let [panels_len, totals_len, _] = self.lens();
        let (panels, rest) = all.split_at_mut(batches.len() * panels_len);
        let (totals, limits) = rest.split_at_mut(batches.len() * totals_len);
        let rows = listed(depths.len(), depths.offsets().map(|offset| offset as isize));
        let per_matrix = columns.div_ceil(width);
        pool.for_chunks_of(panels, self.depth * width, 2048, |index, panel| {
            let first = index % per_matrix * width;
            let part = Part {
                source,
                start: batches.offset_of(index / per_matrix) + first as isize * column_stride,
                rows: &rows,
                columns: width.min(columns - first),
                column_stride,
            };
            part.pack(self.simd, operands, self.flip, width, panel);
        });
        let panels = &*panels;
        pool.for_chunks_of(totals, width, 2048 / self.depth, |index, totals| {
            let panel = &panels[index * self.depth * width..][..self.depth * width];
            // SAFETY: the routine checks all its accesses.
            unsafe { self.simd.run(Totals { panel, totals }) };
        });
        self.write_limits(pool, panels, limits);
    }

    #[cfg(target_arch = "x86_64")]
    fn write_limits(&self, pool: &Pool, panels: &[u32], limits: &mut [u32]) {
        let [panels_len, _, limits_len] = self.lens();
        let width = self.multiplier.width;
        pool.for_chunks_of(bytemuck::cast_slice_mut(limits), 1, 32, |index, limits| {
            let matrix = index / (limits_len / LIMIT_WORDS);
            let word = index % (limits_len / LIMIT_WORDS) * 4;
            let own = panels[matrix * panels_len..][..panels_len].chunks(self.depth * width);
            let rows = own.filter_map(|panel| Some(panel.get(word * width..(word + 4) * width)?.as_ptr()));
            // SAFETY: a multiplier with limits needs AVX2, and each pointer is to four rows.
            unsafe { crate::cpu::microkernels::multiplier::write_limits(rows, &mut limits[0]) };
        });
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn write_limits(&self, _: &Pool, _: &[u32], _: &mut [u32]) {}
}

/// Some columns of a matrix, in their source.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub source: Elements<'a>,
    pub start: isize,
    /// Where each row starts, from there.
    pub rows: &'a [isize],
    pub columns: usize,
    pub column_stride: isize,
}

impl Part<'_> {
    /// Fills a panel, with zeros after the last row and the last column. Bytes are xored with `flip`.
    pub fn pack(self, simd: Simd, operands: Operands, flip: u8, width: usize, panel: &mut [u32]) {
        // SAFETY: the routine checks all its accesses.
        unsafe { simd.run(Pack { part: self, operands, flip, width, panel }) };
    }
}

struct Pack<'a> {
    part: Part<'a>,
    operands: Operands,
    flip: u8,
    width: usize,
    panel: &'a mut [u32],
}

impl Routine for Pack<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let flip = self.flip;
        let from_float = |bits: i32| round_to_bf16(f32::from_bits(bits as u32));
        match (self.part.source, self.operands) {
            (Elements::BF16(source), _) => self.fill(source, u16::from_le_bytes),
            (Elements::F16(source), _) => self.fill(source, |half| from_float(Elements::widen_f16(half))),
            (Elements::Words(source), Operands::Bf16) => {
                self.fill(source, |word| from_float(i32::from_le_bytes(word)))
            }
            (Elements::Words(source), _) => self.fill(source, |word| u32::from_le_bytes(word) as u8 ^ flip),
            (Elements::Unsigned(source), _) => self.fill(source, |byte| byte ^ flip),
            (Elements::Signed(source), _) => self.fill(source, |byte| byte as u8 ^ flip),
            (Elements::Wide(_), _) => unreachable!("narrow products have compute types of 32 bits"),
        }
    }
}

impl Pack<'_> {
    #[inline(always)]
    fn fill<S: Copy, T: bytemuck::Pod + Into<u32>>(self, source: &[S], convert: impl Fn(S) -> T) {
        let per_word = 4 / size_of::<T>();
        let is_whole = self.part.columns == self.width
            && self.part.rows.len() * self.width == self.panel.len() * per_word;
        if !is_whole {
            self.panel.fill(0);
        }
        match (self.part.column_stride, per_word) {
            (1, 2) => self.interleave_rows::<S, T, 2>(source, convert),
            (1, _) => self.interleave_rows::<S, T, 4>(source, convert),
            _ => self.transpose_columns(source, convert),
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn interleave_rows<S: Copy, T: Into<u32>, const PER_WORD: usize>(
        self,
        source: &[S],
        convert: impl Fn(S) -> T,
    ) {
        let Part { start, rows, columns, .. } = self.part;
        let bits = 32 / PER_WORD;
        for (words, rows) in self.panel.chunks_mut(self.width).zip(rows.chunks(PER_WORD)) {
            // Past the last row, that one is read again and masked out.
            let mask = u32::MAX >> (32 - bits * rows.len());
            let mut own: [&[S]; PER_WORD] = [&[]; PER_WORD];
            for place in 0..PER_WORD {
                own[place] = &source[(start + rows[place.min(rows.len() - 1)]) as usize..][..columns];
            }
            let words = &mut words[..columns];
            for column in 0..columns {
                let mut word = 0;
                for place in 0..PER_WORD {
                    word |= convert(own[place][column]).into() << (bits * place);
                }
                words[column] = word & mask;
            }
        }
    }

    #[inline(always)]
    fn transpose_columns<S: Copy, T: bytemuck::Pod>(self, source: &[S], convert: impl Fn(S) -> T) {
        let Part { start, rows, columns, column_stride, .. } = self.part;
        let depth = (rows.len() * size_of::<T>()).div_ceil(4);
        assert!(columns <= self.width && depth * self.width <= self.panel.len());
        let are_adjacent =
            rows.iter().zip(rows[0]..).fold(true, |so_far, (&row, next)| so_far & (row == next));
        let mut gathered = filled(GATHERED * depth, 0u32);
        for first in (0..columns).step_by(GATHERED) {
            let count = GATHERED.min(columns - first);
            for (column, words) in (first..first + count).zip(gathered.chunks_mut(depth)) {
                let start = start + column as isize * column_stride;
                let values = bytemuck::cast_slice_mut::<u32, T>(words);
                if are_adjacent {
                    for (to, &from) in
                        values.iter_mut().zip(&source[(start + rows[0]) as usize..][..rows.len()])
                    {
                        *to = convert(from);
                    }
                } else {
                    for (to, row) in values.iter_mut().zip(rows) {
                        *to = convert(source[(start + row) as usize]);
                    }
                }
            }
            let from = Strided { start: gathered.as_mut_ptr(), row_stride: 1, column_stride: depth as isize };
            // SAFETY: `gathered` has these columns, and the panel's room was checked above.
            unsafe { copy(from, Strided::dense(self.panel[first..].as_mut_ptr(), self.width), depth, count) };
        }
    }
}

/// Adds up the signed bytes of each column.
struct Totals<'a> {
    panel: &'a [u32],
    totals: &'a mut [u32],
}

impl Routine for Totals<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        self.totals.fill(0);
        for words in self.panel.chunks(self.totals.len()) {
            for (total, &word) in self.totals.iter_mut().zip(words) {
                let byte = |index: u32| (word << (8 * index)) as i32 >> 24;
                *total = total.wrapping_add_signed(byte(0) + byte(1) + byte(2) + byte(3));
            }
        }
    }
}
