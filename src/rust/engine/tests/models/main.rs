//! Small models, built in memory and run on every back end.

mod case;
mod sketch;

mod cast;
mod field;
mod fusion;
mod images;
mod indexing;
mod kernels;
mod loading;
mod normalization;
mod random_graphs;
