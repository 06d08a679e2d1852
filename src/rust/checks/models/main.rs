//! Small models, built in memory and run on every back end.

mod case;
mod recorded;
mod sketch;

mod kernels;
mod operators;
mod planning;
mod robustness;
