//! Kernels whose operands are narrower than their sums: bytes for quantised models, and bfloat16 where that is allowed.

mod band;
mod finish;
mod left;
mod product;
mod right;
pub mod sliding;
pub mod sum;
#[cfg(target_arch = "x86_64")]
mod winograd;

pub use left::{Left, Wanted, pitch_for};
pub use right::Part;

use crate::Result;
use crate::cpu::kernel::{Context, Kernel, source_len};
use crate::cpu::microkernels::multiplier::Multiplier;
use crate::cpu::operands::Resources;
use crate::plan::{Product, Winograd};
use crate::program::{Step, Storage, View};
use crate::tensor::{ComputeType, Elements};

/// A product with fewer columns, or a lesser depth, gains nothing from bfloat16. It is also likelier to be arithmetic
/// on positions or coordinates than a layer of a network.
const LEAST_BF16_SIDE: usize = 16;
/// With this many tiles, Winograd's algorithm in float32 saves more than vectors of bfloat16 do.
const MANY_WINOGRAD_TILES: usize = 49;

/// A matrix product or a convolution.
pub fn product_kernel(
    step: &Step,
    multiplier: &'static Multiplier,
    resources: &mut Resources,
) -> Result<Box<dyn Kernel>> {
    let product = Product::new(step);
    #[cfg(target_arch = "x86_64")]
    if multiplier.has_limits
        && let Some(kernel) = winograd::IntegerWinograd::new(step, &product, resources)?
    {
        return Ok(Box::new(kernel));
    }
    Ok(Box::new(product::NarrowProduct::new(step, product, multiplier, resources)?))
}

pub fn product_gains_from_bf16(step: &Step, multiplier: &Multiplier) -> bool {
    let [left, right] = &step.inputs[..] else { return false };
    let is_folded = left.constant().is_some() && right.constant().is_some();
    let has_codes = right.constant().is_some_and(|weights| weights.quantized().is_some());
    if left.compute_type() != ComputeType::F32 || is_folded || has_codes {
        return false;
    }
    let product = Product::new(step);
    let suits_winograd = Winograd::of(step, &product).is_some_and(|found| found.tiles >= MANY_WINOGRAD_TILES);
    product.columns.min(product.depth) >= LEAST_BF16_SIDE && (multiplier.is_matrix_unit() || !suits_winograd)
}

/// With a few queries, the time goes into reading the keys and the values, which would have to be packed too.
pub fn attention_gains_from_bf16(step: &Step) -> bool {
    let queries = &step.inputs[0];
    let [.., rows, depth] = *queries.shape() else { return false };
    queries.compute_type() == ComputeType::F32 && rows > LEAST_BF16_SIDE && depth >= LEAST_BF16_SIDE
}

/// The whole source of one of a step's views, whose compute type has 32 bits.
pub fn source_elements<'a>(context: &'a Context, index: usize, view: &View) -> Elements<'a> {
    let len = source_len(view);
    match view.storage() {
        Storage::Full => Elements::Words(context.source(index, len)),
        Storage::F16 => Elements::F16(context.source(index, len)),
        Storage::BF16 => Elements::BF16(context.source(index, len)),
        Storage::U8 => Elements::Unsigned(context.source(index, len)),
        Storage::I8 => Elements::Signed(context.source(index, len)),
    }
}
