//! Functions of each element alone.

pub mod activation;
pub mod arithmetic;
pub mod cast;
pub mod gated;
pub mod logic;
pub mod named_activation;
pub mod near_zero;
pub mod retired;

use super::Operator;

pub const TABLES: &[&[Operator]] = &[
    activation::OPERATORS,
    arithmetic::OPERATORS,
    cast::OPERATORS,
    gated::OPERATORS,
    logic::OPERATORS,
    near_zero::OPERATORS,
    retired::OPERATORS,
];
