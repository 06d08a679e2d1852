//! The three passes of a region-restricted convolution, each as views that one primitive reads.

use super::{Builder, Value};
use crate::Result;
use crate::program::{Pass, Prim, RegionWindow, WindowAxis};
use crate::tensor::ComputeType;

/// From this many taps, a plain depthwise convolution has kernels that read any layout.
const LARGE_FILTER: usize = 64;

/// A convolution of images, whose operands' shapes are known to fit it.
pub struct Convolution<'a> {
    pub groups: usize,
    pub axes: [WindowAxis; 2],
    /// Of the input's pixels and of the output's, each `[batch, rows, columns]`.
    pub labels: Option<[&'a Value; 2]>,
}

/// Each result has ONNX's shape, and the filters last in memory.
impl Builder<'_> {
    pub fn region_conv(
        &mut self,
        conv: &Convolution,
        x: &Value,
        w: &Value,
        outputs: [usize; 2],
    ) -> Result<Value> {
        let data = in_groups(x, 1, conv.groups).permute(&[0, 3, 4, 1, 2]);
        let window = RegionWindow { pass: Pass::Forward, axes: conv.axes, spread: [1; 2] };
        Ok(self.correlate(window, data, w.permute(&[2, 3, 0, 1]), conv.labels, outputs)?.move_axis(3, 1))
    }

    /// `sizes` are the input's rows and columns.
    pub fn region_conv_input(
        &mut self,
        conv: &Convolution,
        grad: &Value,
        w: &Value,
        sizes: [usize; 2],
    ) -> Result<Value> {
        let data = in_groups(grad, 1, conv.groups).permute(&[0, 3, 4, 1, 2]);
        let turned = in_groups(&w.reverse(2).reverse(3), 0, conv.groups).permute(&[3, 4, 0, 2, 1]);
        let shape = [w.shape()[2], w.shape()[3], conv.groups * w.shape()[1], data.shape()[4]];
        let weights = self.reshape(&turned, &shape)?;
        let axes = conv.axes.map(|axis| WindowAxis {
            stride: 1,
            before: ((axis.taps - 1) * axis.dilation) as isize - axis.before,
            ..axis
        });
        let window = RegionWindow { pass: Pass::Input, axes, spread: conv.axes.map(|axis| axis.stride) };
        let labels = conv.labels.map(|[inner, outer]| [outer, inner]);
        Ok(self.correlate(window, data, weights, labels, sizes)?.move_axis(3, 1))
    }

    pub fn region_conv_filter(&mut self, conv: &Convolution, x: &Value, grad: &Value) -> Result<Value> {
        let data = in_groups(x, 1, conv.groups).permute(&[2, 3, 4, 1, 0]);
        let axes = [0, 1].map(|index| {
            let WindowAxis { stride, dilation, before, .. } = conv.axes[index];
            WindowAxis { taps: grad.shape()[index + 2], stride: dilation, dilation: stride, before }
        });
        let window = RegionWindow { pass: Pass::Filter, axes, spread: [1; 2] };
        let taps = conv.axes.map(|axis| axis.taps);
        Ok(self.correlate(window, data, grad.permute(&[2, 3, 1, 0]), conv.labels, taps)?.move_axis(3, 0))
    }

    /// What `conv` gives, for the filters that spare it the copy of an input whose channels are not last.
    pub(super) fn large_depthwise(
        &mut self,
        x: &Value,
        w: &Value,
        groups: usize,
        window: &[WindowAxis],
        outputs: &[usize],
    ) -> Option<Result<Value>> {
        let axes: [WindowAxis; 2] = window.try_into().ok()?;
        let outputs = outputs.try_into().ok()?;
        let suits = w.shape()[..2] == [groups, 1]
            && x.dtype().compute_type() == ComputeType::F32
            && x.layout().strides[1] != 1
            && axes[0].taps * axes[1].taps >= LARGE_FILTER
            && axes.iter().all(|axis| axis.stride == 1 && axis.dilation == 1);
        suits.then(|| self.region_conv(&Convolution { groups, axes, labels: None }, x, w, outputs))
    }

    fn correlate(
        &mut self,
        window: RegionWindow,
        data: Value,
        weights: Value,
        labels: Option<[&Value; 2]>,
        [rows, columns]: [usize; 2],
    ) -> Result<Value> {
        let batch = data.shape()[0];
        let depth = data.shape()[4];
        let shape = [batch, rows, columns, weights.shape()[2]];
        if data.is_empty() || weights.is_empty() {
            return Value::filled(data.dtype(), &shape, 0);
        }
        let mut inputs = vec![data, weights];
        for labels in labels.into_iter().flatten() {
            let placed = match window.pass {
                Pass::Filter => labels.move_axis(0, 2).unsqueeze(0),
                Pass::Forward | Pass::Input => labels.unsqueeze(3),
            };
            inputs.push(placed.broadcast_to(&[batch, labels.shape()[1], labels.shape()[2], depth])?);
        }
        self.apply(Prim::RegionConv(window), &Vec::from_iter(&inputs), Some(&shape))
    }
}

/// `axis` as two: the groups, and the indices within one.
fn in_groups(x: &Value, axis: usize, groups: usize) -> Value {
    let within = x.shape()[axis] / groups;
    let stride = x.layout().strides[axis] * within as isize;
    x.with_layout(x.layout().slice(axis, 0, within, 1).insert_axis(axis, groups, stride))
}
