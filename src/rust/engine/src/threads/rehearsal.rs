//! How well a run's tasks would keep threads busy, found on a machine that may lack those threads.

use std::cell::RefCell;
use std::time::Instant;

use super::pool::Task;

thread_local! {
    static CURRENT: RefCell<Option<Rehearsal>> = const { RefCell::new(None) };
}

/// All times are in seconds.
#[derive(Default)]
pub struct Rehearsal {
    pub jobs: usize,
    pub tasks: usize,
    pub whole: f64,
    pub in_tasks: f64,
    /// What the jobs would take if each task went to the first thread that is free, at no cost.
    pub shared_out: f64,
}

impl Rehearsal {
    /// Runs `work`, with the tasks of all its jobs on this thread.
    pub fn of<T>(work: impl FnOnce() -> T) -> (Self, T) {
        CURRENT.set(Some(Self::default()));
        let start = Instant::now();
        let result = work();
        let mut rehearsal = CURRENT.take().unwrap_or_default();
        rehearsal.whole += start.elapsed().as_secs_f64();
        (rehearsal, result)
    }

    /// The most that the threads could gain over one.
    pub fn speedup(&self) -> f64 {
        self.whole / (self.whole - self.in_tasks + self.shared_out)
    }
}

/// Runs a job and returns true, if this thread is rehearsing.
pub fn takes_job(count: usize, threads: usize, task: &Task) -> bool {
    let Some(mut rehearsal) = CURRENT.take() else { return false };
    let begun = Instant::now();
    let mut busy = vec![0.0; threads];
    for index in 0..count {
        let start = Instant::now();
        task(index);
        let time = start.elapsed().as_secs_f64();
        *busy.iter_mut().min_by(|a, b| f64::total_cmp(a, b)).expect("a pool has a thread") += time;
    }
    rehearsal.jobs += 1;
    rehearsal.tasks += count;
    let in_tasks: f64 = busy.iter().sum();
    rehearsal.in_tasks += in_tasks;
    rehearsal.shared_out += busy.into_iter().fold(0.0, f64::max);
    // This bookkeeping is no part of a run.
    rehearsal.whole -= begun.elapsed().as_secs_f64() - in_tasks;
    CURRENT.set(Some(rehearsal));
    true
}
