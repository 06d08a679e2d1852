//! Attention, and the other layers of language models.

pub mod attend;
pub mod attention;
pub mod grouped_query;
pub mod multi_head;
pub mod rotary;
pub mod sequence_lengths;

use super::Operator;

pub const TABLES: &[&[Operator]] =
    &[attention::OPERATORS, grouped_query::OPERATORS, multi_head::OPERATORS, rotary::OPERATORS];
