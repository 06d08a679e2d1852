//! A stopwatch's laps as spans, with the dependencies and the transfers that their tensors imply.

use engine::plan::{Activity, Handle, Lap, StepInfo, Stopwatch};
use rustc_hash::FxHashMap;

use super::naming::describe;
use crate::builder::Builder;
use crate::{Kind, Link, Mode, Run, Shortcut, Side, Span, Step, Trace, Transfer, Use, Worker};

/// Times are multiples of this. It is exact both as a double and in nanoseconds, so that spans meet and nest
/// exactly in every program that reads them.
const TICK_US: f64 = 0.125;
/// A transfer has arrived in the last nanosecond of its span, and so before the next span starts.
const NANOSECOND_US: f64 = 1e-3;

#[derive(Default)]
pub struct Transcriber {
    builder: Builder,
    /// By address, since the stopwatches outlive it and share their rows.
    steps: FxHashMap<*const StepInfo, usize>,
    end_us: f64,
    run: Flow,
}

/// What is known of one run's data so far.
#[derive(Default)]
struct Flow {
    /// The trace's handle for each tensor.
    handles: FxHashMap<usize, usize>,
    /// By tensor, and by whether the copy is the device's.
    copies: FxHashMap<(usize, bool), Written>,
    /// By part and row, a transfer of which one half has run, and the span of that half.
    halves: FxHashMap<(usize, usize), (usize, usize)>,
    /// The latest value that the host read, which all later steps were planned for.
    guard: Option<usize>,
    /// For each of the host's threads. The device's leaves count as the first thread's, which waits for them.
    latest: FxHashMap<usize, Latest>,
    chains: usize,
}

#[derive(Clone, Copy)]
struct Latest {
    leaf: usize,
    chain: usize,
    on_device: bool,
    /// Whether it did the model's work.
    is_work: bool,
}

#[derive(Default)]
struct Written {
    /// Several steps may each fill a part.
    by: Vec<usize>,
    was_read: bool,
}

impl Transcriber {
    pub fn add(&mut self, watch: &Stopwatch, run: Run, since_us: f64) {
        let on_tick = |micros: f64| ((since_us + micros) / TICK_US).round() * TICK_US;
        let mut start_us = on_tick(0.0).max(self.end_us);
        let host = self.builder.host_or_device(false);
        self.builder.begin_run(run, host, start_us, 0.0);
        self.run = Flow::default();
        self.end_us = start_us;
        let mut free_from = FxHashMap::<usize, f64>::default();
        for lap in watch.laps() {
            start_us = match lap.thread {
                Some(thread) => {
                    on_tick(lap.start_us).max(start_us).max(*free_from.entry(thread).or_default())
                }
                None => self.end_us,
            };
            let end_us = on_tick(lap.end_us).max(start_us + TICK_US);
            self.add_lap(watch, &Lap { start_us, end_us, ..*lap });
            self.end_us = self.end_us.max(end_us);
            match lap.thread {
                Some(thread) => _ = free_from.insert(thread, end_us),
                None => start_us = end_us,
            }
        }
    }

    pub fn finish(self) -> Trace {
        self.builder.trace
    }

    fn add_lap(&mut self, watch: &Stopwatch, lap: &Lap) {
        let info = watch.step_of(lap);
        let step = match info {
            Some(info) => self.step_for(info),
            None => self.builder.step(describe_overhead(lap.activity)),
        };
        let (reads, writes): (&[Handle], &[Handle]) = match (&lap.activity, info) {
            (_, Some(info)) => (&info.reads, &info.writes),
            (Activity::Inputs, _) => (&[], &watch.inputs),
            (Activity::Outputs, _) => (&watch.outputs, &[]),
            (Activity::Guard(handle), _) => (handle.as_slice(), &[]),
            _ => (&[], &[]),
        };
        let touched = || reads.iter().chain(writes).map(|handle| handle.bytes).sum::<usize>() as f64;
        let worker = match lap.thread {
            Some(thread @ 1..) => {
                self.builder.worker(Worker::rank_of(false), thread as i32, || format!("thread {thread}"))
            }
            _ => self.builder.host_or_device(lap.on_device),
        };
        let leaf = Span {
            flops: info.map_or(0.0, |info| info.flops),
            bytes: info.map_or_else(touched, |info| info.bytes),
            ..Span::new(step, worker, lap.start_us, lap.end_us - lap.start_us)
        };
        match (self.builder.trace.steps[step].kind, lap.activity, reads) {
            (kind @ (Kind::Upload | Kind::Download), Activity::Step { part, row }, &[tensor]) => {
                self.add_transfer(leaf, lap, (part, row), tensor, kind == Kind::Upload);
            }
            _ => self.add_task(leaf, lap, reads, writes),
        }
    }

    fn step_for(&mut self, info: &StepInfo) -> usize {
        *self.steps.entry(info).or_insert_with(|| {
            let known = self.builder.trace.steps.len();
            let step = self.builder.step(describe(info));
            if step == known && info.flops > 0.0 && (info.share_of_work < 1.0 || info.is_integer) {
                self.builder.trace.about.shortcuts.push(Shortcut {
                    name: self.builder.trace.steps[step].name.clone(),
                    label: info.label.clone(),
                    share: info.real_flops() / info.flops,
                    is_integer: info.is_integer,
                });
            }
            step
        })
    }

    fn add_task(&mut self, leaf: Span, lap: &Lap, reads: &[Handle], writes: &[Handle]) {
        let mut needs: Vec<usize> =
            reads.iter().flat_map(|&tensor| self.run.read(tensor, lap.on_device)).collect();
        if !reads.is_empty() || !writes.is_empty() {
            needs.extend(self.run.guard.filter(|guard| needs.iter().all(|need| need < guard)));
        }
        let span = self.push(leaf, lap, needs);
        if let Activity::Guard(Some(_)) = lap.activity {
            self.run.guard = Some(span);
        }
        for tensor in writes {
            let copy = self.run.copies.entry((tensor.id, lap.on_device)).or_default();
            if copy.was_read {
                *copy = Written::default();
            }
            copy.by.push(span);
        }

        let mut tensors = [reads, writes].concat();
        tensors.sort_by_key(|tensor| tensor.id);
        tensors.dedup();
        for tensor in tensors {
            let mode = match (reads.contains(&tensor), writes.contains(&tensor)) {
                (true, true) => Mode::Update,
                (true, false) => Mode::Read,
                (false, _) => Mode::Write,
            };
            let handle = self.handle(tensor);
            self.builder.trace.uses.push(Use { span, handle, mode, bytes: tensor.bytes as f64 });
        }
    }

    /// The host copies to or from a staging buffer, and the device does the rest. Both halves are one transfer.
    fn add_transfer(&mut self, leaf: Span, lap: &Lap, row: (usize, usize), tensor: Handle, to_device: bool) {
        let first_half = self.run.halves.remove(&row);
        let needs = first_half.map_or_else(|| self.run.read(tensor, !to_device), |(_, span)| vec![span]);
        let span = self.push(leaf, lap, needs);
        self.run.copies.insert((tensor.id, to_device), Written { by: vec![span], was_read: false });

        let handle = self.handle(tensor);
        let side = |is_device, time_us| Side { rank: Worker::rank_of(is_device), time_us, handle };
        let transfers = &mut self.builder.trace.transfers;
        let recv = side(to_device, lap.end_us - NANOSECOND_US);
        if let Some((transfer, _)) = first_half {
            transfers[transfer].recv = recv;
        } else {
            self.run.halves.insert(row, (transfers.len(), span));
            transfers.push(Transfer {
                send: side(!to_device, lap.start_us),
                recv,
                bytes: tensor.bytes as f64,
            });
        }
    }

    /// A step goes on with the chain if it needs the step before it. What lies between steps has chains of its own.
    fn push(&mut self, leaf: Span, lap: &Lap, mut needs: Vec<usize>) -> usize {
        let is_work = self.builder.trace.steps[leaf.step].kind.is_work();
        let thread = lap.thread.unwrap_or(0);
        let goes_on = |latest: &&Latest| {
            latest.on_device == lap.on_device
                && latest.is_work == is_work
                && (!is_work || needs.contains(&latest.leaf))
        };
        self.run.chains += 1;
        let chain =
            self.run.latest.get(&thread).filter(goes_on).map_or(self.run.chains, |latest| latest.chain);
        let to = self.builder.leaf(leaf, chain);
        // The wait that ends a wave ends its chains too.
        if lap.thread.is_none() {
            self.run.latest.clear();
        }
        self.run.latest.insert(thread, Latest { leaf: to, chain, on_device: lap.on_device, is_work });
        needs.sort_unstable();
        needs.dedup();
        self.builder.trace.links.extend(needs.into_iter().map(|from| Link { from, to }));
        to
    }

    /// Each tensor of each run has its own. The names have one width and a letter, as StarPU's tools need.
    fn handle(&mut self, tensor: Handle) -> usize {
        let names = &mut self.builder.trace.handles;
        *self.run.handles.entry(tensor.id).or_insert_with(|| {
            names.push(format!("a{:011x}", names.len()));
            names.len() - 1
        })
    }
}

impl Flow {
    /// The spans that made this copy of the tensor.
    fn read(&mut self, tensor: Handle, on_device: bool) -> Vec<usize> {
        let copy = self.copies.entry((tensor.id, on_device)).or_default();
        copy.was_read = true;
        copy.by.clone()
    }
}

fn describe_overhead(activity: Activity) -> Step {
    match activity {
        Activity::Inputs => Step::plain(Kind::Convert, "(inputs)"),
        Activity::Outputs => Step::plain(Kind::Convert, "(outputs)"),
        Activity::Compile => Step::plain(Kind::Plan, Step::COMPILE),
        Activity::Guard(_) => Step::plain(Kind::Plan, "(read a value)"),
        Activity::Wait => Step::plain(Kind::Wait, "(wait)"),
        Activity::Prepare | Activity::Step { .. } => Step::plain(Kind::Plan, "(prepare)"),
    }
}
