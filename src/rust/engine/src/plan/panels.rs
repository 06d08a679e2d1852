//! The right matrices of a product, and how they are packed.

use super::winograd::PRODUCTS;
use crate::tensor::{Layout, Quantized, coalesce};

/// Packed, they are `[matrix][panel][depth][width]`, with zeros after the last column.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Panels {
    /// Where each matrix starts.
    pub batches: Layout,
    /// Where each of its rows starts, from there.
    pub depths: Layout,
    pub columns: usize,
    pub column_stride: isize,
    /// Whether each is a 3x3 filter, which packing turns into Winograd's 36 matrices.
    is_transformed: bool,
}

impl Panels {
    /// The axes before `batch_end` count matrices, and those from `depth_start` to the last but one count rows.
    pub(super) fn new(right: &Layout, batch_end: usize, depth_start: usize) -> Self {
        let last = right.rank() - 1;
        let mut batches = [right.axes(0..batch_end)];
        coalesce(&mut batches);
        let [batches] = batches;
        let depths = Layout { offset: 0, ..right.axes(depth_start..last) };
        Self {
            batches,
            depths,
            columns: right.shape[last],
            column_stride: right.strides[last],
            is_transformed: false,
        }
    }

    /// All of a quantised matrix.
    pub fn of_quantized(matrix: &Quantized) -> Self {
        Self::new(&Layout::dense(&[matrix.columns, matrix.depth]).permute(&[1, 0]), 0, 0)
    }

    /// A depthwise convolution's weights as one matrix, with a row for each tap and a column for each channel.
    pub fn depthwise(&self) -> Self {
        let column_stride = self.batches.strides.first().copied().unwrap_or(0);
        Self { batches: self.batches.axes(0..0), columns: self.batches.len(), column_stride, ..self.clone() }
    }

    pub(super) fn transformed(&self) -> Self {
        Self { is_transformed: true, ..self.clone() }
    }

    pub fn is_transformed(&self) -> bool {
        self.is_transformed
    }

    /// Rows in a packed matrix.
    pub fn depth(&self) -> usize {
        self.depths.len() / if self.is_transformed { 9 } else { 1 }
    }

    /// Elements in all panels.
    pub fn len(&self, width: usize) -> usize {
        let matrices = self.batches.len() * if self.is_transformed { PRODUCTS } else { 1 };
        matrices * self.depth() * self.columns.next_multiple_of(width)
    }

    /// Where the columns start among those of quantised weights, if they are whole neighbouring columns.
    pub fn first_column(&self, matrix: &Quantized) -> Option<usize> {
        let offset = self.batches.offset as usize;
        let depth = matrix.depth;
        let is_whole = self.batches.len() == 1
            && self.depths.is_dense()
            && self.depths.len() == depth
            && (self.column_stride == depth as isize || self.columns == 1)
            && offset.is_multiple_of(depth);
        is_whole.then_some(offset / depth)
    }
}
