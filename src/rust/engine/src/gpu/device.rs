//! Finding a Vulkan device, and what kernels may assume of it.

use std::sync::Arc;

use vulkan::{Device, DeviceInfo, DeviceKind, Location};

use super::Tiling;
use super::storage::KeptWide;
use super::tuned::Tuned;
use crate::tensor::DType;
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

/// Ways to make one device act as another, so that tests and tuning reach every path.
#[derive(Clone, Debug, Default)]
pub struct GpuOptions {
    /// For every matrix product and convolution.
    pub tiling: Option<Tiling>,
    /// Whether every convolution that can use Winograd's algorithm does, or none.
    pub winograd: Option<bool>,
    /// Chooses the kernel variants of a real GPU on a software driver too.
    pub as_hardware: bool,
    /// Acts as a device with no optional features: no 16-bit or 64-bit types, subgroups, byte products or matrices.
    pub hide_features: bool,
    /// Has no more than Apple's GPUs have. Its subgroups may then not be the device's, so it is only for compiling.
    pub as_apple: bool,
    /// Acts as a device that has no more of f16 than this.
    pub f16: Option<F16Level>,
    /// Where f16 is allowed, it holds every tensor that kernels can read in it, however small and whatever for.
    pub narrows_all: bool,
    pub max_binding_bytes: Option<usize>,
    /// Acts as a device with this many multiprocessors or compute units.
    pub cores: Option<usize>,
    /// The most neighbouring results that an invocation of a large-filter kernel takes, from 1 to 16.
    pub longest_run: Option<usize>,
    /// The multiply-adds that one submission may take, whatever time that is.
    pub work_a_submission: Option<f64>,
    /// The time that a submission aims at, on a software driver too.
    pub seconds_a_submission: Option<f64>,
}

/// What a device can do with f16. Each level has those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum F16Level {
    Storage,
    Arithmetic,
    Matrices,
}

impl std::str::FromStr for F16Level {
    type Err = ();

    fn from_str(name: &str) -> std::result::Result<Self, ()> {
        match name {
            "storage" => Ok(Self::Storage),
            "arithmetic" => Ok(Self::Arithmetic),
            "matrices" => Ok(Self::Matrices),
            _ => Err(()),
        }
    }
}

impl GpuOptions {
    /// From the variables that `CONTRIBUTING.md` lists.
    pub fn from_environment() -> Result<Self> {
        fn setting<T: std::str::FromStr>(name: &str) -> Result<Option<T>> {
            let text = std::env::var(name).ok().filter(|text| !text.is_empty());
            text.map(|text| text.parse().map_err(|_| error!(Device, "`{text}` is not a valid {name}")))
                .transpose()
        }
        Ok(Self {
            tiling: setting("VULKONNX_TILING")?,
            winograd: setting::<u8>("VULKONNX_WINOGRAD")?.map(|flag| flag == 1),
            as_hardware: setting("VULKONNX_AS_HARDWARE")? == Some(1),
            hide_features: setting("VULKONNX_HIDE_FEATURES")? == Some(1),
            as_apple: setting("VULKONNX_AS_APPLE")? == Some(1),
            f16: setting("VULKONNX_F16")?,
            narrows_all: setting("VULKONNX_NARROW_ALL")? == Some(1),
            max_binding_bytes: setting("VULKONNX_MAX_BINDING")?,
            cores: setting("VULKONNX_CORES")?,
            longest_run: setting("VULKONNX_LONGEST_RUN")?,
            work_a_submission: None,
            seconds_a_submission: None,
        })
    }
}

/// A device as the choice of kernels sees it.
pub(super) struct Target {
    pub info: DeviceInfo,
    pub tiling: Option<Tiling>,
    pub winograd: Option<bool>,
    pub longest_run: Option<usize>,
    /// The multiply-adds of a submission, as steps are cut for it.
    pub work_a_submission: f64,
    pub allows_halves: bool,
    pub narrows_all: bool,
    /// What the model's runs have shown that f16 does not suit.
    pub kept_wide: KeptWide,
    pub tuned: Tuned,
    /// While a model is tuned, the rank of the method that each product takes.
    pub trial: Option<usize>,
    /// Workgroups that run at once at full speed.
    pub cores: usize,
}

impl Target {
    /// `work_a_submission` is left for a `Pace` to set.
    pub fn new(info: &DeviceInfo, options: &GpuOptions, allows_halves: bool) -> Self {
        let mut info = info.clone();
        if options.as_hardware {
            info.kind = DeviceKind::Discrete;
            info.shared_memory = None;
        }
        if options.as_apple {
            info.kind = DeviceKind::Integrated;
            info.cores = None;
            info.max_bindings = info.max_bindings.min(29);
            info.max_shared_bytes = info.max_shared_bytes.min(32 << 10);
            info.has.subgroup = Some(32);
            info.has.float64 = false;
            info.has.matrices = None;
        }
        if options.hide_features {
            info.has = Default::default();
        }
        let level = options.f16.unwrap_or(F16Level::Matrices);
        info.has.f16_arithmetic &= level >= F16Level::Arithmetic;
        info.has.matrices.take_if(|_| level < F16Level::Matrices);
        // A kernel that rounds to f16 takes a binding to report an overflow in.
        info.has.f16_storage &= info.max_bindings >= 16;
        info.max_bindings -= usize::from(info.has.f16_storage);
        // Doubles reach a shader, and are tested for NaN there, as 64-bit integers.
        info.has.float64 &= info.has.int64;
        info.max_binding_bytes =
            info.max_binding_bytes.min(options.max_binding_bytes.unwrap_or(usize::MAX).max(1024));
        let usual = if info.kind == DeviceKind::Discrete { 40 } else { 10 };
        let cores = options.cores.unwrap_or(info.cores.unwrap_or(usual) as usize).clamp(1, 1 << 16);
        Self {
            tuned: Tuned::read(&info),
            trial: None,
            info,
            tiling: options.tiling,
            winograd: options.winograd,
            work_a_submission: f64::INFINITY,
            narrows_all: options.narrows_all,
            kept_wide: KeptWide::default(),
            longest_run: options.longest_run.map(|run| run.clamp(1, 16)),
            allows_halves,
            cores,
        }
    }

    /// Of the arena and of kept tensors.
    pub fn location(&self) -> Location {
        if self.info.shared_memory.is_some() { Location::Shared } else { Location::Device }
    }

    /// Whether the activations of a tensor of this type may be rounded to f16.
    pub fn may_round(&self, dtype: DType) -> bool {
        let is_allowed = dtype == DType::F16 || (dtype == DType::F32 && self.allows_halves);
        is_allowed && self.info.has.f16_storage && !self.kept_wide.all
    }

    /// The most loop iterations that one invocation may make. On a GPU they take about a second.
    pub fn max_iterations(&self) -> usize {
        if self.info.cuts_long_loops { 60_000 } else { 1 << 22 }
    }
}
