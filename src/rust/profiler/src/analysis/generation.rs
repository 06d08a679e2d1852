//! A decoder's runs, parted into those that read prompts and those that add a token.

use super::quartiles::quartiles;
use super::units::{count, figure, percent, size, time};
use crate::{Peaks, Run, Stage, Step, Trace};

/// A heading and a text for each stage among a subject's runs.
pub fn stages(trace: &Trace, subject: usize) -> Vec<(&'static str, String)> {
    let costs = costs_of_runs(trace);
    let mut lines = Vec::new();
    for (heading, stage) in [("Prompt", Stage::Prompt), ("Tokens", Stage::Token)] {
        let is_own =
            |run: &Run| run.subject == subject && run.error.is_none() && run.usage.stage == Some(stage);
        let runs = trace.about.runs.iter().zip(&costs);
        let own: Vec<Costs> = runs.filter(|(run, _)| is_own(run)).map(|(_, &costs)| costs).collect();
        if !own.is_empty() {
            // Only a token's run is bound by memory.
            let peaks = if stage == Stage::Token { trace.about.subjects[subject].peaks } else { None };
            lines.push((heading, describe(&own, peaks)));
        }
    }
    lines
}

/// What one run did, and took.
#[derive(Clone, Copy)]
struct Costs {
    tokens: f64,
    wall_us: f64,
    compile_us: f64,
    bytes: f64,
}

fn costs_of_runs(trace: &Trace) -> Vec<Costs> {
    let of_run = |(run, wall_us): (&Run, f64)| Costs {
        tokens: run.usage.tokens as f64,
        wall_us,
        compile_us: 0.0,
        bytes: 0.0,
    };
    let mut costs: Vec<Costs> = trace.about.runs.iter().zip(trace.walls()).map(of_run).collect();
    for span in trace.leaves() {
        let step = trace.step(span);
        if step.kind.is_work() {
            costs[span.run].bytes += span.bytes;
        } else if step.name == Step::COMPILE {
            costs[span.run].compile_us += span.duration_us;
        }
    }
    costs
}

/// With the device's peaks, it compares the rate with what memory allows.
fn describe(runs: &[Costs], peaks: Option<Peaks>) -> String {
    let tokens: f64 = runs.iter().map(|run| run.tokens).sum();
    let compile_us: f64 = runs.iter().map(|run| run.compile_us).sum();
    let run_us = runs.iter().map(|run| run.wall_us).sum::<f64>() - compile_us;
    let rate = tokens / run_us * 1e6;
    let mut text =
        format!("{} in {}, {} a second", count(tokens as u64, "token"), time(run_us), figure(rate));
    if compile_us > 0.0 {
        text += &format!(", after {} of compiling", time(compile_us));
    }
    if let Some(peaks) = peaks {
        let [_, moved, _] = quartiles(runs.iter().map(|run| run.bytes));
        let limit = tokens / runs.len() as f64 * peaks.gbps * 1e9 / moved;
        text += &format!(
            ". A run moves {}, so memory allows {} a second, and this is {} of that",
            size(moved),
            figure(limit),
            percent(rate / limit)
        );
    }
    text
}
