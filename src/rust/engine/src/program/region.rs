//! The window of a region-restricted convolution. One primitive does all three of its passes.
//!
//! The input's gradient is a convolution of the output's with the filter turned round. The filter's gradient is a
//! convolution of the input with the output's gradient as its weights, in which the images are the depth.

use std::ops::Range;

use super::{Step, WindowAxis};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Forward,
    /// The gradient with respect to the input.
    Input,
    /// The gradient with respect to the filter.
    Filter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegionWindow {
    pub pass: Pass,
    pub axes: [WindowAxis; 2],
    /// The data's elements stand this many positions apart, with padding between them. That undoes a stride, so
    /// where it is above 1 the axis has no stride of its own.
    pub spread: [usize; 2],
}

impl RegionWindow {
    /// The index that a tap of an output reads along an axis of `size`, unless it falls on padding.
    #[inline]
    pub fn source(&self, axis: usize, output: usize, tap: usize, size: usize) -> Option<usize> {
        let position = usize::try_from(self.axes[axis].position(output, tap)).ok()?;
        let spread = self.spread[axis];
        (position.is_multiple_of(spread) && position / spread < size).then(|| position / spread)
    }

    /// Which of the second labels a product is compared with.
    #[inline]
    pub fn label_at<T>(&self, output: T, tap: T) -> T {
        if self.pass == Pass::Filter { tap } else { output }
    }

    /// How many channels of a group the data of this shape has.
    pub fn group_channels(&self, data: &[usize]) -> usize {
        data[if self.pass == Pass::Filter { 0 } else { 4 }]
    }

    /// Whether neighbouring outputs and neighbouring taps both read neighbouring data.
    pub fn is_compact(&self, axis: usize) -> bool {
        [self.axes[axis].stride, self.axes[axis].dilation, self.spread[axis]] == [1; 3]
    }

    /// Every tap counts, so all passes of one convolution have as many.
    pub(super) fn multiply_adds(&self, step: &Step) -> f64 {
        let pixels = if self.pass == Pass::Input { &step.inputs[0] } else { &step.output };
        pixels.layout.axes(0..3).len() as f64 * step.inputs[1].layout.len() as f64
    }

    /// Makes this the window for some indices of the output's `axis`, which are whole groups or lie in the only
    /// one. `cut` is told the input, the axis, the start and the length of each slice that goes with it.
    pub fn restrict(
        &mut self,
        step: &Step,
        axis: usize,
        part: Range<usize>,
        mut cut: impl FnMut(usize, usize, usize, usize),
    ) {
        let size = step.inputs[0].shape()[axis];
        let is_masked = step.inputs.len() > 2;
        let data = match axis {
            0 => part.clone(),
            3 => {
                cut(1, 2, part.start, part.len());
                let filters = step.output.shape()[3] / size;
                return cut(0, 3, part.start / filters, part.len().div_ceil(filters));
            }
            _ => {
                let window = &mut self.axes[axis - 1];
                let spread = self.spread[axis - 1] as isize;
                let start = window.position(part.start, 0);
                let last = window.position(part.end - 1, window.taps - 1);
                let first = (start / spread).clamp(0, size as isize - 1);
                window.before = first * spread - start;
                first as usize..(last / spread + 1).clamp(first + 1, size as isize) as usize
            }
        };
        cut(0, axis, data.start, data.len());
        if is_masked {
            cut(2, axis, data.start, data.len());
            if axis == 0 || self.pass != Pass::Filter {
                cut(3, axis, part.start, part.len());
            }
        }
    }
}

impl Pass {
    pub const ALL: [Self; 3] = [Self::Forward, Self::Input, Self::Filter];

    pub fn name(self) -> &'static str {
        match self {
            Self::Forward => "forward",
            Self::Input => "grad_input",
            Self::Filter => "grad_filter",
        }
    }
}
