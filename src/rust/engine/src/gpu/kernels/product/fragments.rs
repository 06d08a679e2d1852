//! How `gemm_matrices.wgsl` lays out its shared memory, in words of 16 bytes.

use minijinja::context;

use crate::gpu::device::{Target, Tiling};
use crate::gpu::kernels::matrices::{FRAGMENT, Subgroups, WORD};
use crate::gpu::launch::Launch;

/// The most sums that a subgroup hands to the epilogue at a time.
const LARGEST_STRIP: usize = 1024;

pub struct Fragments {
    subgroups: Subgroups,
    /// Whether a row of the right tile is a column's depth. If not, it has all columns at one depth, as weights do.
    transposes: bool,
    /// Pitches are odd, which puts neighbouring rows in different banks.
    left_pitch: usize,
    right_pitch: usize,
    /// A round's two tiles.
    stage_words: usize,
    strip: Strip,
    shared_words: usize,
}

#[derive(Clone, Copy)]
struct Strip {
    rows: usize,
    columns: usize,
}

impl Strip {
    fn pitch(self) -> usize {
        self.columns / 4 + 2
    }

    fn words(self) -> usize {
        self.rows * self.pitch()
    }
}

impl Fragments {
    /// `None` unless the device has the registers and the shared memory for the tiling.
    pub fn of(tiling: Tiling, target: &Target) -> Option<Self> {
        let subgroups = Subgroups::new(tiling.threads(), target)?;
        let room = target.info.max_shared_bytes.min(48 << 10) / WORD;
        let transposes = !target.info.has.loads_fragments_turned;
        let left_pitch = tiling.depth() / 8 + 1;
        let right_pitch = if transposes { left_pitch } else { tiling.columns / 8 + 1 };
        let right_rows = if transposes { tiling.columns } else { tiling.depth() };
        let stage_words = tiling.rows * left_pitch + right_rows * right_pitch;
        if stage_words > room || tiling.thread_rows * tiling.thread_columns > subgroups.most_sums() {
            return None;
        }
        let strip = strips(tiling).into_iter().find(|strip| subgroups.count * strip.words() <= room)?;
        let stages = (room / stage_words).min(2);
        let shared_words = (stages * stage_words).max(subgroups.count * strip.words());
        Some(Self { subgroups, transposes, left_pitch, right_pitch, stage_words, strip, shared_words })
    }

    pub fn declare(&self, launch: &mut Launch) {
        let Strip { rows, columns } = self.strip;
        self.subgroups.declare(launch, self.shared_words, self.transposes);
        launch.define("left_pitch", self.left_pitch);
        launch.define("right_pitch", self.right_pitch);
        launch.define("stage_words", self.stage_words);
        launch.define("strip", context! { rows, columns, pitch => self.strip.pitch() });
    }
}

/// From the best to the smallest. Long rows make whole cache lines of the output.
fn strips(tiling: Tiling) -> [Strip; 3] {
    let columns = tiling.thread_columns;
    let rows = (LARGEST_STRIP / columns / FRAGMENT * FRAGMENT).clamp(FRAGMENT, tiling.thread_rows);
    [Strip { rows, columns }, Strip { rows: FRAGMENT, columns }, Strip { rows: FRAGMENT, columns: FRAGMENT }]
}
