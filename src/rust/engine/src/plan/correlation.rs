//! A region-restricted or a plain depthwise convolution, as the kernels for large filters see it.

use crate::program::{Pass, Prim, RegionWindow, Step, View};
use crate::tensor::ComputeType;

/// The longest side of a filter that the tiled kernels take.
const LONGEST_SIDE: usize = 64;

/// The views have the shapes that [`Prim::RegionConv`] gives, and are the step's inputs in the same order.
#[derive(Clone)]
pub struct Correlation {
    pub window: RegionWindow,
    pub data: View,
    pub weights: View,
    pub labels: Option<[View; 2]>,
    pub batch: usize,
    pub filters: usize,
    pub depth: usize,
    /// These three have rows and columns.
    pub image: [usize; 2],
    pub taps: [usize; 2],
    pub outputs: [usize; 2],
}

impl Correlation {
    /// `None` for other steps, and for other types than float32.
    pub fn of(step: &Step) -> Option<Self> {
        let x = step.inputs.first().filter(|x| x.compute_type() == ComputeType::F32)?;
        let w = step.inputs.get(1)?;
        let (window, data, weights) = match (&step.prim, w.shape()) {
            (Prim::RegionConv(window), _) => (*window, x.clone(), w.clone()),
            (Prim::Conv(axes), [_, _, _, 1, 1]) => (
                RegionWindow { pass: Pass::Forward, axes: [axes[0], axes[1]], spread: [1; 2] },
                x.with_layout(x.layout.insert_axis(4, 1, 0)),
                w.with_layout(w.layout.permute(&[1, 2, 0, 3])),
            ),
            _ => return None,
        };
        let input = data.shape();
        let output = step.output.shape();
        Some(Self {
            labels: step.inputs.get(2..4).map(|labels| [labels[0].clone(), labels[1].clone()]),
            batch: output[0],
            filters: output[3],
            depth: input[4],
            image: [input[1], input[2]],
            taps: window.axes.map(|axis| axis.taps),
            outputs: [output[1], output[2]],
            window,
            data,
            weights,
        })
    }

    pub fn is_of_filter(&self) -> bool {
        self.window.pass == Pass::Filter
    }

    /// How many filters read one group of the data.
    pub fn group_filters(&self) -> usize {
        self.filters / self.data.shape()[3]
    }

    /// Whether it is depthwise, with no stride or dilation, and a filter that fits a tile.
    pub fn can_be_tiled(&self) -> bool {
        let sides = if self.is_of_filter() { self.outputs } else { self.taps };
        self.group_filters() == 1
            && self.window.group_channels(self.data.shape()) == 1
            && (0..2).all(|axis| self.window.is_compact(axis) && sides[axis] <= LONGEST_SIDE)
    }

    /// The most parts that a sum may be done in, if their results are to take a quarter of the operands' memory.
    pub fn most_parts(&self) -> usize {
        let results = self.batch * self.outputs[0] * self.outputs[1] * self.filters.next_multiple_of(4);
        ((self.data.layout.len() + self.weights.layout.len()) / 4 / results).max(1)
    }
}
