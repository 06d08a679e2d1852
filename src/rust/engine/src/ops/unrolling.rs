//! The limit on work that is written out once for each turn, as a loop's iterations are.

use crate::{Result, ensure};

/// Each turn adds steps to the plan, some kilobytes of them, so a small model could else fill the memory.
pub(super) const MAX_UNROLLED: usize = 100_000;

pub(super) fn check_unrolled(count: usize, what: &str) -> Result<()> {
    ensure!(count <= MAX_UNROLLED, Limit, "it has {count} {what}, and the limit is {MAX_UNROLLED}");
    Ok(())
}
