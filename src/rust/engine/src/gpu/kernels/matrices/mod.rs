//! How workgroups use cooperative matrices, which `matrices.wgsl` puts together into fragments of 16 x 16.

use minijinja::context;
use vulkan::MatrixShape;

use crate::gpu::device::Target;
use crate::gpu::device::tiling::Tiling;
use crate::gpu::launch::Launch;

pub const FRAGMENT: usize = 16;

/// The subgroups that hold a workgroup's sums.
#[derive(Clone, Copy)]
pub struct Subgroups {
    shape: MatrixShape,
    count: usize,
    /// The invocations that a workgroup has for each. Where subgroups are smaller, the spare ones only load and store.
    size: usize,
}

impl Subgroups {
    pub fn new(count: usize, target: &Target) -> Option<Self> {
        let subgroups =
            Self { shape: target.info.has.matrices?, count, size: target.info.has.subgroup?.max(32) };
        (subgroups.threads() <= target.info.max_threads).then_some(subgroups)
    }

    /// Those of a product, if the device has the registers and the shared memory for them.
    pub fn of(tiling: Tiling, target: &Target) -> Option<Self> {
        let subgroups = Self::new(tiling.threads(), target)?;
        let has_registers = tiling.thread_rows * tiling.thread_columns <= subgroups.most_sums();
        (has_registers && subgroups.strip(tiling, target).is_some()).then_some(subgroups)
    }

    pub fn threads(self) -> usize {
        self.count * self.size
    }

    /// The sums that half of a subgroup's registers hold. Matrices of 8 rows at a depth of 16 are Intel's, whose
    /// subgroups have 4 KiB where the matrices have 8 columns, and 8 KiB where they have 16.
    pub fn most_sums(self) -> usize {
        match self.shape {
            MatrixShape { rows: 8, columns, depth: 16 } => 64 * columns,
            _ => 64 * 64,
        }
    }

    /// The columns of sums that a subgroup hands to the epilogue at a time, through what is left of the shared memory.
    pub fn strip(self, tiling: Tiling, target: &Target) -> Option<usize> {
        let tiles = 2 * (tiling.rows + tiling.columns) * (tiling.depth() + 8);
        let fits = |&strip: &usize| {
            let strips = 4 * self.count * FRAGMENT * (strip + 4);
            strip <= tiling.thread_columns && tiles + strips <= target.info.max_shared_bytes
        };
        [2 * FRAGMENT, FRAGMENT].into_iter().find(fits)
    }

    /// Gives what `matrices.wgsl` needs.
    pub fn declare(self, launch: &mut Launch) {
        let MatrixShape { rows, columns, depth } = self.shape;
        launch.define("matrix", context! { rows, columns, depth });
        launch.define("subgroups", self.count);
        launch.define("subgroup_size", self.size);
        launch.define("computes_in_f16", true);
        launch.define("has_subgroups", true);
        launch.check_range();
    }
}
