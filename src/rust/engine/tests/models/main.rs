//! Small models, built in memory and run on every back end.

mod case;
mod sketch;

mod cast;
mod classical;
mod control;
mod field;
mod functions;
mod fusion;
mod images;
mod indexing;
mod kernels;
mod loading;
mod normalization;
mod random;
mod random_graphs;
mod recurrent;
mod text;
mod trees;
