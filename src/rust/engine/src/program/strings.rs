//! Numbers for strings, so that the kernels that move and compare integers serve them too.

use rustc_hash::FxHashMap;

use super::Buffer;
use crate::Result;
use crate::tensor::{DType, Tensor};

/// Equal strings have equal codes, for as long as one table lives.
#[derive(Default)]
pub struct Strings {
    codes: FxHashMap<String, i32>,
    texts: Vec<String>,
}

impl Strings {
    /// A numeric tensor is returned as it is.
    pub fn encode(&mut self, tensor: &Tensor) -> Result<Tensor> {
        if tensor.dtype() != DType::Str {
            return Ok(tensor.clone());
        }
        let codes = tensor.strings().iter().map(|text| {
            self.codes.get(text).copied().unwrap_or_else(|| {
                self.codes.insert(text.clone(), self.texts.len() as i32);
                self.texts.push(text.clone());
                self.texts.len() as i32 - 1
            })
        });
        Tensor::from_values(DType::I32, tensor.shape(), codes)
    }

    /// The tensor that the bytes of a buffer stand for.
    pub fn decode(&self, buffer: Buffer, bytes: &[u8]) -> Result<Tensor> {
        if buffer.dtype == DType::Str {
            let text = |&code: &i32| &self.texts[code as usize][..];
            return Tensor::from_texts(&[buffer.len], || bytemuck::cast_slice(bytes).iter().map(text));
        }
        Tensor::build(buffer.dtype, &[buffer.len], |out: &mut [u8]| {
            out.copy_from_slice(bytes);
            Ok(())
        })
    }
}
