//! A trace: nested spans on workers, the data that they used, and the transfers of that data.

use crate::{About, Subject};

/// Over a century, and little enough that a difference of times fits an `i64` as nanoseconds.
const MAX_US: f64 = 4e15;

/// Every `usize` in its tables is a row of another of them. Times are from the start of the recording.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub about: About,
    pub steps: Vec<Step>,
    /// A run's spans are together, with its leaves in order of start. A parent comes before its children.
    pub spans: Vec<Span>,
    /// In order of span.
    pub uses: Vec<Use>,
    /// In order of `to`.
    pub links: Vec<Link>,
    /// The names of tensors, or of StarPU's data.
    pub handles: Vec<String>,
    pub transfers: Vec<Transfer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Run,
    Chain,
    Convert,
    Plan,
    Upload,
    Compute,
    Copy,
    Download,
    Wait,
}

/// What a span did. The spans of many runs share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub kind: Kind,
    pub name: String,
    pub op: String,
    /// Its line of the perf log.
    pub label: String,
    pub nodes: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub run: usize,
    pub parent: Option<usize>,
    pub step: usize,
    pub worker: usize,
    pub start_us: f64,
    pub duration_us: f64,
    /// NaN where the source does not say. Only leaves have any.
    pub flops: f64,
    pub bytes: f64,
    /// More than 1 only for a line of a perf log.
    pub calls: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Read,
    Write,
    Update,
}

#[derive(Clone, Copy, Debug)]
pub struct Use {
    pub span: usize,
    pub handle: usize,
    pub mode: Mode,
    pub bytes: f64,
}

/// The span `to` needs the earlier span `from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub from: usize,
    pub to: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub send: Side,
    pub recv: Side,
    pub bytes: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub rank: i32,
    pub time_us: f64,
    pub handle: usize,
}

impl Trace {
    pub fn step(&self, span: &Span) -> &Step {
        &self.steps[span.step]
    }

    pub fn rank(&self, span: &Span) -> i32 {
        self.about.workers[span.worker].rank
    }

    pub fn subject(&self, run: usize) -> &Subject {
        &self.about.subjects[self.about.runs[run].subject]
    }

    pub fn leaves(&self) -> impl Iterator<Item = &Span> {
        self.spans.iter().filter(|span| self.step(span).kind.is_leaf())
    }

    pub fn uses_of(&self, span: usize) -> &[Use] {
        let from = &self.uses[self.uses.partition_point(|used| used.span < span)..];
        &from[..from.iter().take_while(|used| used.span == span).count()]
    }

    /// The spans that it is linked to.
    pub fn needs_of(&self, span: usize) -> impl Iterator<Item = usize> {
        let from = &self.links[self.links.partition_point(|link| link.to < span)..];
        from.iter().take_while(move |link| link.to == span).map(|link| link.from)
    }

    /// The wall time of each run.
    pub fn walls(&self) -> Vec<f64> {
        let mut walls = vec![0.0; self.about.runs.len()];
        let runs = self.spans.iter().filter(|span| self.step(span).kind == Kind::Run);
        runs.for_each(|span| walls[span.run] = span.duration_us);
        walls
    }

    /// Whether the tables fit together, as one that was stored or edited may not.
    pub fn is_sound(&self) -> bool {
        let about = &self.about;
        let spans = self.spans.len();
        let handles = self.handles.len();
        let is_span = |(index, span): (usize, &Span)| {
            (span.run < about.runs.len() && span.worker < about.workers.len() && span.step < self.steps.len())
                && span.parent.is_none_or(|parent| parent < index)
                && (span.start_us >= -MAX_US && span.end_us() <= MAX_US && span.duration_us >= 0.0)
        };
        let mut sides = self.transfers.iter().flat_map(|transfer| [transfer.send, transfer.recv]);
        self.spans.iter().enumerate().all(is_span)
            && self.spans.is_sorted_by_key(|span| span.run)
            && about.runs.iter().all(|run| run.subject < about.subjects.len())
            && self.uses.iter().all(|used| used.span < spans && used.handle < handles)
            && self.uses.is_sorted_by_key(|used| used.span)
            && self.links.iter().all(|link| link.from < link.to && link.to < spans)
            && self.links.is_sorted_by_key(|link| link.to)
            && sides.all(|side| side.handle < handles && side.time_us.abs() <= MAX_US)
    }
}

impl Kind {
    const NAMES: [(Self, &str); 9] = [
        (Self::Run, "run"),
        (Self::Chain, "chain"),
        (Self::Convert, "convert"),
        (Self::Plan, "plan"),
        (Self::Upload, "upload"),
        (Self::Compute, "compute"),
        (Self::Copy, "copy"),
        (Self::Download, "download"),
        (Self::Wait, "wait"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|entry| entry.1 == name).map(|entry| entry.0)
    }

    pub fn is_leaf(self) -> bool {
        !matches!(self, Self::Run | Self::Chain)
    }

    /// Whether it does the model's own work.
    pub fn is_work(self) -> bool {
        matches!(self, Self::Compute | Self::Copy)
    }
}

impl Step {
    /// The name of planning for shapes that are new.
    pub const COMPILE: &str = "(compile)";

    /// One that belongs to no node. Its kind stands in for an operator.
    pub(crate) fn plain(kind: Kind, name: &str) -> Self {
        Self { kind, name: name.into(), op: kind.name().into(), label: name.into(), nodes: Vec::new() }
    }
}

impl Span {
    /// One call of unknown size, in the first run and with no parent.
    pub(crate) fn new(step: usize, worker: usize, start_us: f64, duration_us: f64) -> Self {
        let flops = f64::NAN;
        let bytes = f64::NAN;
        Self { run: 0, parent: None, step, worker, start_us, duration_us, flops, bytes, calls: 1.0 }
    }

    pub fn end_us(&self) -> f64 {
        self.start_us + self.duration_us
    }
}

impl Mode {
    pub fn name(self) -> &'static str {
        ["R", "W", "RW"][self as usize]
    }

    /// StarPU's other letters, such as C for commuting, make no difference here.
    pub fn named(name: &str) -> Self {
        match (name.contains('R'), name.contains('W')) {
            (true, true) => Self::Update,
            (false, true) => Self::Write,
            (_, false) => Self::Read,
        }
    }
}

/// Times are compared and written in whole nanoseconds, since sums of doubles do not meet exactly.
pub(crate) fn nanos(micros: f64) -> i64 {
    (micros * 1e3).round() as i64
}
