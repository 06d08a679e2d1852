//! Small models, built in memory and run on every back end.

mod sketch;

mod cast;
mod field;
mod fusion;
mod kernels;
mod loading;
mod random_graphs;
