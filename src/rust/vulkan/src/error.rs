//! What can go wrong between us and a driver.

use std::fmt;

use ash::vk;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub enum Error {
    /// There is no loader, or no driver behind it.
    Unavailable(String),
    /// This process is a fork of the one that opened Vulkan.
    Forked,
    OutOfMemory,
    Lost,
    Failed(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unavailable(cause) => write!(f, "Vulkan is not available: {cause}"),
            Self::Forked => {
                f.write_str("Vulkan was opened before this process was forked, and cannot be used in it")
            }
            Self::OutOfMemory => f.write_str("the Vulkan device is out of memory"),
            Self::Lost => f.write_str("the Vulkan device was lost"),
            Self::Failed(cause) => write!(f, "Vulkan failed: {cause}"),
        }
    }
}

impl std::error::Error for Error {}

impl From<vk::Result> for Error {
    fn from(code: vk::Result) -> Self {
        match code {
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_OUT_OF_HOST_MEMORY => {
                Self::OutOfMemory
            }
            vk::Result::ERROR_DEVICE_LOST => Self::Lost,
            _ => Self::Failed(format!("{code:?}")),
        }
    }
}

impl From<gpu_allocator::AllocationError> for Error {
    fn from(error: gpu_allocator::AllocationError) -> Self {
        match error {
            gpu_allocator::AllocationError::OutOfMemory => Self::OutOfMemory,
            _ => Self::Failed(error.to_string()),
        }
    }
}
