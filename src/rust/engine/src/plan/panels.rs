//! The right matrices of a product, and how they are packed.

use super::winograd::{PRODUCTS, tap_weights};
use crate::tensor::{Layout, coalesce};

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
        let ([batches], depths) = (batches, Layout { offset: 0, ..right.axes(depth_start..last) });
        Self {
            batches,
            depths,
            columns: right.shape[last],
            column_stride: right.strides[last],
            is_transformed: false,
        }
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
        self.batches.len()
            * self.chunk_len(width)
            * if self.is_transformed { 1 } else { self.columns.div_ceil(width) }
    }

    /// The elements that one call of `fill` writes: a panel, or all that one filter becomes.
    pub fn chunk_len(&self, width: usize) -> usize {
        self.depth()
            * if self.is_transformed { PRODUCTS * self.columns.next_multiple_of(width) } else { width }
    }

    pub fn fill<T: bytemuck::Pod>(&self, source: &[T], chunk: usize, width: usize, packed: &mut [T]) {
        if !self.is_transformed {
            return self.fill_panel(source, chunk, width, packed);
        }
        let (panels, len) = (self.columns.div_ceil(width), self.depth() * width);
        let (packed, mut taps): (&mut [f32], _) = (bytemuck::cast_slice_mut(packed), vec![0.0; 9 * len]);
        for panel in 0..panels {
            self.fill_panel(bytemuck::cast_slice(source), chunk * panels + panel, width, &mut taps);
            for product in 0..PRODUCTS {
                let sums = &mut packed[(product * panels + panel) * len..][..len];
                sums.fill(0.0);
                for (tap, weight) in taps.chunks(len).zip(tap_weights(product)).filter(|entry| entry.1 != 0.0)
                {
                    sums.iter_mut().zip(tap).for_each(|(sum, value)| *sum += weight * value);
                }
            }
        }
    }

    fn fill_panel<T: bytemuck::Pod>(&self, source: &[T], index: usize, width: usize, panel: &mut [T]) {
        let per_batch = self.columns.div_ceil(width);
        let first = index % per_batch * width;
        let start = self.batches.offset_of(index / per_batch) + first as isize * self.column_stride;
        let columns = width.min(self.columns - first);
        for (row, offset) in panel.chunks_exact_mut(width).zip(self.depths.offsets()) {
            let (row, padding) = row.split_at_mut(columns);
            let at = start.wrapping_add_unsigned(offset);
            if self.column_stride == 1 {
                row.copy_from_slice(&source[at as usize..][..columns]);
            } else {
                row.iter_mut()
                    .zip(0..)
                    .for_each(|(to, j)| *to = source[(at + j * self.column_stride) as usize]);
            }
            padding.fill(T::zeroed());
        }
    }
}
