//! The forms in which a product's constant right matrix lies on the device.

pub mod codes;
mod rounding;

pub use rounding::round_to_f16;

use crate::gpu::device::Target;
use crate::plan::packing;
use crate::plan::{Panels, Product};
use crate::program::Step;
use crate::tensor::{Block, ComputeType, DType, FloatFormat, Tensor};
use crate::threads::Pool;
use crate::{Result, error};

/// Each is in panels, and `right.wgsl` reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Plain,
    F16,
    /// For float32 weights that all fit it exactly.
    Bf16,
    /// A word holds one column at four depths.
    Bytes,
    /// Quantised weights, in the two parts that `codes.rs` gives.
    Codes,
    Scales,
}

impl Form {
    pub fn of(step: &Step, product: &Product, target: &Target) -> Self {
        let left = &step.inputs[0];
        let right = &step.inputs[1];
        let Some(constant) = right.constant() else { return Self::Plain };
        let has_plain_rows = product.window.is_none() && !product.is_grouped && product.left_step == 1;
        if constant.quantized().is_some_and(|matrix| product.right.first_column(matrix).is_some()) {
            Self::Codes
        } else if [left.dtype, right.dtype] == [DType::I8; 2]
            && target.info.has.byte_dots
            && has_plain_rows
            && product.depth.is_multiple_of(4)
            && product.left_rows.is_aligned_to(4)
        {
            Self::Bytes
        } else if allows_f16(step, target) && !product.right.is_transformed() {
            Self::F16
        } else if !product.is_grouped && right.compute_type() == ComputeType::F32 && fits_bfloat16(constant) {
            Self::Bf16
        } else {
            Self::Plain
        }
    }

    /// Whether eight neighbouring columns lie in whole 16-byte words, which `octets.wgsl` reads.
    pub fn has_octets(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::Codes)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::F16 => "halves",
            Self::Bytes => "bytes",
            Self::Codes => "codes",
            Self::Bf16 => "bfloats",
            Self::Scales => "scales",
        }
    }
}

/// Small matrices are not worth a shader of their own.
fn fits_bfloat16(weights: &Tensor) -> bool {
    weights.len() >= 1 << 15
        && weights.quantized().is_none()
        && weights.float_format().is_ok_and(|storage| storage == FloatFormat::BF16)
}

/// Whether the user allows it, or the model's own numbers are half floats.
pub fn allows_f16(step: &Step, target: &Target) -> bool {
    step.inputs[0].compute_type() == ComputeType::F32
        && (target.allows_f16 || step.inputs[..2].iter().all(|view| view.dtype == DType::F16))
}

/// Whether a product may round its operands to f16. Codes count as whatever the left operand is.
pub fn may_round_operands(step: &Step, target: &Target) -> bool {
    let left = step.inputs[0].dtype;
    let right = &step.inputs[1];
    let has_codes = right.constant().and_then(Tensor::quantized).is_some();
    target.may_round(left) && (has_codes || target.may_round(right.dtype))
}

#[derive(Clone)]
pub struct Packing {
    pub panels: Panels,
    /// Columns in a panel.
    pub width: usize,
    pub form: Form,
}

impl Packing {
    /// The width is the same for all tilings, so that all plans share one copy.
    pub fn new(product: &Product, form: Form) -> Self {
        Self::of_panels(product.right.clone(), form)
    }

    pub fn of_panels(panels: Panels, form: Form) -> Self {
        let unit = if form.has_octets() { 8 } else { 4 };
        Self { width: panels.columns.next_multiple_of(unit).min(32), panels, form }
    }

    /// The tensor that it is made from, and a number that tells it from that tensor's other packings of the same
    /// panels. So tied embeddings and the product that they are tied to share one copy.
    pub fn key<'a>(&self, constant: &'a Tensor) -> (&'a Tensor, usize) {
        let number = self.width * 8 + self.form as usize;
        let Some(matrix) = constant.quantized() else { return (constant, number) };
        let number = (matrix.block * 16 + matrix.bits) << 16 | number;
        match self.form {
            Form::Codes => (&matrix.codes, number),
            Form::Scales if !matrix.has_zeros() => (&matrix.scales, number),
            _ => (constant, number),
        }
    }

    /// Elements in the plain form, which is the largest.
    pub fn len(&self) -> usize {
        self.panels.len(self.width)
    }

    pub fn pack(&self, pool: &Pool, constant: &Tensor) -> Result<Block> {
        let plain = || packing::packed(pool, constant, &self.panels, self.width);
        match (self.form, constant.quantized()) {
            (Form::F16, _) => in_f16(bytemuck::cast_slice(&plain()?), pool),
            (Form::Bytes, _) => self.bytes(bytemuck::cast_slice(&plain()?), pool),
            (Form::Bf16, _) => in_bf16(bytemuck::cast_slice(&plain()?), pool),
            (Form::Codes, Some(matrix)) => codes::pack_codes(self, matrix, pool),
            (Form::Scales, Some(matrix)) => codes::pack_scales(self, matrix),
            _ => plain(),
        }
    }

    fn bytes(&self, plain: &[i32], pool: &Pool) -> Result<Block> {
        let mut block = Block::zeroed(plain.len())?;
        let width = self.width;
        pool.for_chunks(&mut block, 4 * width, |index, words| {
            let rows = &plain[4 * width * index..];
            (0..).zip(words).for_each(|(at, byte)| *byte = rows[at % 4 * width + at / 4] as u8);
        });
        Ok(block)
    }
}

fn in_bf16(plain: &[f32], pool: &Pool) -> Result<Block> {
    const CHUNK: usize = 1 << 14;
    let mut block = Block::zeroed(2 * plain.len())?;
    pool.for_chunks(&mut block, 2 * CHUNK, |index, bytes| {
        let floats = &plain[index * CHUNK..][..bytes.len() / 2];
        floats.iter().enumerate().for_each(|(at, &weight)| FloatFormat::BF16.write(bytes, at, weight));
    });
    Ok(block)
}

fn in_f16(plain: &[f32], pool: &Pool) -> Result<Block> {
    let mut block = Block::zeroed(2 * plain.len())?;
    if round_to_f16(plain, &mut block, pool) {
        return Ok(block);
    }
    let weight = plain.iter().filter(|x| x.is_finite()).max_by(|a, b| a.abs().total_cmp(&b.abs()));
    Err(error!(Limit, "the weight {} is too large for half precision", weight.unwrap_or(&f32::MAX))
        .hint("Load the model with the type \"f32\"."))
}
