//! Chooses the runs to time, and keeps the latest of them within a bound.

use std::collections::VecDeque;
use std::time::Instant;

use engine::Error;
use engine::plan::{Activity, Stopwatch, Timing};
use engine::session::{Options, Session};
use rustc_hash::FxHashSet;

use super::Call;
use super::laps::Transcriber;
use super::peaks::{crowding, peaks};
use crate::{Run, Stage, Subject, Trace, Usage, WarmUp, WholeRun};

/// A recording that goes on for ever forgets the shapes that it has seen at this many.
const MOST_SHAPES: usize = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub enum Sampling {
    /// This share of the runs, above 0 and at most 1. The oldest go when there are more than `max_steps` leaves.
    Share { share: f64, max_steps: usize },
    /// Repeats of one run. On a device, each is followed by one that only the whole-run timer times.
    Repeat { warm_up: usize, runs: usize },
}

pub struct Recorder {
    sampling: Sampling,
    origin: Instant,
    /// Runs so far, and those of them whose steps it asked to time.
    seen: u64,
    timed: u64,
    next_sample: u64,
    random: fastrand::Rng,
    wants_whole: bool,
    kept: VecDeque<Kept>,
    laps: usize,
    dropped: u64,
    whole_runs: Vec<WholeRun>,
    warm_up: Option<WarmUp>,
    /// The run just before, if it was timed, and when it ended.
    previous: Option<(Call, Instant)>,
    known_shapes: FxHashSet<u64>,
}

struct Kept {
    watch: Stopwatch,
    subject: Subject,
    /// For measuring its device later.
    options: Options,
    error: Option<String>,
    usage: Usage,
}

impl Recorder {
    pub fn new(sampling: Sampling) -> Self {
        Self {
            sampling,
            origin: Instant::now(),
            seen: 0,
            timed: 0,
            next_sample: 0,
            random: fastrand::Rng::with_seed(0),
            wants_whole: false,
            kept: VecDeque::new(),
            laps: 0,
            dropped: 0,
            whole_runs: Vec::new(),
            warm_up: None,
            previous: None,
            known_shapes: FxHashSet::default(),
        }
    }

    /// What it wants of the next run.
    pub fn timing(&self) -> Timing {
        match self.sampling {
            Sampling::Share { .. } if self.seen < self.next_sample => Timing::Off,
            Sampling::Repeat { .. } if self.wants_whole => Timing::Whole,
            _ => Timing::Steps,
        }
    }

    /// Whether it has all the repeats that it wants.
    pub fn is_done(&self) -> bool {
        matches!(self.sampling, Sampling::Repeat { warm_up, runs }
            if self.timed >= (warm_up + runs) as u64 && !self.wants_whole)
    }

    /// Takes every run, once its stopwatch has stopped. That may have timed more than was wanted, for others.
    pub fn add(&mut self, watch: &Stopwatch, session: &Session, call: &Call, error: Option<&Error>) {
        let wanted = self.timing();
        let previous = self.previous.take();
        self.seen += 1;
        self.timed += u64::from(wanted == Timing::Steps);
        let is_warm_up =
            matches!(self.sampling, Sampling::Repeat { warm_up, .. } if self.timed <= warm_up as u64);
        if wanted == Timing::Whole {
            self.wants_whole = false;
            if watch.timing() == Timing::Whole && !is_warm_up && error.is_none() {
                self.whole_runs.push(WholeRun { wall_us: watch.wall_us, device_us: watch.device_us });
            }
        } else if wanted == Timing::Steps {
            self.wants_whole = session.gpu_name().is_some();
            if !is_warm_up || error.is_some() {
                self.laps += watch.laps().len();
                let error = error.map(|error| error.message.clone());
                let subject = subject(session);
                let options = session.options().clone();
                let usage = self.usage(watch, call, previous);
                self.kept.push_back(Kept { watch: watch.clone(), subject, options, error, usage });
            } else if self.timed == 1 && compile_us(watch) > 0.0 {
                self.warm_up = Some(WarmUp { wall_us: watch.wall_us, compile_us: compile_us(watch) });
            }
            if let Sampling::Share { share, max_steps } = self.sampling {
                self.choose_next(share);
                self.shrink_to(max_steps);
                self.previous = Some((call.clone(), Instant::now()));
            }
        }
    }

    fn usage(&mut self, watch: &Stopwatch, call: &Call, previous: Option<(Call, Instant)>) -> Usage {
        if self.known_shapes.len() == MOST_SHAPES {
            self.known_shapes.clear();
        }
        let pause = previous.as_ref().zip(watch.started()).map(|((_, end), start)| start - *end);
        Usage {
            has_new_shapes: self.known_shapes.insert(call.shapes()),
            returned_bytes: previous.map_or(0, |(earlier, _)| call.bytes_from(&earlier)),
            pause_us: pause.map(|pause| pause.as_secs_f64() * 1e6),
            ..call.usage.clone()
        }
    }

    /// One run of each stretch of `1 / share`, at a random place, so that models that take turns are all seen.
    fn choose_next(&mut self, share: f64) {
        let start_of = |stretch: u64| (stretch as f64 / share).round() as u64;
        let (first, end) = (start_of(self.timed), start_of(self.timed + 1));
        self.next_sample = first + self.random.u64(..(end - first).max(1));
    }

    /// The latest prompt stays, however many tokens follow it.
    fn shrink_to(&mut self, max_steps: usize) {
        while self.laps > max_steps && self.kept.len() > 1 {
            let is_prompt = |kept: &Kept| kept.usage.stage == Some(Stage::Prompt);
            let stays =
                self.kept.len() > 2 && is_prompt(&self.kept[0]) && !self.kept.iter().skip(1).any(is_prompt);
            self.laps -= self.kept.remove(usize::from(stays)).map_or(0, |oldest| oldest.watch.laps().len());
            self.dropped += 1;
        }
    }

    /// The runs so far. The first trace of a device in a process measures its peaks.
    pub fn trace(&self) -> Trace {
        let mut transcriber = Transcriber::default();
        let mut firsts: Vec<&Kept> = Vec::new();
        for kept in &self.kept {
            let known = firsts.iter().position(|first| first.subject == kept.subject);
            let subject = known.unwrap_or(firsts.len());
            if known.is_none() {
                firsts.push(kept);
            }
            let is_first = known.is_none() && (self.dropped == 0 || kept.usage.is_first);
            let is_warm_up = is_first && compile_us(&kept.watch) > 0.0;
            let since = kept.watch.started().map_or(0.0, |start| (start - self.origin).as_secs_f64() * 1e6);
            let run = Run { subject, is_warm_up, error: kept.error.clone(), usage: kept.usage.clone() };
            transcriber.add(&kept.watch, run, since);
        }
        let mut trace = transcriber.finish();
        for Kept { subject, options, watch, .. } in firsts {
            let is_software = subject.on_gpu && is_software(&subject.device);
            let unmeasured = |error: &Error| {
                trace.about.warnings.push(format!("the device's peaks were not measured: {}", error.message));
            };
            let peaks = peaks(&subject.device, options).inspect_err(unmeasured).ok();
            let crowding =
                if subject.on_gpu { None } else { crowding(options, usual_flops(watch)).ok().flatten() };
            trace.about.subjects.push(Subject {
                peaks,
                is_software,
                crowding,
                warm_up: self.warm_up,
                ..subject.clone()
            });
        }
        trace.about.whole_runs = self.whole_runs.clone();
        trace.about.dropped = self.dropped;
        if let Sampling::Share { .. } = self.sampling {
            trace.about.unsampled = self.seen - self.timed;
        }
        trace
    }
}

fn compile_us(watch: &Stopwatch) -> f64 {
    watch
        .laps()
        .iter()
        .filter(|lap| lap.activity == Activity::Compile)
        .map(|lap| lap.end_us - lap.start_us)
        .sum()
}

/// The mean over its steps.
fn usual_flops(watch: &Stopwatch) -> f64 {
    watch.steps().map(|(step, _)| step.real_flops()).sum::<f64>() / watch.steps().count().max(1) as f64
}

/// As far as it is quick to tell.
fn subject(session: &Session) -> Subject {
    let graph = &session.model().graph;
    let options = session.options();
    let device = match session.gpu_name() {
        Some(name) if options.allows_f16 => format!("{name}, f16"),
        Some(name) => name.into(),
        None => format!("CPU, {} thread{}", options.threads, if options.threads == 1 { "" } else { "s" }),
    };
    Subject {
        model: graph.name.clone(),
        nodes: graph.nodes.len(),
        device,
        on_gpu: session.gpu_name().is_some(),
        is_unoptimized: !options.optimize,
        ..Subject::default()
    }
}

fn is_software(device: &str) -> bool {
    let devices = engine::gpu::devices().unwrap_or_default();
    devices.iter().any(|known| known.is_software() && device.starts_with(&known.name))
}
