//! What the passes, the plans and the session make of a graph, and that its answers hold.

mod caches;
mod chains;
mod devices;
mod functions;
mod fusion;
mod loops;
mod one_row;
mod overlap;
pub mod random_graphs;
mod transformers;
