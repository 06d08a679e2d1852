//! ONNX's operators, each a function that emits primitives. Each file ends with its rows of the table.

mod activation;
mod arithmetic;
mod attend;
mod attention;
mod attributes;
mod blocks;
mod caches;
mod carried;
mod cast;
mod constant;
mod control;
mod convolution;
mod deconvolution;
mod derived;
mod detection;
mod determinant;
mod einsum;
mod features;
mod forest;
mod fourier;
mod fused;
mod fused_normalization;
mod graph;
mod grouped_query;
mod indexing;
mod iteration;
mod linear;
mod logic;
mod lookup;
mod multi_head;
mod named_activation;
mod ngrams;
mod node;
mod normalization;
mod packed_weights;
mod padding;
mod pooling;
mod predictors;
mod quantization;
mod quantized_gather;
mod quantized_layer;
mod quantized_product;
mod random;
mod recurrent;
mod reduction;
mod region;
mod resize;
mod resize_axis;
mod rotary;
mod sampling;
mod scalars;
mod schedule;
mod scores;
mod selection;
mod sequence;
mod sequence_lengths;
mod shape;
mod slicing;
mod softmax;
mod sorting;
mod spectrum;
mod suppression;
mod table;
mod text;
mod training;
mod trees;
mod unrolling;
mod window;

pub use caches::{Caches, Growth, Link, Prelude, unsuited};
pub use graph::{Folded, Lowering};
pub use table::{Operator, check_support, is_random, newest_opset, operators};

/// What every file of operators uses.
mod prelude {
    pub(super) use super::node::Node;
    pub(super) use super::table::{Operator, many, one};
    pub use crate::lower::{Builder, Item, Term, Value};
    pub use crate::tensor::{DType, show};
    pub use crate::{Result, bail, ensure};
}

const TABLES: &[&[Operator]] = &[
    activation::OPERATORS,
    arithmetic::OPERATORS,
    attention::OPERATORS,
    blocks::OPERATORS,
    cast::OPERATORS,
    constant::OPERATORS,
    control::OPERATORS,
    convolution::OPERATORS,
    deconvolution::OPERATORS,
    detection::OPERATORS,
    determinant::OPERATORS,
    einsum::OPERATORS,
    features::OPERATORS,
    fourier::OPERATORS,
    fused::OPERATORS,
    fused_normalization::OPERATORS,
    grouped_query::OPERATORS,
    indexing::OPERATORS,
    linear::OPERATORS,
    logic::OPERATORS,
    lookup::OPERATORS,
    multi_head::OPERATORS,
    ngrams::OPERATORS,
    normalization::OPERATORS,
    packed_weights::OPERATORS,
    padding::OPERATORS,
    pooling::OPERATORS,
    predictors::OPERATORS,
    quantization::OPERATORS,
    quantized_gather::OPERATORS,
    quantized_layer::OPERATORS,
    quantized_product::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduction::OPERATORS,
    region::OPERATORS,
    resize::OPERATORS,
    rotary::OPERATORS,
    sampling::OPERATORS,
    selection::OPERATORS,
    sequence::OPERATORS,
    shape::OPERATORS,
    slicing::OPERATORS,
    softmax::OPERATORS,
    sorting::OPERATORS,
    spectrum::OPERATORS,
    suppression::OPERATORS,
    text::OPERATORS,
    training::OPERATORS,
    trees::OPERATORS,
];
