//! Memory that kernels read and write, and the host's access to it.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use ash::vk;
use gpu_allocator::MemoryLocation;
use gpu_allocator::vulkan::{Allocation, AllocationCreateDesc, AllocationScheme};

use crate::device::lock;
use crate::faults::attempt;
use crate::info::SharedMemory;
use crate::{Command, Device, Error, Recording, Result};

/// Whole buffers cross the bus through a staging buffer of at most this size.
const STAGED_BYTES: usize = 2 << 20;
const CACHE_LINE: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Device,
    /// As `Device`, but mapped where the device's memory is the host's too.
    Shared,
    /// Cached host memory that the device can reach. It stays mapped.
    Host,
}

pub struct Buffer {
    device: Arc<Device>,
    pub(crate) raw: vk::Buffer,
    allocation: Mutex<Option<Allocation>>,
    size: usize,
    shared: Option<SharedMemory>,
}

/// A range of a buffer, in bytes, which it keeps alive.
#[derive(Clone)]
pub struct Slice {
    pub(crate) buffer: Arc<Buffer>,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

impl Buffer {
    pub fn new(device: &Arc<Device>, size: usize, location: Location) -> Result<Arc<Self>> {
        if size > device.usable()?.info.max_buffer_bytes {
            return Err(Error::OutOfMemory);
        }
        let usage = vk::BufferUsageFlags::STORAGE_BUFFER
            | vk::BufferUsageFlags::TRANSFER_SRC
            | vk::BufferUsageFlags::TRANSFER_DST;
        // SAFETY: the size is not 0.
        let raw = unsafe {
            attempt(|| {
                device.raw.create_buffer(
                    &vk::BufferCreateInfo::default().size(size.max(4) as u64).usage(usage),
                    None,
                )
            })
        }?;
        lock(&device.usage).buffers += 1;
        // From here on, dropping it cleans up after any failure.
        let shared = device.info.shared_memory.filter(|_| location == Location::Shared);
        let buffer = Self { device: device.clone(), raw, allocation: Mutex::new(None), size, shared };
        // SAFETY: the buffer was just made on this device.
        let mut requirements = unsafe { device.raw.get_buffer_memory_requirements(raw) };
        requirements.alignment = requirements.alignment.max(CACHE_LINE);
        let location = match shared {
            Some(memory) => {
                requirements.memory_type_bits &= 1 << memory.index;
                MemoryLocation::CpuToGpu
            }
            None if location == Location::Host => MemoryLocation::GpuToCpu,
            None => MemoryLocation::GpuOnly,
        };
        let allocation = attempt(|| {
            lock(&device.allocator).allocate(&AllocationCreateDesc {
                name: "vulkonnx",
                requirements,
                location,
                linear: true,
                allocation_scheme: AllocationScheme::GpuAllocatorManaged,
            })
        })?;
        // SAFETY: the memory is only bound, and the allocator keeps owning it.
        let (memory, offset) = (unsafe { allocation.memory() }, allocation.offset());
        *lock(&buffer.allocation) = Some(allocation);
        // SAFETY: the allocation meets the buffer's requirements.
        unsafe { attempt(|| device.raw.bind_buffer_memory(raw, memory, offset)) }?;
        Ok(Arc::new(buffer))
    }

    /// A buffer on the device that holds `bytes`.
    pub fn with_data(device: &Arc<Device>, bytes: &[u8]) -> Result<Arc<Self>> {
        let buffer = Self::new(device, bytes.len(), Location::Shared)?;
        if buffer.shared.is_some() {
            buffer.slice(0, bytes.len()).access(|mapped| mapped.copy_from_slice(bytes));
            return Ok(buffer);
        }
        let staging = Self::new(device, bytes.len().min(STAGED_BYTES), Location::Host)?;
        for (index, chunk) in bytes.chunks(STAGED_BYTES).enumerate() {
            let from = staging.slice(0, chunk.len());
            let to = buffer.slice(index * STAGED_BYTES, chunk.len());
            from.access(|mapped| mapped.copy_from_slice(chunk));
            Recording::new(device, vec![Command::Copy { from, to }])?.run()?;
        }
        Ok(buffer)
    }

    /// Fills `bytes` from the start of a buffer on the device.
    pub fn read(self: &Arc<Self>, bytes: &mut [u8]) -> Result<()> {
        if self.shared.is_some_and(|memory| memory.is_cached) {
            self.device.usable()?.settle::<Error>(|| Ok(()))?;
            self.slice(0, self.size).access(|mapped| bytes.copy_from_slice(&mapped[..bytes.len()]));
            return Ok(());
        }
        let staging = Self::new(&self.device, bytes.len().min(STAGED_BYTES), Location::Host)?;
        for (index, chunk) in bytes.chunks_mut(STAGED_BYTES).enumerate() {
            let from = self.slice(index * STAGED_BYTES, chunk.len());
            let to = staging.slice(0, chunk.len());
            Recording::new(&self.device, vec![Command::Copy { from, to: to.clone() }])?.run()?;
            to.access(|mapped| chunk.copy_from_slice(mapped));
        }
        Ok(())
    }

    pub fn is_on(&self, device: &Arc<Device>) -> bool {
        Arc::ptr_eq(&self.device, device)
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn slice(self: &Arc<Self>, offset: usize, len: usize) -> Slice {
        assert!(
            len > 0 && offset + len <= self.size,
            "{len} bytes at {offset} are outside a buffer of {}",
            self.size
        );
        Slice { buffer: self.clone(), offset, len }
    }
}

impl Slice {
    /// `len` of its bytes, from `offset`.
    pub fn part(&self, offset: usize, len: usize) -> Self {
        assert!(offset + len <= self.len);
        Self { buffer: self.buffer.clone(), offset: self.offset + offset, len }
    }

    pub fn is_in(&self, buffer: &Arc<Buffer>) -> bool {
        Arc::ptr_eq(&self.buffer, buffer)
    }

    /// As [`Self::access`], for as long as the result lives. No recording may write the range meanwhile.
    pub fn into_mapped(self) -> Mapped {
        Mapped { bytes: self.access(|bytes| NonNull::from(bytes)), _slice: self }
    }

    /// If it lies in `from`, it takes the same bytes of `to`.
    pub fn relocate(&mut self, from: &Arc<Buffer>, to: &Arc<Buffer>) {
        if self.is_in(from) {
            *self = to.slice(self.offset, self.len);
        }
    }

    /// The bytes of a mapped buffer. The device is not using them once its recordings have run, or been settled.
    pub fn access<R>(&self, f: impl FnOnce(&mut [u8]) -> R) -> R {
        let mut allocation = lock(&self.buffer.allocation);
        let mapped =
            allocation.as_mut().and_then(Allocation::mapped_slice_mut).expect("the buffer is mapped");
        f(&mut mapped[self.offset..][..self.len])
    }
}

/// The bytes of a range of a mapped buffer, which it keeps alive.
pub struct Mapped {
    bytes: NonNull<[u8]>,
    _slice: Slice,
}

// SAFETY: it is the only way to its bytes, as a `Box` is.
unsafe impl Send for Mapped {}
// SAFETY: as above.
unsafe impl Sync for Mapped {}

impl Deref for Mapped {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: a buffer stays mapped at one address until it is dropped.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for Mapped {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { self.bytes.as_mut() }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let Ok(device) = self.device.owned() else { return };
        // SAFETY: every recording that uses the buffer holds it, so none is left.
        unsafe { device.raw.destroy_buffer(self.raw, None) };
        if let Some(allocation) = lock(&self.allocation).take() {
            // This fails only for an allocation of another allocator.
            let _ = lock(&device.allocator).free(allocation);
        }
    }
}
