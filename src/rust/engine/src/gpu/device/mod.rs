//! Finding a Vulkan device, and what kernels may assume of it.

pub mod disk;
mod options;
mod target;
pub mod tiling;
mod tuned;

use std::sync::Arc;

pub use options::{F16Level, GpuOptions};
pub use target::{KeptWide, Target};
pub use tiling::Tiling;
use vulkan::{Device, DeviceInfo};

use crate::{Error, Result, error};

impl From<vulkan::Error> for Error {
    fn from(cause: vulkan::Error) -> Self {
        error!(Device, "{cause}").hint(match cause {
            vulkan::Error::Unavailable(_) => vulkan::advice(),
            vulkan::Error::Forked => "Use PSOCK or mirai workers, or the CPU.",
            vulkan::Error::OutOfMemory => "Use a smaller batch, or the CPU.",
            vulkan::Error::Lost => "The next run opens it again. Tensors that were kept on it are gone.",
            vulkan::Error::Failed(_) => "Use the CPU if it happens again.",
        })
    }
}

pub fn devices() -> Result<Vec<DeviceInfo>> {
    Ok(vulkan::devices()?)
}

/// The device in a row of [`devices`], counted from 1, or else the best one.
pub fn open(row: Option<usize>) -> Result<Arc<Device>> {
    let devices = devices()?;
    let info = match row {
        Some(row) => devices.get(row.wrapping_sub(1)).ok_or_else(|| {
            error!(Device, "there is no Vulkan device {row}")
                .hint(format!("There are {}, counted from 1.", devices.len()))
        }),
        None => (devices.iter().min_by_key(|info| info.rank()))
            .ok_or_else(|| error!(Device, "there is no device with Vulkan 1.1").hint(vulkan::advice())),
    };
    Ok(Device::open(info?)?)
}

/// Waits for the work that an interrupt has left on any device. A process must not end before it.
pub fn settle() {
    vulkan::settle_devices();
}
