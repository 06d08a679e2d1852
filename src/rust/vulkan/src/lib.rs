//! Safe owners of the few Vulkan objects that compute work needs. Only this crate sees ash.
//!
//! The loader is opened at run time, so a program that links this starts on a machine with no Vulkan.
//! Every object keeps its device alive. After `fork()` the inherited ones are leaked, never used or destroyed.

mod abilities;
mod advice;
mod buffer;
mod device;
mod error;
mod faults;
mod info;
mod instance;
mod loader;
mod pipeline;
mod recording;
mod writer;

pub use abilities::{Abilities, MatrixShape};
pub use advice::advice;
pub use buffer::{Buffer, Location, Mapped, Slice};
pub use device::{Device, Usage, settle_devices};
pub use error::{Error, Result};
pub use faults::{Fault, schedule_fault};
pub use info::{DeviceInfo, DeviceKind, SharedMemory};
pub use instance::{devices, is_validating};
pub use pipeline::{Pipeline, PipelineCache, Shader};
pub use recording::{Command, Recording, Running};
