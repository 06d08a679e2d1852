//! Worker threads that share out the tasks of one step at a time.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::interrupt;

/// Steps take tens of microseconds and waking a thread takes as long, so workers wait actively this long.
const SPIN: Duration = Duration::from_micros(300);

/// The caller is one of its threads. It waits only for tasks that have begun, never for a worker to turn up,
/// so a pool with more threads than free cores slows down gently.
pub struct Pool {
    threads: usize,
    crew: Mutex<Option<Crew>>,
}

/// The workers of one process. They start with the first job, and again in a child after `fork()`.
struct Crew {
    process: u32,
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Board {
    /// Rises with each job, and at closing.
    epoch: AtomicUsize,
    job: Mutex<Option<Arc<Job>>>,
    is_closed: AtomicBool,
}

type Task<'a> = dyn Fn(usize) + Sync + 'a;

struct Job {
    /// Valid until `unfinished` is 0.
    task: *const Task<'static>,
    /// Each thread starts on its own run of tasks, so that it finds the last step's output in its own cache.
    shares: Vec<Share>,
    unfinished: AtomicUsize,
    /// What a task raised, or its panic, which goes on in the caller's thread.
    failure: Mutex<Option<Box<dyn Any + Send>>>,
}

#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

// SAFETY: the task is `Sync`, and is called only while `Pool::run` keeps it alive.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    /// Models with the same number of threads share one pool.
    pub fn shared(threads: usize) -> Arc<Self> {
        static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());
        let mut pools = lock(&POOLS);
        pools.retain(|pool| pool.strong_count() > 0);
        pools.iter().filter_map(Weak::upgrade).find(|pool| pool.threads == threads).unwrap_or_else(|| {
            let pool = Arc::new(Self { threads, crew: Mutex::new(None) });
            pools.push(Arc::downgrade(&pool));
            pool
        })
    }

    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `task` once with each index below `count`, and returns when all calls have. Only within
    /// [`interrupt::skipping_tasks`] may some be left out.
    pub fn run(&self, count: usize, task: &Task) {
        if count < 2 || !interrupt::may_skip_tasks() {
            return self.run_all(count, task);
        }
        // Only the caller's thread learns of an interrupt.
        let is_stopped = AtomicBool::new(interrupt::is_stopped());
        self.run_all(count, &|index| {
            if interrupt::check().is_err() {
                is_stopped.store(true, Relaxed);
            } else if !is_stopped.load(Relaxed) {
                task(index);
            }
        });
    }

    fn run_all(&self, count: usize, task: &Task) {
        if count < 2 || self.threads < 2 {
            return (0..count).for_each(task);
        }
        let bound = |thread: usize| thread * count / self.threads;
        let job = Arc::new(Job {
            // SAFETY: only the lifetime changes, and this function outlasts every call of the task.
            task: unsafe { std::mem::transmute::<*const Task, *const Task<'static>>(task) },
            shares: (0..self.threads).map(|t| Share { next: bound(t).into(), end: bound(t + 1) }).collect(),
            unfinished: count.into(),
            failure: None.into(),
        });
        let mut crew = lock(&self.crew);
        crew.take_if(|crew| crew.process != std::process::id());
        crew.get_or_insert_with(|| Crew::start(self.threads)).announce(Some(job.clone()));
        drop(crew);

        job.work(0);
        let mut spins = 0u32;
        while job.unfinished.load(Acquire) > 0 {
            spins += 1;
            if spins.is_multiple_of(256) { thread::yield_now() } else { std::hint::spin_loop() }
        }
        if let Some(cause) = lock(&job.failure).take() {
            resume_unwind(cause);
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

impl Job {
    /// Takes tasks from the thread's own share, and then from the others.
    fn work(&self, thread: usize) {
        let mut finished = 0;
        for share in self.shares[thread..].iter().chain(&self.shares[..thread]) {
            while let Some(index) = Some(share.next.fetch_add(1, Relaxed)).filter(|&index| index < share.end)
            {
                // SAFETY: this task is unfinished, so `Pool::run` has not returned.
                let task = unsafe { &*self.task };
                if let Err(cause) = catch_unwind(AssertUnwindSafe(|| task(index))) {
                    lock(&self.failure).get_or_insert(cause);
                }
                finished += 1;
            }
        }
        self.unfinished.fetch_sub(finished, Release);
    }
}

impl Crew {
    /// A worker that cannot be started leaves its share to the others.
    fn start(threads: usize) -> Self {
        let board = Arc::new(Board::default());
        let spawn = |index| {
            let board = board.clone();
            thread::Builder::new().name("vulkonnx".into()).spawn(move || board.serve(index)).ok()
        };
        Self { process: std::process::id(), workers: (1..threads).filter_map(spawn).collect(), board }
    }

    fn announce(&self, job: Option<Arc<Job>>) {
        *lock(&self.board.job) = job;
        self.board.epoch.fetch_add(1, Release);
        self.workers.iter().for_each(|worker| worker.thread().unpark());
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            // The threads stayed in the parent.
            return std::mem::forget(std::mem::take(&mut self.workers));
        }
        self.board.is_closed.store(true, Release);
        self.announce(None);
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl Board {
    fn serve(&self, thread: usize) {
        let mut seen = 0;
        while !self.is_closed.load(Acquire) {
            let (idle_since, mut spins) = (Instant::now(), 0u32);
            while self.epoch.load(Acquire) == seen && !self.is_closed.load(Acquire) {
                spins += 1;
                match spins.is_multiple_of(256) {
                    false => std::hint::spin_loop(),
                    true if idle_since.elapsed() < SPIN => thread::yield_now(),
                    true => thread::park(),
                }
            }
            seen = self.epoch.load(Acquire);
            let job = lock(&self.job).clone();
            job.inspect(|job| job.work(thread));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_task_runs_once_even_after_a_panic() {
        let pool = Pool::shared(7);
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(50, &|index| assert_ne!(index, 31)))).is_err());
        for count in [0, 1, 2, 6, 7, 1000] {
            let calls: Vec<AtomicUsize> = (0..count).map(|_| 0.into()).collect();
            pool.run(count, &|index| _ = calls[index].fetch_add(1, Relaxed));
            assert!(calls.iter().all(|calls| calls.load(Relaxed) == 1));
        }
    }
}
