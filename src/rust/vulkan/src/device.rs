//! A logical device with its queue and its allocator.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ash::{khr, vk};
use gpu_allocator::AllocationSizes;
use gpu_allocator::vulkan::{Allocator, AllocatorCreateDesc};

use crate::instance::Instance;
use crate::{DeviceInfo, Error, Result};

/// The allocator's own default of 256 MB would be most of what a small model takes.
const BLOCK_BYTES: u64 = 16 << 20;

/// Each physical device is opened once, and stays open until the process ends.
pub struct Device {
    pub info: DeviceInfo,
    pub(crate) raw: ash::Device,
    pub(crate) queue: Mutex<vk::Queue>,
    pub(crate) allocator: Mutex<Allocator>,
    instance: &'static Instance,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Device {
    pub fn open(info: &DeviceInfo) -> Result<Arc<Self>> {
        static OPEN: Mutex<Vec<Arc<Device>>> = Mutex::new(Vec::new());
        let instance = Instance::get()?;
        let mut open = lock(&OPEN);
        if let Some(device) = open.iter().find(|device| device.info.handle == info.handle) {
            return Ok(device.clone());
        }

        let queues = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(info.queue_family)
            .queue_priorities(&[1.0])];
        let features = vk::PhysicalDeviceFeatures::default()
            .shader_int64(info.has_int64)
            .shader_float64(info.has_float64);
        // A device that offers this extension must be opened with it.
        let extensions =
            Vec::from_iter(info.is_portable_subset.then(|| khr::portability_subset::NAME.as_ptr()));
        let create = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_features(&features)
            .enabled_extension_names(&extensions);
        // SAFETY: the device offers the queue, features and extensions, and `create`'s data outlives the call.
        let raw = unsafe { instance.raw.create_device(info.handle, &create, None) }?;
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
            raw,
            queue: queue.into(),
            allocator: allocator.into(),
            instance,
        });
        open.push(device.clone());
        Ok(device)
    }

    /// Fails in a process that inherited the device through `fork()`.
    pub fn usable(&self) -> Result<&Self> {
        if self.instance.is_inherited() { Err(Error::Forked) } else { Ok(self) }
    }
}
