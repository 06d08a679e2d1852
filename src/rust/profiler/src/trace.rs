//! A trace: nested spans on workers, the data that they used, and the transfers of that data.

use engine::{Error, Result, ensure, error};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Of `About`, and of what our files add to their formats. A later release must read every earlier one.
const VERSION: u64 = 1;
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    pub source: Source,
    pub subjects: Vec<Subject>,
    pub runs: Vec<Run>,
    pub workers: Vec<Worker>,
    pub whole_runs: Vec<WholeRun>,
    /// Runs that sampling passed over.
    pub unsampled: u64,
    /// Runs that were recorded, and then made room for later ones.
    pub dropped: u64,
    /// What was wrong with the file that it was read from, or with the recording.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    #[default]
    Vulkonnx,
    Onnxruntime,
    Chrome,
    Starpu,
    /// It has durations, but neither start times nor an order.
    PerfLog,
}

/// A model on a device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subject {
    pub model: String,
    pub nodes: usize,
    pub device: String,
    pub on_gpu: bool,
    pub is_software: bool,
    pub is_unoptimized: bool,
    pub peaks: Option<Peaks>,
}

/// The best that the engine's own kernels reach on a device.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peaks {
    pub gflops: f64,
    /// Of data too large for the caches.
    pub gbps: f64,
    /// The time of a step with next to nothing to do.
    pub launch_us: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub subject: usize,
    /// Whether it is its subject's first, and prepared what the later ones reuse.
    pub is_warm_up: bool,
    pub error: Option<String>,
}

/// A run with its usual schedule, in which no step was timed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WholeRun {
    pub wall_us: f64,
    pub device_us: f64,
}

/// Workers of one rank share their memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    pub name: String,
    pub rank: i32,
    pub id: i32,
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
        let (about, spans, handles) = (&self.about, self.spans.len(), self.handles.len());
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

impl About {
    /// With the version of the format.
    pub fn to_json(&self) -> Value {
        let mut value = serde_json::json!(self);
        value["version"] = VERSION.into();
        value
    }

    pub fn parse(json: &str) -> Result<Self> {
        Self::from_json(&serde_json::from_str(json).map_err(damaged)?)
    }

    pub fn from_json(value: &Value) -> Result<Self> {
        let version = value["version"].as_u64().unwrap_or(0);
        if version > VERSION {
            return Err(error!(
                File,
                "the trace has version {version} of the format, and {VERSION} is the last known"
            )
            .hint("Update vulkonnx."));
        }
        ensure!(version > 0, File, "the trace's header has no `version` that is a whole number from 1");
        Self::deserialize(value).map_err(damaged)
    }
}

fn damaged(cause: serde_json::Error) -> Error {
    error!(File, "the trace's header is damaged: {cause}")
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Vulkonnx => "vulkonnx",
            Self::Onnxruntime => "onnxruntime profile",
            Self::Chrome => "Chrome trace",
            Self::Starpu => "StarPU records",
            Self::PerfLog => "perf log",
        }
    }

    /// Whether it says which steps need which.
    pub fn has_dependencies(self) -> bool {
        matches!(self, Self::Vulkonnx | Self::Starpu)
    }
}

impl Worker {
    pub const HOST_RANK: i32 = 0;
    pub const DEVICE_RANK: i32 = 1;

    pub(crate) fn rank_of(is_device: bool) -> i32 {
        if is_device { Self::DEVICE_RANK } else { Self::HOST_RANK }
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
        let (flops, bytes) = (f64::NAN, f64::NAN);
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
