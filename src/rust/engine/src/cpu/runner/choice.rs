//! Chooses the kernel of each step.

use crate::Result;
use crate::cpu::kernel::Kernel;
use crate::cpu::kernels::attention::{self, Bf16Attention};
use crate::cpu::kernels::indexing::append::Append;
use crate::cpu::kernels::indexing::gather::Gather;
use crate::cpu::kernels::indexing::scatter::{self, Scatter};
use crate::cpu::kernels::map::Map;
use crate::cpu::kernels::product::compressed::{self, Compressed};
use crate::cpu::kernels::product::gemm::{self, Gemm};
use crate::cpu::kernels::product::grouped::Grouped;
use crate::cpu::kernels::product::winograd;
use crate::cpu::kernels::recurrent::RecurrentKernel;
use crate::cpu::kernels::reduce::{self, rows};
use crate::cpu::kernels::reference::Reference;
use crate::cpu::kernels::sliding::lines::{self, Lines};
use crate::cpu::kernels::sliding::pixels::Sliding;
use crate::cpu::kernels::{narrow, region};
use crate::cpu::microkernels::multiplier::Multiplier;
use crate::cpu::operands::Resources;
use crate::cpu::operands::windows::AXES;
use crate::plan::Product;
use crate::program::{Prim, Reduction, RowOp, Step};
use crate::tensor::ComputeType;

pub fn choose(step: &Step, resources: &mut Resources) -> Result<Box<dyn Kernel>> {
    if let Some(narrow) = NarrowKernel::of(step, resources) {
        return narrow.build(step, resources);
    }
    let simd = resources.simd;
    let is_f32 = step.inputs.first().is_some_and(|view| view.compute_type() == ComputeType::F32);
    let fits_windows = step.output.layout.rank() <= AXES + 2;
    Ok(match &step.prim {
        Prim::Map => Box::new(Map::new(step, simd)),
        Prim::Append { stride, most } => Box::new(Append::new(step, *stride, *most, simd)),
        Prim::Gather => Box::new(Gather::new(step, simd)),
        Prim::GroupedMatMul if is_f32 => Box::new(Grouped::new(step, simd)),
        Prim::Scatter(combine) if scatter::suits(step, *combine) => Box::new(Scatter::new(step, *combine)),
        Prim::Reduce(op) if is_f32 && reduce::suits(step, *op) => reduce::kernel(step, *op, simd),
        Prim::Rows(op) if is_f32 && !matches!(op, RowOp::Scan(_)) => rows::kernel(step, *op, simd),
        Prim::Pool(op @ (Reduction::Sum | Reduction::Max), window) if is_f32 && fits_windows => {
            Box::new(Sliding::pool(step, *op, window, simd))
        }
        Prim::Attention { .. } => attention::kernel(step, simd),
        Prim::Recurrent(cell) if is_f32 => Box::new(RecurrentKernel::new(step, cell, resources)?),
        Prim::RegionConv(_) if is_f32 => region::kernel(step, simd)?,
        Prim::Conv(window) if region::takes_conv(step) && !lines::suits(step, window) => {
            region::kernel(step, simd)?
        }
        Prim::Conv(_) if fits_windows => for_product(step, resources)?,
        Prim::MatMul => for_product(step, resources)?,
        _ => Box::new(Reference(step.clone())),
    })
}

/// For a matrix product or a convolution.
fn for_product(step: &Step, resources: &mut Resources) -> Result<Box<dyn Kernel>> {
    let simd = resources.simd;
    let product = Product::new(step);
    let is_f32 = step.inputs[0].compute_type() == ComputeType::F32;
    if let Some(right) = Compressed::of(step, &product, resources)? {
        if compressed::suits(step, &product, &right, simd) {
            return Ok(compressed::kernel(step, product, right, simd));
        }
        return Ok(Box::new(Gemm::of_compressed(step, product, right, simd)));
    }
    if let Prim::Conv(window) = &step.prim
        && lines::suits_groups(step, &product, window, simd)
    {
        return Ok(Box::new(Lines::new(step, &product, window, resources)?));
    }
    if let Some(kernel) = winograd::kernel(step, &product, resources)? {
        return Ok(kernel);
    }
    let is_depthwise = is_f32 && product.is_depthwise();
    Ok(match &step.prim {
        Prim::Conv(window) if is_depthwise && lines::suits(step, window) => {
            Box::new(Lines::new(step, &product, window, resources)?)
        }
        Prim::Conv(window) if is_depthwise => {
            Box::new(Sliding::depthwise(step, &product, window, resources)?)
        }
        _ if is_f32 || gemm::takes_pairs(step, &product) => Box::new(Gemm::new(step, product, resources)?),
        _ => Box::new(Reference(step.clone())),
    })
}

/// A kernel that can read bytes or bfloat16. Which one a step takes does not depend on the storage of its views, so
/// `storage.rs` can ask before it decides that.
#[derive(Clone, Copy)]
pub enum NarrowKernel {
    Product(&'static Multiplier),
    Attention(&'static Multiplier),
    Sliding,
    Sum,
}

impl NarrowKernel {
    pub fn of(step: &Step, resources: &Resources) -> Option<Self> {
        let Resources { simd, bf16, .. } = *resources;
        match &step.prim {
            _ if narrow::sliding::suits(step) => Some(Self::Sliding),
            _ if narrow::sum::suits(step) => Some(Self::Sum),
            Prim::Conv(window) if window.len() > AXES => None,
            _ if step.zero_points().is_some() => Multiplier::of_bytes(simd).map(Self::Product),
            Prim::MatMul | Prim::Conv(_) => {
                bf16.filter(|multiplier| narrow::product_gains_from_bf16(step, multiplier)).map(Self::Product)
            }
            Prim::Attention { .. } if narrow::attention_gains_from_bf16(step) => bf16.map(Self::Attention),
            _ => None,
        }
    }

    /// How many of the step's first inputs may be narrow.
    pub fn narrow_inputs(self) -> usize {
        match self {
            Self::Product(_) => 2,
            Self::Attention(_) => 3,
            Self::Sliding | Self::Sum => 1,
        }
    }

    fn build(self, step: &Step, resources: &mut Resources) -> Result<Box<dyn Kernel>> {
        let simd = resources.simd;
        Ok(match self {
            Self::Product(multiplier) => narrow::product_kernel(step, multiplier, resources)?,
            Self::Attention(multiplier) => Box::new(Bf16Attention::new(step, multiplier, simd)),
            Self::Sum => Box::new(narrow::sum::ByteSum::new(step, simd)),
            Self::Sliding => Box::new(narrow::sliding::NarrowSliding::new(step, simd)?),
        })
    }
}
