//! Matrix products, and the rest of linear algebra.

pub mod determinant;
pub mod distances;
pub mod einsum;
pub mod fused;
pub mod inverse;
pub mod linear;

use super::Operator;

pub const TABLES: &[&[Operator]] = &[
    determinant::OPERATORS,
    distances::OPERATORS,
    einsum::OPERATORS,
    fused::OPERATORS,
    inverse::OPERATORS,
    linear::OPERATORS,
];
