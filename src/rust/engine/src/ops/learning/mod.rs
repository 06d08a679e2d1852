//! The classical models of `ai.onnx.ml`, and the optimisers.

pub mod features;
pub mod forest;
pub mod lookup;
pub mod predictors;
pub mod scores;
pub mod training;
pub mod trees;

use super::Operator;

pub const TABLES: &[&[Operator]] =
    &[features::OPERATORS, lookup::OPERATORS, predictors::OPERATORS, training::OPERATORS, trees::OPERATORS];
