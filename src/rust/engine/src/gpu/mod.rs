//! The Vulkan back end: WGSL templates, compiled at run time and replayed from recorded command buffers.

mod attention;
mod binder;
mod codes;
mod compiler;
mod cost;
mod device;
mod disk;
mod executable;
mod facts;
mod formula;
mod gemm;
mod indexing;
mod kernels;
mod launch;
mod method;
mod prepared;
mod recurrent;
mod reduce;
mod region;
mod repeat;
mod resident;
mod sliding;
mod spirv;
mod split;
mod tiling;
mod tuned;
mod weights;
mod winograd;

use std::sync::Arc;

use device::Target;
pub use device::{GpuOptions, devices, open, settle};
pub use disk::{CacheFile, set_cache_folder};
pub use tiling::Tiling;
use vulkan::{Buffer, Device, Location};
pub use vulkan::{DeviceInfo, DeviceKind, Usage};

use crate::Result;
use crate::cpu::Pool;
use crate::passes;
use crate::plan::{Backend, Executable, Plan, WeightCache};
use crate::program::{Program, Step};

pub(crate) struct Gpu {
    device: Arc<Device>,
    target: Target,
    /// For packing weights and compiling shaders.
    pool: Arc<Pool>,
    weights: WeightCache<Buffer>,
    recent: prepared::Recent,
    arena: Growing,
    staging: Growing,
    /// The most bytes that any plan has had alive at once.
    live: usize,
}

/// A model's use of its device, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct DeviceMemory {
    pub weights: usize,
    pub arena: usize,
    /// The most that is alive in the arena at once.
    pub live: usize,
    /// Host memory that inputs and outputs pass through.
    pub staging: usize,
    /// All that the process has taken from the driver, for all its models.
    pub reserved: usize,
    pub made: Usage,
}

/// What a driver's compiler says of one shader, in its own words, such as `Spilled VGPRs`.
pub struct Statistics {
    pub variant: String,
    pub counts: Vec<(String, u64)>,
}

/// A buffer that the model's plans share. When it is outgrown, the older plans keep the older one.
struct Growing(Location, Option<Arc<Buffer>>);

impl Growing {
    fn size(&self) -> usize {
        self.1.as_ref().map_or(0, |buffer| buffer.size())
    }

    fn at_least(&mut self, device: &Arc<Device>, size: usize) -> Result<Arc<Buffer>> {
        if let Some(buffer) = self.1.as_ref().filter(|buffer| buffer.size() >= size) {
            return Ok(buffer.clone());
        }
        let grown = size.max((self.size() * 5 / 4).min(device.info.max_buffer_bytes));
        Ok(self.1.insert(Buffer::new(device, grown, self.0)?).clone())
    }
}

impl Gpu {
    pub fn new(device: Arc<Device>, threads: usize, options: GpuOptions, allows_halves: bool) -> Self {
        let target = Target::new(&device.info, options, allows_halves);
        Self {
            device,
            pool: Pool::shared(threads),
            weights: WeightCache::default(),
            recent: Default::default(),
            arena: Growing(target.location(), None),
            staging: Growing(Location::Host, None),
            live: 0,
            target,
        }
    }

    /// Starts afresh if the device was lost, and returns whether it did. The earlier plans are then of no use.
    pub fn recover(&mut self) -> Result<bool> {
        if !self.device.is_lost() {
            return Ok(false);
        }
        self.device = Device::open(&self.device.info)?;
        (self.weights, self.recent, self.arena.1, self.staging.1) = Default::default();
        Ok(true)
    }

    pub fn name(&self) -> String {
        self.device.info.name.clone()
    }

    pub fn memory(&self) -> DeviceMemory {
        DeviceMemory {
            weights: self.weights.alive().map(|buffer| buffer.size()).sum(),
            arena: self.arena.size(),
            live: self.live,
            staging: self.staging.size(),
            reserved: self.device.reserved_bytes(),
            made: self.device.usage(),
        }
    }

    /// From now on each product takes the method of this rank, or its last. `None` ends the trials.
    pub fn set_trial(&mut self, rank: Option<usize>) {
        self.target.trial = rank;
        self.recent.clear();
    }

    /// Takes the problem and the variant of each winning step. Returns whether they are on disk.
    pub fn remember<'a>(&mut self, winners: impl Iterator<Item = (&'a str, &'a str)>) -> bool {
        self.recent.clear();
        let method = |variant: &str| variant.split(' ').next()?.parse().ok();
        self.target
            .tuned
            .add(winners.filter_map(|(problem, variant)| Some((problem.into(), method(variant)?))))
    }

    fn cut_to_fit(&self, steps: Vec<Step>) -> Vec<Step> {
        let fit = |step| split::to_fit(step, &self.target).expect("only steps that can run are placed here");
        steps.into_iter().flat_map(fit).collect()
    }

    pub fn statistics(&self, steps: &[Step]) -> Result<Vec<Statistics>> {
        let steps = steps.iter().filter_map(|step| split::to_fit(step.clone(), &self.target)).flatten();
        let launches: Vec<_> = steps.flat_map(|step| kernels::launches(&step, &self.target)).collect();
        let counts = compiler::statistics(self, &Vec::from_iter(&launches))?;
        Ok(launches
            .into_iter()
            .zip(counts)
            .map(|(launch, counts)| Statistics { variant: launch.variant, counts })
            .collect())
    }
}

impl Backend for Gpu {
    fn can_run(&self, step: &Step) -> bool {
        kernels::supports(step, &self.target) && split::to_fit(step.clone(), &self.target).is_some()
    }

    fn compile(&mut self, mut program: Program) -> Result<Box<dyn Executable>> {
        self.device.usable()?;
        let kept = std::mem::take(&mut program.kept);
        let program = Program { steps: self.cut_to_fit(program.steps), ..program };
        // Parameters and scales may each take a binding too.
        let program = passes::save_dispatches(program, self.target.info.max_bindings - 2);
        Ok(Box::new(executable::Recorded::new(Plan::overlapped(program), &kept, self)?))
    }
}
