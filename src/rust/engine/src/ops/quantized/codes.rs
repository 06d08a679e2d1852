//! What the operators on weights of a few bits share.

use crate::ops::prelude::*;
use crate::program::Binary;

pub fn check_block(block: usize) -> Result<()> {
    let is_usual = block >= 16 && block.is_power_of_two();
    ensure!(is_usual, Model, "its blocks of {block} are not 16, 32, 64 or so on");
    Ok(())
}

/// The codes in each row of bytes, lowest bits first, each as a byte of its own.
pub fn split_bytes(b: &mut Builder, bytes: &Value, bits: usize) -> Result<Value> {
    let last = bytes.rank() - 1;
    let shifts = Value::constant(DType::U8, &[8 / bits], (0..8).step_by(bits))?;
    let codes = b.map([&bytes.unsqueeze(last + 1), &shifts], |[byte, shift]| {
        byte.binary(Binary::ShiftRight, shift) & ((1 << bits) - 1)
    })?;
    b.reshape(&codes, &[&bytes.shape()[..last], &[bytes.shape()[last] * 8 / bits]].concat())
}
