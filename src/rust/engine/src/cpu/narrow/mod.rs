//! Kernels whose operands are narrower than their sums: bytes for quantised models, and bfloat16 where that is allowed.

mod band;
pub mod elements;
mod finish;
mod left;
mod multiplier;
mod product;
mod right;
mod sliding;
mod storage;
mod sum;
#[cfg(target_arch = "x86_64")]
mod winograd;

pub use left::{Left, Wanted, Words, pitch_for};
pub use multiplier::{Job, Multiplier, Operands};
pub use right::Part;
pub use storage::narrow_buffers;

use super::attention::Bf16Attention;
use super::kernel::{Context, Kernel, Resources, source_len};
use super::windows::AXES;
use crate::Result;
use crate::plan::{Product, Winograd};
use crate::program::{Prim, Step, Storage, View};
use crate::tensor::{ComputeType, Elements};

/// A product with fewer columns, or a lesser depth, gains nothing from bfloat16. It is also likelier to be arithmetic on
/// positions or coordinates than a layer of a network.
const LEAST_BF16_SIDE: usize = 16;
/// With this many tiles, Winograd's algorithm in float32 saves more than vectors of bfloat16 do.
const MANY_WINOGRAD_TILES: usize = 49;

/// Which of these kernels a step takes. It does not depend on the storage of the step's views.
#[derive(Clone, Copy)]
pub enum Method {
    Product(&'static Multiplier),
    Attention(&'static Multiplier),
    Sliding,
    Sum,
}

impl Method {
    pub fn of(step: &Step, resources: &Resources) -> Option<Self> {
        match &step.prim {
            _ if sliding::suits(step) => Some(Self::Sliding),
            _ if sum::suits(step) => Some(Self::Sum),
            Prim::Conv(window) if window.len() > AXES => None,
            _ if step.zero_points().is_some() => Multiplier::of_bytes(resources.simd).map(Self::Product),
            Prim::MatMul | Prim::Conv(_) => {
                resources.bf16.filter(|multiplier| gains_from_bf16(step, multiplier)).map(Self::Product)
            }
            Prim::Attention { .. } => resources.bf16.filter(|_| has_many_queries(step)).map(Self::Attention),
            _ => None,
        }
    }

    /// How many of the step's first inputs may be narrow.
    fn narrow_inputs(self) -> usize {
        match self {
            Self::Product(_) => 2,
            Self::Attention(_) => 3,
            Self::Sliding | Self::Sum => 1,
        }
    }

    pub fn kernel(self, step: &Step, resources: &mut Resources) -> Result<Box<dyn Kernel>> {
        Ok(match self {
            Self::Product(multiplier) => {
                let product = Product::new(step);
                #[cfg(target_arch = "x86_64")]
                if multiplier.has_limits
                    && let Some(kernel) = winograd::IntegerWinograd::new(step, &product, resources)?
                {
                    return Ok(Box::new(kernel));
                }
                Box::new(product::NarrowProduct::new(step, product, multiplier, resources)?)
            }
            Self::Attention(multiplier) => Box::new(Bf16Attention::new(step, multiplier, resources.simd)),
            Self::Sum => Box::new(sum::ByteSum::new(step, resources.simd)),
            Self::Sliding => Box::new(sliding::NarrowSliding::new(step, resources.simd)?),
        })
    }
}

fn gains_from_bf16(step: &Step, multiplier: &Multiplier) -> bool {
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

/// With a few, the time goes into reading the keys and the values, which would have to be packed too.
fn has_many_queries(step: &Step) -> bool {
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
