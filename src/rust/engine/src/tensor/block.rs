//! Zeroed host memory that starts on a cache line.

use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::{Result, error};

const CACHE_LINE: usize = 64;

#[derive(Default)]
pub struct Block {
    words: Vec<u64>,
    start: usize,
    len: usize,
}

impl Block {
    /// Fails, where a `Vec` would abort the process, if the memory is not there.
    pub fn zeroed(len: usize) -> Result<Self> {
        let words: Vec<u64> =
            bytemuck::try_zeroed_vec(len.saturating_add(CACHE_LINE).div_ceil(8)).map_err(|()| {
                error!(Limit, "cannot allocate {} MiB of host memory", len >> 20).hint("Use a smaller batch.")
            })?;
        let start = (words.as_ptr() as usize).wrapping_neg() % CACHE_LINE;
        Ok(Self { words, start, len })
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[self.start..][..self.len]
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[self.start..][..self.len]
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Block({} bytes)", self.len)
    }
}
