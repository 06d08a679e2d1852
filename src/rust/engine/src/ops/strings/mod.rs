//! Operators on strings and tokens.

pub mod hashing;
pub mod ngrams;
pub mod text;
pub mod tokenizer;

use super::Operator;

pub const TABLES: &[&[Operator]] =
    &[hashing::OPERATORS, ngrams::OPERATORS, text::OPERATORS, tokenizer::OPERATORS];
