//! Threads that take the parts of each round of a long job, and all end one round before any starts the next.
//!
//! A round may take under a microsecond, which is less than the pool needs to hand out tasks.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The spins after which a thread looks whether anyone has begun the part that it waits for.
const PATIENCE: u32 = 64;
const SPINS_A_YIELD: u32 = 256;

/// A count of rounds, on cache lines of its own. Passing a line between cores can take as long as a round.
#[derive(Default)]
#[repr(align(128))]
struct Rounds(AtomicUsize);

#[derive(Default)]
struct Part {
    begun: Rounds,
    ended: Rounds,
}

impl Part {
    fn has_ended(&self, round: usize) -> bool {
        self.ended.0.load(Acquire) > round
    }

    /// Calls `work` unless another thread has begun this round of the part, and returns whether it did.
    fn take(&self, round: usize, work: impl FnOnce()) -> bool {
        let begun = &self.begun.0;
        let is_taken = begun.load(Relaxed) == round
            && begun.compare_exchange(round, round + 1, Relaxed, Relaxed).is_ok();
        if is_taken {
            work();
            self.ended.0.store(round + 1, Release);
        }
        is_taken
    }
}

pub struct Lockstep {
    parts: Vec<Part>,
}

impl Lockstep {
    pub fn new(parts: usize) -> Self {
        Self { parts: (0..parts).map(|_| Part::default()).collect() }
    }

    /// Calls `work` with a round and a part until all `rounds` have ended. It takes its `own` part of each round,
    /// and then any that nobody has begun, so it never waits for a thread to turn up. `work` must not panic.
    pub fn run(&self, own: usize, rounds: usize, mut work: impl FnMut(usize, usize)) {
        let count = self.parts.len();
        if count == 1 {
            return (0..rounds).for_each(|round| work(round, 0));
        }
        let first = self.parts.iter().map(|part| part.ended.0.load(Acquire)).min().unwrap_or(0);
        let mut patience = PATIENCE;
        for round in first..rounds {
            let mut took_others = false;
            for index in (own..count).chain(0..own) {
                let part = &self.parts[index];
                let first_look = if index == own { 0 } else { patience };
                let mut spins = 0u32;
                while !part.has_ended(round) {
                    if spins == first_look && part.take(round, || work(round, index)) {
                        took_others |= index != own;
                        break;
                    }
                    spins = spins.wrapping_add(1);
                    if spins.is_multiple_of(SPINS_A_YIELD) {
                        std::thread::yield_now()
                    } else {
                        std::hint::spin_loop()
                    }
                }
            }
            patience = if took_others { 0 } else { PATIENCE };
        }
    }
}
