//! A matrix of weights as codes of 4 or 8 bits, with a scale for each block. It holds no copy of the model's tensors.

use super::{Block, DType, Elements, Tensor};
use crate::{Result, interrupt};

/// The matrix is `[columns, depth]`, and each of its elements is `(code - zero) * scale`.
#[derive(Debug)]
pub struct Quantized {
    pub columns: usize,
    pub depth: usize,
    /// Neighbours along the depth that share a scale and a zero. It is a power of two from 16.
    pub block: usize,
    pub bits: usize,
    /// Each column is padded to whole blocks. They are bytes with the first code in the low bits, or of a 4-bit type.
    pub codes: Tensor,
    /// For each column, one for each block.
    pub scales: Tensor,
    /// Floats like the scales, or of the codes' type with each column padded to whole bytes. Without them, the
    /// zero is 0 for a 4-bit type, and else the middle code.
    pub zeros: Option<Tensor>,
    /// Whether a product may round its other operand to int8.
    pub allows_int8: bool,
}

/// A quantised matrix that is open for reading. Signed codes and zeros count from their least value.
pub struct Codes<'a> {
    matrix: &'a Quantized,
    codes: Fields<'a>,
    scales: Elements<'a>,
    zeros: Option<Zeros<'a>>,
}

enum Zeros<'a> {
    Floats(Elements<'a>),
    Fields(Fields<'a>),
}

/// Small integers, as the bytes that a file packs them into.
#[derive(Clone, Copy)]
enum Fields<'a> {
    /// With the bits to flip.
    InFile(&'a [u8], u8),
    WideBytes(&'a [i32]),
    WideInt4(&'a [i32], u8),
}

impl<'a> Fields<'a> {
    fn of(tensor: &'a Tensor) -> Result<Self> {
        let flips = if tensor.dtype() == DType::I4 { 0x88 } else { 0 };
        Ok(match tensor.file_bytes() {
            Some(bytes) => Self::InFile(bytes, flips),
            None if tensor.dtype() == DType::U8 => Self::WideBytes(tensor.in_memory()?.as_slice()),
            None => Self::WideInt4(tensor.in_memory()?.as_slice(), flips),
        })
    }

    #[inline]
    fn byte(self, index: usize) -> u8 {
        match self {
            Self::InFile(bytes, flips) => bytes[index] ^ flips,
            Self::WideBytes(words) => words[index] as u8,
            Self::WideInt4(words, flips) => {
                let high = words.get(2 * index + 1).copied().unwrap_or(0);
                ((words[2 * index] & 15) | high << 4) as u8 ^ flips
            }
        }
    }

    #[inline]
    fn field(self, index: usize, bits: usize) -> u8 {
        if bits == 8 { self.byte(index) } else { self.byte(index / 2) >> (4 * (index % 2)) & 15 }
    }
}

impl Quantized {
    pub fn blocks(&self) -> usize {
        self.depth.div_ceil(self.block)
    }

    pub fn column_bytes(&self) -> usize {
        self.blocks() * self.block * self.bits / 8
    }

    pub fn middle_code(&self) -> f32 {
        (1 << (self.bits - 1)) as f32
    }

    /// Whether any zero may be other than the middle code.
    pub fn has_zeros(&self) -> bool {
        self.zeros.is_some() || self.codes.dtype() == DType::U4
    }

    pub fn open(&self) -> Result<Codes<'_>> {
        let zeros = match &self.zeros {
            Some(zeros) if zeros.dtype().is_float() => Some(Zeros::Floats(zeros.elements()?)),
            Some(zeros) => Some(Zeros::Fields(Fields::of(zeros)?)),
            None => None,
        };
        Ok(Codes { matrix: self, codes: Fields::of(&self.codes)?, scales: self.scales.elements()?, zeros })
    }

    /// Lets `read` see the whole matrix, and then gives back the pages of the file that it brought in.
    pub fn with_codes<R>(&self, read: impl FnOnce(&Codes) -> R) -> Result<R> {
        let result = read(&self.open()?);
        [&self.codes, &self.scales].into_iter().chain(&self.zeros).for_each(Tensor::release);
        Ok(result)
    }

    /// The matrix in float32.
    pub(super) fn unpack(&self) -> Result<Block> {
        let mut block = Block::lasting(4 * self.columns * self.depth)?;
        let columns = bytemuck::cast_slice_mut::<u8, f32>(&mut block).chunks_mut(self.depth);
        self.with_codes(|codes| {
            for (column, weights) in interrupt::heeding(columns.enumerate()) {
                codes.dequantize(column * self.depth, weights);
            }
        })?;
        Ok(block)
    }
}

impl Codes<'_> {
    /// The bytes of one column.
    pub fn copy_column(&self, column: usize, to: &mut [u8]) {
        let start = column * self.matrix.column_bytes();
        match self.codes {
            Fields::InFile(bytes, 0) => to.copy_from_slice(&bytes[start..][..to.len()]),
            codes => (start..).zip(to).for_each(|(at, to)| *to = codes.byte(at)),
        }
    }

    pub fn scale(&self, column: usize, block: usize) -> f32 {
        self.scales.float(column * self.matrix.blocks() + block)
    }

    pub fn zero(&self, column: usize, block: usize) -> f32 {
        let Quantized { bits, ref codes, .. } = *self.matrix;
        let blocks = self.matrix.blocks();
        match self.zeros {
            None if codes.dtype() == DType::U4 => 0.0,
            None => self.matrix.middle_code(),
            Some(Zeros::Floats(zeros)) => zeros.float(column * blocks + block),
            Some(Zeros::Fields(zeros)) => {
                let pitch =
                    if codes.dtype() == DType::U8 { blocks.next_multiple_of(8 / bits) } else { blocks };
                zeros.field(column * pitch + block, bits).into()
            }
        }
    }

    /// The weights from a row-major position on.
    pub fn dequantize(&self, mut position: usize, mut weights: &mut [f32]) {
        let Quantized { depth, block, bits, .. } = *self.matrix;
        while !weights.is_empty() {
            let (column, row) = (position / depth, position % depth);
            let len = (block - row % block).min(depth - row).min(weights.len());
            let scale = self.scale(column, row / block);
            let zero = self.zero(column, row / block);
            let first = column * self.matrix.blocks() * block + row;
            for (at, weight) in (first..).zip(weights.split_off_mut(..len).unwrap_or_default()) {
                *weight = (f32::from(self.codes.field(at, bits)) - zero) * scale;
            }
            position += len;
        }
    }
}
