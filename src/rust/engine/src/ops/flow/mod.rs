//! Branches, loops, sequences and recurrent layers.

pub mod carried;
pub mod control;
pub mod iteration;
pub mod recurrent;
pub mod sequence;

use super::Operator;

pub const TABLES: &[&[Operator]] = &[control::OPERATORS, recurrent::OPERATORS, sequence::OPERATORS];
