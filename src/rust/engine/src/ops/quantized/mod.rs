//! Operators on quantised values and packed weights.

pub mod bit_packing;
pub mod bitsandbytes;
mod codes;
pub mod expert_weights;
pub mod gguf;
pub mod packed_weights;
pub mod qdq;
pub mod quantization;
pub mod quantized_gather;
pub mod quantized_layer;
pub mod quantized_product;

use super::Operator;

pub const TABLES: &[&[Operator]] = &[
    bit_packing::OPERATORS,
    bitsandbytes::OPERATORS,
    gguf::OPERATORS,
    packed_weights::OPERATORS,
    quantization::OPERATORS,
    quantized_gather::OPERATORS,
    quantized_layer::OPERATORS,
    quantized_product::OPERATORS,
];
