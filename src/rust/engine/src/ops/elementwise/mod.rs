//! Functions of each element alone.

pub mod activation;
pub mod arithmetic;
pub mod cast;
pub mod logic;
pub mod named_activation;

use super::Operator;

pub const TABLES: &[&[Operator]] =
    &[activation::OPERATORS, arithmetic::OPERATORS, cast::OPERATORS, logic::OPERATORS];
