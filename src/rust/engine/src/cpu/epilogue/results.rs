//! Each thread's memory for the results that a kernel hands to an epilogue.

use std::cell::RefCell;

use super::CHUNK;
use crate::tensor::filled;

/// A thread gives back a larger block for results.
const KEPT_BYTES: usize = 64 << 20;

/// Room for one chunk of the widest compute type, on a cache line.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Chunk(pub [u64; CHUNK]);

thread_local! {
    static RESULTS: RefCell<Vec<Chunk>> = RefCell::default();
}

/// Moves rows that are `pitch` apart together, as an epilogue takes them.
#[inline]
pub fn close_rows<T: Copy>(results: &mut [T], rows: usize, columns: usize, pitch: usize) {
    if columns < pitch {
        for row in 1..rows {
            results.copy_within(row * pitch..row * pitch + columns, row * columns);
        }
    }
}

/// Calls `f` with this thread's block for results, which has room for `len` elements and a chunk more.
pub fn with_results<T: bytemuck::Pod, R>(len: usize, f: impl FnOnce(&mut [T]) -> R) -> R {
    RESULTS.with_borrow_mut(|chunks| {
        let needed = ((len + CHUNK) * size_of::<T>()).div_ceil(size_of::<Chunk>());
        if chunks.len() < needed {
            *chunks = filled(needed, Chunk::default());
        }
        // SAFETY: the chunks are initialised and aligned, have the room, and any bits are a valid `T`.
        let result = f(unsafe { std::slice::from_raw_parts_mut(chunks.as_mut_ptr().cast(), len + CHUNK) });
        if size_of_val(&chunks[..]) > KEPT_BYTES {
            *chunks = Vec::new();
        }
        result
    })
}
