//! Loads and stores of a vector, or of its first lanes, in any of the CPU's storage types.

// Each function's contract is that of the vector's own loads and stores, for `len` elements.
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

use super::{MOST_LANES, Vector};
use crate::program::Storage;
use crate::tensor::ComputeType;

/// Bytes in an element whose compute type has 32 bits.
#[inline(always)]
pub fn element_size(storage: Storage) -> usize {
    storage.size(ComputeType::F32)
}

/// Bytes become int32, and bfloat16 becomes float32.
#[inline(always)]
pub unsafe fn load<V: Vector>(mut from: *const u8, storage: Storage, len: usize) -> V {
    if storage == Storage::Full {
        return V::load(from.cast(), len);
    }
    let mut whole = [0u16; MOST_LANES];
    if len < V::LANES {
        from.copy_to_nonoverlapping(whole.as_mut_ptr().cast(), len * element_size(storage));
        from = whole.as_ptr().cast();
    }
    match storage {
        Storage::BF16 => V::load_bf16(from.cast()),
        _ => V::load_bytes(from, storage == Storage::I8),
    }
}

/// `converts_bf16` is what the instruction set says.
#[inline(always)]
pub unsafe fn store<V: Vector>(vector: V, to: *mut u8, storage: Storage, len: usize, converts_bf16: bool) {
    if storage == Storage::Full {
        return vector.store(to.cast(), len);
    }
    let mut whole = [0u16; MOST_LANES];
    let target = if len < V::LANES { whole.as_mut_ptr().cast() } else { to };
    match storage {
        Storage::BF16 => vector.store_bf16(target.cast(), converts_bf16),
        _ => vector.store_bytes(target),
    }
    if len < V::LANES {
        to.copy_from_nonoverlapping(target, len * element_size(storage));
    }
}

/// Calls a function or a macro with a storage type as a constant, so that its loops have no test of it.
macro_rules! for_storage {
    ($storage:expr, |$constant:ident| $body:expr) => {
        match $storage {
            Storage::Full => for_storage!(@ $constant = Full, $body),
            Storage::BF16 => for_storage!(@ $constant = BF16, $body),
            Storage::U8 => for_storage!(@ $constant = U8, $body),
            Storage::I8 => for_storage!(@ $constant = I8, $body),
            Storage::F16 => unreachable!("the CPU stores no buffer as float16"),
        }
    };
    (@ $constant:ident = $variant:ident, $body:expr) => {{
        let $constant = Storage::$variant;
        $body
    }};
}
pub(crate) use for_storage;

/// Widens `len` adjacent elements to their compute type.
#[inline(always)]
pub unsafe fn widen_run<V: Vector>(from: *const u8, storage: Storage, to: *mut f32, len: usize) {
    let whole = len - len % V::LANES;
    for at in (0..whole).step_by(V::LANES) {
        load::<V>(from.add(at * element_size(storage)), storage, V::LANES).store(to.add(at), V::LANES);
    }
    if whole < len {
        load::<V>(from.add(whole * element_size(storage)), storage, len - whole)
            .store(to.add(whole), len - whole);
    }
}

/// The reverse.
#[inline(always)]
pub unsafe fn narrow_run<V: Vector>(
    from: *const f32,
    to: *mut u8,
    storage: Storage,
    len: usize,
    converts_bf16: bool,
) {
    let whole = len - len % V::LANES;
    for at in (0..whole).step_by(V::LANES) {
        let vector = V::load(from.add(at), V::LANES);
        store(vector, to.add(at * element_size(storage)), storage, V::LANES, converts_bf16);
    }
    if whole < len {
        let vector = V::load(from.add(whole), len - whole);
        store(vector, to.add(whole * element_size(storage)), storage, len - whole, converts_bf16);
    }
}
