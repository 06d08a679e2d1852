//! A run that returns before its device has ended. Its exports wait for it when they are read.
//!
//! It has a staging buffer of its own, so the next run can be staged and submitted behind it.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use vulkan::{Buffer, Device, Location, Running, Slice};

use super::feedback::{Feedback, Status};
use super::transfer;
use crate::program;
use crate::tensor::{Block, Remote, Tensor};
use crate::threads::Pool;
use crate::{Result, interrupt};

pub struct Deferred {
    running: Mutex<Option<Running>>,
    outcome: OnceLock<Result<()>>,
    statuses: Vec<Status>,
    feedback: Feedback,
    pool: Arc<Pool>,
}

/// One that no other run is using.
pub fn staging(device: &Arc<Device>, bytes: usize, feedback: &Feedback) -> Result<Arc<Buffer>> {
    let spares = &mut feedback.state().spare_staging;
    let is_free = |buffer: &Arc<Buffer>| Arc::strong_count(buffer) == 1;
    spares.retain(|buffer| buffer.size() >= bytes);
    if let Some(free) = spares.iter().find(|buffer| is_free(buffer)) {
        return Ok(free.clone());
    }
    let buffer = Buffer::new(device, bytes, Location::Host)?;
    spares.push(buffer.clone());
    Ok(buffer)
}

impl Deferred {
    pub fn new(running: Running, statuses: Vec<Status>, feedback: Feedback, pool: Arc<Pool>) -> Arc<Self> {
        let running = Mutex::new(Some(running));
        let run = Arc::new(Self { running, outcome: OnceLock::new(), statuses, feedback, pool });
        run.feedback.state().latest_deferred = Arc::downgrade(&run);
        run
    }

    /// Then all of the model's have ended, or are left to `Device::settle`. Each keeps its error for its own reader.
    pub fn await_latest(feedback: &Feedback) {
        let latest = feedback.state().latest_deferred.upgrade();
        let _ = latest.map(|run| run.wait());
    }

    pub fn export(self: &Arc<Self>, buffer: program::Buffer, staged: Slice) -> Tensor {
        Tensor::from_remote(
            buffer.dtype,
            &[buffer.len],
            Arc::new(Export { run: self.clone(), buffer, staged }),
        )
    }

    fn wait(&self) -> Result<()> {
        let finish = || {
            let running = self.running.lock().unwrap_or_else(PoisonError::into_inner).take();
            running.expect("it is waited for once").wait(interrupt::check)?;
            Status::check_all(&self.statuses, &self.feedback)
        };
        self.outcome.get_or_init(finish).clone()
    }
}

struct Export {
    run: Arc<Deferred>,
    buffer: program::Buffer,
    staged: Slice,
}

impl Remote for Export {
    fn download(&self) -> Result<Block> {
        self.run.wait()?;
        let block = Block::zeroed(self.buffer.widened().bytes())?;
        Ok(transfer::unstage(&self.staged, self.buffer, block, &self.run.pool))
    }

    fn is_on_device(&self) -> bool {
        false
    }
}

impl std::fmt::Debug for Export {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Export({:?})", self.buffer)
    }
}
