//! Rounds floats to f16 on the host.

use std::sync::atomic::{AtomicBool, Ordering};

use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

use crate::threads::Pool;

/// Floats that one thread rounds at a time.
const CHUNK: usize = 1 << 16;

/// Returns whether every finite value stays finite.
pub fn round_to_f16(from: &[f32], to: &mut [u8], pool: &Pool) -> bool {
    const LEAST_OVERFLOW: f32 = 65_520.0;
    let fits = AtomicBool::new(true);
    pool.for_chunks(bytemuck::cast_slice_mut::<u8, u16>(to), CHUNK, |index, to| {
        let from = &from[index * CHUNK..][..to.len()];
        to.reinterpret_cast_mut::<f16>().convert_from_f32_slice(from);
        // A fold with no early end becomes vector code.
        if from.iter().fold(false, |any, x| any | ((x.abs() >= LEAST_OVERFLOW) & (x.abs() <= f32::MAX))) {
            fits.store(false, Ordering::Relaxed);
        }
    });
    fits.into_inner()
}
