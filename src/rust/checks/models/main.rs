//! Small models, built in memory and run on every back end.

mod case;
mod sketch;

mod algebra;
mod attention;
mod cast;
mod classical;
mod control;
mod devices;
mod docs;
mod extremes;
mod field;
mod fourier;
mod functions;
mod fused;
mod fusion;
mod images;
mod indexing;
mod kernels;
mod limits;
mod loading;
mod loops;
mod mutants;
mod normalization;
mod precision;
mod quantized;
mod random;
mod random_graphs;
mod recorded;
mod recurrent;
mod region;
mod text;
mod transformers;
mod trees;
mod variants;
