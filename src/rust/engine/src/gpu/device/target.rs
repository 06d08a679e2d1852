//! A device's limits and features, as a model may use them.

use vulkan::{DeviceInfo, DeviceKind, Location};

use super::tuned::Tuned;
use super::{F16Level, GpuOptions, Tiling};
use crate::tensor::DType;

/// What stays in float32 because of an earlier run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeptWide {
    /// A value was too large for f16.
    pub all: bool,
    /// An input lay on the device already, where the host cannot round it.
    pub imports: bool,
}

/// A device as the choice of kernels sees it.
pub struct Target {
    pub info: DeviceInfo,
    pub tiling: Option<Tiling>,
    pub winograd: Option<bool>,
    pub longest_run: Option<usize>,
    /// The multiply-adds of a submission, as steps are cut for it.
    pub work_a_submission: f64,
    pub allows_f16: bool,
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
    pub fn new(info: &DeviceInfo, options: &GpuOptions, allows_f16: bool) -> Self {
        let mut info = acted(info, options);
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
            allows_f16,
            cores,
        }
    }

    /// Of the arena and of kept tensors.
    pub fn location(&self) -> Location {
        if self.info.shared_memory.is_some() { Location::Shared } else { Location::Device }
    }

    /// Whether the activations of a tensor of this type may be rounded to f16.
    pub fn may_round(&self, dtype: DType) -> bool {
        let is_allowed = dtype == DType::F16 || (dtype == DType::F32 && self.allows_f16);
        is_allowed && self.info.has.f16_storage && !self.kept_wide.all
    }

    /// The most loop iterations that one invocation may make. On a GPU they take about a second.
    pub fn max_iterations(&self) -> usize {
        if self.info.cuts_long_loops { 60_000 } else { 1 << 22 }
    }
}

/// The device that the options make of it.
fn acted(info: &DeviceInfo, options: &GpuOptions) -> DeviceInfo {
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
    if let Some(is_able) = options.loads_fragments_turned {
        info.has.loads_fragments_turned = is_able;
    }
    info
}
