//! Rewrites from one program to a cheaper one with the same exports.
//!
//! Constants are folded, and views made, while a graph is lowered, because shapes depend on both.

mod attention;
mod cache_ends;
mod dequantize;
mod dispatches;
mod epilogue;
mod in_place;
mod inline;
mod join;
mod merge;
mod norms;
mod one_row;
mod origin;
mod place;
mod prune;
mod usage;

pub use attention::fuse_attention;
pub use cache_ends::stop_at_cache_ends;
pub use dispatches::save_dispatches;
pub use in_place::{close_loop, write_in_place};
pub use join::Joiner;
pub use one_row::keep_read_rows;
pub use place::place;
pub use prune::prune;

use crate::interrupt;
use crate::program::Program;

pub fn optimize(program: Program) -> Program {
    // Epilogues go first, so that a small tensor's activation stays with its producer and is not repeated
    // for each element that it is broadcast to. Inlining then joins diamonds, such as `x * sigmoid(x)`,
    // into single maps, which can become epilogues in turn.
    let passes = [
        norms::find_norms,
        dequantize::inline_dequantization,
        prune,
        epilogue::fuse_epilogues,
        inline::inline_maps,
        prune,
        epilogue::fuse_epilogues,
    ];
    passes.iter().inspect(|_| interrupt::heed()).fold(program, |program, pass| pass(program))
}
