//! Host memory that may be refused: zeroed blocks that start on a cache line, and lists.

use std::cell::Cell;
use std::fmt;
use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use crate::{Error, Result, error, interrupt};

const CACHE_LINE: usize = 64;
pub const HUGE_PAGE: usize = 2 << 20;

thread_local! {
    static LARGEST: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// From now on, this thread finds no memory for a larger block.
pub fn limit_blocks(bytes: usize) {
    LARGEST.set(bytes);
}

#[derive(Default)]
pub struct Block {
    words: Vec<u64>,
    /// In place of the words.
    pages: Option<Box<dyn DerefMut<Target = [u8]> + Send + Sync>>,
    is_lent: bool,
    start: usize,
    len: usize,
}

fn out_of_memory(len: usize) -> Error {
    error!(Limit, "cannot allocate {} MiB of host memory", len >> 20).hint("Use a smaller batch.")
}

/// An empty list with room for `len` items, for a length that a model decides. Without the memory it raises an
/// error, where a plain `Vec` would abort the process.
pub fn reserved<T>(len: usize) -> Vec<T> {
    let mut list = Vec::new();
    let bytes = len.saturating_mul(size_of::<T>());
    if bytes > LARGEST.get() || list.try_reserve_exact(len).is_err() {
        out_of_memory(bytes).raise();
    }
    list
}

/// The `len` items, in a list from [`reserved`].
pub fn listed<T>(len: usize, items: impl Iterator<Item = T>) -> Vec<T> {
    let mut list = reserved(len);
    list.extend(interrupt::heeding(items));
    list
}

/// `len` copies of an item, in a list from [`reserved`].
pub fn filled<T: Clone>(len: usize, item: T) -> Vec<T> {
    let mut list = reserved(len);
    list.resize(len, item);
    list
}

impl Block {
    /// Fails, where a `Vec` would abort the process, if the memory is not there.
    pub fn zeroed(len: usize) -> Result<Self> {
        if len > LARGEST.get() {
            return Err(out_of_memory(len));
        }
        if len >= 16 * HUGE_PAGE {
            return Self::lasting(len);
        }
        let words: Vec<u64> =
            bytemuck::try_zeroed_vec((len + CACHE_LINE).div_ceil(8)).map_err(|()| out_of_memory(len))?;
        let start = (words.as_ptr() as usize).wrapping_neg() % CACHE_LINE;
        Ok(Self { words, start, len, ..Self::default() })
    }

    /// For weights and arenas. Huge pages are several times cheaper to touch first, and to stream through.
    pub fn lasting(len: usize) -> Result<Self> {
        let huge = len.saturating_add(HUGE_PAGE / 4) / HUGE_PAGE * HUGE_PAGE;
        if huge == 0 || len > LARGEST.get() {
            return Self::zeroed(len);
        }
        let pages = MmapMut::map_anon(len.saturating_add(2 * HUGE_PAGE)).map_err(|_| out_of_memory(len))?;
        let start = (pages.as_ptr() as usize).wrapping_neg() % HUGE_PAGE;
        #[cfg(target_os = "linux")]
        let _ = pages.advise_range(memmap2::Advice::HugePage, start, huge);
        Ok(Self { pages: Some(Box::new(pages)), start, len, ..Self::default() })
    }

    /// A driver's memory, which goes back to it when the block is dropped. It starts on a cache line.
    pub fn lent(pages: impl DerefMut<Target = [u8]> + Send + Sync + 'static) -> Self {
        Self { len: pages.len(), pages: Some(Box::new(pages)), is_lent: true, ..Self::default() }
    }

    pub fn is_lent(&self) -> bool {
        self.is_lent
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        let all: &[u8] = match &self.pages {
            Some(pages) => pages,
            None => bytemuck::cast_slice(&self.words),
        };
        &all[self.start..][..self.len]
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        let all: &mut [u8] = match &mut self.pages {
            Some(pages) => pages,
            None => bytemuck::cast_slice_mut(&mut self.words),
        };
        &mut all[self.start..][..self.len]
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Block({} bytes)", self.len)
    }
}
