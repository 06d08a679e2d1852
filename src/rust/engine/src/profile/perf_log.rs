//! The text log that ggml's Vulkan back end made familiar: a line for each kind of step.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::plan::Stopwatch;

/// Gathers runs until a block is due.
#[derive(Default)]
pub struct PerfLog {
    lines: BTreeMap<String, Line>,
    runs: usize,
}

#[derive(Default)]
struct Line {
    calls: usize,
    micros: f64,
    flops: f64,
}

impl PerfLog {
    /// The number of runs to gather into a block, if the environment asks for the log at all.
    pub fn requested() -> Option<usize> {
        let setting = |suffix: &str| {
            let mut values = ["VULKONNX", "GGML_VK"]
                .into_iter()
                .flat_map(|p| std::env::var(format!("{p}_PERF_LOGGER{suffix}")));
            values.find(|value| !value.is_empty() && value != "0")
        };
        setting("").map(|_| setting("_FREQUENCY").and_then(|runs| runs.trim().parse().ok()).unwrap_or(1))
    }

    /// Adds a run, and returns the block once it holds `frequency` of them.
    pub fn add(&mut self, watch: &Stopwatch, on_gpu: bool, frequency: usize) -> Option<String> {
        for (step, micros) in watch.steps() {
            let mark = if on_gpu && !step.on_gpu { " on CPU" } else { "" };
            let line = self.lines.entry(format!("{}{mark}", step.label)).or_default();
            line.calls += 1;
            line.micros += micros;
            line.flops += step.flops;
        }
        self.runs += 1;
        (self.runs >= frequency).then(|| std::mem::take(self).block(on_gpu))
    }

    fn block(self, on_gpu: bool) -> String {
        // Times are rounded before they are added, so that the total is the sum of the lines as printed.
        let rounded = |micros: f64| (micros * 1e3).round() / 1e3;
        let mut text = format!("----------------\n{} Timings:\n", if on_gpu { "Vulkan" } else { "CPU" });
        let mut total = 0.0;
        for (label, Line { calls, micros, flops }) in self.lines {
            total += rounded(micros);
            let _ = write!(
                text,
                "{label}: {calls} x {} us = {} us",
                rounded(micros / calls as f64),
                rounded(micros)
            );
            if flops > 0.0 && micros > 0.0 {
                let _ = write!(text, " ({:.1} GFLOPS/s)", flops / micros / 1e3);
            }
            text.push('\n');
        }
        text + &format!("Total time: {} us.\n", rounded(total))
    }
}
