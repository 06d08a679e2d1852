//! Small models, built in memory and run on every back end.

mod case;
mod recorded;
mod sketch;

mod kernels;
mod operators;
mod planning;
mod robustness;

mod f16;
mod f16_kernels;
mod overlap;
mod variants;
mod winograd;
