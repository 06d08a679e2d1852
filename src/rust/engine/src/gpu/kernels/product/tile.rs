//! What a tiling takes of a device, and the sizes that its shader sees.

use minijinja::{Value, context};

use super::fragments::Fragments;
use crate::gpu::device::Target;
use crate::gpu::device::tiling::{Family, Tiling};
use crate::tensor::ComputeType;

impl Tiling {
    pub(super) fn template(self) -> &'static str {
        match self.family {
            Family::Tiled => "gemm_tiled",
            Family::Direct => "gemm_direct",
            Family::Matrices => "gemm_matrices",
            Family::Vectors => "gemm_vectors",
        }
    }

    /// Vectors of shared memory. The slices' sums reuse those of the operands.
    fn shared_vectors(self) -> usize {
        let operands = self.rows * (self.depth() / 4 + 1) + self.depth() * self.columns / 4;
        let sums = if self.slices > 1 { self.slices * self.rows * self.columns / 4 } else { 0 };
        match self.family {
            Family::Direct => sums,
            // Each slice posts the squares of its rows too.
            Family::Vectors => sums + self.slices * self.rows,
            _ => operands.max(sums),
        }
    }

    /// Whether the device can run it on operands of `compute_type`.
    pub(super) fn fits(self, compute_type: ComputeType, target: &Target) -> bool {
        if self.family == Family::Matrices {
            return Fragments::of(self, target).is_some();
        }
        self.shared_vectors() * 4 * compute_type.size() <= target.info.max_shared_bytes
            && self.threads() <= target.info.max_threads
    }

    pub(super) fn sizes(self) -> Value {
        let Self { rows, columns, thread_rows, thread_columns, slices, slice_depth, .. } = self;
        let depth = self.depth();
        let threads = self.threads();
        let shared = self.shared_vectors();
        let thread_quads = thread_columns / 4;
        context! { rows, columns, depth, thread_rows, thread_columns, thread_quads, slices, slice_depth, threads, shared }
    }
}
