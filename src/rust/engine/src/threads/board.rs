//! How threads learn of a job and share out its tasks.
//!
//! A cache line takes up to 200 ns to pass between cores, and a step may take only a few microseconds. So a job is
//! posted on one line, and each thread then writes only to a line of its own, until it helps another thread.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use super::pool::{Task, lock};

/// In one job.
pub const MOST_TASKS: usize = u16::MAX as usize;
/// Steps take tens of microseconds and waking a thread takes as long, so workers wait actively this long.
const SPIN: Duration = Duration::from_micros(300);
const SPINS_A_YIELD: u32 = 256;
/// The shares that a worker looks at after its own. Only the caller looks at all.
const NEIGHBOURS: usize = 7;

/// What a task raised, or its panic.
pub type Failure = Box<dyn Any + Send>;

pub struct Board {
    notice: Notice,
    shares: Vec<Share>,
    sleepers: AtomicUsize,
    failure: Mutex<Option<Failure>>,
    has_failed: AtomicBool,
    is_closed: AtomicBool,
}

#[derive(Default)]
#[repr(align(128))]
struct Notice {
    /// It rises by two with each job, and is odd while the rest changes.
    number: AtomicU32,
    /// The two words of a pointer to the task.
    task: [AtomicPtr<()>; 2],
    count: AtomicUsize,
}

/// A copy of the notice. It is known to be whole, and its task to be alive, only once a claim has succeeded.
#[derive(Clone, Copy)]
struct Job {
    number: u32,
    task: [*mut (); 2],
    count: usize,
}

/// Each thread has the same run of each job's tasks, so that it finds the last step's output in its own cache.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    claims: AtomicU64,
    /// The tasks that this thread has ended, in all jobs and from any share.
    ended: AtomicU64,
}

pub fn share_start(owner: usize, threads: usize, tasks: usize) -> usize {
    (owner * tasks).div_ceil(threads)
}

/// The owner of a share takes tasks from its front, and other threads from its back.
#[derive(Clone, Copy)]
struct Claims {
    job: u32,
    front: u16,
    back: u16,
}

impl Claims {
    fn from_bits(bits: u64) -> Self {
        Self { job: (bits >> 32) as u32, front: (bits >> 16) as u16, back: bits as u16 }
    }

    fn to_bits(self) -> u64 {
        u64::from(self.job) << 32 | u64::from(self.front) << 16 | u64::from(self.back)
    }
}

impl Board {
    pub fn new(threads: usize) -> Self {
        Self {
            notice: Notice::default(),
            shares: (0..threads).map(|_| Share::default()).collect(),
            sleepers: AtomicUsize::new(0),
            failure: Mutex::new(None),
            has_failed: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
        }
    }

    /// # Safety
    /// The job before it has ended, and `task` lives until `finish` has returned.
    pub unsafe fn post(&self, count: usize, task: &Task) {
        assert!(count <= MOST_TASKS);
        // SAFETY: a pointer to a closure is two words, which `call` puts together again.
        let words = unsafe { std::mem::transmute::<*const Task, [*mut (); 2]>(task) };
        let number = self.notice.number.load(Relaxed);
        self.notice.number.store(number.wrapping_add(1), Relaxed);
        self.notice.task[0].store(words[0], Release);
        self.notice.task[1].store(words[1], Release);
        self.notice.count.store(count, Release);
        self.notice.number.store(number.wrapping_add(2), SeqCst);
    }

    /// Whether a worker has to be woken to see the job that was posted.
    pub fn has_sleepers(&self) -> bool {
        self.sleepers.load(SeqCst) > 0
    }

    /// The caller's part: it takes tasks while any is left, and waits until `total` have ended since the first job.
    /// It leaves out each task before which `goes_on` says no, and returns how many it took.
    pub fn finish(&self, total: u64, mut goes_on: impl FnMut() -> bool) -> usize {
        let taken = self.work(self.read_notice(), 0, self.shares.len(), &mut goes_on);
        let mut spins = 0u32;
        while self.shares.iter().map(|share| share.ended.load(Acquire)).sum::<u64>() < total {
            spins = spins.wrapping_add(1);
            if spins.is_multiple_of(SPINS_A_YIELD) { thread::yield_now() } else { std::hint::spin_loop() }
        }
        taken
    }

    pub fn take_failure(&self) -> Option<Failure> {
        if !self.has_failed.load(Relaxed) {
            return None;
        }
        self.has_failed.store(false, Relaxed);
        lock(&self.failure).take()
    }

    /// A worker's life.
    pub fn serve(&self, thread: usize) {
        let mut seen = 0;
        while self.await_job_after(seen) {
            let job = self.read_notice();
            if job.number.is_multiple_of(2) {
                self.work(job, thread, 1 + NEIGHBOURS, &mut || true);
                seen = job.number;
            }
        }
    }

    /// The workers end once they are awake.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    /// Returns false if the board was closed instead.
    fn await_job_after(&self, seen: u32) -> bool {
        let mut idle_since = None;
        let mut spins = 0u32;
        while self.notice.number.load(Acquire) == seen {
            spins = spins.wrapping_add(1);
            if !spins.is_multiple_of(SPINS_A_YIELD) {
                std::hint::spin_loop();
            } else if self.is_closed.load(Acquire) {
                return false;
            } else if idle_since.get_or_insert_with(Instant::now).elapsed() < SPIN {
                thread::yield_now();
            } else {
                self.sleep_unless_job_after(seen);
            }
        }
        true
    }

    fn sleep_unless_job_after(&self, seen: u32) {
        self.sleepers.fetch_add(1, SeqCst);
        if self.notice.number.load(SeqCst) == seen {
            thread::park();
        }
        self.sleepers.fetch_sub(1, SeqCst);
    }

    fn read_notice(&self) -> Job {
        Job {
            number: self.notice.number.load(Acquire),
            task: [self.notice.task[0].load(Acquire), self.notice.task[1].load(Acquire)],
            count: self.notice.count.load(Acquire),
        }
    }

    /// Takes the tasks of so many `shares`, from the thread's own on, and returns how many they were.
    fn work(&self, job: Job, thread: usize, shares: usize, goes_on: &mut impl FnMut() -> bool) -> usize {
        let threads = self.shares.len();
        let mut all = 0;
        for owner in (thread..threads).chain(0..thread).take(shares) {
            let tasks = share_start(owner, threads, job.count)..share_start(owner + 1, threads, job.count);
            let mut taken = 0;
            while let Some(index) = self.claim(job, &self.shares[owner], &tasks, owner == thread) {
                if goes_on() {
                    self.call(job, index);
                }
                taken += 1;
            }
            if taken > 0 {
                self.shares[thread].ended.fetch_add(taken as u64, Release);
            }
            all += taken;
        }
        all
    }

    /// One of a share's `tasks` that no thread has taken.
    fn claim(&self, job: Job, share: &Share, tasks: &Range<usize>, is_owner: bool) -> Option<usize> {
        if tasks.is_empty() {
            return None;
        }
        loop {
            let bits = share.claims.load(Acquire);
            // A thread that comes late must not take a later job's claims for an earlier one's.
            if self.notice.number.load(Acquire) != job.number {
                return None;
            }
            let mut claims = Claims::from_bits(bits);
            if claims.job != job.number {
                claims = Claims { job: job.number, front: 0, back: 0 };
            }
            let left = tasks.start + usize::from(claims.front)..tasks.end - usize::from(claims.back);
            if left.is_empty() {
                return None;
            }
            if is_owner {
                claims.front += 1;
            } else {
                claims.back += 1;
            }
            if share.claims.compare_exchange(bits, claims.to_bits(), Release, Relaxed).is_ok() {
                return Some(if is_owner { left.start } else { left.end - 1 });
            }
        }
    }

    /// For a task that this thread has claimed.
    fn call(&self, job: Job, index: usize) {
        // SAFETY: the task has not ended, so `finish` has not returned, and the words are those of its pointer.
        let task = unsafe { &*std::mem::transmute::<[*mut (); 2], *const Task>(job.task) };
        if let Err(cause) = catch_unwind(AssertUnwindSafe(|| task(index))) {
            lock(&self.failure).get_or_insert(cause);
            self.has_failed.store(true, Relaxed);
        }
    }
}
