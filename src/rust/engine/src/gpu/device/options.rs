//! The options by which tests and tuning make one device act as another.

use super::Tiling;
use crate::{Result, error};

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
    /// Acts as a device that loads fragments as quickly turned, or as one that does not.
    pub loads_fragments_turned: Option<bool>,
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
            loads_fragments_turned: setting::<u8>("VULKONNX_TURNED_FRAGMENTS")?.map(|flag| flag == 1),
            narrows_all: setting("VULKONNX_NARROW_ALL")? == Some(1),
            max_binding_bytes: setting("VULKONNX_MAX_BINDING")?,
            cores: setting("VULKONNX_CORES")?,
            longest_run: setting("VULKONNX_LONGEST_RUN")?,
            work_a_submission: None,
            seconds_a_submission: None,
        })
    }
}
