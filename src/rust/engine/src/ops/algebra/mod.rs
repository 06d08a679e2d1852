//! Matrix products, and the rest of linear algebra.

pub mod determinant;
pub mod einsum;
pub mod fused;
pub mod linear;

use super::Operator;

pub const TABLES: &[&[Operator]] =
    &[determinant::OPERATORS, einsum::OPERATORS, fused::OPERATORS, linear::OPERATORS];
