//! A decoder's runs, parted into those that read prompts and those that add a token.

use super::quartiles::quartiles;
use super::units::{count, figure, percent, size, time};
use crate::{Stage, Step, Trace};

/// A heading and a text for each stage among a subject's runs.
pub fn stages(trace: &Trace, subject: usize) -> Vec<(&'static str, String)> {
    let walls = trace.walls();
    let mut compiling = vec![0.0; walls.len()];
    let mut bytes = vec![0.0; walls.len()];
    for span in trace.leaves() {
        let step = trace.step(span);
        if step.kind.is_work() {
            bytes[span.run] += span.bytes;
        } else if step.name == Step::COMPILE {
            compiling[span.run] += span.duration_us;
        }
    }

    let is_own =
        |&run: &usize| trace.about.runs[run].subject == subject && trace.about.runs[run].error.is_none();
    let mut lines = Vec::new();
    for (heading, stage) in [("Prompt", Stage::Prompt), ("Tokens", Stage::Token)] {
        let usage = |run: usize| &trace.about.runs[run].usage;
        let own =
            Vec::from_iter((0..walls.len()).filter(is_own).filter(|&run| usage(run).stage == Some(stage)));
        let Some(&first) = own.first() else { continue };
        let tokens: f64 = own.iter().map(|&run| usage(run).tokens as f64).sum();
        let compile_us: f64 = own.iter().map(|&run| compiling[run]).sum();
        let run_us = own.iter().map(|&run| walls[run]).sum::<f64>() - compile_us;
        let rate = tokens / run_us * 1e6;
        let mut text =
            format!("{} in {}, {} a second", count(tokens as u64, "token"), time(run_us), figure(rate));
        if compile_us > 0.0 {
            text += &format!(", after {} of compiling", time(compile_us));
        }
        if let Some(peaks) = trace.subject(first).peaks.filter(|_| stage == Stage::Token) {
            let [_, moved, _] = quartiles(own.iter().map(|&run| bytes[run]));
            let limit = tokens / own.len() as f64 * peaks.gbps * 1e9 / moved;
            text += &format!(
                ". A run moves {}, so memory allows {} a second, and this is {} of that",
                size(moved),
                figure(limit),
                percent(rate / limit)
            );
        }
        lines.push((heading, text));
    }
    lines
}
