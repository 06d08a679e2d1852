//! The queries, keys or values of attention, and products with them on the right.

use std::ops::Range;

use smallvec::SmallVec;

use crate::cpu::epilogue::CHUNK;
use crate::cpu::microkernels::tile::{Shape, Tile};
use crate::cpu::simd::Simd;
use crate::cpu::simd::strided::{Rows, Strided, copy};
use crate::tensor::Layout;

pub struct Matrices {
    /// Where each starts.
    pub batches: Layout,
    pub rows: usize,
    pub columns: usize,
    pub strides: [isize; 2],
    shape: Shape,
}

/// A part of one matrix, in the form that tiles read.
pub struct Panels {
    rows: Range<usize>,
    columns: Range<usize>,
    shape: Shape,
    starts: SmallVec<[Rows; 8]>,
    /// Memory to ask for during a product, as much as the panels have.
    pub ahead: Option<*const f32>,
}

impl Matrices {
    pub fn new(layout: &Layout, simd: Simd) -> Self {
        let last = layout.rank() - 1;
        Self {
            batches: layout.axes(0..last - 1),
            rows: layout.shape[last - 1],
            columns: layout.shape[last],
            strides: [layout.strides[last - 1], layout.strides[last]],
            shape: Shape::choose(simd, layout.shape[last]),
        }
    }

    /// One matrix, from an element on.
    pub fn from(&self, source: *mut f32, batch: usize, row: usize, column: usize) -> Strided<f32> {
        let [row_stride, column_stride] = self.strides;
        let within = row as isize * row_stride + column as isize * column_stride;
        Strided {
            start: source.wrapping_offset(self.batches.offset_of(batch) + within),
            row_stride,
            column_stride,
        }
    }

    /// The room that `panels` needs for a part of this size.
    pub fn packed_len(&self, rows: usize, columns: usize) -> usize {
        (rows * columns.next_multiple_of(self.shape.width())).next_multiple_of(CHUNK)
    }

    /// Unless it `is_reused`, a panel of whole vectors is read where it is. Any other is packed into `room`.
    ///
    /// # Safety
    /// `source` is that of the view that these matrices were made from.
    pub unsafe fn panels(
        &self,
        source: *mut f32,
        batch: usize,
        [rows, columns]: [Range<usize>; 2],
        is_reused: bool,
        room: &mut [f32],
    ) -> Panels {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        assert!(batch < self.batches.len());
        let width = self.shape.width();
        let panel = |(column, room): (usize, &mut [f32])| {
            let len = width.min(columns.end - column);
            let from = self.from(source, batch, rows.start, column);
            if !is_reused && from.column_stride == 1 && self.shape.narrowed(len).width() == len {
                return Rows { start: from.start, stride: from.row_stride };
            }
            if len < width {
                room.fill(0.0);
            }
            // SAFETY: the matrix has this part, and the room has a row for each of its rows.
            unsafe { copy(from, Strided::dense(room.as_mut_ptr(), width), rows.len(), len) };
            Rows::new(room.as_mut_ptr(), width)
        };
        let rooms = room.chunks_exact_mut((rows.len() * width).max(1));
        let starts = columns.clone().step_by(width).zip(rooms).map(panel).collect();
        Panels { rows, columns, shape: self.shape, starts, ahead: None }
    }
}

impl Panels {
    /// The same columns, from the start of the panel that has the first.
    pub fn aligned(&self, columns: Range<usize>) -> Range<usize> {
        columns.start - (columns.start - self.columns.start) % self.shape.width()..columns.end
    }

    /// Multiplies `count` rows of `left` by these rows and `aligned` columns, into a dense `output`.
    ///
    /// # Safety
    /// `left` has those rows, each with an element for each of `rows`.
    pub unsafe fn multiply(
        &self,
        left: Strided<f32>,
        count: usize,
        [rows, columns]: [Range<usize>; 2],
        output: &mut [f32],
    ) {
        assert!(output.len() >= count * columns.len());
        assert!(
            rows.start >= self.rows.start && rows.end <= self.rows.end && columns.end <= self.columns.end
        );
        let width = self.shape.width();
        for column in columns.clone().step_by(width) {
            let right =
                self.starts[(column - self.columns.start) / width].below(rows.start - self.rows.start);
            let output = Rows::new(output[column - columns.start..].as_mut_ptr(), columns.len());
            let size = [count, width.min(columns.end - column)];
            let mut tile =
                Tile { left_step: left.column_stride, ..Tile::new(right, rows.len(), output, size) };
            if let Some(ahead) = self.ahead {
                tile.ahead = Rows::new(ahead.wrapping_add((column - columns.start) * rows.len()), width);
            }
            // SAFETY: the caller vouches for the left rows, and the rest was checked above.
            unsafe { self.shape.run_even(left.start, 4 * left.row_stride, &tile) };
        }
    }
}
