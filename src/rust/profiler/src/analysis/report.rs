//! The answer to "why is it slow?" in one screen, for R and for the command line.

use super::advice::advice;
use super::generation::stages;
use super::quartiles::quartiles;
use super::runs::{median_run, workloads};
use super::units::{count, figure, paragraph, percent, shown, shown_from_start, time};
use super::{By, Direction, Group, Schedule, critical_path, delays, summary};
use crate::{About, Kind, Source, Span, Subject, Trace};

const WIDTH: usize = 80;
const DEAREST_STEPS: usize = 7;
const DEAREST_OPS: usize = 4;
const OP_WIDTH: usize = 10;
const SUBJECTS: usize = 3;
const ADVICE: usize = 3;

pub fn report(trace: &Trace) -> Vec<String> {
    let mut lines = vec![heading(&trace.about)];
    lines.extend(troubles(&trace.about));
    let workloads = workloads(trace);
    for (index, runs) in workloads.iter().take(SUBJECTS).enumerate() {
        if index > 0 {
            lines.push(String::new());
        }
        lines.extend(workload(trace, runs));
    }
    if workloads.len() > SUBJECTS {
        let rest = count((workloads.len() - SUBJECTS) as u64, "model");
        lines.extend([String::new(), format!("Not shown: {rest} with less time.")]);
    }
    lines
}

fn heading(about: &About) -> String {
    let mut heading = count(about.runs.len() as u64, "run");
    if about.source != Source::Vulkonnx {
        heading += &format!(" ({})", about.source.name());
    }
    if about.unsampled > 0 {
        let all = about.unsampled.saturating_add(about.dropped).saturating_add(about.runs.len() as u64);
        heading += &format!(", sampled from {all}");
    }
    if about.dropped > 0 {
        heading += &format!(", after {} made room", count(about.dropped, "older run"));
    }
    heading
}

/// The warnings, and the latest failure.
fn troubles(about: &About) -> Vec<String> {
    let mut lines = Vec::new();
    for warning in &about.warnings {
        lines.extend(entry("Warning", &format!("{}.", shown(warning, 400))));
    }
    let failures: Vec<(usize, &String)> =
        about.runs.iter().enumerate().filter_map(|(index, run)| Some((index, run.error.as_ref()?))).collect();
    if let Some((run, error)) = failures.last() {
        let failed = count(failures.len() as u64, "run");
        lines.extend(entry("Failed", &format!("{failed}. Run {}: {}.", run + 1, shown(error, 400))));
    }
    lines
}

/// A paragraph with its heading in the margin.
fn entry(heading: &str, text: &str) -> Vec<String> {
    paragraph(&format!("{heading:10}"), text, WIDTH)
}

/// The steady runs of one subject.
fn workload(trace: &Trace, runs: &[usize]) -> Vec<String> {
    let subject = trace.about.runs[runs[0]].subject;
    let mut lines = model_and_device(&trace.about.subjects[subject]);
    lines.extend(entry("Wall time", &wall_time(trace, subject, runs)));
    lines.extend(stages(trace, subject).iter().flat_map(|(heading, text)| entry(heading, text)));
    lines.extend(shares(trace, runs));
    lines.extend(Schedule::of(trace, runs).notes().iter().flat_map(|(heading, text)| entry(heading, text)));
    if let Some(text) = path(trace, median_run(trace, runs)) {
        lines.extend(entry("Path", &text));
    }
    if let Some(text) = waiting_data(trace) {
        lines.extend(entry("Transfers", &text));
    }
    lines.push(String::new());
    lines.extend(table(&summary(trace, By::Step, runs)));
    let advice = advice(trace, subject);
    if !advice.is_empty() {
        lines.extend([String::new(), "What to try".into()]);
        lines.extend(advice.iter().take(ADVICE).flat_map(|advice| paragraph("* ", &advice.text, WIDTH)));
    }
    lines
}

fn model_and_device(subject: &Subject) -> Vec<String> {
    let mut lines = Vec::new();
    if subject.nodes > 0 {
        let nodes = count(subject.nodes as u64, "node");
        lines.extend(entry("Model", &format!("{}, {nodes}", shown(&subject.model, 50))));
    }
    if !subject.device.is_empty() {
        lines.extend(entry("Device", &shown(&subject.device, 200)));
    }
    if subject.is_software {
        lines.extend(entry("", "This driver runs on the CPU, and its times say little about a GPU's."));
    }
    if let Some(peaks) = subject.peaks {
        let rates = format!("{} GFLOP/s and {} GB/s, as measured", figure(peaks.gflops), figure(peaks.gbps));
        lines.extend(entry("Peaks", &rates));
    }
    lines
}

fn wall_time(trace: &Trace, subject: usize, runs: &[usize]) -> String {
    let walls = trace.walls();
    let [low, median, high] = quartiles(runs.iter().map(|&run| walls[run]));
    let mut text = time(median);
    if runs.len() > 1 {
        text += &format!(" (median of {}; quartiles {} and {})", runs.len(), time(low), time(high));
    }
    let is_left_out = |&index: &usize| {
        let run = &trace.about.runs[index];
        run.subject == subject && run.is_warm_up && run.error.is_none() && !runs.contains(&index)
    };
    let recorded_us = (0..walls.len()).find(is_left_out).map(|run| walls[run]);
    let unrecorded_us = trace.about.subjects[subject].warm_up.map(|warm_up| warm_up.wall_us);
    if let Some(first_us) = recorded_us.or(unrecorded_us) {
        text += &format!(", after a first run of {}", time(first_us));
    }
    text
}

/// Of the kinds of step, and of the dearest operators.
fn shares(trace: &Trace, runs: &[usize]) -> Vec<String> {
    let kinds = summary(trace, By::Kind, runs);
    let kinds: Vec<String> =
        kinds.iter().map(|kind| format!("{} {}", kind.key, percent(kind.share))).collect();
    let mut lines = entry("Spent on", &kinds.join(", "));
    let ops = summary(trace, By::Op, runs);
    let ops = ops.iter().filter(|op| !op.nodes.is_empty()).take(DEAREST_OPS);
    let ops: Vec<String> =
        ops.map(|op| format!("{} {}", shown_from_start(op.key, 30), percent(op.share))).collect();
    if !ops.is_empty() {
        lines.extend(entry("Operators", &ops.join(", ")));
    }
    lines
}

fn waiting_data(trace: &Trace) -> Option<String> {
    if trace.about.source != Source::Starpu {
        return None;
    }
    let delays = delays(trace, Direction::Recv);
    if delays.is_empty() {
        return None;
    }
    let waits = delays.iter().map(|delay| trace.spans[delay.span].start_us - delay.side.time_us);
    let [_, median, _] = quartiles(waits);
    let used = format!("{} of {}", delays.len(), count(trace.transfers.len() as u64, "transfer"));
    Some(format!(
        "Tasks used {used}, a median of {} after they arrived. `trace_delays()` lists them.",
        time(median)
    ))
}

fn path(trace: &Trace, run: usize) -> Option<String> {
    let path = critical_path(trace, run).ok()?;
    let is_work = |span: &&Span| span.run == run && trace.step(span).kind.is_work();
    let on_path: Vec<f64> =
        path.iter().map(|&span| &trace.spans[span]).filter(is_work).map(|span| span.duration_us).collect();
    let all: Vec<f64> = trace.spans.iter().filter(is_work).map(|span| span.duration_us).collect();
    let share = on_path.iter().sum::<f64>() / all.iter().sum::<f64>();
    (share > 0.0).then(|| {
        let steps = count(all.len() as u64, "step");
        format!(
            "{} of {steps} are on the critical path, with {} of their time",
            on_path.len(),
            percent(share)
        )
    })
}

/// By their medians, so that one slow run puts no step here.
fn table(steps: &[Group]) -> Vec<String> {
    let median = |step: &Group| step.quartiles_us[1];
    let all_us = steps.iter().map(median).sum::<f64>().max(f64::MIN_POSITIVE);
    let mut steps = Vec::from_iter(steps);
    steps.sort_by(|a, b| median(b).total_cmp(&median(a)));
    steps.truncate(DEAREST_STEPS);

    let has_nodes = steps.iter().any(|step| !step.nodes.is_empty());
    let has_bounds = steps.iter().any(|step| step.bound.is_some());
    let width = if has_bounds { 37 } else { 51 };
    let title = |name: &str, op: &str| format!("{name:0$} {op}", width - OP_WIDTH - 1);
    let row = |[title, time, share, rate, bound]: [&str; 5]| {
        format!("{title:width$} {time:>7} {share:>5} {rate:>13} {bound}").trim_end().to_string()
    };
    let heading = title("Dearest steps", if has_nodes { "op" } else { "" });
    let mut lines =
        vec![row([&heading, "median", "share", "rate", if has_bounds { "bound, of peak" } else { "" }])];
    for step in steps {
        let rates = [(step.gflops, "GFLOP/s"), (step.gbps, "GB/s")];
        let rate =
            rates.iter().find(|rate| rate.0 > 0.0).map(|(rate, unit)| format!("{} {unit}", figure(*rate)));
        let bound = step.bound.map(|bound| format!("{} {}", bound.name(), percent(step.of_peak)));
        // PyTorch ends a node's name with its operator, which has a column of its own.
        let op = if step.step.kind == Kind::Copy { "copy" } else { &step.step.op };
        let name = step.key.strip_suffix(&format!("/{op}")).filter(|name| name.len() > 1);
        let title = match has_nodes {
            true => {
                title(&shown(name.unwrap_or(step.key), width - OP_WIDTH - 1), &shown_from_start(op, OP_WIDTH))
            }
            false => shown_from_start(step.key, width),
        };
        let time = time(median(step));
        let share = percent(median(step) / all_us);
        lines.push(row([&title, &time, &share, &rate.unwrap_or_default(), &bound.unwrap_or_default()]));
    }
    lines
}
