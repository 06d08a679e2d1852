//! Matrix products and convolutions.

mod cost;
mod fragments;
mod gemm;
mod method;
pub mod parts;
mod tile;
mod winograd;

use method::Problem;

use super::templates::{Template, templates};
use crate::gpu::device::Target;
use crate::gpu::launch::Launch;
use crate::plan::{Grid, Product};
use crate::program::Step;

pub const TEMPLATES: &[Template] = templates! {
    "kernels/product": [gemm_direct gemm_matrices gemm_sum gemm_tiled gemm_vectors]
    "kernels/product/operands": [left octets operands pieces right staging sums]
    "kernels/product/winograd": [winograd winograd_input winograd_output]
};

pub fn launches(step: &Step, grid: &Grid, product: &Product, target: &Target) -> Vec<Launch> {
    let problem = Problem::new(step, product, target);
    problem.launches(grid, problem.choose())
}
