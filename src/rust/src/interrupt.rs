//! Ctrl-C and `setTimeLimit()`. R acts on them with a jump, which `src/interrupt.c` holds back until Rust's frames
//! are gone.

use std::cell::Cell;
use std::sync::OnceLock;

use engine::threads::Pool;
use engine::{Result, error, interrupt};

unsafe extern "C" {
    fn vulkonnx_hold_interrupt() -> bool;
}

thread_local! {
    /// R runs the user's calling handlers while it is asked, in the middle of our work.
    static IS_ASKING: Cell<bool> = const { Cell::new(false) };
}

/// Calls a function of ours in C that says whether it holds a jump. From such a jump on, the work is interrupted.
pub fn holding(call: impl FnOnce() -> bool) -> Result<()> {
    if is_jump_held(call) { interrupt::stop() } else { Ok(()) }
}

fn is_jump_held(call: impl FnOnce() -> bool) -> bool {
    IS_ASKING.set(true);
    let is_held = call();
    IS_ASKING.set(false);
    is_held
}

fn has_r_jumped() -> bool {
    // SAFETY: it is called only on the thread that is watching, which is R's, and it always returns.
    is_jump_held(|| unsafe { vulkonnx_hold_interrupt() })
}

/// The result of `work`, or `None` if R began a jump meanwhile, which the R code must then resume.
pub fn watching<T>(work: impl FnOnce() -> Result<T>) -> Option<Result<T>> {
    if IS_ASKING.get() {
        let refusal = error!(Input, "vulkonnx cannot be called while it is being interrupted")
            .hint("Use `tryCatch()`, whose handlers run after the work has stopped.");
        return Some(Err(refusal));
    }
    interrupt::watching(has_r_jumped, work)
}

/// `f` of each index below `count`, on all threads of the pool.
pub fn map<T: Send + Sync>(pool: &Pool, count: usize, f: impl Fn(usize) -> T + Sync) -> Result<Vec<T>> {
    let results: Vec<OnceLock<T>> = (0..count).map(|_| OnceLock::new()).collect();
    interrupt::skipping_tasks(|| {
        pool.run(count, &|index| _ = results[index].get_or_init(|| f(index)));
        Ok(())
    })?;
    Ok(results.into_iter().filter_map(OnceLock::into_inner).collect())
}
