//! Pooling and depthwise convolution, in which a window slides over each channel by itself.

pub mod lines;
pub mod pixels;
