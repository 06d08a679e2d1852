//! Winograd's F(4x4, 3x3): a 3x3 convolution as 36 matrix products, with a quarter of the multiply-adds.
//!
//! Each 6x6 patch of the input and each filter are taken to their values at six points an axis. Their products,
//! summed over the channels, are taken back to a 4x4 tile of the output.
//!
//! So each output of a tile depends on pixels outside its own window, which cancel only up to rounding. An outlier,
//! such as NaN or a raster's no-data value, does not cancel, and its tile is convolved directly. A value is an outlier
//! if it is not within [`GREATEST`], or if it exceeds both [`ORDINARY`] and [`GREATEST_RATIO`] times all channels of
//! one of the patch's four central pixels. Each window holds one of those.

use super::{Panels, Product};
use crate::program::Step;
use crate::tensor::ComputeType;

/// The points are 0, these two, their negatives, and infinity. They round less than the usual 1 and 2.
pub const POINTS: (f32, f32) = (0.625, 1.5);
pub const PRODUCTS: usize = 36;

/// Up to this magnitude no transform overflows.
pub const GREATEST: f32 = 1e30;
/// Up to this magnitude, what is left of a pixel outside the window is about 1e-5 of a weight.
pub const ORDINARY: f32 = 64.0;
/// Up to this ratio, it is about 1e-4 of the window's own values.
pub const GREATEST_RATIO: f32 = 256.0;

/// Below this many channels or filters in a group, the transforms cost more than they save.
const LEAST_CHANNELS: usize = 16;

pub struct Winograd {
    /// Of one image.
    pub down: usize,
    pub across: usize,
    /// Of all images.
    pub tiles: usize,
    /// The weights, as `PRODUCTS` matrices for each group.
    pub right: Panels,
}

impl Winograd {
    /// `None` unless the step is such a convolution, of constant weights, where it halves the work at least.
    pub fn of(step: &Step, product: &Product) -> Option<Self> {
        let (Some(window), &[images, height, width, _]) = (&product.window, step.output.shape()) else {
            return None;
        };
        let (down, across) = (height.div_ceil(4), width.div_ceil(4));
        let suits = window.iter().all(|axis| (axis.taps, axis.stride, axis.dilation) == (3, 1, 1))
            && step.inputs[1].compute_type() == ComputeType::F32
            && step.inputs[1].constant().is_some()
            && product.channels.min(product.columns) >= LEAST_CHANNELS
            && 2 * PRODUCTS * down * across <= 9 * height * width;
        suits.then(|| Self {
            down,
            across,
            tiles: images * down * across,
            right: product.right.transformed(),
        })
    }
}

/// Its multiply-adds over those of the direct algorithm, for an output `[.., height, width]`.
pub fn share_of_work(shape: &[usize]) -> f64 {
    let &[.., height, width] = shape else { return 1.0 };
    (PRODUCTS * height.div_ceil(4) * width.div_ceil(4)) as f64 / (9 * height * width) as f64
}

/// What each of a filter's three taps along an axis adds to its value at each point.
pub fn filter_points() -> [[f32; 3]; 6] {
    let a = f64::from(POINTS.0);
    let b = f64::from(POINTS.1);
    let at =
        |x: f64, other: f64| [1.0, x, x * x].map(|power| power / (2.0 * x * x * (x * x - other * other)));
    let axis = [[1.0 / (a * a * b * b), 0.0, 0.0], at(a, b), at(-a, b), at(b, a), at(-b, a), [0.0, 0.0, 1.0]];
    axis.map(|point| point.map(|weight| weight as f32))
}
