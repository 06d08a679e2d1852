//! Matrix products and convolutions as one thing: a batch of `rows x depth` times `depth x columns`.

use super::Panels;
use crate::program::{Prim, Step, WindowAxis};
use crate::tensor::{Layout, coalesce};

pub struct Product {
    /// The distinct right matrices. A convolution has one for each group.
    pub batches: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// Whether batches lie side by side in the output's columns, as groups do. If not, they follow one
    /// another in its rows.
    pub is_grouped: bool,
    /// A convolution's window, if it has several taps or any padding.
    pub window: Option<Vec<WindowAxis>>,
    /// Without a window: where the left matrix's row starts, for each row of the output.
    pub left_rows: Layout,
    /// Between neighbours in a row of the left matrix.
    pub left_step: isize,
    /// Input channels in a group, or else the depth.
    pub channels: usize,
    pub right: Panels,
}

/// Whether a convolution has several taps or any padding. The shapes have their channels last.
fn slides(window: &[WindowAxis], input: &[usize], output: &[usize]) -> bool {
    (1..).zip(window).any(|(axis, along)| along.taps > 1 || along.is_padded(input[axis], output[axis]))
}

impl Product {
    /// `step` is a `MatMul` or a `Conv`.
    pub fn new(step: &Step) -> Self {
        let left = &step.inputs[0].layout;
        let right = &step.inputs[1].layout;
        let shape = step.output.shape();
        let last = shape.len() - 1;
        let all_rows: usize = shape[..last].iter().product();
        let mut left_rows = [left.axes(0..last)];
        let (window, right) = match &step.prim {
            Prim::Conv(window) if slides(window, &left.shape, shape) => {
                (Some(window.clone()), Panels::new(right, 1, 1))
            }
            Prim::Conv(window) => {
                // Each window is one pixel, so the left rows are a view of the image.
                for (axis, along) in (1..).zip(window) {
                    left_rows[0] =
                        left_rows[0].slice(axis, -along.before as usize, shape[axis], along.stride as isize);
                }
                (None, Panels::new(right, 1, 1))
            }
            _ => {
                // Inner batch axes that share one right matrix only add rows.
                let distinct = (0..last - 1).rfind(|&axis| right.shape[axis] > 1 && right.strides[axis] != 0);
                (None, Panels::new(right, distinct.map_or(0, |axis| axis + 1), last - 1))
            }
        };
        coalesce(&mut left_rows);
        let [left_rows] = left_rows;
        let is_grouped = matches!(step.prim, Prim::Conv(_));
        let batches = right.batches.len();
        Self {
            batches,
            rows: if is_grouped { all_rows } else { all_rows / batches },
            columns: right.columns,
            depth: right.depths.len(),
            is_grouped,
            window,
            left_rows,
            left_step: if left.shape[last] > 1 { left.strides[last] } else { 1 },
            channels: left.shape[last] / if is_grouped { batches } else { 1 },
            right,
        }
    }

    /// Whether each output channel depends on one input channel alone, so that there is no matrix to speak of.
    pub fn is_depthwise(&self) -> bool {
        self.is_grouped && self.channels == 1 && self.columns == 1
    }
}
