//! The timed events that another program wrote in Chrome's trace format.

use engine::{Result, ensure};
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::draft::{Draft, Task};
use super::fields::{duration, phase, start, text};
use crate::trace::nanos;
use crate::{Kind, Source, Span, Step, Worker};

pub struct Slice {
    /// Its place in the file, from 1.
    pub event: usize,
    pub name: String,
    pub category: String,
    /// Numbered as they appear.
    pub thread: usize,
    pub start_us: f64,
    pub duration_us: f64,
    pub args: Value,
}

#[derive(Default)]
pub struct Slices {
    pub all: Vec<Slice>,
    /// By process and thread: its number, and its slices that have begun and not ended.
    threads: FxHashMap<String, (usize, Vec<Slice>)>,
    events: usize,
    /// The first event that ended a slice where none had begun.
    stray_end: Option<usize>,
}

impl Slices {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn add(&mut self, mut event: Value) -> Result<()> {
        self.events += 1;
        let args = event.get_mut("args").map(Value::take).unwrap_or_default();
        let phase = phase(&event)?;
        if !["X", "B", "E"].contains(&phase) {
            return Ok(());
        }
        let next = self.threads.len();
        let start_us = start(&event)?;
        let key = format!("{} {}", event["pid"], event["tid"]);
        let (thread, open) = self.threads.entry(key).or_insert((next, Vec::new()));
        let word = |key| if event[key].is_null() { Ok("") } else { text(&event[key], key) };
        let name = word("name")?.into();
        let category = word("cat")?.into();
        let slice =
            Slice { event: self.events, name, category, thread: *thread, start_us, duration_us: 0.0, args };
        match phase {
            "X" => self.all.push(Slice { duration_us: duration(&event)?, ..slice }),
            "B" => open.push(slice),
            _ => match open.pop() {
                Some(begun) => {
                    ensure!(
                        start_us >= begun.start_us,
                        File,
                        "it ends event {} before that starts",
                        begun.event
                    );
                    self.all.push(Slice { duration_us: start_us - begun.start_us, ..begun });
                }
                None => _ = self.stray_end.get_or_insert(self.events),
            },
        }
        Ok(())
    }

    /// The first event that begins a slice with no end, or ends one with no beginning.
    pub fn unpaired(&self) -> Option<usize> {
        self.threads.values().flat_map(|(_, open)| open).map(|begun| begun.event).chain(self.stray_end).min()
    }

    /// One run of all the innermost slices, for a program that we know nothing about.
    pub fn draft(mut self) -> Draft {
        // Many count from 1970, where a double has no room for parts of a microsecond.
        let origin = self.all.iter().map(|slice| slice.start_us).fold(f64::INFINITY, f64::min);
        self.all.iter_mut().for_each(|slice| slice.start_us -= origin);
        let mut draft = Draft::foreign(Source::Chrome);
        for slice in innermost(self.all) {
            let step = Step { op: slice.name.clone(), ..Step::plain(Kind::Compute, &slice.name) };
            let leaf = slice.leaf(step, &mut draft);
            draft.tasks.push(Task::new(leaf));
        }
        draft
    }
}

impl Slice {
    pub fn end_us(&self) -> f64 {
        self.start_us + self.duration_us
    }

    pub fn worker(&self, draft: &mut Draft) -> usize {
        draft.builder.worker(Worker::HOST_RANK, self.thread as i32, || format!("thread {}", self.thread + 1))
    }

    pub fn leaf(&self, step: Step, draft: &mut Draft) -> Span {
        Span::new(draft.builder.step(step), self.worker(draft), self.start_us, self.duration_us)
    }
}

/// Without those that hold another, such as a loop around its body, whose time would count twice.
pub fn innermost(mut slices: Vec<Slice>) -> Vec<Slice> {
    slices.sort_by(|a, b| a.start_us.total_cmp(&b.start_us).then(b.duration_us.total_cmp(&a.duration_us)));
    let mut is_outer = vec![false; slices.len()];
    let mut latest = FxHashMap::default();
    // One that takes no time may as well lie beside the other.
    for (index, slice) in slices.iter().enumerate().filter(|(_, slice)| slice.duration_us > 0.0) {
        if let Some(before) = latest.insert(slice.thread, index) {
            is_outer[before] = nanos(slice.end_us()) <= nanos(slices[before].end_us());
        }
    }
    let mut kept: Vec<Slice> =
        slices.into_iter().zip(is_outer).filter(|entry| !entry.1).map(|entry| entry.0).collect();
    kept.sort_by(|a, b| a.start_us.total_cmp(&b.start_us).then(a.duration_us.total_cmp(&b.duration_us)));
    kept
}
