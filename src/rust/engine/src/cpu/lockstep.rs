//! Threads that take the parts of each round of a long job, and all end one round before any starts the next.
//!
//! A round may take under a microsecond, which is less than the pool needs to hand out tasks.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Twice the rounds that a part has ended, and one more while a thread works on it. Each has its own cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Progress(AtomicUsize);

pub struct Lockstep {
    parts: Vec<Progress>,
}

impl Lockstep {
    pub fn new(parts: usize) -> Self {
        Self { parts: (0..parts).map(|_| Progress::default()).collect() }
    }

    /// Calls `work` with a round and a part until all `rounds` have ended. It takes its `own` part of each round,
    /// and then any that nobody has begun, so it never waits for a thread to turn up. `work` must not panic.
    pub fn run(&self, own: usize, rounds: usize, mut work: impl FnMut(usize, usize)) {
        let count = self.parts.len();
        if count == 1 {
            return (0..rounds).for_each(|round| work(round, 0));
        }
        let first = self.parts.iter().map(|part| part.0.load(Acquire) / 2).min().unwrap_or(0);
        for round in first..rounds {
            for part in (own..count).chain(0..own) {
                let progress = &self.parts[part].0;
                let free = 2 * round;
                if progress.load(Relaxed) == free
                    && progress.compare_exchange(free, free + 1, Relaxed, Relaxed).is_ok()
                {
                    work(round, part);
                    progress.store(free + 2, Release);
                }
            }
            self.await_end(round);
        }
    }

    fn await_end(&self, round: usize) {
        let mut spins = 0u32;
        for part in &self.parts {
            while part.0.load(Acquire) / 2 <= round {
                spins = spins.wrapping_add(1);
                if spins.is_multiple_of(256) { std::thread::yield_now() } else { std::hint::spin_loop() }
            }
        }
    }
}
