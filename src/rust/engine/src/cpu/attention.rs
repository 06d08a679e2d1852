//! Attention, a block of queries at a time, so that the scores never leave the cache.

use super::Simd;
use super::elementwise::CHUNK;
use super::epilogue::{Epilogue, Region, with_results};
use super::kernel::{Context, Kernel};
use super::rows::exponentiate;
use super::strided::{Strided, copy};
use super::tile::{Rows, Shape, Tile};
use super::vector::{Routine, Vector};
use crate::Result;
use crate::program::{Binary, Expr, Op, Prim, Step};
use crate::tensor::{Lane, Layout};

/// Queries in a block. It is a multiple of every tile's rows.
const BLOCK: usize = 24;

pub struct Attention {
    /// The formula of a score, unless that is the product itself.
    score: Option<Epilogue>,
    epilogue: Epilogue,
    zeroes_nan: bool,
    /// The queries, the transposed keys and the values.
    sides: [Matrices; 3],
}

struct Matrices {
    /// Where each starts.
    batches: Layout,
    rows: usize,
    columns: usize,
    strides: [isize; 2],
    /// For a product with it on the right.
    shape: Shape,
}

impl Matrices {
    fn new(layout: &Layout, simd: Simd) -> Self {
        let last = layout.rank() - 1;
        let (rows, columns) = (layout.shape[last - 1], layout.shape[last]);
        let (strides, shape) =
            ([layout.strides[last - 1], layout.strides[last]], Shape::choose(simd, columns));
        Self { batches: layout.axes(0..last - 1), rows, columns, strides, shape }
    }

    fn one(&self, source: *mut f32, batch: usize) -> Strided<f32> {
        let start = source.wrapping_offset(self.batches.offset_of(batch));
        Strided { start, row_stride: self.strides[0], column_stride: self.strides[1] }
    }

    fn packed_len(&self) -> usize {
        (self.rows * self.columns.next_multiple_of(self.shape.width())).next_multiple_of(CHUNK)
    }

    /// The first column, the columns and the rows of each panel. For few left rows, a matrix of whole vectors is
    /// read where it is. Any other is packed into `room`.
    fn panels(&self, matrix: Strided<f32>, is_reused: bool, room: &mut [f32]) -> Vec<(usize, usize, Rows)> {
        let (width, in_place) = (self.shape.width(), !is_reused && matrix.column_stride == 1);
        let panel = |(column, room): (usize, &mut [f32])| {
            let columns = width.min(self.columns - column);
            let from = Strided {
                start: matrix.start.wrapping_offset(column as isize * matrix.column_stride),
                ..matrix
            };
            if in_place && self.shape.narrowed(columns).width() == columns {
                return (column, columns, Rows { start: from.start, stride: from.row_stride });
            }
            if columns < width {
                room.fill(0.0);
            }
            // SAFETY: the matrix has these columns, and the room has a row for each of its rows.
            unsafe { copy(from, Strided::dense(room.as_mut_ptr(), width), self.rows, columns) };
            (column, columns, Rows::new(room.as_mut_ptr(), width))
        };
        (0..self.columns).step_by(width).zip(room.chunks_mut(self.rows * width)).map(panel).collect()
    }

    /// `left`, which has `rows`, times one matrix.
    fn multiply(&self, left: Strided<f32>, rows: usize, panels: &[(usize, usize, Rows)], output: &mut [f32]) {
        assert!(output.len() >= rows * self.columns);
        for &(column, columns, right) in panels {
            let output = Rows::new(output[column..].as_mut_ptr(), self.columns);
            let tile = Tile {
                left_step: left.column_stride,
                ..Tile::new(right, self.rows, output, [rows, columns])
            };
            // SAFETY: each left row is as long as the matrix is high, and the output was checked above.
            unsafe { self.shape.run_even(left.start, 4 * left.row_stride, &tile) };
        }
    }
}

impl Attention {
    pub fn new(step: &Step, simd: Simd) -> Self {
        let Prim::Attention { score, zeroes_nan } = &step.prim else { unreachable!("the step is attention") };
        let (sides, masks) = step.inputs.split_at(3);
        let mut shape = step.output.shape().to_vec();
        let last = shape.len() - 1;
        shape[last] = sides[1].shape()[last];
        let scoring = Step {
            inputs: sides.to_vec(),
            operands: masks.to_vec(),
            expr: with_products(score),
            output: step.output.with_layout(Layout::dense(&shape)),
            ..step.clone()
        };
        Self {
            score: (score.code[score.code.len() - 1].op != Op::Result).then(|| Epilogue::new(&scoring, simd)),
            epilogue: Epilogue::new(step, simd),
            zeroes_nan: *zeroes_nan,
            sides: [0, 1, 2].map(|side| Matrices::new(&sides[side].layout, simd)),
        }
    }

    fn run_band(&self, context: &Context, batch: usize, band: std::ops::Range<usize>) {
        let [queries, keys, values] = &self.sides;
        let matrix = |side: usize| self.sides[side].one(context.pointer(side), batch);
        let room_for = |columns: usize| (BLOCK.min(band.len()) * columns).next_multiple_of(CHUNK) + CHUNK;
        let lens = [keys.packed_len(), values.packed_len(), room_for(keys.columns), room_for(values.columns)];
        with_results(lens.iter().sum(), |mut room: &mut [f32]| {
            let [for_keys, for_values, scores, results] =
                lens.map(|len| room.split_off_mut(..len).unwrap_or_default());
            let key_panels = keys.panels(matrix(1), band.len() > 8, for_keys);
            let value_panels = values.panels(matrix(2), band.len() > 8, for_values);
            for first in band.clone().step_by(BLOCK) {
                let (rows, all, mut scales) = (BLOCK.min(band.end - first), matrix(0), [0.0; BLOCK]);
                let region = |columns| Region { row: batch * queries.rows + first, rows, column: 0, columns };
                let left =
                    Strided { start: all.start.wrapping_offset(first as isize * all.row_stride), ..all };
                keys.multiply(left, rows, &key_panels, scores);
                self.score.iter().for_each(|score| score.evaluate(context, region(keys.columns), scores));

                let (scores, scales) = (&mut scores[..rows * keys.columns], &mut scales[..rows]);
                // SAFETY: the routine checks all its accesses.
                unsafe { self.epilogue.simd.run(Weigh { scores, scales, zeroes_nan: self.zeroes_nan }) };
                values.multiply(
                    Strided::dense(scores.as_mut_ptr(), keys.columns),
                    rows,
                    &value_panels,
                    results,
                );
                for (row, scale) in results.chunks_mut(values.columns).zip(scales) {
                    row.iter_mut().for_each(|result| *result *= *scale);
                }
                self.epilogue.finish(context, region(values.columns), results);
            }
        });
    }
}

/// The formula with a product in the place of each division by a number. Scores need not keep their last bit.
fn with_products(score: &Expr) -> Expr {
    let (mut changed, mut moved) = (Expr::default(), Vec::new());
    for instr in &score.code {
        let mut op = instr.op.map_args(|reg| moved[reg]);
        if let Op::Binary(Binary::Div, x, divisor) = op
            && let Op::Literal(divisor) = changed.code[divisor].op
            && instr.lane == Lane::F32
            && (divisor.to_f64() as f32).recip().is_normal()
        {
            let factor = f64::from((divisor.to_f64() as f32).recip());
            op = Op::Binary(Binary::Mul, x, changed.push(Op::Literal(factor.into()), Lane::F32));
        }
        moved.push(changed.push(op, instr.lane));
    }
    changed.finish(moved[moved.len() - 1])
}

impl Kernel for Attention {
    fn run(&self, context: &Context) -> Result<()> {
        let (queries, batches, threads) =
            (self.sides[0].rows, self.sides[0].batches.len(), context.pool.threads());
        // Each band packs the keys and the values again, so there are only as many as keep the threads even.
        let (blocks, long) = (queries.div_ceil(BLOCK), queries.div_ceil(16 * BLOCK));
        let is_even =
            |bands: &usize| (batches * bands).is_multiple_of(threads) || batches * bands >= 6 * threads;
        let bands = (long..blocks).find(is_even).unwrap_or(blocks);
        let start = |band: usize| queries.min(band * blocks / bands * BLOCK);
        context.pool.run(batches * bands, &|task| {
            self.run_band(context, task / bands, start(task % bands)..start(task % bands + 1));
        });
        Ok(())
    }
}

/// Replaces each row of scores with its weights, but for the factor that it leaves in `scales`.
struct Weigh<'a> {
    scores: &'a mut [f32],
    scales: &'a mut [f32],
    zeroes_nan: bool,
}

impl Routine for Weigh<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let keys = self.scores.len() / self.scales.len();
        for (row, scale) in self.scores.chunks_mut(keys).zip(self.scales) {
            *scale = exponentiate::<V>(row).recip();
            if self.zeroes_nan && scale.is_nan() {
                row.fill(0.0);
                *scale = 1.0;
            }
        }
    }
}
