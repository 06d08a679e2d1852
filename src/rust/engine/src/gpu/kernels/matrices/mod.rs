//! How workgroups use cooperative matrices, which `matrices.wgsl` puts together into fragments of 16 x 16.

use minijinja::context;
use vulkan::MatrixShape;

use super::templates::{Template, templates};
use crate::gpu::device::Target;
use crate::gpu::launch::Launch;

pub const TEMPLATES: &[Template] = templates! {
    "kernels/matrices": [matrices words]
};

pub const FRAGMENT: usize = 16;
/// The bytes in a word of `words.wgsl`.
pub const WORD: usize = 16;

/// The subgroups that hold a workgroup's sums.
#[derive(Clone, Copy)]
pub struct Subgroups {
    shape: MatrixShape,
    pub count: usize,
    /// The invocations that a workgroup has for each. Where subgroups are smaller, the spare ones only load and store.
    size: usize,
}

impl Subgroups {
    pub fn new(count: usize, target: &Target) -> Option<Self> {
        let size = target.info.has.subgroup?.max(32);
        let shape = target.info.has.matrices?;
        (count * size <= target.info.max_threads).then_some(Self { shape, count, size })
    }

    /// The sums that half of a subgroup's registers hold. Matrices of 8 rows at a depth of 16 are Intel's, whose
    /// subgroups have 4 KiB where the matrices have 8 columns, and 8 KiB where they have 16.
    pub fn most_sums(self) -> usize {
        match self.shape {
            MatrixShape { rows: 8, columns, depth: 16 } => 64 * columns,
            _ => 64 * 64,
        }
    }

    /// Gives what `matrices.wgsl` and `words.wgsl` need.
    pub fn declare(self, launch: &mut Launch, shared_words: usize, transposes: bool) {
        let MatrixShape { rows, columns, depth } = self.shape;
        launch.define("matrix", context! { rows, columns, depth });
        launch.define("subgroups", self.count);
        launch.define("subgroup_size", self.size);
        launch.define("shared_words", shared_words);
        launch.define("transposes", transposes);
        launch.define("computes_in_f16", true);
        launch.define("has_subgroups", true);
        launch.check_range();
    }
}
