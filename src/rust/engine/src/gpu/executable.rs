//! A plan as Vulkan commands, and a run of them.

use std::sync::Arc;

use vulkan::{Buffer, Command, Device, Pipeline, Recording, Slice};

use super::launch::{Binding, Launch};
use super::{Gpu, compiler, kernels};
use crate::plan::{Activity, Executable, Memory, Panels, Plan, StepInfo, StepKind, Stopwatch, Timing};
use crate::program::{self, Slots, Source, Strings, reference};
use crate::tensor::Tensor;
use crate::{Result, cpu};

/// Each port and status word starts on a multiple of this in the staging buffer.
const STAGING_STEP: usize = 256;
/// The most groups along one axis that every device allows.
const MAX_GROUPS: usize = 65_535;
/// The multiply-adds that one core of a GPU does in about a tenth of a second. Watchdogs allow two seconds.
const WORK_A_CORE: f64 = 5e9;

/// A row of the plan: an upload, a step or a download.
struct Row {
    wave: usize,
    /// Each waits for the one before it.
    commands: Vec<Command>,
    work: f64,
}

pub struct Recorded {
    device: Arc<Device>,
    plan: Plan,
    rows: Vec<Row>,
    work_a_submission: f64,
    /// In the staging buffer, for each import and each export.
    ports: Vec<Slice>,
    /// In the staging buffer, with the step that reports there.
    statuses: Vec<(Slice, usize)>,
    /// One for each `Timing`, made when it is first needed, with the intervals between its timestamps.
    recordings: [Option<(Recording, Vec<Option<usize>>)>; 3],
}

impl Recorded {
    pub fn new(plan: Plan, gpu: &mut Gpu) -> Result<Self> {
        let launches: Vec<Vec<Launch>> =
            plan.steps.iter().map(|step| kernels::launches(step, &gpu.target)).collect();
        let all: Vec<&Launch> = launches.iter().flatten().collect();
        let mut pipelines = compiler::pipelines(&gpu.device, &all, &gpu.pool)?.into_iter();

        let scratch = |launches: &Vec<Launch>| {
            let bindings = launches.iter().flat_map(|launch| &launch.bindings);
            bindings
                .map(|binding| if let Binding::Scratch(bytes) = binding { bytes.end } else { 0 })
                .max()
                .unwrap_or(0)
        };
        let memory = Memory::new(&plan, &launches.iter().map(scratch).collect::<Vec<_>>(), true);
        let arena = gpu.arena.at_least(&gpu.device, memory.size)?;
        let ports: Vec<program::Buffer> = [&plan.imports[..], &plan.exports].concat();
        let statuses =
            all.iter().flat_map(|launch| &launch.bindings).filter(|b| matches!(b, Binding::Status)).count();
        let staged: usize = ports.iter().map(|port| port.bytes().next_multiple_of(STAGING_STEP)).sum();
        let staging = gpu.staging.at_least(&gpu.device, staged + statuses * STAGING_STEP)?;

        let work_a_submission = WORK_A_CORE * gpu.target.cores as f64;
        let mut binder = Binder { gpu, memory, arena, staging, staged: 0, statuses: Vec::new() };
        let staged: Vec<Slice> = ports.iter().map(|port| binder.stage(port.bytes())).collect();
        let mut rows = Vec::new();
        for (index, (port, host)) in ports.iter().zip(staged.iter().cloned()).enumerate() {
            let device = binder.arena.slice(binder.memory.offsets[port], port.bytes());
            let (wave, from, to) =
                if index < plan.imports.len() { (0, host, device) } else { (usize::MAX, device, host) };
            rows.push(Row { wave, commands: vec![Command::Copy { from, to }], work: 0.0 });
        }
        for (index, (step, launches)) in plan.steps.iter().zip(&launches).enumerate() {
            let commands = launches
                .iter()
                .zip(&mut pipelines)
                .map(|(launch, pipeline)| binder.dispatch(index, launch, pipeline));
            let work = step.multiply_adds() + 16.0 * step.output.layout.len() as f64;
            rows.push(Row { wave: plan.waves[index], commands: commands.collect::<Result<_>>()?, work });
        }
        rows.sort_by_key(|row| row.wave);

        let Binder { gpu, statuses, .. } = binder;
        let (device, recordings) = (gpu.device.clone(), [None, None, None]);
        Ok(Self { device, plan, rows, work_a_submission, ports: staged, statuses, recordings })
    }

    /// The rows of a wave overlap, unless each is timed. Each interval between two timestamps comes with its
    /// row, or with none if it is the pause between two submissions.
    fn record(&self, timing: Timing) -> Result<(Recording, Vec<Option<usize>>)> {
        let (mut commands, mut intervals, mut work) = (Vec::new(), Vec::new(), 0.0);
        commands.extend((timing != Timing::Off).then_some(Command::Timestamp));
        let mut end_interval = |commands: &mut Vec<Command>, is_wanted: bool, row: Option<usize>| {
            commands.extend(is_wanted.then_some(Command::Timestamp));
            intervals.extend(is_wanted.then_some(row));
        };
        let (whole, each) = (timing == Timing::Whole, timing == Timing::Steps);
        for (index, wave) in self.rows.chunk_by(|a, b| a.wave == b.wave && !each).enumerate() {
            if work > self.work_a_submission {
                end_interval(&mut commands, whole, Some(0));
                commands.push(Command::Cut);
                end_interval(&mut commands, whole || each, None);
                work = 0.0;
            }
            for phase in 0..wave.iter().map(|row| row.commands.len()).max().unwrap_or(0) {
                commands.extend((index + phase > 0).then_some(Command::Barrier));
                commands.extend(wave.iter().filter_map(|row| row.commands.get(phase)).cloned());
            }
            end_interval(&mut commands, each, Some(index));
            work += wave.iter().map(|row| row.work).sum::<f64>();
        }
        end_interval(&mut commands, whole, Some(0));
        Ok((Recording::new(&self.device, commands)?, intervals))
    }
}

impl Executable for Recorded {
    fn run(&mut self, slots: &mut Slots, watch: &mut Stopwatch) -> Result<()> {
        self.device.usable()?;
        let timing = watch.timing();
        let recording = self.recordings[timing as usize].take().map(Ok).unwrap_or_else(|| {
            watch.begin(Activity::Compile);
            self.record(timing)
        })?;
        let (recording, intervals) = self.recordings[timing as usize].insert(recording);

        let (uploads, downloads) = self.ports.split_at(self.plan.imports.len());
        for (row, (buffer, staged)) in self.plan.imports.iter().zip(uploads).enumerate() {
            watch.begin_step(row);
            staged.access(|bytes| bytes.copy_from_slice(slots[buffer].bytes()));
        }
        self.statuses.iter().for_each(|(status, _)| status.access(|bytes| bytes.fill(0)));

        watch.begin(Activity::Wait);
        watch.device_ran(intervals, &recording.run()?);

        for (status, step) in &self.statuses {
            let [size, _, low, high]: [u32; 4] = status.access(|bytes| bytemuck::pod_read_unaligned(bytes));
            if size > 0 {
                let index = i64::from(high) << 32 | i64::from(low);
                return Err(self.plan.steps[*step].blame(reference::index_error(index, size as usize)));
            }
        }
        for (row, (&buffer, staged)) in
            (self.rows.len() - downloads.len()..).zip(self.plan.exports.iter().zip(downloads))
        {
            watch.begin_step(row);
            slots.insert(buffer, staged.access(|bytes| Strings::default().decode(buffer, bytes))?);
        }
        Ok(())
    }

    fn describe(&self) -> Vec<StepInfo> {
        let uploads = self.plan.imports.iter().map(|&buffer| StepInfo::transfer(StepKind::Upload, buffer));
        let downloads =
            self.plan.exports.iter().map(|&buffer| StepInfo::transfer(StepKind::Download, buffer));
        let infos = uploads.chain(self.plan.steps.iter().map(StepInfo::of)).chain(downloads);
        let complete = |(index, info): (usize, StepInfo)| StepInfo {
            on_gpu: true,
            dispatches: self.rows[index].commands.len(),
            barrier: index > 0 && self.rows[index].wave != self.rows[index - 1].wave,
            ..info
        };
        infos.enumerate().map(complete).collect()
    }
}

/// Gives each binding its place on the device.
struct Binder<'a> {
    gpu: &'a mut Gpu,
    memory: Memory,
    arena: Arc<Buffer>,
    staging: Arc<Buffer>,
    /// Bytes of the staging buffer that are taken.
    staged: usize,
    statuses: Vec<(Slice, usize)>,
}

impl Binder<'_> {
    fn stage(&mut self, bytes: usize) -> Slice {
        let slice = self.staging.slice(self.staged, bytes);
        self.staged += bytes.next_multiple_of(STAGING_STEP);
        slice
    }

    fn dispatch(&mut self, step: usize, launch: &Launch, pipeline: Arc<Pipeline>) -> Result<Command> {
        let mut buffers: Vec<Slice> =
            launch.bindings.iter().map(|binding| self.bind(step, binding)).collect::<Result<_>>()?;
        let mut pushed = launch.words.clone();
        if !compiler::is_pushed(launch, &self.gpu.device) {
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

    fn bind(&mut self, step: usize, binding: &Binding) -> Result<Slice> {
        Ok(match binding {
            Binding::Part(view, range) => {
                let (start, len) = (range.start * view.lane().size(), range.len() * view.lane().size());
                match &view.source {
                    Source::Buffer(buffer) => self.arena.slice(self.memory.offsets[buffer] + start, len),
                    Source::Constant(constant) => self.weight(constant, None)?.slice(start, len),
                }
            }
            Binding::Packed { constant, panels, width } => {
                let buffer = self.weight(constant, Some((panels, *width)))?;
                buffer.slice(0, buffer.size())
            }
            Binding::Scratch(bytes) => self.arena.slice(self.memory.scratch[step] + bytes.start, bytes.len()),
            Binding::Status => {
                let status = self.stage(16);
                self.statuses.push((status.clone(), step));
                status
            }
        })
    }

    fn weight(&mut self, constant: &Tensor, packing: Option<(&Panels, usize)>) -> Result<Arc<Buffer>> {
        let Gpu { weights, device, pool, .. } = self.gpu;
        weights.get(constant, packing, || {
            let packed =
                packing.map(|(panels, width)| cpu::packed(pool, constant, panels, width)).transpose()?;
            Ok(Buffer::with_data(device, packed.as_deref().unwrap_or(constant.bytes()))?)
        })
    }
}
