//! How a model is loaded, and the choice of its device.

use std::str::FromStr;
use std::sync::Arc;

use crate::cpu::Simd;
use crate::gpu::{self, GpuOptions};
use crate::{Error, Result, error};

#[derive(Clone, Debug)]
pub struct Options {
    pub device: Device,
    pub threads: usize,
    /// Without it, nothing is fused and no copy is removed.
    pub optimize: bool,
    /// Lets a GPU hold weights, and multiply, in half precision. Sums stay float32.
    pub allows_halves: bool,
    /// Lets a CPU that is faster so round the operands of products to bfloat16. Sums stay float32.
    pub allows_bf16: bool,
    /// For inputs that come without a shape, and for plans before any run.
    pub input_shapes: Vec<(String, Vec<usize>)>,
    /// Without it, [`Simd::chosen`].
    pub simd: Option<Simd>,
    /// Without them, [`GpuOptions::from_environment`].
    pub gpu: Option<GpuOptions>,
}

impl Default for Options {
    fn default() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            device: Device::Best,
            threads,
            optimize: true,
            allows_halves: false,
            allows_bf16: false,
            input_shapes: Vec::new(),
            simd: None,
            gpu: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    /// A real GPU if there is one, and else the CPU.
    Best,
    Cpu,
    /// The numbered row of the device list, from 1. Without one, the best, even if it is a software driver.
    Vulkan(Option<usize>),
    /// The plain double-precision primitives that the kernels are tested against. Very slow.
    Reference,
}

impl Device {
    /// The Vulkan device, or `None` for the host.
    pub(super) fn open(self) -> Result<Option<Arc<vulkan::Device>>> {
        match self {
            Self::Cpu | Self::Reference => Ok(None),
            Self::Vulkan(row) => gpu::open(row).map(Some),
            Self::Best => {
                let has_gpu =
                    gpu::devices().is_ok_and(|devices| devices.iter().any(|device| !device.is_software()));
                Ok(has_gpu.then(|| gpu::open(None).ok()).flatten())
            }
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match (name, name.strip_prefix("vulkan:").and_then(|row| row.parse().ok())) {
            ("cpu", _) => Ok(Self::Cpu),
            ("vulkan", _) => Ok(Self::Vulkan(None)),
            ("reference", _) => Ok(Self::Reference),
            (_, Some(row)) => Ok(Self::Vulkan(Some(row))),
            _ => {
                Err(error!(Device, "`{name}` is not a device")
                    .hint("Use \"cpu\", \"vulkan\" or \"vulkan:N\"."))
            }
        }
    }
}
