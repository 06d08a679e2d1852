//! MurmurHash3, with which scikit-learn's hashing of features is exported.

use crate::interrupt::heeding;
use crate::ops::prelude::*;
use crate::tensor::Tensor;

fn scramble(word: u32) -> u32 {
    word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593)
}

/// The 32-bit variant for x86.
fn murmur3(bytes: &[u8], seed: u32) -> u32 {
    let (words, tail) = bytes.as_chunks();
    let mut hash = seed;
    for &word in words {
        hash = (hash ^ scramble(u32::from_le_bytes(word)))
            .rotate_left(13)
            .wrapping_mul(5)
            .wrapping_add(0xe654_6b64);
    }
    hash ^= scramble(tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte)));
    hash ^= bytes.len() as u32;
    hash = (hash ^ hash >> 16).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ hash >> 13).wrapping_mul(0xc2b2_ae35);
    hash ^ hash >> 16
}

/// A string's UTF-8, or a number's own bytes.
fn key(x: &Tensor, index: usize) -> &[u8] {
    match x.dtype() {
        DType::Str => x.strings()[index].as_bytes(),
        dtype => &x.bytes()[index * dtype.compute_type().size()..][..dtype.bits() / 8],
    }
}

fn murmur_hash(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    ensure!(x.dtype() == DType::Str || x.dtype().bits() >= 32, Model, "it cannot take {}", x.dtype());
    let seed = node.attr_or("seed", 0i64)? as u32;
    let is_unsigned = node.attr_or("positive", true)?;
    let hashes = b.host(&[x], move |inputs| {
        let x = &inputs[0];
        let hashes = heeding(0..x.len()).map(|index| murmur3(key(x, index), seed));
        Ok(vec![if is_unsigned {
            Tensor::from_values(DType::U32, x.shape(), hashes.map(i64::from))?
        } else {
            Tensor::from_values(DType::I32, x.shape(), hashes.map(u32::cast_signed))?
        }])
    });
    Ok(hashes?.remove(0))
}

pub const OPERATORS: &[Operator] = &[one("MurmurHash3", 1, murmur_hash).host().domain("com.microsoft")];
