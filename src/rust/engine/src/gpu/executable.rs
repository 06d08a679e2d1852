//! A plan as Vulkan commands, and a run of them.

use std::sync::Arc;

use vulkan::{Buffer, Command, Device, Location, Recording, Slice};

use super::binder::{Binder, CacheBinding, check_statuses};
use super::prepared::prepare;
use super::resident::Resident;
use super::{Gpu, split};
use crate::cpu::Pool;
use crate::plan::winograd::share_of_work;
use crate::plan::{Activity, Executable, Plan, StepInfo, StepKind, Stopwatch, Timing};
use crate::program::{self, Slots, Step};
use crate::tensor::{Block, DType, Tensor};
use crate::{Result, interrupt};

/// Bytes that one thread moves to or from the staging buffer at a time.
const COPY_CHUNK: usize = 1 << 18;

/// A row of the plan: an import, a step or an export.
struct Row {
    wave: usize,
    /// Each waits for the one before it. A port's is made when it is recorded.
    commands: Vec<Command>,
    work: f64,
    variant: String,
    problem: Option<String>,
}

/// An import or an export.
struct Port {
    buffer: program::Buffer,
    row: usize,
    in_arena: Slice,
    /// An export that stays on the device has none.
    staged: Option<Slice>,
    /// Whether the host reaches it in the arena, which `staged` then is.
    is_direct: bool,
    /// Whether its tensor is on the device, as of the latest run.
    is_resident: bool,
}

pub struct Recorded {
    device: Arc<Device>,
    pool: Arc<Pool>,
    plan: Plan,
    rows: Vec<Row>,
    ports: Vec<Port>,
    work_a_submission: f64,
    /// Of the arena and of kept exports.
    location: Location,
    /// The plan's part of the arena, if it is to be spoilt before each run.
    poisoned: Option<Slice>,
    /// In the staging buffer, with the step that reports there.
    statuses: Vec<(Slice, usize)>,
    cache_bindings: Vec<CacheBinding>,
    /// One for each `Timing`, made when it is first needed.
    recordings: [Option<Timed>; 3],
    /// What they were made for.
    outside: Outside,
}

/// The buffers of a run that are not the plan's own.
#[derive(Default)]
struct Outside {
    /// For each port whose tensor is on the device.
    ports: Vec<Option<Arc<Buffer>>>,
    caches: Vec<Arc<Buffer>>,
}

impl Outside {
    fn all(&self) -> impl Iterator<Item = Option<*const Buffer>> {
        let ports = self.ports.iter().map(Option::as_ref);
        ports.chain(self.caches.iter().map(Some)).map(|buffer| buffer.map(Arc::as_ptr))
    }
}

/// Each interval between two timestamps comes with its row, or with none if it is the pause between two submissions.
pub type Timed = (Recording, Vec<Option<usize>>);

impl Recorded {
    pub fn new(plan: Plan, kept: &[program::Buffer], gpu: &mut Gpu) -> Result<Self> {
        let prepared = prepare(&plan.steps, gpu)?;
        let launches = Vec::from_iter(prepared.iter().map(|step| &step.launches[..]));
        let (device, pool, work_a_submission) =
            (gpu.device.clone(), gpu.pool.clone(), gpu.target.work_a_submission);

        let location = gpu.target.location();
        let writes_directly = location == Location::Shared;
        let reads_directly = gpu.target.info.shared_memory.is_some_and(|memory| memory.is_cached);
        let imported = plan.imports.iter().filter(|_| !writes_directly);
        let exported = plan.exports.iter().filter(|export| !reads_directly && !kept.contains(export));
        let staged: Vec<program::Buffer> = imported.chain(exported).copied().collect();
        let mut binder = Binder::new(gpu, &plan, &launches, &staged)?;
        let first_export = plan.imports.len() + plan.steps.len();
        let port = |(row, &buffer): (usize, &program::Buffer)| {
            let is_resident = row >= first_export && kept.contains(&buffer);
            let is_direct = if row < first_export { writes_directly } else { reads_directly };
            let in_arena = binder.in_arena(buffer);
            let staged = (!is_resident)
                .then(|| if is_direct { in_arena.clone() } else { binder.stage(buffer.bytes()) });
            Port { buffer, row, in_arena, staged, is_direct, is_resident }
        };
        let ports = (0..).zip(&plan.imports).chain((first_export..).zip(&plan.exports)).map(port).collect();

        let transfer =
            |wave| Row { wave, commands: Vec::new(), work: 0.0, variant: String::new(), problem: None };
        let mut rows: Vec<Row> = plan.imports.iter().map(|_| transfer(0)).collect();
        for (index, (step, own)) in interrupt::heeding(plan.steps.iter()).zip(&prepared).enumerate() {
            let work = split::work(step, work_a_submission);
            rows.push(Row {
                wave: plan.waves[index],
                commands: binder.commands(index, own)?,
                work,
                variant: own.launches[0].variant.clone(),
                problem: own.launches[0].problem.clone(),
            });
        }
        rows.extend(plan.exports.iter().map(|_| transfer(usize::MAX)));
        let poisoned = vulkan::is_validating().then(|| binder.whole_arena());
        Ok(Self {
            device,
            pool,
            plan,
            rows,
            ports,
            work_a_submission,
            location,
            poisoned,
            statuses: binder.statuses,
            cache_bindings: binder.cache_bindings,
            recordings: Default::default(),
            outside: Outside::default(),
        })
    }

    /// The buffers that this run's tensors lie in. Each export that stays on the device gets a new one.
    fn find_outside(&mut self, slots: &Slots) -> Result<Outside> {
        let mut ports = Vec::with_capacity(self.ports.len());
        for port in &mut self.ports {
            let found = if port.row < self.plan.imports.len() {
                Resident::buffer_of(&slots[&port.buffer], &self.device)
            } else if port.is_resident {
                Some(Buffer::new(&self.device, port.buffer.bytes(), self.location)?)
            } else {
                None
            };
            port.is_resident = found.is_some();
            ports.push(found);
        }
        let cache =
            |buffer| Resident::buffer_of(&slots[buffer], &self.device).expect("a cache is on its device");
        Ok(Outside { ports, caches: self.plan.caches.iter().map(cache).collect() })
    }

    /// The commands of each row, for the buffers of this run.
    fn row_commands(&self) -> Vec<Vec<Command>> {
        let mut rows: Vec<Vec<Command>> = self.rows.iter().map(|row| row.commands.clone()).collect();
        for CacheBinding { step, command, slot, cache, bytes } in &self.cache_bindings {
            if let Command::Dispatch { buffers, .. } = &mut rows[self.plan.imports.len() + step][*command] {
                buffers.insert(*slot, self.outside.caches[*cache].slice(bytes.start, bytes.len()));
            }
        }
        for (port, resident) in self.ports.iter().zip(&self.outside.ports) {
            if port.is_direct && resident.is_none() {
                continue;
            }
            let outside =
                resident.as_ref().map(|buffer| buffer.slice(0, buffer.size())).or(port.staged.clone());
            let (outside, inside) = (outside.expect("a kept export has a buffer"), port.in_arena.clone());
            let (from, to) =
                if port.row < self.plan.imports.len() { (outside, inside) } else { (inside, outside) };
            rows[port.row].push(Command::Copy { from, to });
        }
        rows
    }

    /// The rows of a wave overlap, unless each is timed.
    fn record(&self, timing: Timing) -> Result<Timed> {
        let rows = self.row_commands();

        let (mut commands, mut intervals, mut work) = (Vec::new(), Vec::new(), 0.0);
        if let (Some(arena), Location::Device) = (&self.poisoned, self.location) {
            commands.extend([Command::Poison(arena.clone()), Command::Barrier]);
        }
        commands.extend((timing != Timing::Off).then_some(Command::Timestamp));
        let mut end_interval = |commands: &mut Vec<Command>, is_wanted: bool, row: Option<usize>| {
            commands.extend(is_wanted.then_some(Command::Timestamp));
            intervals.extend(is_wanted.then_some(row));
        };
        let (whole, each) = (timing == Timing::Whole, timing == Timing::Steps);
        let (mut rows, mut first) = (rows.into_iter().map(Vec::into_iter), 0);
        // A wave that is too long for one submission is cut too.
        let mut together = 0.0;
        let may_overlap = |a: &Row, b: &Row| {
            together += a.work;
            let overlaps = a.wave == b.wave && !each && together <= self.work_a_submission;
            together = if overlaps { together } else { 0.0 };
            overlaps
        };
        for wave in self.rows.chunk_by(may_overlap) {
            if work > self.work_a_submission {
                end_interval(&mut commands, whole, Some(0));
                commands.push(Command::Cut);
                end_interval(&mut commands, whole || each, None);
                work = 0.0;
            }
            let mut waiting: Vec<_> = rows.by_ref().take(wave.len()).collect();
            for phase in 0..waiting.iter().map(ExactSizeIterator::len).max().unwrap_or(0) {
                commands.extend((first + phase > 0).then_some(Command::Barrier));
                for (row, command) in
                    (first..).zip(&mut waiting).filter_map(|(row, own)| Some((row, own.next()?)))
                {
                    commands.extend(self.seems_to_race(first, row).then_some(Command::Barrier));
                    commands.push(command);
                }
            }
            end_interval(&mut commands, each, Some(first));
            work += wave.iter().map(|row| row.work).sum::<f64>();
            first += wave.len();
        }
        end_interval(&mut commands, whole, Some(0));
        Ok((Recording::new(&self.device, commands)?, intervals))
    }

    /// The validation layer takes a binding to be written whole, so it cannot tell that the parts of a Concat are apart.
    fn seems_to_race(&self, first_row: usize, row: usize) -> bool {
        let target =
            |row: usize| self.plan.steps.get(row.wrapping_sub(self.plan.imports.len())).map(Step::target);
        vulkan::is_validating()
            && target(row).is_some()
            && (first_row..row).any(|other| target(other) == target(row))
    }

    fn copy(&self, from: &[u8], to: &mut [u8]) {
        self.pool.for_chunks(to, COPY_CHUNK, |index, to| {
            to.copy_from_slice(&from[index * COPY_CHUNK..][..to.len()])
        });
    }
}

impl Executable for Recorded {
    fn run(&mut self, slots: &mut Slots, watch: &mut Stopwatch) -> Result<()> {
        // An interrupted run may still be writing to the staging buffer.
        self.device.usable()?.settle(interrupt::check)?;
        let (imports, timing) = (self.plan.imports.len(), watch.timing());
        let outside = self.find_outside(slots)?;
        if !outside.all().eq(self.outside.all()) {
            self.recordings = Default::default();
        }
        self.outside = outside;
        let (recording, intervals) = match self.recordings[timing as usize].take() {
            Some(known) => known,
            None => {
                watch.begin(Activity::Compile);
                self.record(timing)?
            }
        };

        if let (Some(arena), Location::Shared) = (&self.poisoned, self.location) {
            arena.access(|bytes| bytes.fill(0xff));
        }
        for port in self.ports[..imports].iter().filter(|port| !port.is_resident) {
            watch.begin_step(port.row);
            let bytes = slots[&port.buffer].on_host()?.bytes();
            port.staged.iter().for_each(|staged| staged.access(|to| self.copy(bytes, to)));
        }
        self.statuses.iter().for_each(|(status, _)| status.access(|bytes| bytes.fill(0)));

        watch.begin(Activity::Wait);
        let (recording, micros) = recording.run_checking(interrupt::check)?;
        watch.device_ran(&intervals, &micros);
        self.recordings[timing as usize] = Some((recording, intervals));
        check_statuses(&self.statuses, &self.plan.steps)?;

        for (port, resident) in self.ports.iter().zip(&self.outside.ports).skip(imports) {
            let program::Buffer { dtype, len, .. } = port.buffer;
            let tensor = match resident {
                Some(buffer) => Tensor::from_remote(dtype, &[len], Arc::new(Resident(buffer.clone()))),
                None => {
                    watch.begin_step(port.row);
                    let mut block = Block::zeroed(port.buffer.bytes())?;
                    port.staged.iter().for_each(|staged| staged.access(|from| self.copy(from, &mut block)));
                    Tensor::from_block(dtype, &[len], block)
                }
            };
            slots.insert(port.buffer, tensor);
        }
        // A kept export is another buffer at each run, so the recording is of no more use.
        if self.ports[imports..].iter().any(|port| port.is_resident) {
            self.release();
        }
        Ok(())
    }

    fn release(&mut self) {
        if self.outside.all().any(|buffer| buffer.is_some()) {
            self.recordings = Default::default();
            self.outside = Outside::default();
        }
    }

    fn describe(&self) -> Vec<StepInfo> {
        let (imports, exports) = self.ports.split_at(self.plan.imports.len());
        let transfer = |kind, port: &Port| match port.is_resident {
            true => StepInfo::resident(port.buffer),
            false => StepInfo::transfer(kind, port.buffer),
        };
        let is_copied =
            |row| self.ports.iter().any(|port| port.row == row && (port.is_resident || !port.is_direct));
        let infos = (imports.iter().map(|port| transfer(StepKind::Upload, port)))
            .chain(self.plan.steps.iter().map(StepInfo::of))
            .chain(exports.iter().map(|port| transfer(StepKind::Download, port)));
        let complete = |(index, (info, row)): (usize, (StepInfo, &Row))| StepInfo {
            on_gpu: true,
            dispatches: row.commands.len() + usize::from(is_copied(index)),
            barrier: index > 0 && row.wave != self.rows[index - 1].wave,
            share_of_work: if row.variant.starts_with("winograd:") {
                share_of_work(&info.shape)
            } else {
                1.0
            },
            precision: if row.variant.ends_with("halves") { DType::F16 } else { DType::F32 },
            variant: row.variant.clone(),
            problem: row.problem.clone(),
            ..info
        };
        infos.zip(&self.rows).enumerate().map(complete).collect()
    }
}
