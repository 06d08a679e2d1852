//! Making tensors, and moving or choosing their elements.

pub mod blocks;
pub mod constant;
pub mod indexing;
pub mod padding;
pub mod random;
pub mod selection;
pub mod shape;
pub mod slicing;
pub mod sorting;

use super::Operator;

pub const TABLES: &[&[Operator]] = &[
    blocks::OPERATORS,
    constant::OPERATORS,
    indexing::OPERATORS,
    padding::OPERATORS,
    random::OPERATORS,
    selection::OPERATORS,
    shape::OPERATORS,
    slicing::OPERATORS,
    sorting::OPERATORS,
];
