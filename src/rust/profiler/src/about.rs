//! A trace's header: its models, devices and runs. It is stored as JSON.

use engine::{Error, Result, ensure, error};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Of `About`, and of what our files add to their formats. A later release must read every earlier one.
const VERSION: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    pub source: Source,
    pub subjects: Vec<Subject>,
    pub runs: Vec<Run>,
    pub workers: Vec<Worker>,
    pub whole_runs: Vec<WholeRun>,
    pub shortcuts: Vec<Shortcut>,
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
    pub crowding: Option<Crowding>,
    /// Its first run, if that compiled and was left out.
    pub warm_up: Option<WarmUp>,
}

/// More threads than the process has cores.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Crowding {
    pub threads: usize,
    pub cores: usize,
    /// The time of a product with these threads, over its time with one for each core.
    pub slowdown: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WarmUp {
    pub wall_us: f64,
    pub compile_us: f64,
}

/// A step that does not do its `flops` in float32.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shortcut {
    pub name: String,
    pub label: String,
    /// Of its `flops`, the share that it really does.
    pub share: f64,
    pub is_integer: bool,
}

/// The best that the engine's own kernels reach on a device.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peaks {
    pub gflops: f64,
    /// Of data too large for the caches.
    pub gbps: f64,
    /// Of data that stays in them. Older traces have 0.
    #[serde(default)]
    pub cache_gbps: f64,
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
    pub usage: Usage,
}

/// How a run was called.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// Whether the model had not run since it was loaded.
    pub is_first: bool,
    /// Whether no run before it in the recording had its inputs' shapes.
    pub has_new_shapes: bool,
    /// Whether it has one row where the model takes any number.
    pub is_one_row: bool,
    /// The tokens of text and of padding that it was given.
    pub tokens: usize,
    pub padding: usize,
    pub stage: Option<Stage>,
    /// Of the inputs that the run before it gave to the caller.
    pub returned_bytes: usize,
    /// Since the run before it ended, if that was timed and the caller chose when to run.
    pub pause_us: Option<f64>,
}

/// What a decoder with a cache reads in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Prompt,
    Token,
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

impl Stage {
    pub fn name(self) -> &'static str {
        ["prompt", "token"][self as usize]
    }
}

impl Worker {
    pub const HOST_RANK: i32 = 0;
    pub const DEVICE_RANK: i32 = 1;

    pub(crate) fn rank_of(is_device: bool) -> i32 {
        if is_device { Self::DEVICE_RANK } else { Self::HOST_RANK }
    }
}
