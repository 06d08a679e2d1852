//! The attributes that place a sliding window, which convolution and pooling share.

use crate::ops::prelude::*;
use crate::program::WindowAxis;

pub struct Window {
    pub axes: Vec<WindowAxis>,
    /// The padding after each axis. `ceil_mode` may let a window reach past it.
    pub after: Vec<usize>,
    /// Positions along each axis.
    pub outputs: Vec<usize>,
}

/// A list with `len` entries, all `default` where the attribute is left out.
pub fn per_axis(node: &Node, name: &str, len: usize, default: usize) -> Result<Vec<usize>> {
    let values = node.attr_or(name, vec![default; len])?;
    ensure!(values.len() == len, Model, "attribute `{name}` has {} entries, but needs {len}", values.len());
    ensure!(values.iter().all(|&value| value >= default), Model, "attribute `{name}` is below {default}");
    Ok(values)
}

/// Where weights give the taps, the attribute may only repeat them.
pub fn require_kernel_shape(node: &Node, taps: &[usize]) -> Result<()> {
    let stated: Vec<usize> = node.attr_or("kernel_shape", Vec::new())?;
    let fits = stated.is_empty() || stated == taps;
    ensure!(fits, Model, "its `kernel_shape` is {}, but its weights have {}", show(&stated), show(taps));
    Ok(())
}

impl Window {
    /// `sizes` and `taps` cover the spatial axes.
    pub fn new(node: &Node, sizes: &[usize], taps: &[usize]) -> Result<Self> {
        let rank = sizes.len();
        ensure!(
            taps.len() == rank && !taps.contains(&0),
            Model,
            "a window of {} does not fit {}",
            show(taps),
            show(sizes)
        );
        require_kernel_shape(node, taps)?;
        let strides = per_axis(node, "strides", rank, 1)?;
        let dilations = per_axis(node, "dilations", rank, 1)?;
        let pads = per_axis(node, "pads", 2 * rank, 0)?;
        let auto_pad = node.attr_or("auto_pad", "NOTSET")?;
        let ceil_mode = node.attr_or("ceil_mode", false)?;

        let mut window = Self { axes: Vec::new(), after: Vec::new(), outputs: Vec::new() };
        for (axis, &size) in sizes.iter().enumerate() {
            let taps = taps[axis];
            let stride = strides[axis];
            let dilation = dilations[axis];
            let span = (taps - 1) * dilation + 1;
            let same = (size.div_ceil(stride) * stride + span).saturating_sub(stride + size);
            let (before, after) = match auto_pad {
                "NOTSET" | "" => (pads[axis], pads[rank + axis]),
                "VALID" => (0, 0),
                "SAME_UPPER" => (same / 2, same - same / 2),
                "SAME_LOWER" => (same - same / 2, same / 2),
                other => bail!(Model, "`{other}` is not a kind of padding"),
            };
            let padded = before + size + after;
            let reach = padded + stride + if ceil_mode { stride - 1 } else { 0 };
            let mut outputs = reach.saturating_sub(span) / stride;
            ensure!(outputs > 0 || size == 0, Model, "a window of {span} does not fit an axis of {padded}");
            // Rounding up never adds a window that starts after the input.
            if ceil_mode && outputs > 0 && (outputs - 1) * stride >= before + size {
                outputs -= 1;
            }
            window.axes.push(WindowAxis { taps, stride, dilation, before: before as isize });
            window.after.push(after);
            window.outputs.push(outputs);
        }
        Ok(window)
    }
}
