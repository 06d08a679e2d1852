//! Reductions, and the operators that scale a tensor by one.

pub mod fused_normalization;
pub mod grouped_normalization;
pub mod normalization;
pub mod reduction;
pub mod softmax;

use super::Operator;

pub const TABLES: &[&[Operator]] = &[
    fused_normalization::OPERATORS,
    grouped_normalization::OPERATORS,
    normalization::OPERATORS,
    reduction::OPERATORS,
    softmax::OPERATORS,
];
