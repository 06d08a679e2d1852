//! Tensors that stay on a device between runs.

use std::any::Any;
use std::sync::Arc;

use vulkan::{Buffer, Command, Device, Recording};

use super::Gpu;
use crate::Result;
use crate::tensor::cache::{Filling, Holder, Part};
use crate::tensor::{Block, Remote, Tensor};

pub struct Resident(pub Arc<Buffer>);

impl Resident {
    /// The tensor's buffer, if it is on this device.
    pub fn buffer_of(tensor: &Tensor, device: &Arc<Device>) -> Option<Arc<Buffer>> {
        Self::on(tensor.remote()?, device).cloned()
    }

    fn on<'a>(memory: &'a dyn Remote, device: &Arc<Device>) -> Option<&'a Arc<Buffer>> {
        let Self(buffer) = (memory as &dyn Any).downcast_ref()?;
        buffer.is_on(device).then_some(buffer)
    }
}

impl Holder for Gpu {
    fn holds(&self, memory: &dyn Remote) -> bool {
        Resident::on(memory, &self.device).is_some()
    }

    fn allocate(&self, bytes: usize, filling: Filling, parts: &[Part]) -> Result<Arc<dyn Remote>> {
        let buffer = match filling {
            _ if parts.is_empty() => Buffer::new(&self.device, bytes, self.target.location())?,
            Filling::Host(from) => {
                let mut image = Block::zeroed(bytes)?;
                Part::copy_all(parts, from, &mut image, 0);
                Buffer::with_data(&self.device, &image)?
            }
            Filling::Own(from) => {
                let from = Resident::on(from, &self.device).expect("the memory is this device's");
                let to = Buffer::new(&self.device, bytes, self.target.location())?;
                let copy = |part: &Part| Command::Copy {
                    from: from.slice(part.from, part.len),
                    to: to.slice(part.to, part.len),
                };
                Recording::new(&self.device, parts.iter().map(copy).collect())?.run()?;
                to
            }
        };
        Ok(Arc::new(Resident(buffer)))
    }
}

impl Remote for Resident {
    fn download(&self) -> Result<Block> {
        let mut block = Block::zeroed(self.0.size())?;
        self.0.read(&mut block)?;
        Ok(block)
    }

    fn is_on_device(&self) -> bool {
        true
    }
}

impl std::fmt::Debug for Resident {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "Resident({} bytes)", self.0.size())
    }
}
