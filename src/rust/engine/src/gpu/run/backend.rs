//! A model's back end on one device: the memory that its plans share, and the making of each plan.

use std::sync::Arc;

use vulkan::{Buffer, Device, Location, Usage};

use super::feedback::Feedback;
use super::pace::Pace;
use super::{executable, prepared};
use crate::Result;
use crate::gpu::device::{GpuOptions, Target};
use crate::gpu::fit::{split, storage};
use crate::gpu::{compile, kernels};
use crate::passes;
use crate::plan::{Backend, Executable, Plan, WeightCache};
use crate::program::{Program, Step};
use crate::threads::Pool;

pub(crate) struct Gpu {
    pub(super) device: Arc<Device>,
    options: GpuOptions,
    pub(super) target: Target,
    pub(super) feedback: Feedback,
    /// For packing weights and compiling shaders.
    pub(super) pool: Arc<Pool>,
    pub(super) weights: WeightCache<Buffer>,
    pub(super) recent: prepared::Recent,
    pub(super) arena: Growing,
    pub(super) staging: Growing,
    /// The most bytes that any plan has had alive at once.
    pub(super) live: usize,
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
pub(super) struct Growing {
    location: Location,
    buffer: Option<Arc<Buffer>>,
}

impl Growing {
    fn new(location: Location) -> Self {
        Self { location, buffer: None }
    }

    fn size(&self) -> usize {
        self.buffer.as_ref().map_or(0, |buffer| buffer.size())
    }

    pub fn at_least(&mut self, device: &Arc<Device>, size: usize) -> Result<Arc<Buffer>> {
        if let Some(buffer) = self.buffer.as_ref().filter(|buffer| buffer.size() >= size) {
            return Ok(buffer.clone());
        }
        let grown = size.max((self.size() * 5 / 4).min(device.info.max_buffer_bytes));
        Ok(self.buffer.insert(Buffer::new(device, grown, self.location)?).clone())
    }
}

impl Gpu {
    pub fn new(device: Arc<Device>, threads: usize, options: GpuOptions, allows_f16: bool) -> Self {
        let mut target = Target::new(&device.info, &options, allows_f16);
        Self {
            feedback: first_feedback(&device, &mut target, &options),
            options,
            device,
            pool: Pool::shared(threads),
            weights: WeightCache::default(),
            recent: Default::default(),
            arena: Growing::new(target.location()),
            staging: Growing::new(Location::Host),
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
        self.feedback = first_feedback(&self.device, &mut self.target, &self.options);
        self.weights = WeightCache::default();
        self.recent.clear();
        self.arena.buffer = None;
        self.staging.buffer = None;
        Ok(true)
    }

    /// Takes in what runs have shown: that f16 does not suit, or that steps are cut for another pace. Returns whether
    /// the earlier plans must be made again.
    pub fn adapt(&mut self) -> bool {
        const MOST_DRIFT: f64 = 4.0;
        let state = self.feedback.state();
        let drift = state.pace.work_a_step() / self.target.work_a_submission;
        if state.kept_wide == self.target.kept_wide && (1.0 / MOST_DRIFT..=MOST_DRIFT).contains(&drift) {
            return false;
        }
        self.target.kept_wide = state.kept_wide;
        self.target.work_a_submission = state.pace.work_a_step();
        self.recent.clear();
        true
    }

    /// Whether a value has been too large for f16.
    pub fn has_overflowed(&self) -> bool {
        self.feedback.state().kept_wide.all
    }

    /// While it is set, a run may return before the device has ended, and its outputs wait when they are read.
    pub fn set_deferring(&self, may_defer: bool) {
        self.feedback.state().may_defer = may_defer;
    }

    pub fn is_deferring(&self) -> bool {
        self.feedback.state().may_defer
    }

    pub fn name(&self) -> String {
        self.device.info.name.clone()
    }

    pub fn memory(&self) -> DeviceMemory {
        DeviceMemory {
            weights: self.weights.alive().map(|buffer| buffer.size()).sum(),
            arena: self.arena.size(),
            live: self.live,
            staging: self.staging.size() + self.feedback.state().loans.bytes(),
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

    pub(super) fn cut_to_fit(&self, steps: Vec<Step>) -> Vec<Step> {
        let fit = |step| split::to_fit(step, &self.target).expect("only steps that can run are placed here");
        steps.into_iter().flat_map(fit).collect()
    }

    /// The program as this device runs it.
    fn fitted(&self, program: Program) -> Program {
        let kept = program.kept.clone();
        let program = Program { steps: self.cut_to_fit(program.steps), kept: Vec::new(), ..program };
        // Parameters and scales may each take a binding too.
        let mut program = passes::save_dispatches(program, self.target.info.max_bindings - 2);
        storage::narrow(&mut program, &kept, &self.target);
        program
    }

    pub fn statistics(&self, program: &Program) -> Result<Vec<Statistics>> {
        let steps = self.fitted(program.clone()).steps;
        let launches: Vec<_> = steps.iter().flat_map(|step| kernels::launches(step, &self.target)).collect();
        let counts = compile::statistics(&self.device, &Vec::from_iter(&launches))?;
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

    fn compile(&mut self, program: Program) -> Result<Box<dyn Executable>> {
        self.device.usable()?;
        let kept = program.kept.clone();
        let plan = Plan::overlapped(self.fitted(program));
        Ok(Box::new(executable::Recorded::new(plan, &kept, self)?))
    }
}

/// For a device that is newly opened. The target takes its pace.
fn first_feedback(device: &Device, target: &mut Target, options: &GpuOptions) -> Feedback {
    let pace = Pace::new(target.cores, device.info.is_software(), device.losses, options);
    target.work_a_submission = pace.work_a_step();
    Feedback::new(pace, target.kept_wide)
}
