//! The left rows of a thread's latest task, which its next task is likely to share.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

#[cfg(target_arch = "x86_64")]
use crate::cpu::microkernels::multiplier::Outliers;
use crate::cpu::microkernels::multiplier::Words;
use crate::tensor::filled;

/// A thread gives back more room than this, in cache lines, when it next needs less.
const KEPT_LINES: usize = 1 << 18;

thread_local! {
    static BAND: RefCell<Band> = RefCell::default();
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct CacheLine(#[allow(dead_code)] [u32; 16]);

#[derive(Default)]
pub struct Band {
    /// The run, and the band's place in it.
    key: (u64, usize),
    room: Vec<CacheLine>,
    /// In the room, or else in the step's input.
    pub words: Words,
    /// Of each row less its zero point, where the right matrix has zero points too.
    pub row_totals: Vec<i32>,
    /// What a stored byte has more than the number that it stands for.
    pub zero: i32,
    #[cfg(target_arch = "x86_64")]
    pub outliers: Outliers,
}

/// A number that no other run of any kernel has.
pub fn new_run() -> u64 {
    static RUNS: AtomicU64 = AtomicU64::new(1);
    RUNS.fetch_add(1, Ordering::Relaxed)
}

/// Calls `task` with this thread's band. `prepare` comes first, unless the band is that of `key` already.
pub fn with_band(key: (u64, usize), prepare: impl FnOnce(&mut Band), task: impl FnOnce(&Band)) {
    BAND.with_borrow_mut(|band| {
        if band.key != key {
            band.key = Default::default();
            prepare(band);
            band.key = key;
        }
        task(band);
    });
}

impl Band {
    /// The start of room for so many words, which hold anything.
    pub fn room(&mut self, words: usize) -> *mut u32 {
        let lines = words.div_ceil(16);
        if self.room.len() < lines || self.room.len() > KEPT_LINES.max(2 * lines) {
            self.room = filled(lines, CacheLine::default());
        }
        self.room.as_mut_ptr().cast()
    }
}
