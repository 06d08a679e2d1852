//! Gives each binding of a plan its place on the device.

use std::ops::Range;
use std::sync::Arc;

use vulkan::{Buffer, Command, Pipeline, Slice};

use super::Gpu;
use super::feedback::Status;
use super::prepared::Prepared;
use crate::Result;
use crate::gpu::compile;
use crate::gpu::launch::{Binding, Launch};
use crate::gpu::weights::Packing;
use crate::plan::{Memory, Plan};
use crate::program::{self, Source, View};
use crate::tensor::{Tensor, reserved};

/// Each port and status word starts on a multiple of this in the staging buffer.
pub const STAGING_STEP: usize = 256;
/// The most groups along one axis that every device allows.
const MAX_GROUPS: usize = 65_535;

pub struct Binder<'a> {
    gpu: &'a mut Gpu,
    memory: Memory,
    arena: Arc<Buffer>,
    pub staging: Arc<Buffer>,
    /// Bytes of the staging buffer that are taken.
    staged: usize,
    pub statuses: Vec<Status>,
    caches: Vec<program::Buffer>,
    /// In the order of the steps, their commands and their bindings.
    pub cache_bindings: Vec<CacheBinding>,
}

/// A binding that its command lacks, because a cache's memory comes with each run.
pub struct CacheBinding {
    pub step: usize,
    pub command: usize,
    pub slot: usize,
    /// The place among the plan's caches.
    pub cache: usize,
    pub bytes: Range<usize>,
}

impl<'a> Binder<'a> {
    /// Makes room for the `launches` of each step, and for the ports that will be `staged`.
    pub fn new(
        gpu: &'a mut Gpu,
        plan: &Plan,
        launches: &[&[Launch]],
        staged: &[program::Buffer],
    ) -> Result<Self> {
        let scratch = |launches: &&[Launch]| {
            let bindings = launches.iter().flat_map(|launch| &launch.bindings);
            bindings
                .map(|binding| if let Binding::Scratch(bytes) = binding { bytes.end } else { 0 })
                .max()
                .unwrap_or(0)
        };
        let memory = Memory::new(plan, &launches.iter().map(scratch).collect::<Vec<_>>(), true);
        let bindings = launches.iter().copied().flatten().flat_map(|launch| &launch.bindings);
        let statuses = bindings.filter(|binding| matches!(binding, Binding::Status)).count();
        let ports: usize = staged.iter().map(|port| port.bytes().next_multiple_of(STAGING_STEP)).sum();
        let arena = gpu.arena.at_least(&gpu.device, memory.size)?;
        let staging = gpu.staging.at_least(&gpu.device, ports + statuses * STAGING_STEP)?;
        gpu.live = gpu.live.max(memory.live);
        let caches = plan.caches.clone();
        Ok(Self {
            gpu,
            memory,
            arena,
            staging,
            staged: 0,
            statuses: Vec::new(),
            caches,
            cache_bindings: Vec::new(),
        })
    }

    pub fn in_arena(&self, buffer: program::Buffer) -> Slice {
        self.arena.slice(self.memory.offsets[&buffer], buffer.bytes())
    }

    pub fn whole_arena(&self) -> Slice {
        self.arena.slice(0, self.memory.size)
    }

    pub fn stage(&mut self, bytes: usize) -> Slice {
        let slice = self.staging.slice(self.staged, bytes);
        self.staged += bytes.next_multiple_of(STAGING_STEP);
        slice
    }

    /// All dispatches of a step, each of which waits for the one before it.
    pub fn commands(&mut self, step: usize, prepared: &Prepared) -> Result<Vec<Command>> {
        let known = self.statuses.len();
        let rounds = prepared.launches[0].rounds;
        let mut commands = reserved(rounds * prepared.launches.len());
        for (launch, pipeline) in prepared.launches.iter().zip(&prepared.pipelines) {
            commands.push(self.dispatch(step, commands.len(), launch, pipeline.clone())?);
        }
        self.statuses[known..]
            .iter_mut()
            .for_each(|status| status.node = prepared.step.nodes.first().cloned());
        for round in 1..rounds {
            for index in 0..prepared.launches.len() {
                let mut command = commands[index].clone();
                if let Command::Dispatch { pushed, .. } = &mut command {
                    pushed[0] = round as u32;
                }
                commands.push(command);
            }
        }
        Ok(commands)
    }

    fn dispatch(
        &mut self,
        step: usize,
        command: usize,
        launch: &Launch,
        pipeline: Arc<Pipeline>,
    ) -> Result<Command> {
        let mut buffers = Vec::with_capacity(launch.bindings.len() + 1);
        for (slot, binding) in launch.bindings.iter().enumerate() {
            match self.part_of_cache(binding) {
                Some((cache, bytes)) => {
                    self.cache_bindings.push(CacheBinding { step, command, slot, cache, bytes })
                }
                None => buffers.push(self.bind(step, binding)?),
            }
        }
        let mut pushed = launch.words.clone();
        if !compile::is_pushed(launch, &self.gpu.device) {
            let words = std::mem::take(&mut pushed);
            buffers.push(
                Buffer::with_data(&self.gpu.device, bytemuck::cast_slice(&words))?.slice(0, 4 * words.len()),
            );
        }
        let layers = launch.groups.div_ceil(MAX_GROUPS);
        Ok(Command::Dispatch {
            pipeline,
            buffers,
            pushed,
            groups: [launch.groups.div_ceil(layers) as u32, layers as u32],
        })
    }

    fn part_of_cache(&self, binding: &Binding) -> Option<(usize, Range<usize>)> {
        let Binding::Part(view, range) = binding else { return None };
        let cache = self.caches.iter().position(|&cache| Some(cache) == view.buffer())?;
        Some((cache, in_bytes(view, range)))
    }

    fn bind(&mut self, step: usize, binding: &Binding) -> Result<Slice> {
        Ok(match binding {
            Binding::Part(view, range) => {
                let bytes = in_bytes(view, range);
                match &view.source {
                    Source::Buffer(buffer) => {
                        self.arena.slice(self.memory.offsets[buffer] + bytes.start, bytes.len())
                    }
                    Source::Constant(constant) => {
                        self.weight(constant, None)?.slice(bytes.start, bytes.len())
                    }
                }
            }
            Binding::Packed(constant, packing) => {
                let buffer = self.weight(constant, Some(packing))?;
                buffer.slice(0, buffer.size())
            }
            Binding::Scratch(bytes) => self.arena.slice(self.memory.scratch[step] + bytes.start, bytes.len()),
            Binding::Status => {
                let words = self.stage(16);
                self.statuses.push(Status { words: words.clone(), node: None });
                words
            }
        })
    }

    fn weight(&mut self, constant: &Tensor, packing: Option<&Packing>) -> Result<Arc<Buffer>> {
        let Gpu { weights, device, pool, .. } = self.gpu;
        let (source, number) = packing.map_or((constant, 0), |packing| packing.key(constant));
        weights.get(source, packing.map(|packing| (&packing.panels, number)), || {
            crate::interrupt::check()?;
            let upload = |bytes: &[u8]| Ok(Buffer::with_data(device, bytes)?);
            match packing {
                Some(packing) => upload(&packing.pack(pool, constant)?),
                None => constant.with_bytes(upload)?,
            }
        })
    }
}

fn in_bytes(view: &View, elements: &Range<usize>) -> Range<usize> {
    let size = view.storage().size(view.compute_type());
    elements.start * size..elements.end * size
}
