//! Lets the caller stop long work, such as when its user presses Ctrl-C.
//!
//! Work calls [`check`] wherever it can stop with an error and leave the model usable.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::error::catching;
use crate::{Error, Result, error};

/// Asking may be slow, since R runs its event loop for it. Work that is shorter than this never asks.
const INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
struct Watch {
    should_stop: fn() -> bool,
    asked_at: Instant,
    is_stopped: bool,
    may_skip: bool,
}

thread_local! {
    static WATCH: Cell<Option<Watch>> = const { Cell::new(None) };
}

/// The result of `work`, or `None` if `should_stop` said yes meanwhile. It is asked on this thread only, and never
/// again after a yes. `work` must catch its own panics.
pub fn watching<T>(should_stop: fn() -> bool, work: impl FnOnce() -> T) -> Option<T> {
    let watch = Watch { should_stop, asked_at: Instant::now(), is_stopped: false, may_skip: false };
    let outer = WATCH.replace(Some(watch));
    let result = work();
    WATCH.replace(outer).is_none_or(|watch| !watch.is_stopped).then_some(result)
}

/// An error from the moment that the caller wants to stop. It costs a reading of the clock.
pub fn check() -> Result<()> {
    let Some(mut watch) = WATCH.get() else { return Ok(()) };
    if !watch.is_stopped && watch.asked_at.elapsed() >= INTERVAL {
        watch.is_stopped = (watch.should_stop)();
        watch.asked_at = Instant::now();
        WATCH.set(Some(watch));
    }
    if watch.is_stopped { Err(stopped()) } else { Ok(()) }
}

/// Whether a [`check`] has failed. It reads no clock.
pub fn is_stopped() -> bool {
    WATCH.get().is_some_and(|watch| watch.is_stopped)
}

/// Acts as if `should_stop` had said yes.
pub fn stop() -> Result<()> {
    WATCH.set(WATCH.get().map(|watch| Watch { is_stopped: true, ..watch }));
    Err(stopped())
}

fn stopped() -> Error {
    error!(Limit, "the work was interrupted")
}

/// As [`check`], for work that can return no error.
pub fn heed() {
    check().unwrap_or_else(|error| error.raise());
}

/// The items, with a chance to stop after each stretch of them.
pub fn heeding<I: Iterator>(items: I) -> impl Iterator<Item = I::Item> {
    items.enumerate().map(|(index, item)| {
        if index % 1024 == 1023 {
            heed();
        }
        item
    })
}

/// Runs `work`, during which an interrupt makes the thread pool skip its tasks, and then gives an error. So `work`
/// must keep what tasks have made only in its result.
pub fn skipping_tasks<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let allow = |may_skip| WATCH.set(WATCH.get().map(|watch| Watch { may_skip, ..watch }));
    let before = may_skip_tasks();
    allow(true);
    let result = catching(work);
    allow(before);
    check().and(result)
}

pub fn may_skip_tasks() -> bool {
    WATCH.get().is_some_and(|watch| watch.may_skip)
}
