//! The Vulkan back end: WGSL templates, compiled at run time and replayed from recorded command buffers.

mod compiler;
mod device;
mod executable;
mod formula;
mod gemm;
mod kernels;
mod launch;
mod split;
mod tiling;
mod winograd;

use std::sync::Arc;

use device::Target;
pub use device::{GpuOptions, devices, open};
pub use tiling::Tiling;
use vulkan::{Buffer, Device, Location};
pub use vulkan::{DeviceInfo, DeviceKind};

use crate::Result;
use crate::cpu::Pool;
use crate::plan::{Backend, Executable, Plan, WeightCache};
use crate::program::{Program, Step};

pub(crate) struct Gpu {
    device: Arc<Device>,
    target: Target,
    /// For packing weights and compiling shaders.
    pool: Arc<Pool>,
    weights: WeightCache<Buffer>,
    arena: Growing,
    staging: Growing,
}

/// A buffer that the model's plans share. When it is outgrown, the older plans keep the older one.
struct Growing(Location, Option<Arc<Buffer>>);

impl Growing {
    fn at_least(&mut self, device: &Arc<Device>, size: usize) -> Result<Arc<Buffer>> {
        let grown = match &self.1 {
            Some(buffer) if buffer.size() >= size => return Ok(buffer.clone()),
            Some(buffer) => size.max((buffer.size() * 3 / 2).min(device.info.max_buffer_bytes)),
            None => size,
        };
        Ok(self.1.insert(Buffer::new(device, grown, self.0)?).clone())
    }
}

impl Gpu {
    pub fn new(device: Arc<Device>, threads: usize, options: GpuOptions) -> Self {
        Self {
            target: Target::new(&device.info, options),
            device,
            pool: Pool::shared(threads),
            weights: WeightCache::default(),
            arena: Growing(Location::Device, None),
            staging: Growing(Location::Host, None),
        }
    }

    pub fn name(&self) -> String {
        self.device.info.name.clone()
    }
}

impl Backend for Gpu {
    fn can_run(&self, step: &Step) -> bool {
        kernels::supports(step, &self.target) && split::to_fit(step.clone(), &self.target).is_some()
    }

    fn compile(&mut self, program: Program) -> Result<Box<dyn Executable>> {
        self.device.usable()?;
        let fit = |step| split::to_fit(step, &self.target).expect("only steps that can run are placed here");
        let program = Program { steps: program.steps.into_iter().flat_map(fit).collect(), ..program };
        Ok(Box::new(executable::Recorded::new(Plan::overlapped(program), self)?))
    }
}
