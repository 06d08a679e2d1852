//! Each operator gives what its specification, or another runtime, says.

mod algebra;
mod attention;
mod cast;
mod classical;
mod contributed;
pub mod control;
mod docs;
mod field;
mod fourier;
mod fused;
mod images;
mod indexing;
mod language_layers;
mod newer;
mod normalization;
mod quantized;
mod random;
mod text;
mod trees;
