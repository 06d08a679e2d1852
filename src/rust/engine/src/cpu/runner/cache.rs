//! A decoder's caches in host memory.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Cpu;
use crate::Result;
use crate::tensor::cache::{Filling, Holder, Part};
use crate::tensor::{Block, HUGE_PAGE, Remote, Tensor};

#[derive(Debug)]
struct HostMemory(Mutex<Block>);

impl HostMemory {
    fn of(memory: &dyn Remote) -> Option<MutexGuard<'_, Block>> {
        let Self(block) = (memory as &dyn Any).downcast_ref()?;
        Some(block.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Where kernels read and write a cache's flat memory, if the tensor is that.
pub fn memory_of(tensor: &Tensor) -> Option<*mut [u8]> {
    Some(std::ptr::from_mut(&mut HostMemory::of(tensor.remote()?)?[..]))
}

impl Remote for HostMemory {
    fn download(&self) -> Result<Block> {
        let own = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut block = Block::zeroed(own.len())?;
        block.copy_from_slice(&own);
        Ok(block)
    }

    fn is_on_device(&self) -> bool {
        false
    }
}

impl Holder for Cpu {
    fn holds(&self, memory: &dyn Remote) -> bool {
        HostMemory::of(memory).is_some()
    }

    fn allocate(&self, bytes: usize, filling: Filling, parts: &[Part]) -> Result<Arc<dyn Remote>> {
        let mut block = Block::lasting(bytes)?;
        if vulkan::is_validating() {
            block.fill(!0);
        }
        // Most of the time goes into touching the new memory first, so the threads take a page each.
        let mut fill = |from: &[u8]| {
            self.resources.pool.for_chunks(&mut block, HUGE_PAGE, |page, to| {
                Part::copy_all(parts, from, to, page * HUGE_PAGE)
            })
        };
        match filling {
            Filling::Own(from) => fill(&HostMemory::of(from).expect("it is the host's")),
            Filling::Host(from) => fill(from),
        }
        Ok(Arc::new(HostMemory(Mutex::new(block))))
    }
}
