//! The forms in which a product's constant right matrix lies on the device.

use half::f16;

use super::device::Target;
use super::launch::is_aligned;
use crate::cpu::{self, Pool};
use crate::plan::{Panels, Product};
use crate::program::Step;
use crate::tensor::{Block, DType, Lane, Nibbles, Tensor};
use crate::{Result, error};

/// Each is in panels, and `right.wgsl` reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Plain,
    Halves,
    /// A word holds one column at four depths.
    Bytes,
    /// Two words hold four columns at four depths.
    Nibbles,
    /// What goes with nibbles: for each block of the depth and each four columns, their scales and their zeros.
    Scales,
}

impl Form {
    pub fn of(step: &Step, product: &Product, target: &Target) -> Self {
        let (left, right) = (&step.inputs[0], &step.inputs[1]);
        let Some(constant) = right.constant() else { return Self::Plain };
        let has_plain_rows = product.window.is_none() && !product.is_grouped && product.left_step == 1;
        if constant.nibbles().is_some_and(|nibbles| product.right.first_column(nibbles).is_some()) {
            Self::Nibbles
        } else if [left.dtype, right.dtype] == [DType::I8; 2]
            && target.info.has.byte_dots
            && has_plain_rows
            && product.depth.is_multiple_of(4)
            && is_aligned(&product.left_rows)
        {
            Self::Bytes
        } else if allows_halves(step, target) && !product.right.is_transformed() {
            Self::Halves
        } else {
            Self::Plain
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Halves => "halves",
            Self::Bytes => "bytes",
            Self::Nibbles => "nibbles",
            Self::Scales => "scales",
        }
    }
}

/// Whether the user allows it, or the model's own numbers are half floats.
pub fn allows_halves(step: &Step, target: &Target) -> bool {
    step.inputs[0].lane() == Lane::F32
        && (target.allows_halves || step.inputs.iter().all(|view| view.dtype == DType::F16))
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
        Self { panels: product.right.clone(), width: product.columns.next_multiple_of(4).min(32), form }
    }

    /// Tells it from the other packings of the same panels.
    pub fn number(&self) -> usize {
        self.width * 8 + self.form as usize
    }

    /// Elements in the plain form, which is the largest.
    pub fn len(&self) -> usize {
        self.panels.len(self.width)
    }

    pub fn pack(&self, pool: &Pool, constant: &Tensor) -> Result<Block> {
        let plain = || cpu::packed(pool, constant, &self.panels, self.width);
        match (self.form, constant.nibbles()) {
            (Form::Halves, _) => halves(bytemuck::cast_slice(&plain()?), pool),
            (Form::Bytes, _) => self.bytes(bytemuck::cast_slice(&plain()?), pool),
            (Form::Nibbles, Some(nibbles)) => self.codes(nibbles, pool),
            (Form::Scales, Some(nibbles)) => self.scales(nibbles),
            _ => plain(),
        }
    }

    fn bytes(&self, plain: &[i32], pool: &Pool) -> Result<Block> {
        let (mut block, width) = (Block::zeroed(plain.len())?, self.width);
        pool.for_chunks(&mut block, 4 * width, |index, words| {
            let rows = &plain[4 * width * index..];
            (0..).zip(words).for_each(|(at, byte)| *byte = rows[at % 4 * width + at / 4] as u8);
        });
        Ok(block)
    }

    fn codes(&self, nibbles: &Nibbles, pool: &Pool) -> Result<Block> {
        let (first, columns) = (self.panels.first_column(nibbles).unwrap_or(0), self.panels.columns);
        let (rows, width) = (nibbles.depth.div_ceil(4), self.width);
        let mut block = Block::zeroed(columns.div_ceil(width) * rows * width * 2)?;
        pool.for_chunks(
            bytemuck::cast_slice_mut::<u8, u64>(&mut block),
            rows * width / 4,
            |panel, squares| {
                for column in panel * width..columns.min((panel + 1) * width) {
                    for depth in 0..nibbles.depth {
                        let code = u64::from(nibbles.code(first + column, depth));
                        squares[(depth / 4 * width + column % width) / 4] |=
                            code << (16 * (depth % 4) + 4 * (column % 4));
                    }
                }
            },
        );
        Ok(block)
    }

    fn scales(&self, nibbles: &Nibbles) -> Result<Block> {
        let (first, columns) = (self.panels.first_column(nibbles).unwrap_or(0), self.panels.columns);
        let (blocks, quads) = (nibbles.blocks(), columns.div_ceil(4));
        let mut packed = Block::zeroed(blocks * quads * 32)?;
        let floats: &mut [f32] = bytemuck::cast_slice_mut(&mut packed);
        for column in 0..columns {
            for block in 0..blocks {
                let (from, to) =
                    ((first + column) * blocks + block, 8 * (block * quads + column / 4) + column % 4);
                (floats[to], floats[to + 4]) = (nibbles.scales[from], nibbles.zeros[from]);
            }
        }
        Ok(packed)
    }
}

fn halves(plain: &[f32], pool: &Pool) -> Result<Block> {
    use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
    const CHUNK: usize = 1 << 14;
    if let Some(weight) = plain.iter().find(|x| x.is_finite() && x.abs() > f16::MAX.to_f32()) {
        return Err(error!(Limit, "the weight {weight} is too large for half precision")
            .hint("Load the model with the type \"f32\"."));
    }
    let mut block = Block::zeroed(2 * plain.len())?;
    pool.for_chunks(bytemuck::cast_slice_mut::<u8, u16>(&mut block), CHUNK, |index, halves| {
        let floats = &plain[index * CHUNK..][..halves.len()];
        halves.reinterpret_cast_mut::<f16>().convert_from_f32_slice(floats);
    });
    Ok(block)
}
