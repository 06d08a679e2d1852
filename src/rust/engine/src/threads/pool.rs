//! Worker threads that share out the tasks of one step at a time.

use std::cell::Cell;
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError, Weak};
use std::thread::{self, JoinHandle};

use super::board::{self, Board, Failure, MOST_TASKS};
use super::rehearsal;

use crate::interrupt;

/// The caller is one of its threads. It waits only for tasks that have begun, never for a worker to turn up,
/// so a pool with more threads than free cores slows down gently.
pub struct Pool {
    threads: usize,
    /// Locked for the length of a job.
    workers: Mutex<Option<Workers>>,
}

/// The workers of one process. They start with the first job, and again in a child after `fork()`.
struct Workers {
    process: u32,
    board: Arc<Board>,
    threads: Vec<JoinHandle<()>>,
    /// In all jobs so far.
    tasks: u64,
    /// Whether one of them took part in the last job.
    have_helped: bool,
}

pub(super) type Task<'a> = dyn Fn(usize) + Sync + 'a;

thread_local! {
    static THREAD: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    /// Models with the same number of threads share one pool.
    pub fn shared(threads: usize) -> Arc<Self> {
        static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());
        let mut pools = lock(&POOLS);
        pools.retain(|pool| pool.strong_count() > 0);
        pools.iter().filter_map(Weak::upgrade).find(|pool| pool.threads == threads).unwrap_or_else(|| {
            let pool = Arc::new(Self { threads, workers: Mutex::new(None) });
            pools.push(Arc::downgrade(&pool));
            pool
        })
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// A worker's number, from 1, and 0 for any other thread.
    pub fn current_thread() -> usize {
        THREAD.get()
    }

    /// The one of `count` tasks that this thread starts with.
    pub fn first_task(&self, count: usize) -> usize {
        board::share_start(Self::current_thread(), self.threads, count)
    }

    /// Calls `task` once with each index below `count`, and returns when all calls have. Only within
    /// [`interrupt::skipping_tasks`] may some be left out.
    ///
    /// While the pool has another job, as it has for a task that calls this, the caller does all the tasks.
    pub fn run(&self, count: usize, task: &Task) {
        if count > MOST_TASKS {
            let together = count.div_ceil(MOST_TASKS);
            let group = |first: usize| (first * together..count.min((first + 1) * together)).for_each(task);
            return self.run(count.div_ceil(together), &group);
        }
        // Only the caller's thread learns of an interrupt.
        let may_skip = count > 1 && interrupt::may_skip_tasks();
        let goes_on = || !may_skip || interrupt::check().is_ok();
        let Some(mut workers) = self.workers_for(count) else {
            return (0..count).take_while(|_| goes_on()).for_each(task);
        };
        if rehearsal::takes_job(count, self.threads, task) {
            return;
        }
        workers.take_if(|workers| workers.are_lost());
        let failure = workers.get_or_insert_with(|| Workers::start(self.threads)).run(count, task, goes_on);
        drop(workers);
        if let Some(cause) = failure {
            resume_unwind(cause);
        }
    }

    /// `None` where they are busy, or not needed.
    fn workers_for(&self, count: usize) -> Option<MutexGuard<'_, Option<Workers>>> {
        if count < 2 || self.threads < 2 {
            return None;
        }
        match self.workers.try_lock() {
            Ok(workers) => Some(workers),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Calls `task` with each chunk of `len` elements and its index.
    pub fn for_chunks<T: Send>(&self, data: &mut [T], len: usize, task: impl Fn(usize, &mut [T]) + Sync) {
        // Handing out a task costs about as much as copying this many elements.
        self.for_chunks_of(data, len, 8192, task);
    }

    /// The same, where about `least` elements are worth handing out.
    pub fn for_chunks_of<T: Send>(
        &self,
        data: &mut [T],
        len: usize,
        least: usize,
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let together = (least / len).max(1);
        if data.len() <= len * together {
            return data.chunks_mut(len).enumerate().for_each(|(index, chunk)| task(index, chunk));
        }
        let groups: Vec<Mutex<&mut [T]>> = data.chunks_mut(len * together).map(Mutex::new).collect();
        self.run(groups.len(), &|group| {
            lock(&groups[group])
                .chunks_mut(len)
                .zip(group * together..)
                .for_each(|(chunk, index)| task(index, chunk));
        });
    }
}

impl Workers {
    /// A worker that cannot be started leaves its share to the others.
    fn start(count: usize) -> Self {
        let board = Arc::new(Board::new(count));
        let spawn = |index| {
            let board = board.clone();
            let serve = move || {
                THREAD.set(index);
                board.serve(index);
            };
            thread::Builder::new().name("vulkonnx".into()).spawn(serve).ok()
        };
        let threads = (1..count).filter_map(spawn).collect();
        Self { process: std::process::id(), board, threads, tasks: 0, have_helped: false }
    }

    fn run(&mut self, count: usize, task: &Task, goes_on: impl FnMut() -> bool) -> Option<Failure> {
        // SAFETY: `&mut self` allows one job at a time, and nothing here unwinds before `finish` returns.
        unsafe { self.board.post(count, task) };
        if self.board.has_sleepers() && !self.stayed_in_parent() {
            self.wake();
        }
        self.tasks += count as u64;
        self.have_helped = self.board.finish(self.tasks, goes_on) < count;
        self.board.take_failure()
    }

    /// It asks the system only after a job in which no worker turned up.
    fn are_lost(&self) -> bool {
        !self.have_helped && self.stayed_in_parent()
    }

    fn stayed_in_parent(&self) -> bool {
        self.process != std::process::id()
    }

    fn wake(&self) {
        self.threads.iter().for_each(|worker| worker.thread().unpark());
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if self.stayed_in_parent() {
            return std::mem::forget(std::mem::take(&mut self.threads));
        }
        self.board.close();
        self.wake();
        self.threads.drain(..).for_each(|worker| drop(worker.join()));
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn late_workers_take_no_task_of_the_wrong_job() {
        let pool = Pool::shared(5);
        for job in 0..20_000 {
            let count = 2 + job % 9;
            let sum = AtomicUsize::new(0);
            pool.run(count, &|index| _ = sum.fetch_add(1 << (4 * index), Relaxed));
            assert_eq!(sum.into_inner(), (0..count).map(|index| 1 << (4 * index)).sum());
        }
    }

    #[test]
    fn a_task_may_run_a_job() {
        let pool = Pool::shared(3);
        let calls = AtomicUsize::new(0);
        pool.run(6, &|_| pool.run(7, &|_| _ = calls.fetch_add(1, Relaxed)));
        assert_eq!(calls.into_inner(), 42);
    }

    #[test]
    fn each_task_runs_once_even_after_a_panic() {
        let pool = Pool::shared(7);
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(50, &|index| assert_ne!(index, 31)))).is_err());
        for count in [0, 1, 2, 6, 7, 1000, 3 * MOST_TASKS + 1] {
            let calls: Vec<AtomicUsize> = (0..count).map(|_| 0.into()).collect();
            pool.run(count, &|index| _ = calls[index].fetch_add(1, Relaxed));
            assert!(calls.iter().all(|calls| calls.load(Relaxed) == 1));
        }
    }
}
