//! Tensors that stay on a device between runs.

use std::any::Any;
use std::sync::Arc;

use vulkan::{Buffer, Device};

use crate::Result;
use crate::tensor::{Block, Remote, Tensor};

pub struct Resident(pub Arc<Buffer>);

impl Resident {
    /// The tensor's buffer, if it is on this device.
    pub fn buffer_of(tensor: &Tensor, device: &Arc<Device>) -> Option<Arc<Buffer>> {
        let Self(buffer) = (tensor.remote()? as &dyn Any).downcast_ref()?;
        buffer.is_on(device).then(|| buffer.clone())
    }
}

impl Remote for Resident {
    fn download(&self) -> Result<Block> {
        let mut block = Block::zeroed(self.0.size())?;
        self.0.read(&mut block)?;
        Ok(block)
    }
}

impl std::fmt::Debug for Resident {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Resident({} bytes)", self.0.size())
    }
}
