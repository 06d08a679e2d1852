//! The timed events that another program wrote in Chrome's trace format.

use engine::Result;
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::draft::{Draft, Task};
use super::events::{text, time};
use crate::trace::nanos;
use crate::{Kind, Source, Span, Step, Worker};

pub struct Slice {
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
}

impl Slices {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn add(&mut self, mut event: Value) -> Result<()> {
        let args = event.get_mut("args").map(Value::take).unwrap_or_default();
        let phase = text(&event["ph"]);
        if !["X", "B", "E"].contains(&phase) {
            return Ok(());
        }
        let next = self.threads.len();
        let key = format!("{} {}", event["pid"], event["tid"]);
        let (thread, open) = self.threads.entry(key).or_insert((next, Vec::new()));
        let (name, category) = (text(&event["name"]).into(), text(&event["cat"]).into());
        let slice =
            Slice { name, category, thread: *thread, start_us: time(&event, "ts")?, duration_us: 0.0, args };
        match phase {
            "X" => self.all.push(Slice { duration_us: time(&event, "dur")?, ..slice }),
            "B" => open.push(slice),
            _ => self.all.extend(
                open.pop().map(|begun| Slice { duration_us: slice.start_us - begun.start_us, ..begun }),
            ),
        }
        Ok(())
    }

    /// One run of all the innermost slices, for a program that we know nothing about.
    pub fn draft(self) -> Draft {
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
    let (mut is_outer, mut latest) = (vec![false; slices.len()], FxHashMap::default());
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
