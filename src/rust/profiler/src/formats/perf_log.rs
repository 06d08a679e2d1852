//! The perf logs of vulkonnx, ggmlR and llama.cpp, among whatever else the program printed.
//!
//! A block becomes a run, and each of its lines one leaf with several calls. They are laid end to end.

use engine::{Result, ensure};

use super::draft::{Draft, Task};
use super::scan::{amount, lines, pause};
use crate::{Kind, Run, Source, Span, Step, Subject};

const DEVICES: [&str; 2] = ["Vulkan", "CPU"];
/// Six digits are printed, so a sum and its total differ by far less.
const TOLERANCE: f64 = 1e-4;

struct Entry<'a> {
    label: &'a str,
    calls: f64,
    total_us: f64,
    gflops: f64,
    /// Older logs give only the mean, and have no line for the total.
    has_total: bool,
}

#[derive(Default)]
struct Block<'a> {
    /// What stood before the heading on its line, such as a time, and the row of `DEVICES`.
    heading: Option<(&'a str, usize)>,
    entries: Vec<Entry<'a>>,
    total_us: Option<f64>,
}

impl Block<'_> {
    fn is_sure(&self) -> bool {
        self.heading.is_some() || self.total_us.is_some()
    }

    fn is_cut(&self) -> bool {
        self.total_us.is_none() && self.entries.iter().all(|entry| entry.has_total)
    }

    fn misses_its_total(&self) -> bool {
        let sum: f64 = self.entries.iter().map(|entry| entry.total_us).sum();
        let rounding_of = |entry: &Entry| if entry.has_total { 1e-3 } else { entry.calls * 1e-3 };
        let rounding: f64 = self.entries.iter().map(rounding_of).sum();
        self.total_us.is_some_and(|total| (total - sum).abs() > total * TOLERANCE + rounding)
    }
}

pub fn is_one(text: &str) -> bool {
    lines(text).any(|line| {
        heading(line).is_some() || entry(line).is_some_and(|entry| entry.is_ok_and(|e| e.has_total))
    })
}

pub fn read(text: &str) -> Result<crate::Trace> {
    let mut blocks = blocks(text)?;
    // Lines that only look like a log's are other output, unless they are all that there is.
    if blocks.iter().any(Block::is_sure) {
        blocks.retain(Block::is_sure);
    }
    let mut draft = Draft::foreign(Source::PerfLog);
    if let Some(index) = blocks.iter().position(Block::is_cut) {
        draft.warn(format!("block {} has no total, so the log may be cut short", index + 1));
    }
    if let Some(index) = blocks.iter().position(Block::misses_its_total) {
        draft.warn(format!("the lines of block {} do not add up to its total", index + 1));
    }
    let subject =
        |device: &str| Subject { device: device.into(), on_gpu: device != "CPU", ..Subject::default() };
    draft.about().subjects = DEVICES.map(subject).into();

    let mut start_us = 0.0;
    for (run, block) in blocks.iter().enumerate() {
        let subject = block.heading.map_or(0, |(_, device)| device);
        draft.about().runs.push(Run { subject, ..Run::default() });
        for entry in &block.entries {
            let worker = draft.builder.host_or_device(subject == 0 && !entry.label.ends_with(" on CPU"));
            let leaf = Span::new(draft.builder.step(step(entry.label)), worker, start_us, entry.total_us);
            let flops = entry.gflops * 1e3 * entry.total_us;
            draft.tasks.push(Task::new(Span { run, flops, calls: entry.calls, ..leaf }));
            start_us += entry.total_us;
        }
    }
    ensure!(!draft.tasks.is_empty(), File, "the perf log has no whole line such as `ADD: 2 x 5 us = 10 us`");
    draft.finish()
}

fn blocks(text: &str) -> Result<Vec<Block<'_>>> {
    let mut blocks = Vec::new();
    let mut block = Block::default();
    for (number, whole_line) in (1..).zip(text.lines()) {
        pause(number)?;
        for line in lines(whole_line) {
            let at_line = |error: engine::Error| error.at(format_args!("line {number}"));
            let total =
                line.rsplit_once("Total time:").and_then(|(_, time)| micros(time.trim_end_matches('.')));
            if let Some(heading) = heading(line) {
                blocks.push(std::mem::replace(
                    &mut block,
                    Block { heading: Some(heading), ..Block::default() },
                ));
            } else if let Some(entry) = entry(block.heading.map_or(line, |(margin, _)| without(margin, line)))
            {
                block.entries.push(entry.map_err(at_line)?);
            } else if let Some(total) = total.filter(|_| !block.entries.is_empty()) {
                block.total_us = Some(total.map_err(at_line)?);
                blocks.push(std::mem::take(&mut block));
            }
        }
    }
    blocks.push(block);
    blocks.retain(|block| block.heading.is_some() || !block.entries.is_empty());
    Ok(blocks)
}

fn heading(line: &str) -> Option<(&str, usize)> {
    let start = line.strip_suffix("Timings:")?.trim_end();
    DEVICES.iter().zip(0..).find_map(|(device, row)| Some((start.strip_suffix(device)?, row)))
}

/// The line without a margin like the heading's, whose digits may differ.
fn without<'a>(margin: &str, line: &'a str) -> &'a str {
    let is_alike = |(a, b): (u8, u8)| a == b || (a.is_ascii_digit() && b.is_ascii_digit());
    line.get(margin.len()..).filter(|_| margin.bytes().zip(line.bytes()).all(is_alike)).unwrap_or(line)
}

/// `LABEL: 2 x 11.5 us = 23 us (717.6 GFLOPS/s)`, of which the last two parts may be missing.
fn entry(line: &str) -> Option<Result<Entry<'_>>> {
    let (label, times) = line.rsplit_once(':')?;
    let (calls, times) = times.split_once(" x ")?;
    let calls = calls.trim().parse::<u64>().ok()? as f64;
    let (times, rate) = times.split_once('(').unwrap_or((times, ""));
    let (total_us, has_total) = match times.split_once('=') {
        Some((_, total)) => (micros(total)?, true),
        None => (micros(times)?.map(|each| each * calls), false),
    };
    // A step that took no time has the rate `inf` or `nan`.
    let rate = rate.split_once("GFLOPS/s").map(|(rate, _)| rate.trim());
    let gflops =
        rate.filter(|rate| !rate.ends_with("inf") && !rate.ends_with("nan")).map_or(Ok(f64::NAN), amount);
    Some(
        total_us.and_then(|total_us| {
            Ok(Entry { label: label.trim(), calls, total_us, gflops: gflops?, has_total })
        }),
    )
}

/// None unless it is one word that starts with a digit, and a unit.
fn micros(time: &str) -> Option<Result<f64>> {
    let mut words = time.split_whitespace();
    let number = words.next()?;
    let unit = words.next()?;
    let (_, scale) = [("us", 1.0), ("ms", 1e3)].into_iter().find(|entry| entry.0 == unit)?;
    number.starts_with(|c: char| c.is_ascii_digit()).then(|| Ok(amount(number)? * scale))
}

fn step(label: &str) -> Step {
    let op = label.split([' ', '(']).next().unwrap_or(label);
    // An epilogue follows a plus, and a comma joins steps that ran at once.
    let is_alone = !label.contains(" +") && !label.contains(", ");
    let kind = match op {
        "UPLOAD" => Kind::Upload,
        "DOWNLOAD" => Kind::Download,
        "CONT" | "CPY" | "DUP" | "CONCAT" | "REPEAT" | "PAD" | "GET_ROWS" | "SET_ROWS" if is_alone => {
            Kind::Copy
        }
        _ => Kind::Compute,
    };
    Step { op: op.into(), ..Step::plain(kind, label) }
}
