//! A logical device with its queue and its allocator.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ash::{khr, vk};
use gpu_allocator::AllocationSizes;
use gpu_allocator::vulkan::{Allocator, AllocatorCreateDesc};

use crate::faults::attempt;
use crate::instance::Instance;
use crate::{DeviceInfo, Error, Recording, Result};

/// The allocator's own default of 256 MB would be most of what a small model takes. This is its least.
const BLOCK_BYTES: u64 = 4 << 20;

static OPEN: Mutex<Vec<Arc<Device>>> = Mutex::new(Vec::new());

/// Each physical device is opened once, or again after it is lost, and stays open until the process ends.
pub struct Device {
    pub info: DeviceInfo,
    /// How often this process had lost the physical device before.
    pub losses: usize,
    pub(crate) raw: ash::Device,
    pub(crate) queue: Mutex<vk::Queue>,
    pub(crate) allocator: Mutex<Allocator>,
    pub(crate) usage: Mutex<Usage>,
    pub(crate) instance: &'static Instance,
    /// Those that were still running when their callers stopped waiting.
    pub(crate) abandoned: Mutex<Vec<Recording>>,
    is_lost: AtomicBool,
}

/// What this process has made on a device so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub buffers: usize,
    pub pipelines: usize,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits until no device of this process is running anything.
pub fn settle_devices() {
    for device in lock(&OPEN).iter().filter(|device| device.usable().is_ok()) {
        // After a failure nothing is running either.
        let _ = device.settle::<Error>(|| Ok(()));
        // SAFETY: the queue is locked while it is used.
        let _ = unsafe { device.raw.queue_wait_idle(*lock(&device.queue)) };
    }
}

impl Device {
    pub fn open(info: &DeviceInfo) -> Result<Arc<Self>> {
        let instance = Instance::get()?;
        let mut open = lock(&OPEN);
        if let Some(device) =
            open.iter().find(|device| device.info.handle == info.handle && !device.is_lost())
        {
            return Ok(device.clone());
        }

        let queues = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(info.queue_family)
            .queue_priorities(&[1.0])];
        let raw = info.has.request(|features, mut extensions| {
            // A device that offers this extension must be opened with it.
            if info.is_portable_subset {
                extensions.push(khr::portability_subset::NAME);
            }
            let names: Vec<_> = extensions.iter().map(|name| name.as_ptr()).collect();
            let create = vk::DeviceCreateInfo::default()
                .queue_create_infos(&queues)
                .enabled_extension_names(&names)
                .push_next(features);
            // SAFETY: the device offers the queue, features and extensions, and `create`'s data outlives the call.
            unsafe { attempt(|| instance.raw.create_device(info.handle, &create, None)) }
        })?;
        // SAFETY: the queue was asked for above.
        let queue = unsafe { raw.get_device_queue(info.queue_family, 0) };
        let allocator = Allocator::new(&AllocatorCreateDesc {
            instance: instance.raw.clone(),
            device: raw.clone(),
            physical_device: info.handle,
            debug_settings: Default::default(),
            buffer_device_address: false,
            allocation_sizes: AllocationSizes::new(BLOCK_BYTES, BLOCK_BYTES),
        })?;
        let device = Arc::new(Self {
            info: info.clone(),
            losses: open.iter().filter(|earlier| earlier.info.handle == info.handle).count(),
            raw,
            queue: queue.into(),
            allocator: allocator.into(),
            usage: Mutex::default(),
            abandoned: Mutex::default(),
            is_lost: false.into(),
            instance,
        });
        open.push(device.clone());
        Ok(device)
    }

    pub fn usage(&self) -> Usage {
        *lock(&self.usage)
    }

    /// Bytes of memory that the allocator holds, with what is unused in its blocks.
    pub fn reserved_bytes(&self) -> usize {
        lock(&self.allocator).capacity() as usize
    }

    /// Waits for the recording that was left running, if any, unless `check` gives an error first.
    pub fn settle<E: From<Error>>(
        &self,
        check: impl Fn() -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        while let Some(recording) = { lock(&self.abandoned).pop() } {
            recording.awaited(&check)?;
        }
        Ok(())
    }

    /// As a driver reports after a reset. Nothing runs on it again, and `open` makes another.
    pub fn mark_lost(&self) {
        self.is_lost.store(true, Ordering::Relaxed);
    }

    pub(crate) fn note(&self, error: &Error) {
        if let Error::Lost = error {
            self.mark_lost();
        }
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost.load(Ordering::Relaxed)
    }

    pub fn usable(&self) -> Result<&Self> {
        if self.is_lost() { Err(Error::Lost) } else { self.owned() }
    }

    /// Fails in a process that inherited the device through `fork()`.
    pub(crate) fn owned(&self) -> Result<&Self> {
        if self.instance.is_inherited() { Err(Error::Forked) } else { Ok(self) }
    }
}
