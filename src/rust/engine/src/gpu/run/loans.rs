//! Host memory that a large export's tensor borrows. It saves the page faults of fresh memory, and a copy too if the
//! device writes the export there itself.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use vulkan::{Buffer, Device, Location, Mapped};

use crate::Result;
use crate::tensor::Block;

/// While a clone of it lives, no run is given its buffer.
#[derive(Clone)]
pub struct Loan {
    buffer: Arc<Buffer>,
    /// It counts the clones. Recordings hold the buffer too, so its own count would not do.
    holders: Arc<()>,
}

/// A model's buffers, lent or free.
#[derive(Default)]
pub struct Loans(Vec<Loan>);

impl Loans {
    /// Runs that need the same get the same, so their recording stays valid.
    pub fn take(&mut self, device: &Arc<Device>, bytes: usize) -> Result<Loan> {
        if let Some(free) = self.0.iter().find(|loan| loan.is_free() && loan.buffer().size() >= bytes) {
            return Ok(free.clone());
        }
        // All that are free are too small, and the new one can do their work.
        self.0.retain(|loan| !loan.is_free());
        // Sizes go in steps of an eighth, since the next batch or text is often a little larger.
        let size = bytes.next_multiple_of(1 << bytes.ilog2().saturating_sub(3));
        let buffer = Buffer::new(device, size.min(device.info.max_buffer_bytes).max(bytes), Location::Host)?;
        let loan = Loan { buffer, holders: Arc::new(()) };
        self.0.push(loan.clone());
        Ok(loan)
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|loan| loan.buffer().size()).sum()
    }
}

impl Loan {
    pub fn buffer(&self) -> &Arc<Buffer> {
        &self.buffer
    }

    fn is_free(&self) -> bool {
        Arc::strong_count(&self.holders) == 1
    }

    /// Its first `bytes`, once the run that writes them has ended.
    pub fn into_block(self, bytes: usize) -> Block {
        Block::lent(Borrowed { bytes: self.buffer().slice(0, bytes).into_mapped(), _loan: self })
    }
}

struct Borrowed {
    bytes: Mapped,
    _loan: Loan,
}

impl Deref for Borrowed {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Borrowed {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}
