//! Matrix products and convolutions.

mod cost;
mod fragments;
mod gemm;
mod method;
pub mod parts;
mod tile;
mod winograd;

use method::Problem;

use crate::gpu::device::Target;
use crate::gpu::launch::Launch;
use crate::plan::{Grid, Product};
use crate::program::Step;

pub fn launches(step: &Step, grid: &Grid, product: &Product, target: &Target) -> Vec<Launch> {
    let problem = Problem::new(step, product, target);
    problem.launches(grid, problem.choose())
}
