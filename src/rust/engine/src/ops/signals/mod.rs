//! Fourier transforms and spectrograms.

pub mod fourier;
pub mod spectrum;
pub mod warping;

use super::Operator;

pub const TABLES: &[&[Operator]] = &[fourier::OPERATORS, spectrum::OPERATORS, warping::OPERATORS];
