//! Sliding windows, resampling and detection.

pub mod convolution;
pub mod decoding;
pub mod deconvolution;
pub mod detection;
pub mod pooling;
pub mod region;
pub mod resize;
pub mod resize_axis;
pub mod sampling;
pub mod suppression;
pub mod window;

use super::Operator;

pub const TABLES: &[&[Operator]] = &[
    convolution::OPERATORS,
    decoding::OPERATORS,
    deconvolution::OPERATORS,
    detection::OPERATORS,
    pooling::OPERATORS,
    region::OPERATORS,
    resize::OPERATORS,
    sampling::OPERATORS,
    suppression::OPERATORS,
];
