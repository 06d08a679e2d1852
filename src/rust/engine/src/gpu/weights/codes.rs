//! Quantised weights on the device, which `codes.wgsl` reads.
//!
//! The codes lie in panels, as squares of four columns at four depths. The other part has, for each block of the
//! depth and each four columns, their scales at their own width, and then their zeros as floats if there are any.

use super::Packing;
use crate::Result;
use crate::tensor::{Block, FloatFormat, Quantized};
use crate::threads::Pool;

/// Of the larger of the two parts.
pub fn bytes(packing: &Packing, matrix: &Quantized) -> usize {
    let columns = packing.panels.columns.next_multiple_of(packing.width);
    columns * (matrix.depth.div_ceil(4) * matrix.bits / 2).max(8 * matrix.blocks())
}

pub fn scale_storage(matrix: &Quantized) -> FloatFormat {
    matrix.scales.float_format().unwrap_or(FloatFormat::F32)
}

pub fn pack_codes(packing: &Packing, matrix: &Quantized, pool: &Pool) -> Result<Block> {
    let Quantized { depth, bits, .. } = *matrix;
    let first = packing.panels.first_column(matrix).unwrap_or(0);
    let columns = packing.panels.columns;
    let width = packing.width;
    let panel_bytes = depth.next_multiple_of(4) * width * bits / 8;
    let mut block = Block::zeroed(columns.div_ceil(width) * panel_bytes)?;
    matrix.with_codes(|codes| {
        pool.for_chunks(&mut block, panel_bytes, |panel, squares| {
            let mut bytes = vec![0; matrix.column_bytes()];
            for (place, column) in (panel * width..columns).take(width).enumerate() {
                codes.copy_column(first + column, &mut bytes);
                for row in 0..depth {
                    let code = (bytes[row * bits / 8] >> (row * bits % 8)) & (u8::MAX >> (8 - bits));
                    let square = row / 4 * (width / 4) + place / 4;
                    let bit = (16 * square + 4 * (row % 4) + place % 4) * bits;
                    squares[bit / 8] |= code << (bit % 8);
                }
            }
        })
    })?;
    Ok(block)
}

pub fn pack_scales(packing: &Packing, matrix: &Quantized) -> Result<Block> {
    let first = packing.panels.first_column(matrix).unwrap_or(0);
    let columns = packing.panels.columns;
    let storage = scale_storage(matrix);
    let quads = columns.div_ceil(4);
    let quad_bytes = 4 * storage.bytes() + if matrix.has_zeros() { 16 } else { 0 };
    let mut packed = Block::zeroed(matrix.blocks() * quads * quad_bytes)?;
    matrix.with_codes(|codes| {
        for column in 0..columns {
            for block in 0..matrix.blocks() {
                let own = &mut packed[(block * quads + column / 4) * quad_bytes..];
                storage.write(own, column % 4, codes.scale(first + column, block));
                if matrix.has_zeros() {
                    FloatFormat::F32.write(
                        &mut own[4 * storage.bytes()..],
                        column % 4,
                        codes.zero(first + column, block),
                    );
                }
            }
        }
    })?;
    Ok(packed)
}
