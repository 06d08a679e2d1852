//! Operators on strings and tokens.

pub mod ngrams;
pub mod text;

use super::Operator;

pub const TABLES: &[&[Operator]] = &[ngrams::OPERATORS, text::OPERATORS];
