//! Weights that stay in the private copy of their model's file, so that only their packed form takes memory.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use memmap2::Mmap;
use prost::bytes::Bytes;

use super::{Block, DType};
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
    let (map, mut maps) = (Arc::new(map), MAPS.lock().unwrap_or_else(PoisonError::into_inner));
    maps.retain(|known| known.strong_count() > 0);
    maps.push(Arc::downgrade(&map));
    Bytes::from_owner(Shared(map))
}

/// A tensor's elements where they lie, which need be neither aligned nor as wide as their lane.
#[derive(Clone, Copy)]
pub enum Elements<'a> {
    Unsigned(&'a [u8]),
    Signed(&'a [i8]),
    Words(&'a [[u8; 4]]),
    Wide(&'a [[u8; 8]]),
}

#[derive(Debug)]
pub struct Stored {
    map: Arc<Mmap>,
    range: Range<usize>,
    dtype: DType,
}

impl Stored {
    /// `None` unless the bytes are part of [`lasting_bytes`], and kernels can read their type as it is.
    pub fn find(bytes: &[u8], dtype: DType) -> Option<Self> {
        if bytes.len() < LEAST_BYTES || !matches!(dtype, DType::F32 | DType::I8 | DType::U8) {
            return None;
        }
        let maps = MAPS.lock().unwrap_or_else(PoisonError::into_inner);
        let map =
            maps.iter().filter_map(Weak::upgrade).find(|map| map.as_ptr_range().contains(&bytes.as_ptr()))?;
        let start = bytes.as_ptr() as usize - map.as_ptr() as usize;
        Some(Self { map, range: start..start + bytes.len(), dtype })
    }

    pub fn elements(&self) -> Elements<'_> {
        let bytes = &self.map[self.range.clone()];
        match self.dtype {
            DType::U8 => Elements::Unsigned(bytes),
            DType::I8 => Elements::Signed(bytemuck::cast_slice(bytes)),
            _ => Elements::Words(bytemuck::cast_slice(bytes)),
        }
    }

    /// The elements in their lane.
    pub fn load(&self) -> Result<Block> {
        let size = self.dtype.bits() / 8;
        let mut block = Block::lasting(self.range.len() / size * 4)?;
        for (start, to) in self.range.clone().step_by(STRETCH).zip(block.chunks_mut(STRETCH / size * 4)) {
            interrupt::check()?;
            let range = start..self.range.end.min(start + STRETCH);
            let (from, to): (_, &mut [i32]) = (&self.map[range.clone()], bytemuck::cast_slice_mut(to));
            match self.dtype {
                DType::U8 => to.iter_mut().zip(from).for_each(|(to, &from)| *to = from.into()),
                DType::I8 => to.iter_mut().zip(from).for_each(|(to, &from)| *to = (from as i8).into()),
                _ => bytemuck::cast_slice_mut(to).copy_from_slice(from),
            }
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
