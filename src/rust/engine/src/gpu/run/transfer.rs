//! The host's half of an upload or a download: to and from the staging buffer, in the width of the device's buffer.

use half::f16;
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use vulkan::Slice;

use crate::gpu::weights::round_to_f16;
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

/// Fills `block` with the buffer's elements in their compute type.
pub fn unstage(staged: &Slice, buffer: Buffer, mut block: Block, pool: &Pool) -> Block {
    staged.access(|from| match buffer.storage {
        Storage::F16 => {
            let from = bytemuck::cast_slice::<u8, u16>(from).reinterpret_cast::<f16>();
            pool.for_chunks(bytemuck::cast_slice_mut(&mut block), CHUNK / 4, |index, to: &mut [f32]| {
                from[index * CHUNK / 4..][..to.len()].convert_to_f32_slice(to)
            })
        }
        _ => copy(from, &mut block, pool),
    });
    block
}

fn copy(from: &[u8], to: &mut [u8], pool: &Pool) {
    pool.for_chunks(to, CHUNK, |index, to| to.copy_from_slice(&from[index * CHUNK..][..to.len()]));
}
