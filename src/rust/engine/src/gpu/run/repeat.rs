//! A loop's body on Vulkan. Its carried values stay in the arena, and one recording of several turns is replayed.
//! Each turn copies its slices from the staging buffer and its results to it. Where a condition may end the loop,
//! a submission has one turn.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use vulkan::{Command, Device, Slice};

use super::Gpu;
use super::binder::Binder;
use super::executable::Timed;
use super::feedback::{Feedback, Status};
use super::prepared::{Prepared, prepare};
use super::script::Script;
use crate::gpu::fit::split;
use crate::gpu::fit::storage;
use crate::gpu::launch::Launch;
use crate::plan::{Activity, Body, Pinned, Plan, StepInfo, StepKind, Stopwatch, Timing, Turns};
use crate::program::{Buffer, LoopPorts, Program, Slots};
use crate::tensor::{Block, Tensor};
use crate::{Result, interrupt};

/// The commands of a recording, and the bytes that it stages, unless one turn has more.
const MOST_COMMANDS: usize = 512;
const MOST_STAGED: usize = 4 << 20;

struct Port {
    buffer: Buffer,
    in_arena: Slice,
    /// For one that is fed or drained, it has room for each turn of a recording.
    staged: Slice,
}

impl Port {
    /// Its values in the first `turns` of a recording.
    fn staged_for(&self, turns: usize) -> Slice {
        self.staged.part(0, turns * self.buffer.bytes())
    }

    fn staged_at(&self, turn: usize) -> Slice {
        self.staged.part(turn * self.buffer.bytes(), self.buffer.bytes())
    }

    fn upload(&self, turn: usize) -> Command {
        Command::Copy { from: self.staged_at(turn), to: self.in_arena.clone() }
    }

    fn download(&self, turn: usize) -> Command {
        Command::Copy { from: self.in_arena.clone(), to: self.staged_at(turn) }
    }
}

/// One for each step.
struct Row {
    commands: Vec<Command>,
    work: f64,
    prepared: Rc<Prepared>,
}

/// What a recording does.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Job {
    Enter,
    Turns(usize),
    Leave,
}

struct Repeated {
    device: Arc<Device>,
    plan: Plan,
    rows: Vec<Row>,
    fixed: Vec<Port>,
    carried: Vec<Port>,
    fed: Vec<Port>,
    drained: Vec<Port>,
    /// The most turns in a recording.
    batch: usize,
    work_a_submission: f64,
    /// The plan's part of the arena, if it is to be spoilt before each run.
    poisoned: Option<Slice>,
    statuses: Vec<Status>,
    feedback: Feedback,
    /// By their job and their `Timing`.
    recordings: FxHashMap<(Job, usize), Timed>,
}

impl Gpu {
    /// `body` writes its carried values in place, and the device can run all its steps.
    pub fn compile_body(&mut self, body: Program, ports: &LoopPorts) -> Result<Box<dyn Body>> {
        self.device.usable()?;
        let pinned = Pinned::new(&body.steps, ports);
        let all = [&pinned.fixed[..], &pinned.changing()].concat();
        let mut body = Program { steps: self.cut_to_fit(body.steps), ..body };
        storage::narrow(&mut body, &all, &self.target);
        let plan = Plan { imports: all.clone(), exports: all, ..Plan::overlapped(body) };
        Ok(Box::new(Repeated::new(plan, &pinned, ports, self)?))
    }
}

/// `in_time` turns would fill the time of a submission.
fn turns_a_recording(ports: &LoopPorts, pinned: &Pinned, launches: &[&[Launch]], in_time: f64) -> usize {
    let streamed = || pinned.fed.iter().chain(&pinned.drained);
    let dispatches: usize = launches.iter().map(|own| own.len() * own[0].rounds).sum();
    let limits = [
        if ports.has_condition() { 1 } else { ports.most_turns as usize },
        MOST_COMMANDS / (dispatches + streamed().count()),
        MOST_STAGED / streamed().map(|port| port.bytes()).sum::<usize>().max(1),
        in_time as usize,
    ];
    limits.into_iter().min().unwrap_or(1).max(1)
}

impl Repeated {
    fn new(plan: Plan, pinned: &Pinned, ports: &LoopPorts, gpu: &mut Gpu) -> Result<Self> {
        let prepared = prepare(&plan.steps, gpu)?;
        let launches = Vec::from_iter(prepared.iter().map(|step| &step.launches[..]));
        let device = gpu.device.clone();
        let feedback = gpu.feedback.clone();
        let work_a_submission = gpu.target.work_a_submission;
        let work: Vec<f64> = plan.steps.iter().map(|step| split::work(step, work_a_submission)).collect();

        let batch = turns_a_recording(ports, pinned, &launches, work_a_submission / work.iter().sum::<f64>());
        let mut staged = [&pinned.fixed[..], &pinned.carried].concat();
        staged.extend(
            pinned.fed.iter().chain(&pinned.drained).map(|port| Buffer { len: batch * port.len, ..*port }),
        );

        let mut binder = Binder::new(gpu, &plan, &launches, &staged)?;
        let mut place = |buffers: &[Buffer], turns: usize| -> Vec<Port> {
            let port = |&buffer: &Buffer| Port {
                buffer,
                in_arena: binder.in_arena(buffer),
                staged: binder.stage(turns * buffer.bytes()),
            };
            buffers.iter().map(port).collect()
        };
        let fixed = place(&pinned.fixed, 1);
        let carried = place(&pinned.carried, 1);
        let fed = place(&pinned.fed, batch);
        let drained = place(&pinned.drained, batch);
        let mut rows = Vec::new();
        for (index, own) in interrupt::heeding(prepared.iter()).enumerate() {
            rows.push(Row {
                commands: binder.commands(index, own)?,
                work: work[index],
                prepared: own.clone(),
            });
        }
        let poisoned = vulkan::is_validating().then(|| binder.whole_arena());
        let statuses = binder.statuses;
        let recordings = FxHashMap::default();
        Ok(Self {
            device,
            plan,
            rows,
            fixed,
            carried,
            fed,
            drained,
            batch,
            work_a_submission,
            poisoned,
            statuses,
            feedback,
            recordings,
        })
    }

    fn script(&self, job: Job, timing: Timing) -> Script {
        let mut script = Script::start(timing);
        match job {
            Job::Enter => {
                script.poison(self.poisoned.as_ref());
                script.commands.extend(self.fixed.iter().chain(&self.carried).map(|port| port.upload(0)));
            }
            Job::Turns(count) => {
                for turn in 0..count {
                    script.commands.extend(self.fed.iter().map(|port| port.upload(turn)));
                    self.add_steps(&mut script, timing);
                    if !self.fed.is_empty() || !self.drained.is_empty() {
                        script.commands.push(Command::Barrier);
                    }
                    script.commands.extend(self.drained.iter().map(|port| port.download(turn)));
                }
            }
            Job::Leave => script.commands.extend(self.carried.iter().map(|port| port.download(0))),
        }
        if timing != Timing::Off {
            script.end_interval((timing == Timing::Whole).then_some(0));
        }
        script
    }

    /// One turn's steps. Those of a wave overlap, unless each is timed or takes several dispatches.
    fn add_steps(&self, script: &mut Script, timing: Timing) {
        let is_each_timed = timing == Timing::Steps;
        if is_each_timed {
            script.end_interval(None);
        }
        for (index, row) in self.rows.iter().enumerate() {
            if script.is_full(row.work, self.work_a_submission) {
                script.cut(timing);
            }
            for (phase, command) in row.commands.iter().enumerate() {
                if phase > 0 || is_each_timed || self.must_wait(index) {
                    script.commands.push(Command::Barrier);
                }
                script.commands.push(command.clone());
            }
            if is_each_timed {
                script.end_interval(Some(self.fixed.len() + self.carried.len() + index));
            }
            script.add_work(row.work);
        }
    }

    /// The validation layer takes a binding to be written whole, so it cannot tell that the parts of a Concat are apart.
    fn must_wait(&self, index: usize) -> bool {
        let Plan { steps, waves, .. } = &self.plan;
        let mut beside = (0..index).rev().take_while(|&other| waves[other] == waves[index]).peekable();
        beside.peek().is_none()
            || (vulkan::is_validating() && beside.any(|other| steps[other].target() == steps[index].target()))
    }

    fn submit(&mut self, job: Job, watch: &mut Stopwatch) -> Result<()> {
        let key = (job, watch.timing() as usize);
        let timed = match self.recordings.remove(&key) {
            Some(known) => known,
            None => {
                watch.begin(Activity::Compile);
                Timed::new(&self.device, self.script(job, watch.timing()))?
            }
        };
        self.recordings.insert(key, timed.run(watch, &self.feedback)?);
        watch.begin(Activity::Prepare);
        Ok(())
    }
}

impl Body for Repeated {
    fn run(&mut self, slots: &mut Slots, turns: &mut Turns, watch: &mut Stopwatch) -> Result<()> {
        // An interrupted run may still be writing to the staging buffer.
        self.device.usable()?.settle(interrupt::check)?;
        for port in self.fixed.iter().chain(&self.carried) {
            slots[&port.buffer].with_bytes(|from| port.staged.access(|to| to.copy_from_slice(from)))?;
        }
        Status::clear_all(&self.statuses);
        self.submit(Job::Enter, watch)?;
        while turns.remaining() > 0 {
            let count = turns.remaining().min(self.batch as u64) as usize;
            for port in &self.fed {
                port.staged_for(count).access(|to| turns.feed(port.buffer, to));
            }
            self.submit(Job::Turns(count), watch)?;
            Status::check_all(&self.statuses, &self.feedback)?;
            for (index, port) in self.drained.iter().enumerate() {
                port.staged_for(count).access(|values| turns.drain(index, values))?;
            }
            turns.advance(count)?;
        }
        self.submit(Job::Leave, watch)?;
        for Port { buffer, staged, .. } in &self.carried {
            let mut block = Block::zeroed(buffer.bytes())?;
            staged.access(|from| block.copy_from_slice(from));
            slots.insert(*buffer, Tensor::from_block(buffer.dtype, &[buffer.len], block));
        }
        Ok(())
    }

    fn describe(&self) -> Vec<StepInfo> {
        let step = |(index, row): (usize, &Row)| StepInfo {
            barrier: index == 0 || self.plan.waves[index] != self.plan.waves[index - 1],
            ..row.prepared.describe()
        };
        let upload = |port: &Port| StepInfo::transfer(StepKind::Upload, port.buffer);
        let download = |port: &Port| StepInfo::transfer(StepKind::Download, port.buffer);
        let mut rows: Vec<StepInfo> = self.fixed.iter().chain(&self.carried).map(upload).collect();
        rows.extend(self.rows.iter().enumerate().map(step));
        rows.extend(self.drained.iter().chain(&self.carried).map(download));
        rows
    }
}
