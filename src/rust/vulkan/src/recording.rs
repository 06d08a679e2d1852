//! Commands that are recorded once and replayed, with no allocation or descriptor write in a run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ash::vk;

use crate::device::lock;
use crate::faults::attempt;
use crate::writer::Writer;
use crate::{Buffer, Device, Error, Pipeline, Result, Slice};

#[derive(Clone)]
pub enum Command {
    Dispatch {
        pipeline: Arc<Pipeline>,
        buffers: Vec<Slice>,
        pushed: Vec<u32>,
        groups: [u32; 2],
    },
    Copy {
        from: Slice,
        to: Slice,
    },
    /// Sets every bit, which makes a NaN of each float.
    Poison(Slice),
    /// What follows sees all that came before. Between two barriers, commands may overlap.
    Barrier,
    /// Notes the time at which all earlier commands have ended.
    Timestamp,
    /// Starts another submission, so that none is long enough to trip a driver's watchdog.
    Cut,
}

impl Command {
    /// As [`Slice::relocate`], for all that it reads and writes.
    pub fn relocate(&mut self, old: &Arc<Buffer>, new: &Arc<Buffer>) {
        match self {
            Self::Dispatch { buffers, .. } => buffers.iter_mut().for_each(|slice| slice.relocate(old, new)),
            Self::Copy { from, to } => [from, to].into_iter().for_each(|slice| slice.relocate(old, new)),
            Self::Poison(slice) => slice.relocate(old, new),
            Self::Barrier | Self::Timestamp | Self::Cut => {}
        }
    }
}

/// A recording whose last submission may not have ended. Dropping it leaves that to [`Device::settle`].
pub struct Running(Option<Recording>);

impl Running {
    /// As [`Recording::seconds`], without the last.
    pub fn seconds(&self) -> &[f64] {
        self.0.as_ref().map_or(&[], Recording::seconds)
    }

    /// An error from `check` ends the wait at once.
    pub fn wait<E: From<Error>>(
        mut self,
        check: impl Fn() -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        if let Some(recording) = &self.0 {
            recording.device.usable()?;
        }
        if let Some(recording) = self.0.take() {
            recording.awaited(&check)?.intervals()?;
        }
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(recording) = self.0.take() {
            let device = recording.device.clone();
            lock(&device.abandoned).push(recording);
        }
    }
}

pub struct Recording {
    device: Arc<Device>,
    command_pool: vk::CommandPool,
    descriptor_pool: vk::DescriptorPool,
    query_pool: vk::QueryPool,
    fence: vk::Fence,
    submissions: Vec<vk::CommandBuffer>,
    seconds: Vec<f64>,
    timestamps: u32,
    /// They keep their buffers and pipelines alive.
    commands: Vec<Command>,
}

/// A thread that sleeps on a fence wakes tens of microseconds late, so a short run is watched instead.
const POLLING: Duration = Duration::from_millis(3);

/// After that it sleeps this long at a time.
const BETWEEN_CHECKS: Duration = Duration::from_millis(20);

impl Recording {
    /// The recording starts with a barrier, and ends by making its writes visible to the host.
    pub fn new(device: &Arc<Device>, commands: Vec<Command>) -> Result<Self> {
        let raw = &device.usable()?.raw;
        let info = &device.info;
        let count = |of: fn(&Command) -> usize| commands.iter().map(of).sum::<usize>() as u32;
        let timestamps = count(|command| matches!(command, Command::Timestamp).into());
        let submissions = count(|command| matches!(command, Command::Cut).into()) + 1;
        let sets = count(|command| matches!(command, Command::Dispatch { .. }).into());
        let buffers =
            count(|command| if let Command::Dispatch { buffers, .. } = command { buffers.len() } else { 0 });
        if timestamps > 0 && info.timestamp_bits == 0 {
            return Err(Error::Failed("this device has no timestamps, so its steps cannot be timed".into()));
        }

        // Dropping it destroys what has been made so far, since Vulkan ignores null handles there.
        let mut made = Self {
            device: device.clone(),
            command_pool: vk::CommandPool::null(),
            descriptor_pool: vk::DescriptorPool::null(),
            query_pool: vk::QueryPool::null(),
            fence: vk::Fence::null(),
            submissions: Vec::new(),
            seconds: Vec::new(),
            timestamps,
            commands,
        };
        let sizes = [vk::DescriptorPoolSize {
            ty: vk::DescriptorType::STORAGE_BUFFER,
            descriptor_count: buffers.max(1),
        }];
        let descriptors = vk::DescriptorPoolCreateInfo::default().max_sets(sets.max(1)).pool_sizes(&sizes);
        let queries =
            vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP).query_count(timestamps);
        let pool = vk::CommandPoolCreateInfo::default().queue_family_index(info.queue_family);
        // SAFETY: the pools are sized for the commands, and nothing else knows of them yet.
        unsafe {
            made.fence = attempt(|| raw.create_fence(&vk::FenceCreateInfo::default(), None))?;
            made.descriptor_pool = attempt(|| raw.create_descriptor_pool(&descriptors, None))?;
            if timestamps > 0 {
                made.query_pool = attempt(|| raw.create_query_pool(&queries, None))?;
            }
            made.command_pool = attempt(|| raw.create_command_pool(&pool, None))?;
            let wanted = vk::CommandBufferAllocateInfo::default().command_pool(made.command_pool);
            made.submissions =
                attempt(|| raw.allocate_command_buffers(&wanted.command_buffer_count(submissions)))?;
        }
        let parts = made.commands.split(|command| matches!(command, Command::Cut));
        let mut first_query = 0;
        for (commands, &target) in parts.zip(&made.submissions) {
            let Self { descriptor_pool, query_pool, .. } = made;
            // SAFETY: the pools are new and sized for the commands, which keep all their handles alive.
            let writer = unsafe { Writer::begin(device, target, descriptor_pool, query_pool) }?;
            first_query = writer.write(commands, first_query)?;
        }
        Ok(made)
    }

    /// Runs it once, to the end.
    pub fn run(self) -> Result<()> {
        self.run_checking(|| Ok(())).map(drop)
    }

    /// Gives it back after a run, with the microseconds between each timestamp and the next. An error from `check`
    /// ends the wait at once, and leaves the submission that is running to [`Device::settle`].
    pub fn run_checking<E: From<Error>>(
        self,
        check: impl Fn() -> std::result::Result<(), E>,
    ) -> std::result::Result<(Self, Vec<f64>), E> {
        let count = self.submissions.len();
        let ended = self.run_first(count, &check)?;
        let intervals = ended.intervals()?;
        Ok((ended, intervals))
    }

    /// As [`Self::run_checking`], but it does not wait for the last submission. Later recordings run after that.
    pub fn start<E: From<Error>>(
        self,
        check: impl Fn() -> std::result::Result<(), E>,
    ) -> std::result::Result<Running, E> {
        let last = self.submissions.len() - 1;
        let started = self.run_first(last, &check)?;
        started.submit(started.submissions[last]).inspect_err(|error| started.device.note(error))?;
        Ok(Running(Some(started)))
    }

    /// How long each submission of the latest run took, by the host's clock.
    pub fn seconds(&self) -> &[f64] {
        &self.seconds
    }

    fn run_first<E: From<Error>>(
        mut self,
        count: usize,
        check: &impl Fn() -> std::result::Result<(), E>,
    ) -> std::result::Result<Self, E> {
        self.seconds.clear();
        for index in 0..count {
            check()?;
            let start = Instant::now();
            self.submit(self.submissions[index]).inspect_err(|error| self.device.note(error))?;
            self = self.awaited(check)?;
            self.seconds.push(start.elapsed().as_secs_f64());
        }
        Ok(self)
    }

    fn submit(&self, submission: vk::CommandBuffer) -> Result<()> {
        let device = self.device.usable()?;
        let submissions = [submission];
        let batch = vk::SubmitInfo::default().command_buffers(&submissions);
        // SAFETY: the queue is locked while it is used, and the earlier submission has been awaited.
        unsafe {
            attempt(|| device.raw.reset_fences(&[self.fence]))?;
            attempt(|| device.raw.queue_submit(*lock(&device.queue), &[batch], self.fence))
        }
    }

    /// Gives it back once its latest submission has ended.
    pub(crate) fn awaited<E: From<Error>>(
        self,
        check: &impl Fn() -> std::result::Result<(), E>,
    ) -> std::result::Result<Self, E> {
        let device = self.device.clone();
        let start = Instant::now();
        loop {
            let is_watching = !device.info.is_software() && start.elapsed() < POLLING;
            let patience = if is_watching { 0 } else { BETWEEN_CHECKS.as_nanos() as u64 };
            // SAFETY: the fence is this device's, and has been submitted.
            let wait = || match unsafe { device.raw.wait_for_fences(&[self.fence], true, patience) } {
                Err(vk::Result::TIMEOUT) => Ok(false),
                other => other.map(|()| true),
            };
            match attempt(wait) {
                Ok(true) => return Ok(self),
                Ok(false) if is_watching => std::hint::spin_loop(),
                Ok(false) => {
                    if let Err(stop) = check() {
                        lock(&device.abandoned).push(self);
                        return Err(stop);
                    }
                }
                Err(error) => {
                    // Unless the device is lost, the work must have ended before anything that it uses is dropped.
                    // SAFETY: the queue is locked while it is used.
                    let _ = unsafe { device.raw.queue_wait_idle(*lock(&device.queue)) };
                    device.note(&error);
                    return Err(error.into());
                }
            }
        }
    }

    fn intervals(&self) -> Result<Vec<f64>> {
        let (device, mut ticks) = (&self.device, vec![0u64; self.timestamps as usize]);
        if !ticks.is_empty() {
            let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
            // SAFETY: all submissions have ended, and they wrote this many timestamps.
            unsafe { attempt(|| device.raw.get_query_pool_results(self.query_pool, 0, &mut ticks, flags)) }?;
        }
        crate::instance::check_complaints()?;
        let mask = u64::MAX >> (64 - device.info.timestamp_bits.max(1));
        let micros = |pair: &[u64]| {
            (pair[1].wrapping_sub(pair[0]) & mask) as f64 * device.info.nanoseconds_a_tick / 1e3
        };
        Ok(ticks.windows(2).map(micros).collect())
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let Ok(device) = self.device.owned() else { return };
        // SAFETY: a recording that is in flight is held by `awaited`, by a `Running`, or else by its device.
        unsafe {
            device.raw.destroy_command_pool(self.command_pool, None);
            device.raw.destroy_descriptor_pool(self.descriptor_pool, None);
            device.raw.destroy_query_pool(self.query_pool, None);
            device.raw.destroy_fence(self.fence, None);
        }
    }
}
