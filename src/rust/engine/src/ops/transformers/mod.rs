//! Attention, and the other layers of language models.

pub mod attend;
pub mod attention;
pub mod causal_convolution;
pub mod delta_rule;
pub mod experts;
pub mod flex_attention;
pub mod gated_delta_net;
pub mod grouped_query;
pub mod hyper_connections;
pub mod linear_attention;
pub mod multi_head;
pub mod repetition;
pub mod rotary;
pub mod routing;
pub mod sequence_lengths;

use super::Operator;

pub const TABLES: &[&[Operator]] = &[
    attention::OPERATORS,
    causal_convolution::OPERATORS,
    experts::OPERATORS,
    flex_attention::OPERATORS,
    gated_delta_net::OPERATORS,
    grouped_query::OPERATORS,
    hyper_connections::OPERATORS,
    linear_attention::OPERATORS,
    multi_head::OPERATORS,
    repetition::OPERATORS,
    rotary::OPERATORS,
    routing::OPERATORS,
];
