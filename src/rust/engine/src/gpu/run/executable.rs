//! A plan as Vulkan commands, and a run of them.

use std::rc::Rc;
use std::sync::Arc;

use vulkan::{Buffer, Command, Device, Location, Recording, Slice};

use super::Gpu;
use super::binder::{Binder, CacheBinding, STAGING_STEP};
use super::deferred::{self, Deferred};
use super::feedback::{Feedback, Status};
use super::loans::Loan;
use super::ports::{Port, Route, routes};
use super::prepared::{Prepared, prepare};
use super::resident::Resident;
use super::script::{Row, Script};
use super::transfer;
use crate::gpu::fit::split;
use crate::plan::{Activity, Executable, Plan, StepInfo, StepKind, Stopwatch, Timing};
use crate::program::{self, Slots, Storage};
use crate::tensor::{Block, Tensor};
use crate::threads::Pool;
use crate::{Result, interrupt};

pub struct Recorded {
    device: Arc<Device>,
    pool: Arc<Pool>,
    plan: Plan,
    steps: Vec<Rc<Prepared>>,
    /// A port's command is made when it is recorded.
    rows: Vec<Row>,
    ports: Vec<Port>,
    /// Of the arena and of kept exports.
    location: Location,
    feedback: Feedback,
    /// Of all rows.
    work: f64,
    /// Where the ports are staged, and the statuses lie.
    staging: Arc<Buffer>,
    /// The plan's part of the arena, if it is to be spoilt before each run.
    poisoned: Option<Slice>,
    statuses: Vec<Status>,
    cache_bindings: Vec<CacheBinding>,
    /// One for each `Timing`, made when it is first needed.
    recordings: [Option<Timed>; 3],
    /// What they were made for.
    outside: Outside,
    work_a_submission: f64,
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

/// A script that is recorded.
pub struct Timed {
    recording: Recording,
    intervals: Vec<Option<usize>>,
    works: Vec<f64>,
}

impl Timed {
    pub fn new(device: &Arc<Device>, script: Script) -> Result<Self> {
        let Script { commands, intervals, works } = script;
        Ok(Self { recording: Recording::new(device, commands)?, intervals, works })
    }

    /// Gives it back once it has run.
    pub fn run(self, watch: &mut Stopwatch, feedback: &Feedback) -> Result<Self> {
        watch.begin(Activity::Wait);
        let (recording, micros) = self.recording.run_checking(interrupt::check)?;
        watch.device_ran(&self.intervals, &micros);
        feedback.state().pace.observe(&self.works, recording.seconds());
        Ok(Self { recording, ..self })
    }
}

impl Recorded {
    pub fn new(plan: Plan, kept: &[program::Buffer], gpu: &mut Gpu) -> Result<Self> {
        let steps = prepare(&plan.steps, gpu)?;
        let launches = Vec::from_iter(steps.iter().map(|step| &step.launches[..]));
        let device = gpu.device.clone();
        let pool = gpu.pool.clone();
        let feedback = gpu.feedback.clone();
        let work_a_submission = gpu.target.work_a_submission;

        let location = gpu.target.location();

        let routes = routes(&plan, kept, &gpu.target);
        let staged = Vec::from_iter(routes.iter().filter(|port| port.1.is_staged()).map(|port| port.0));
        let mut binder = Binder::new(gpu, &plan, &launches, &staged)?;
        let port_rows = (0..plan.imports.len()).chain(plan.imports.len() + plan.steps.len()..);
        let port = |((buffer, route), row)| Port::new(buffer, route, row, &mut binder);
        let ports = routes.into_iter().zip(port_rows).map(port).collect();

        let transfer = |wave| Row { wave, commands: Vec::new(), work: 0.0, target: None };
        let mut rows: Vec<Row> = plan.imports.iter().map(|_| transfer(0)).collect();
        for (index, (step, own)) in interrupt::heeding(plan.steps.iter()).zip(&steps).enumerate() {
            rows.push(Row {
                wave: plan.waves[index],
                commands: binder.commands(index, own)?,
                work: split::work(step, work_a_submission),
                target: Some(step.target()),
            });
        }
        rows.extend(plan.exports.iter().map(|_| transfer(usize::MAX)));
        let poisoned = vulkan::is_validating().then(|| binder.whole_arena());
        Ok(Self {
            device,
            pool,
            plan,
            steps,
            work: rows.iter().map(|row| row.work).sum(),
            rows,
            ports,
            location,
            feedback,
            poisoned,
            staging: binder.staging,
            statuses: binder.statuses,
            cache_bindings: binder.cache_bindings,
            recordings: Default::default(),
            outside: Outside::default(),
            work_a_submission,
        })
    }

    /// The buffers that this run's tensors lie in. Each export that stays on the device gets a new one.
    fn find_outside(&mut self, slots: &Slots) -> Result<Outside> {
        let mut ports = Vec::with_capacity(self.ports.len());
        for port in &mut self.ports {
            let found = if port.row < self.plan.imports.len() {
                Resident::buffer_of(&slots[&port.buffer.widened()], &self.device)
            } else if port.is_resident {
                Some(Buffer::new(&self.device, port.buffer.bytes(), self.location)?)
            } else {
                None
            };
            if found.is_some() && port.buffer.storage != Storage::Full {
                return Err(self.feedback.resident_import());
            }
            port.is_resident = found.is_some();
            ports.push(found);
        }
        let cache =
            |buffer| Resident::buffer_of(&slots[buffer], &self.device).expect("a cache is on its device");
        Ok(Outside { ports, caches: self.plan.caches.iter().map(cache).collect() })
    }

    /// For the buffers of this run. It spoils the arena, if it is given one.
    fn script(&self, ports: &[Port], poisoned: Option<&Slice>, timing: Timing) -> Script {
        let mut rows = self.rows.clone();
        for CacheBinding { step, command, slot, cache, bytes } in &self.cache_bindings {
            let row = &mut rows[self.plan.imports.len() + step];
            if let Command::Dispatch { buffers, .. } = &mut row.commands[*command] {
                buffers.insert(*slot, self.outside.caches[*cache].slice(bytes.start, bytes.len()));
            }
        }
        for (port, resident) in ports.iter().zip(&self.outside.ports) {
            if port.route == Route::Direct && resident.is_none() {
                continue;
            }
            let outside =
                resident.as_ref().map(|buffer| buffer.slice(0, buffer.size())).or(port.on_host.clone());
            let outside = outside.expect("a kept export has a buffer");
            let inside = port.in_arena.clone();
            let (from, to) =
                if port.row < self.plan.imports.len() { (outside, inside) } else { (inside, outside) };
            rows[port.row].commands.push(Command::Copy { from, to });
        }
        Script::of(&rows, poisoned, timing, self.work_a_submission)
    }

    fn stage_imports(&self, ports: &[Port], slots: &Slots, watch: &mut Stopwatch) -> Result<()> {
        for port in ports[..self.plan.imports.len()].iter().filter(|port| !port.is_resident) {
            watch.begin_step(port.row);
            let bytes = slots[&port.buffer.widened()].on_host()?.bytes();
            let staged = port.on_host.as_ref().expect("an import is staged");
            if !transfer::stage(bytes, port.buffer, staged, &self.pool) {
                return Err(self.feedback.overflow());
            }
        }
        Ok(())
    }

    /// A loan for each port that takes one. The recordings are made again if one is not that of the run before.
    fn take_loans(&mut self) -> Result<Vec<Option<Loan>>> {
        let mut loans = vec![None; self.ports.len()];
        for (port, own) in self.ports.iter_mut().zip(&mut loans).filter(|(port, _)| port.route.takes_a_loan())
        {
            let loan = self.feedback.state().loans.take(&self.device, port.buffer.widened().bytes())?;
            let is_as_before = port.on_host.as_ref().is_some_and(|earlier| earlier.is_in(loan.buffer()));
            if port.route == Route::Lent && !is_as_before {
                port.on_host = Some(loan.buffer().slice(0, port.buffer.bytes()));
                self.recordings = Default::default();
            }
            *own = Some(loan);
        }
        Ok(loans)
    }

    /// Puts the tensor of each export in `slots`.
    fn collect_exports(
        &self,
        loans: Vec<Option<Loan>>,
        slots: &mut Slots,
        watch: &mut Stopwatch,
    ) -> Result<()> {
        let ports = self.ports.iter().zip(&self.outside.ports).zip(loans);
        for ((port, resident), loan) in ports.skip(self.plan.imports.len()) {
            let program::Buffer { dtype, len, .. } = port.buffer;
            if let Some(buffer) = resident {
                let tensor = Tensor::from_remote(dtype, &[len], Arc::new(Resident(buffer.clone())));
                slots.insert(port.buffer.widened(), tensor);
                continue;
            }
            watch.begin_step(port.row);
            let staged = port.on_host.as_ref().expect("an export is kept or on the host");
            let bytes = port.buffer.widened().bytes();
            let mut block = loan.map_or_else(|| Block::zeroed(bytes), |loan| Ok(loan.into_block(bytes)))?;
            if port.route != Route::Lent {
                block = transfer::unstage(staged, port.buffer, block, &self.pool);
            }
            slots.insert(port.buffer.widened(), Tensor::from_block(dtype, &[len], block));
        }
        Ok(())
    }

    fn run_to_the_end(&mut self, slots: &mut Slots, watch: &mut Stopwatch) -> Result<()> {
        // A deferred or an interrupted run may still be using memory that the host is about to write.
        Deferred::await_latest(&self.feedback);
        self.device.settle(interrupt::check)?;
        let loans = self.take_loans()?;
        let timing = watch.timing();
        let is_shared = self.location == Location::Shared;
        let timed = match self.recordings[timing as usize].take() {
            Some(known) => known,
            None => {
                watch.begin(Activity::Compile);
                let poisoned = self.poisoned.as_ref().filter(|_| !is_shared);
                Timed::new(&self.device, self.script(&self.ports, poisoned, timing))?
            }
        };
        if let Some(arena) = self.poisoned.as_ref().filter(|_| is_shared) {
            arena.access(|bytes| bytes.fill(0xff));
        }
        self.stage_imports(&self.ports, slots, watch)?;
        Status::clear_all(&self.statuses);
        self.recordings[timing as usize] = Some(timed.run(watch, &self.feedback)?);
        Status::check_all(&self.statuses, &self.feedback)?;
        self.collect_exports(loans, slots, watch)?;
        // A kept export is another buffer at each run, so the recording is of no more use.
        if self.ports.iter().any(|port| port.route == Route::Kept) {
            self.release();
        }
        Ok(())
    }

    /// A staging buffer for one run, and the ports in it. It is laid out as the shared one, and ports that have no
    /// place there follow.
    fn own_staging(&self) -> Result<(Arc<Buffer>, Vec<Port>)> {
        let room = |port: &Port| port.buffer.bytes().next_multiple_of(STAGING_STEP);
        let mut end = self.staging.size().next_multiple_of(STAGING_STEP);
        let more: usize = self.ports.iter().filter(|port| !port.route.is_staged()).map(room).sum();
        let staging = deferred::staging(&self.device, end + more, &self.feedback)?;
        let mut ports = self.ports.clone();
        for port in &mut ports {
            if let Some(staged) = port.on_host.as_mut().filter(|_| port.route.is_staged()) {
                staged.relocate(&self.staging, &staging);
            } else {
                port.route = Route::Staged;
                port.on_host = Some(staging.slice(end, port.buffer.bytes()));
                end += room(port);
            }
        }
        Ok((staging, ports))
    }

    /// Submits the run with a staging buffer of its own, and leaves exports that wait for it.
    fn defer(&self, slots: &mut Slots, watch: &mut Stopwatch) -> Result<()> {
        let (staging, mut ports) = self.own_staging()?;
        let mut statuses = self.statuses.clone();
        statuses.iter_mut().for_each(|status| status.words.relocate(&self.staging, &staging));
        let Script { mut commands, works, .. } = self.script(&ports, self.poisoned.as_ref(), Timing::Off);
        commands.iter_mut().for_each(|command| command.relocate(&self.staging, &staging));

        self.stage_imports(&ports, slots, watch)?;
        Status::clear_all(&statuses);
        // This lets go of runs that nobody waits for.
        self.device.settle(interrupt::check)?;
        let running = Recording::new(&self.device, commands)?.start(interrupt::check)?;
        self.feedback.state().pace.observe(&works, running.seconds());
        let run = Deferred::new(running, statuses, self.feedback.clone(), self.pool.clone());
        for Port { buffer, on_host, .. } in ports.drain(self.plan.imports.len()..) {
            slots.insert(buffer.widened(), run.export(buffer, on_host.expect("no export is kept")));
        }
        Ok(())
    }
}

impl Executable for Recorded {
    fn run(&mut self, slots: &mut Slots, watch: &mut Stopwatch) -> Result<()> {
        self.device.usable()?;
        let outside = self.find_outside(slots)?;
        let pace = self.feedback.state().pace;
        let work_a_submission = pace.work().min(2.0 * self.work);
        if !outside.all().eq(self.outside.all()) || work_a_submission != self.work_a_submission {
            self.recordings = Default::default();
        }
        self.outside = outside;
        self.work_a_submission = work_a_submission;
        let defers = self.feedback.state().may_defer
            && pace.is_measured()
            && watch.timing() == Timing::Off
            && self.outside.all().all(|buffer| buffer.is_none());
        if defers { self.defer(slots, watch) } else { self.run_to_the_end(slots, watch) }
    }

    fn release(&mut self) {
        if self.outside.all().any(|buffer| buffer.is_some()) {
            self.recordings = Default::default();
            self.outside = Outside::default();
        }
    }

    fn describe(&self) -> Vec<StepInfo> {
        let (imports, exports) = self.ports.split_at(self.plan.imports.len());
        let infos = (imports.iter().map(|port| port.describe(StepKind::Upload)))
            .chain(self.steps.iter().map(|step| step.describe()))
            .chain(exports.iter().map(|port| port.describe(StepKind::Download)));
        let place = |(index, info): (usize, StepInfo)| StepInfo {
            barrier: index > 0 && self.rows[index].wave != self.rows[index - 1].wave,
            ..info
        };
        infos.enumerate().map(place).collect()
    }
}
