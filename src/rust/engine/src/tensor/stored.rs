//! Weights that stay in the private copy of their model's file, so that only their packed form takes memory.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use half::{bf16, f16};
use memmap2::Mmap;
use prost::bytes::Bytes;

use super::{Block, ComputeType, DType};
use crate::{Result, interrupt};

/// A smaller tensor is not worth a page of its own.
const LEAST_BYTES: usize = 1 << 14;
/// Bytes that are copied before their pages are given back.
const STRETCH: usize = 8 << 20;

static MAPS: Mutex<Vec<Weak<Mmap>>> = Mutex::new(Vec::new());

struct Shared(Arc<Mmap>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// The bytes of a file that never changes. A model that is loaded from them keeps the map, and not a copy.
pub fn lasting_bytes(map: Mmap) -> Bytes {
    let map = Arc::new(map);
    let mut maps = MAPS.lock().unwrap_or_else(PoisonError::into_inner);
    maps.retain(|known| known.strong_count() > 0);
    maps.push(Arc::downgrade(&map));
    Bytes::from_owner(Shared(map))
}

/// A tensor's elements where they lie, which need be neither aligned nor as wide as their compute type.
#[derive(Clone, Copy)]
pub enum Elements<'a> {
    Unsigned(&'a [u8]),
    Signed(&'a [i8]),
    Words(&'a [[u8; 4]]),
    Wide(&'a [[u8; 8]]),
    F16(&'a [[u8; 2]]),
    BF16(&'a [[u8; 2]]),
}

impl<'a> Elements<'a> {
    pub fn in_compute_type(bytes: &'a [u8], compute_type: ComputeType) -> Self {
        if compute_type.size() == 4 {
            Self::Words(bytes.as_chunks().0)
        } else {
            Self::Wide(bytes.as_chunks().0)
        }
    }

    /// The bits of a float16 as those of a float32.
    #[inline]
    pub fn widen_f16(half: [u8; 2]) -> i32 {
        f16::from_le_bytes(half).to_f32().to_bits() as i32
    }

    #[inline]
    pub fn widen_bf16(half: [u8; 2]) -> i32 {
        i32::from(bf16::from_le_bytes(half).to_bits()) << 16
    }

    /// One element of a 32-bit compute type.
    #[inline]
    pub fn word(self, index: usize) -> i32 {
        match self {
            Self::Unsigned(all) => all[index].into(),
            Self::Signed(all) => all[index].into(),
            Self::Words(all) => i32::from_le_bytes(all[index]),
            Self::F16(all) => Self::widen_f16(all[index]),
            Self::BF16(all) => Self::widen_bf16(all[index]),
            Self::Wide(_) => unreachable!("the compute type has 32 bits"),
        }
    }

    #[inline]
    pub fn float(self, index: usize) -> f32 {
        f32::from_bits(self.word(index) as u32)
    }
}

#[derive(Debug)]
pub struct Stored {
    map: Arc<Mmap>,
    range: Range<usize>,
    dtype: DType,
}

impl Stored {
    /// `None` unless the bytes are part of [`lasting_bytes`], and weights are commonly of their type. `len` is the
    /// number of elements.
    pub fn find(bytes: &[u8], dtype: DType, len: usize) -> Option<Self> {
        use DType::*;
        let is_common = matches!(dtype, F32 | F16 | BF16 | I8 | U8)
            || (matches!(dtype, I4 | U4) && len.is_multiple_of(2));
        if bytes.len() < LEAST_BYTES || !is_common {
            return None;
        }
        let maps = MAPS.lock().unwrap_or_else(PoisonError::into_inner);
        let map =
            maps.iter().filter_map(Weak::upgrade).find(|map| map.as_ptr_range().contains(&bytes.as_ptr()))?;
        let start = bytes.as_ptr() as usize - map.as_ptr() as usize;
        Some(Self { map, range: start..start + bytes.len(), dtype })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.map[self.range.clone()]
    }

    /// `None` for a 4-bit type.
    pub(super) fn elements(&self) -> Option<Elements<'_>> {
        let bytes = self.bytes();
        Some(match self.dtype {
            DType::U8 => Elements::Unsigned(bytes),
            DType::I8 => Elements::Signed(bytemuck::cast_slice(bytes)),
            DType::F16 => Elements::F16(bytes.as_chunks().0),
            DType::BF16 => Elements::BF16(bytes.as_chunks().0),
            DType::F32 => Elements::Words(bytes.as_chunks().0),
            _ => return None,
        })
    }

    /// The elements in their compute type.
    pub fn load(&self) -> Result<Block> {
        let widening = 32 / self.dtype.bits();
        let mut block = Block::lasting(self.range.len() * widening)?;
        for (start, to) in self.range.clone().step_by(STRETCH).zip(block.chunks_mut(STRETCH * widening)) {
            interrupt::check()?;
            let range = start..self.range.end.min(start + STRETCH);
            widen(self.dtype, &self.map[range.clone()], bytemuck::cast_slice_mut(to));
            self.release_part(range);
        }
        Ok(block)
    }

    /// Gives back the pages that reading brought in. Reading again brings them in again.
    pub fn release(&self) {
        self.release_part(self.range.clone());
    }

    fn release_part(&self, range: Range<usize>) {
        #[cfg(unix)]
        // SAFETY: the map is read-only and its file never changes, so the pages come back as they were.
        let _ = unsafe {
            self.map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, range.start, range.len())
        };
        #[cfg(not(unix))]
        let _ = range;
    }
}

fn widen(dtype: DType, from: &[u8], to: &mut [i32]) {
    fn each<T>(from: impl Iterator<Item = T>, to: &mut [i32], convert: impl Fn(T) -> i32) {
        to.iter_mut().zip(from).for_each(|(to, from)| *to = convert(from));
    }
    let int4s = from.iter().flat_map(|&byte| [byte & 15, byte >> 4]);
    let pairs = from.as_chunks().0.iter().copied();
    match dtype {
        DType::U8 => each(from.iter(), to, |&byte| byte.into()),
        DType::I8 => each(from.iter(), to, |&byte| (byte as i8).into()),
        DType::U4 => each(int4s, to, i32::from),
        DType::I4 => each(int4s, to, |code| i32::from(code ^ 8) - 8),
        DType::F16 => each(pairs, to, Elements::widen_f16),
        DType::BF16 => each(pairs, to, Elements::widen_bf16),
        _ => bytemuck::cast_slice_mut(to).copy_from_slice(from),
    }
}
