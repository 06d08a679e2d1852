//! Resize's geometry: the size of each axis, and where in the input each of its outputs lies.

use crate::ops::arrays::shape::{distinct_axes, sizes};
use crate::ops::prelude::*;
use crate::tensor::{checked_len, listed};

#[derive(Clone, Copy)]
pub struct ResizeAxis {
    pub input: usize,
    pub output: usize,
    /// The input's size times the scale, before it is made whole.
    extent: f64,
    /// The scale, if the model gives it as a float32.
    given_scale: Option<f64>,
    /// The part of the input that `tf_crop_and_resize` takes, from 0 to 1.
    crop: (f64, f64),
}

impl ResizeAxis {
    /// One for each axis of `x`.
    pub fn all(node: &Node, b: &mut Builder, x: &Value) -> Result<Vec<Self>> {
        let mut all: Vec<Self> = x.shape().iter().map(|&size| Self::unchanged(size)).collect();
        let axes =
            distinct_axes(&node.attr_or::<Vec<i64>>("axes", (0..x.rank() as i64).collect())?, x.rank())?;
        let require_one_each = |len: usize, what: &str| {
            ensure!(len == axes.len(), Model, "it has {len} {what} for {} axes", axes.len());
            Ok(())
        };
        if node.optional(3)?.is_some_and(|sizes| !sizes.is_empty()) {
            let targets = sizes(&node.ints(b, 3)?)?;
            require_one_each(targets.len(), "sizes")?;
            let ratios = axes.iter().zip(&targets).map(|(&axis, &size)| size as f64 / x.shape()[axis] as f64);
            let shared = shared_scale(node, ratios)?;
            for (&axis, size) in axes.iter().zip(targets) {
                all[axis].set_size(size, shared);
            }
        } else {
            let scales = scales(node, b)?;
            require_one_each(scales.len(), "scales")?;
            for (&axis, scale) in axes.iter().zip(scales) {
                all[axis].set_scale(scale)?;
            }
        }
        if transformation(node)? == "tf_crop_and_resize" {
            let crops = b.read(node.input(1)?)?.to_f64s();
            require_one_each(crops.len() / 2, "regions")?;
            for (index, &axis) in axes.iter().enumerate() {
                all[axis].crop = (crops[index], crops[axes.len() + index]);
            }
        }
        checked_len(&all.iter().map(|axis| axis.output).collect::<Vec<_>>())?;
        Ok(all)
    }

    fn unchanged(size: usize) -> Self {
        Self { input: size, output: size, extent: size as f64, given_scale: None, crop: (0.0, 1.0) }
    }

    /// A scale that all axes share takes the size's place.
    fn set_size(&mut self, size: usize, shared_scale: Option<f64>) {
        self.extent = shared_scale.map_or(size as f64, |scale| scale * self.input as f64);
        self.output = self.extent.round() as usize;
    }

    fn set_scale(&mut self, scale: f64) -> Result<()> {
        ensure!(scale.is_finite() && scale > 0.0, Model, "a scale is {scale}");
        if scale != 1.0 {
            // In float32, as ONNX infers shapes: 10 times 0.7 is then 7, not 6.
            self.extent = single(self.extent * scale);
        }
        self.output = self.extent as usize;
        self.given_scale = Some(scale);
        Ok(())
    }

    pub fn scale(self) -> f64 {
        self.extent / self.input as f64
    }

    /// The position in the input of each output.
    pub fn sources(self, transformation: &str) -> Result<Vec<f64>> {
        let input = self.input as f64;
        let last = self.input as f64 - 1.0;
        // Either way, a quotient that should be whole is whole, which decides what the nearest element is.
        let unscale = |at: f64| match self.given_scale {
            Some(scale) if scale != 1.0 => single(at / scale),
            _ => at * input / self.extent,
        };
        let (start, end) = self.crop;
        let source: &dyn Fn(f64) -> f64 = match transformation {
            "pytorch_half_pixel" | "align_corners" if self.output == 1 => &|_| 0.0,
            "half_pixel" | "pytorch_half_pixel" => &|at| unscale(at + 0.5) - 0.5,
            "half_pixel_symmetric" => {
                &|at| unscale(at + 0.5) - 0.5 + (input - unscale(self.output as f64)) / 2.0
            }
            "tf_half_pixel_for_nn" => &|at| unscale(at + 0.5),
            "asymmetric" => &unscale,
            "align_corners" => &|at| at * last / (self.output - 1) as f64,
            "tf_crop_and_resize" if self.output == 1 => &|_| (start + end) / 2.0 * last,
            "tf_crop_and_resize" => {
                &|at| single(start * last + at * (end - start) * last / (self.output - 1) as f64)
            }
            other => bail!(Model, "`{other}` is not a known coordinate transformation"),
        };
        Ok(listed(self.output, (0..self.output).map(|at| source(at as f64))))
    }
}

fn single(x: f64) -> f64 {
    (x as f32).into()
}

/// Before opset 11 there is no choice.
pub fn transformation<'a>(node: &Node<'a>) -> Result<&'a str> {
    node.attr_or(
        "coordinate_transformation_mode",
        if node.opset() < 11 { "asymmetric" } else { "half_pixel" },
    )
}

/// They were two attributes, then a list, then input 1, and are now input 2.
fn scales(node: &Node, b: &mut Builder) -> Result<Vec<f64>> {
    if let Some(height) = node.attr_opt("height_scale")? {
        return Ok(vec![1.0, 1.0, height, node.attr("width_scale")?]);
    }
    if let Some(scales) = node.attr_opt::<&[f32]>("scales")? {
        return Ok(scales.iter().map(|&scale| scale.into()).collect());
    }
    Ok(b.read(node.input(if node.opset() < 11 { 1 } else { 2 })?)?.to_f64s())
}

/// The one scale for all axes, if the node keeps the aspect ratio. `ratios` are those of its sizes to the input's.
fn shared_scale(node: &Node, ratios: impl Iterator<Item = f64>) -> Result<Option<f64>> {
    Ok(match node.attr_or("keep_aspect_ratio_policy", "stretch")? {
        "stretch" => None,
        "not_larger" => ratios.reduce(f64::min),
        "not_smaller" => ratios.reduce(f64::max),
        other => bail!(Model, "`{other}` is not a known policy"),
    })
}
