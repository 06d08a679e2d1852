//! The host's half of an upload or a download: to and from the staging buffer, in the width of the device's buffer.

use std::sync::atomic::{AtomicBool, Ordering};

use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use vulkan::Slice;

use crate::Result;
use crate::program::{Buffer, Storage};
use crate::tensor::Block;
use crate::threads::Pool;

/// Bytes that one thread moves at a time.
const CHUNK: usize = 1 << 18;

/// Returns whether the buffer's storage holds every value.
pub fn stage(from: &[u8], buffer: Buffer, staged: &Slice, pool: &Pool) -> bool {
    staged.access(|to| match buffer.storage {
        Storage::F16 => round_to_f16(bytemuck::cast_slice(from), to, pool),
        _ => {
            copy(from, to, pool);
            true
        }
    })
}

/// The buffer's elements in their lane.
pub fn unstage(staged: &Slice, buffer: Buffer, pool: &Pool) -> Result<Block> {
    let mut block = Block::zeroed(buffer.widened().bytes())?;
    staged.access(|from| match buffer.storage {
        Storage::F16 => {
            let from = bytemuck::cast_slice::<u8, u16>(from).reinterpret_cast::<f16>();
            pool.for_chunks(bytemuck::cast_slice_mut(&mut block), CHUNK / 4, |index, to: &mut [f32]| {
                from[index * CHUNK / 4..][..to.len()].convert_to_f32_slice(to)
            })
        }
        _ => copy(from, &mut block, pool),
    });
    Ok(block)
}

/// Returns whether every finite value stays finite.
pub fn round_to_f16(from: &[f32], to: &mut [u8], pool: &Pool) -> bool {
    const LEAST_OVERFLOW: f32 = 65_520.0;
    let fits = AtomicBool::new(true);
    pool.for_chunks(bytemuck::cast_slice_mut::<u8, u16>(to), CHUNK / 4, |index, to| {
        let from = &from[index * CHUNK / 4..][..to.len()];
        to.reinterpret_cast_mut::<f16>().convert_from_f32_slice(from);
        // A fold with no early end becomes vector code.
        if from.iter().fold(false, |any, x| any | ((x.abs() >= LEAST_OVERFLOW) & (x.abs() <= f32::MAX))) {
            fits.store(false, Ordering::Relaxed);
        }
    });
    fits.into_inner()
}

fn copy(from: &[u8], to: &mut [u8], pool: &Pool) {
    pool.for_chunks(to, CHUNK, |index, to| to.copy_from_slice(&from[index * CHUNK..][..to.len()]));
}
