//! The timers of one run: what the host and the device were doing at each moment.
//!
//! Each activity lasts until the next begins, so a step costs one reading of the clock. The labels, nodes and
//! buffers of the steps are shared with the plan, and are looked at only when a report is made.

use std::sync::Arc;
use std::time::Instant;

use super::{Handle, StepInfo};
use crate::program::Buffer;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timing {
    /// No clock is read.
    #[default]
    Off,
    /// The whole run, on the host and on the device, with its usual schedule.
    Whole,
    /// Each step, which on a device then runs alone.
    Steps,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// The caller's values become tensors.
    Inputs,
    /// Checking inputs, finding their plan, and making room.
    Prepare,
    /// Lowering, passes, packing, shaders and recording, for shapes that are new.
    Compile,
    /// The host reads a value that later steps depend on.
    Guard(Option<Handle>),
    /// The host waits, and neither the device nor a thread is running a step.
    Wait,
    /// A row of one executable's description. The host's half of a transfer has the same row as the device's.
    Step { part: usize, row: usize },
    /// Tensors become the caller's values.
    Outputs,
}

#[derive(Clone, Copy, Debug)]
pub struct Lap {
    pub activity: Activity,
    pub on_device: bool,
    /// The host's thread, for a step of a chain that ran beside others. Only such laps overlap.
    pub thread: Option<usize>,
    /// From the start of the run.
    pub start_us: f64,
    pub end_us: f64,
}

/// A step of a chain that ran beside others.
#[derive(Clone, Copy)]
pub(crate) struct ChainLap {
    pub row: usize,
    pub thread: usize,
    pub start: Instant,
    pub end: Instant,
}

/// The default one is off.
#[derive(Clone, Debug, Default)]
pub struct Stopwatch {
    timing: Timing,
    start: Option<Instant>,
    /// The last one is still going.
    laps: Vec<Lap>,
    parts: Vec<Arc<[StepInfo]>>,
    /// Known once it has stopped.
    pub wall_us: f64,
    /// By the device's own clock.
    pub device_us: f64,
    pub inputs: Vec<Handle>,
    pub outputs: Vec<Handle>,
}

impl Stopwatch {
    pub fn start(timing: Timing) -> Self {
        let mut watch = Self { timing, start: (timing != Timing::Off).then(Instant::now), ..Self::default() };
        watch.begin(Activity::Inputs);
        watch
    }

    pub fn stop(&mut self) {
        self.wall_us = self.now();
        self.laps.last_mut().into_iter().for_each(|lap| lap.end_us = self.wall_us);
    }

    pub fn timing(&self) -> Timing {
        self.timing
    }

    pub fn started(&self) -> Option<Instant> {
        self.start
    }

    /// In order of time. None unless steps were timed.
    pub fn laps(&self) -> &[Lap] {
        &self.laps
    }

    pub fn step_of(&self, lap: &Lap) -> Option<&StepInfo> {
        if let Activity::Step { part, row } = lap.activity { Some(&self.parts[part][row]) } else { None }
    }

    /// Each row of the plan that ran, with its microseconds on the back end that it belongs to. Steps that ran side
    /// by side come in the plan's order.
    pub fn steps(&self) -> impl Iterator<Item = (&StepInfo, f64)> {
        let mut laps: Vec<&Lap> = self.laps.iter().collect();
        for wave in laps.split_mut(|lap| lap.thread.is_none()) {
            wave.sort_by_key(|lap| if let Activity::Step { row, .. } = lap.activity { row } else { 0 });
        }
        laps.into_iter().filter_map(|lap| {
            let step = self.step_of(lap).filter(|step| step.on_gpu == lap.on_device)?;
            Some((step, lap.end_us - lap.start_us))
        })
    }

    /// The host turns to something else.
    #[inline]
    pub(crate) fn begin(&mut self, activity: Activity) {
        if self.timing == Timing::Steps && self.laps.last().is_none_or(|lap| lap.activity != activity) {
            let now = if self.laps.is_empty() { 0.0 } else { self.now() };
            self.push(activity, false, now);
        }
    }

    /// The host turns to a row of the executable that is running.
    #[inline]
    pub(crate) fn begin_step(&mut self, row: usize) {
        self.begin(Activity::Step { part: self.parts.len(), row });
    }

    /// Steps of the executable that is running have run side by side. The host has then waited for their threads.
    pub(crate) fn chains_ran(&mut self, mut laps: Vec<ChainLap>) {
        laps.sort_by_key(|lap| lap.start);
        let (Some(origin), Some(first)) = (self.start, laps.first()) else { return };
        let micros = |time: Instant| (time - origin).as_secs_f64() * 1e6;
        let start_us = micros(first.start);
        self.laps.last_mut().into_iter().for_each(|lap| lap.end_us = start_us);
        self.laps.extend(laps.iter().map(|lap| Lap {
            activity: Activity::Step { part: self.parts.len(), row: lap.row },
            on_device: false,
            thread: Some(lap.thread),
            start_us: micros(lap.start),
            end_us: micros(lap.end),
        }));
        let end_us = laps.iter().map(|lap| micros(lap.end)).fold(start_us, f64::max);
        self.laps.push(Lap {
            activity: Activity::Wait,
            on_device: false,
            thread: None,
            start_us: end_us,
            end_us,
        });
    }

    pub(crate) fn note_inputs(&mut self, buffers: impl Iterator<Item = Buffer>) {
        if self.timing == Timing::Steps {
            self.inputs.extend(buffers.map(Handle::from));
        }
    }

    pub(crate) fn begin_outputs(&mut self, buffers: impl Iterator<Item = Buffer>) {
        if self.timing == Timing::Steps {
            self.begin(Activity::Outputs);
            self.outputs.extend(buffers.map(Handle::from));
        }
    }

    /// An executable has ended, well or badly, and these are its rows.
    pub(crate) fn end_part(&mut self, describe: impl FnOnce() -> Arc<[StepInfo]>) {
        if self.timing == Timing::Steps {
            self.begin(Activity::Prepare);
            self.parts.push(describe());
        }
    }

    /// Puts what the device did inside the wait that is going on. Each interval has its microseconds, and its
    /// row unless it is a pause between submissions.
    ///
    /// The device's clock has no origin in common with the host's, but its work lies within the wait. It is put
    /// in the middle, so it is off by at most the wait that is left on either side.
    pub(crate) fn device_ran(&mut self, rows: &[Option<usize>], micros: &[f64]) {
        self.device_us +=
            rows.iter().zip(micros).filter_map(|(row, micros)| row.and(Some(micros))).sum::<f64>();
        let Some(since) = self.laps.last().map(|wait| wait.start_us) else { return };
        let waited = self.now() - since;
        let worked = micros.iter().sum::<f64>();
        // A device's stated tick is approximate, and its work must not seem to outlast the wait.
        let scale = (waited / worked).min(1.0);
        let mut time = since + (waited - worked * scale) / 2.0;
        for (row, micros) in rows.iter().zip(micros) {
            let activity = row.map_or(Activity::Wait, |row| Activity::Step { part: self.parts.len(), row });
            self.push(activity, row.is_some(), time);
            time += micros * scale;
        }
        self.push(Activity::Wait, false, time);
    }

    fn push(&mut self, activity: Activity, on_device: bool, time: f64) {
        self.laps.last_mut().into_iter().for_each(|lap| lap.end_us = time);
        self.laps.push(Lap { activity, on_device, thread: None, start_us: time, end_us: time });
    }

    fn now(&self) -> f64 {
        self.start.map_or(0.0, |start| start.elapsed().as_secs_f64() * 1e6)
    }
}
