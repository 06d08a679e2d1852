//! Operators on strings and tokens.

pub mod hashing;
pub mod ngrams;
pub mod text;
pub mod tokenizer;
pub mod word_embedding;

use super::Operator;

pub const TABLES: &[&[Operator]] = &[
    hashing::OPERATORS,
    ngrams::OPERATORS,
    text::OPERATORS,
    tokenizer::OPERATORS,
    word_embedding::OPERATORS,
];
