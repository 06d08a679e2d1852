//! The Vulkan back end: WGSL templates, compiled at run time and replayed from recorded command buffers.
//!
//! Each folder uses only those above it.
//!
//! | folder | job |
//! |---|---|
//! | `device` | Opens a device, and says what kernels may assume of it. |
//! | `weights` | Packs a constant into the form that kernels read. |
//! | `launch` | Describes one dispatch, and has the WGSL that all kernels share. |
//! | `kernels` | A folder for each family, with its templates and the code that chooses among them. |
//! | `fit` | Cuts steps to the device's limits, and chooses the buffers that are held in f16. |
//! | `compile` | Makes a pipeline of a launch. |
//! | `run` | Binds memory, records commands and replays them. |

mod compile;
mod device;
mod fit;
mod kernels;
mod launch;
mod run;
mod weights;

pub use device::disk::{CacheFile, set_cache_folder};
pub use device::{F16Level, GpuOptions, Tiling, devices, open, settle};
pub(crate) use run::Gpu;
pub use run::{DeviceMemory, Statistics};
pub use vulkan::{DeviceInfo, DeviceKind, Usage};
