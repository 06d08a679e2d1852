//! Fourier transforms and spectrograms.

pub mod fourier;
pub mod spectrum;

use super::Operator;

pub const TABLES: &[&[Operator]] = &[fourier::OPERATORS, spectrum::OPERATORS];
