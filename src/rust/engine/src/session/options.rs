//! How a model is loaded, and the choice of its device.

use std::str::FromStr;

use super::Choice;
use crate::cpu::Simd;
use crate::gpu::{self, GpuOptions};
use crate::threads::default_threads;
use crate::{Error, Result, error};

#[derive(Clone, Debug)]
pub struct Options {
    pub device: Device,
    pub threads: usize,
    /// Without it, nothing is fused and no copy is removed.
    pub optimize: bool,
    /// Lets a GPU hold weights, and multiply, in half precision. Sums stay float32.
    pub allows_f16: bool,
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
        Self {
            device: Device::Best,
            threads: default_threads(),
            optimize: true,
            allows_f16: false,
            allows_bf16: false,
            input_shapes: Vec::new(),
            simd: None,
            gpu: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    /// A real GPU if there is one that is faster than the CPU, and else the CPU.
    Best,
    Cpu,
    /// The numbered row of the device list, from 1. Without one, the best, even if it is a software driver.
    Vulkan(Option<usize>),
    /// The plain double-precision primitives that the kernels are tested against. Very slow.
    Reference,
}

impl Device {
    /// `None` where the host is asked for.
    pub(super) fn open(self, threads: usize) -> Result<Option<Choice>> {
        match self {
            Self::Cpu | Self::Reference => Ok(None),
            Self::Vulkan(row) => Ok(Some(Choice::Gpu(gpu::open(row)?))),
            Self::Best => Choice::of_this_machine(threads).map(Some),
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
