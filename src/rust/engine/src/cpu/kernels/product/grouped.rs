//! The grouped product. Rows are sorted by the matrix that they picked, so each of those is read once and no other is.

use crate::Result;
use crate::cpu::epilogue::{Epilogue, Rect, with_results};
use crate::cpu::kernel::{Context, Kernel, source_len};
use crate::cpu::simd::{Routine, Simd, Vector};
use crate::program::Step;
use crate::tensor::{Codes, Elements, Quantized, Tensor, listed};

/// The columns of a task, which it widens to float32 and then multiplies by each of its rows.
const PANEL: usize = 16;
const WEIGHTS: usize = 0;
const GROUPS: usize = 1;
const ROWS: usize = 2;

pub struct Grouped {
    epilogue: Epilogue,
    simd: Simd,
    /// The length of each input's source.
    lens: [usize; 3],
    depth: usize,
    depth_stride: isize,
    groups: usize,
    group_stride: isize,
    /// Weights that stay in their file, or stay codes.
    table: Option<Tensor>,
}

enum Weights<'a> {
    Floats(Elements<'a>),
    Codes(&'a Quantized, Codes<'a>),
}

impl Grouped {
    pub fn new(step: &Step, simd: Simd) -> Self {
        let weights = &step.inputs[WEIGHTS];
        let outer = step.output.layout.rank();
        Self {
            epilogue: Epilogue::new(step, simd),
            simd,
            lens: [WEIGHTS, GROUPS, ROWS].map(|input| source_len(&step.inputs[input])),
            depth: weights.shape()[outer],
            depth_stride: weights.layout.strides[outer],
            groups: weights.shape()[outer + 1],
            group_stride: weights.layout.strides[outer + 1],
            table: weights
                .constant()
                .filter(|table| table.stored().is_some() || table.quantized().is_some())
                .cloned(),
        }
    }

    fn weights<'a>(&'a self, context: &'a Context) -> Result<Weights<'a>> {
        Ok(match &self.table {
            Some(table) => match table.quantized() {
                Some(matrix) => Weights::Codes(matrix, matrix.open()?),
                None => Weights::Floats(table.elements()?),
            },
            None => Weights::Floats(Elements::Words(context.source(WEIGHTS, self.lens[WEIGHTS]))),
        })
    }

    /// The group and the number of each row, in order.
    fn sorted_rows(&self, context: &Context) -> Vec<(usize, usize)> {
        let grid = &self.epilogue.grid;
        let groups: &[u32] = context.source(GROUPS, self.lens[GROUPS]);
        let group = |row| (groups[grid.offset(GROUPS, row, 0) as usize] as usize).min(self.groups - 1);
        let mut rows = listed(grid.rows, (0..grid.rows).map(|row| (group(row), row)));
        rows.sort_unstable();
        rows
    }
}

impl Kernel for Grouped {
    fn held_view(&self) -> Option<usize> {
        self.table.as_ref().map(|_| WEIGHTS)
    }

    fn run(&self, context: &Context) -> Result<()> {
        let weights = &self.weights(context)?;
        let rows = self.sorted_rows(context);
        let picked = listed(rows.len(), rows.chunk_by(|a, b| a.0 == b.0));
        let panels = self.epilogue.grid.columns.div_ceil(PANEL);
        context.pool.run(picked.len() * panels, &|index| {
            with_results(PANEL * (self.depth + 1), |room| {
                let column = index % panels * PANEL;
                let task =
                    Task { kernel: self, context, weights, rows: picked[index / panels], column, room };
                // SAFETY: the task reads and writes only through slices, and no other has its rows and columns.
                unsafe { self.simd.run(task) }
            });
        });
        Ok(())
    }
}

/// One panel of one group's matrix.
struct Task<'a> {
    kernel: &'a Grouped,
    context: &'a Context<'a>,
    weights: &'a Weights<'a>,
    rows: &'a [(usize, usize)],
    column: usize,
    /// For the panel, a column after another, and then for one row's results.
    room: &'a mut [f32],
}

impl Routine for Task<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let Self { kernel, context, column, .. } = self;
        let grid = &kernel.epilogue.grid;
        let depth = kernel.depth;
        let columns = PANEL.min(grid.columns - column);
        let (panel, results) = self.room.split_at_mut(PANEL * depth);
        let group_start = self.rows[0].0 as isize * kernel.group_stride;
        let mut bytes = Vec::new();
        for (index, to) in panel.chunks_mut(depth).take(columns).enumerate() {
            let start = group_start + grid.offset(WEIGHTS, 0, column + index);
            match self.weights {
                Weights::Floats(all) => widen(*all, start, kernel.depth_stride, to),
                Weights::Codes(matrix, codes) => {
                    dequantize(matrix, codes, start as usize / depth, &mut bytes, to)
                }
            }
        }

        let all_rows: &[f32] = context.source(ROWS, kernel.lens[ROWS]);
        for &(_, row) in self.rows {
            let x = &all_rows[grid.offset(ROWS, row, 0) as usize..][..depth];
            for (four, results) in
                panel.chunks(4 * depth).zip(results.chunks_mut(4)).take(columns.div_ceil(4))
            {
                // SAFETY: the caller vouches for the instructions.
                results.copy_from_slice(&unsafe { four_dots::<V>(x, four) });
            }
            kernel.epilogue.finish(context, Rect { row, rows: 1, column, columns }, results);
        }
    }
}

#[inline(always)]
fn widen(all: Elements, start: isize, stride: isize, to: &mut [f32]) {
    match all {
        Elements::Words(words) if stride == 1 => {
            let column = &words[start as usize..][..to.len()];
            bytemuck::cast_slice_mut(to).copy_from_slice(column);
        }
        _ => (0..).zip(to).for_each(|(at, to)| *to = all.float((start + at * stride) as usize)),
    }
}

/// One column of a matrix whose depth is whole blocks.
#[inline(always)]
fn dequantize(matrix: &Quantized, codes: &Codes, column: usize, bytes: &mut Vec<u8>, to: &mut [f32]) {
    bytes.resize(matrix.column_bytes(), 0);
    codes.copy_column(column, bytes);
    let blocks = to.chunks_mut(matrix.block).zip(bytes.chunks(matrix.block * matrix.bits / 8));
    for (block, (to, bytes)) in blocks.enumerate() {
        let scale = codes.scale(column, block);
        let zero = codes.zero(column, block);
        let weight = |code: u8| (f32::from(code) - zero) * scale;
        if matrix.bits == 8 {
            to.iter_mut().zip(bytes).for_each(|(to, &byte)| *to = weight(byte));
            continue;
        }
        for (to, bytes) in to.as_chunks_mut::<16>().0.iter_mut().zip(bytes.as_chunks::<8>().0) {
            let words: [u32; 2] = bytemuck::cast(*bytes);
            *to = std::array::from_fn(|at| {
                ((words[at / 8] >> (4 * (at % 8)) & 15) as i32 as f32 - zero) * scale
            });
        }
    }
}

/// The dot products of `x` with four columns that follow each other.
///
/// # Safety
/// The processor has `V`'s instructions.
#[inline(always)]
unsafe fn four_dots<V: Vector>(x: &[f32], four: &[f32]) -> [f32; 4] {
    let depth = x.len();
    assert_eq!(four.len(), 4 * depth);
    // SAFETY: each load ends within its column, and the caller vouches for the instructions.
    unsafe {
        let mut sums = [V::splat(0.0); 4];
        let whole = depth - depth % V::LANES;
        for start in (0..whole).step_by(V::LANES) {
            add_products(&mut sums, x, four, start, V::LANES);
        }
        if whole < depth {
            add_products(&mut sums, x, four, whole, depth - whole);
        }
        V::totals(sums)
    }
}

/// # Safety
/// As for `four_dots`, and `x` has `len` elements from `start`.
#[inline(always)]
unsafe fn add_products<V: Vector>(sums: &mut [V; 4], x: &[f32], four: &[f32], start: usize, len: usize) {
    // SAFETY: the contract is the same.
    unsafe {
        let own = V::load(x.as_ptr().add(start), len);
        for (column, sum) in sums.iter_mut().enumerate() {
            *sum = sum.add_product(own, V::load(four.as_ptr().add(column * x.len() + start), len));
        }
    }
}
