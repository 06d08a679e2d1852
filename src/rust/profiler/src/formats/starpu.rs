//! StarPU's `tasks.rec` and `comms.rec`.
//!
//! Ours have a task for each leaf. The header and the runs are `Control` records, which StarPU's tools pass over.

use std::io::{self, Write};

use engine::{Result, ensure, error};
use rustc_hash::FxHashMap;

use super::draft::{Draft, Extent, Task};
use super::records::{self, Field, Record, decode, encode, encode_word};
use super::scan::{amount, lines};
use crate::{About, Kind, Mode, Side, Source, Span, Step, Trace, Transfer, Worker};

/// StarPU's tools need a handle in each task. This one stands for none.
const NO_DATA: &str = "f00000000000";
/// A file's last record is cut short if it lacks one of these that the record before it had.
const TASK_KEYS: [&str; 8] =
    ["StartTime", "EndTime", "WorkerId", "MPIRank", "Handles", "Modes", "Sizes", "Kind"];
const COMM_KEYS: [&str; 7] = ["Src", "Dst", "SendTime", "RecvTime", "SendHandle", "RecvHandle", "Size"];

fn millis(micros: f64) -> String {
    format!("{:.6}", micros / 1e3)
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(" ")
}

/// A size that is not known is written as 0, which StarPU does too.
fn size(bytes: f64) -> String {
    (bytes as u64).to_string()
}

pub fn write_tasks(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "Control: Vulkonnx\nAbout: {}\n", encode(&trace.about.to_json().to_string()))?;
    for span in trace.spans.iter().filter(|span| trace.step(span).kind == Kind::Run) {
        write_run(trace, span, out)?;
    }
    let mut leaves: Vec<(usize, &Span)> =
        trace.spans.iter().enumerate().filter(|(_, span)| trace.step(span).kind.is_leaf()).collect();
    leaves.sort_by(|a, b| a.1.start_us.total_cmp(&b.1.start_us));
    leaves.into_iter().try_for_each(|(index, span)| write_task(trace, index, span, out))
}

fn write_run(trace: &Trace, span: &Span, out: &mut dyn Write) -> io::Result<()> {
    let Worker { rank, id, .. } = trace.about.workers[span.worker];
    writeln!(out, "Control: Run\nRun: {}\nWorkerId: {id}\nMPIRank: {rank}", span.run + 1)?;
    writeln!(out, "From: {}\nTo: {}\n", millis(span.start_us), millis(span.end_us()))
}

/// `index` is the span's place in the trace.
fn write_task(trace: &Trace, index: usize, span: &Span, out: &mut dyn Write) -> io::Result<()> {
    let step = trace.step(span);
    let worker = &trace.about.workers[span.worker];
    let uses = trace.uses_of(index);
    let or = |list: String, none: &str| if uses.is_empty() { none.into() } else { list };
    let known = |amount: f64| if amount.is_finite() { amount.to_string() } else { String::new() };
    let fields = [
        ("Name", encode(&step.name)),
        ("JobId", (index + 1).to_string()),
        ("DependsOn", list(trace.needs_of(index).map(|need| (need + 1).to_string()))),
        ("WorkerId", worker.id.to_string()),
        ("MPIRank", worker.rank.to_string()),
        ("StartTime", millis(span.start_us)),
        ("EndTime", millis(span.end_us())),
        ("Handles", or(list(uses.iter().map(|used| encode_word(&trace.handles[used.handle]))), NO_DATA)),
        ("Modes", or(list(uses.iter().map(|used| used.mode.name().into())), "R")),
        ("Sizes", or(list(uses.iter().map(|used| size(used.bytes))), "0")),
        ("Run", (span.run + 1).to_string()),
        ("Chain", span.parent.map_or(String::new(), |chain| (chain + 1).to_string())),
        ("Op", encode(&step.op)),
        ("Label", encode(&step.label)),
        ("Nodes", list(step.nodes.iter().map(|node| encode_word(node)))),
        ("Flops", known(span.flops)),
        ("Bytes", known(span.bytes)),
        ("Calls", known(span.calls)),
        ("Kind", step.kind.name().into()),
    ];
    for (key, value) in fields.iter().filter(|field| !field.1.is_empty()) {
        writeln!(out, "{key}: {value}")?;
    }
    writeln!(out)
}

pub fn write_comms(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    for (tag, &Transfer { send, recv, bytes }) in trace.transfers.iter().enumerate() {
        let handle = |side: Side| encode_word(&trace.handles[side.handle]);
        writeln!(out, "Src: {}\nDst: {}\nTag: {tag}", send.rank, recv.rank)?;
        writeln!(out, "SendTime: {}\nRecvTime: {}", millis(send.time_us), millis(recv.time_us))?;
        writeln!(out, "SendHandle: {}\nRecvHandle: {}\nSize: {}\n", handle(send), handle(recv), size(bytes))?;
    }
    Ok(())
}

pub fn are_tasks(text: &str) -> bool {
    let keys = lines(text).filter_map(|line| Some(line.split_once(':')?.0.trim()));
    keys.take(1000)
        .any(|key| ["JobId", "StartTime", "Control"].iter().any(|known| key.eq_ignore_ascii_case(known)))
}

pub struct Reader<'a> {
    draft: Draft,
    /// Whether the file has our header, and so our fields.
    is_ours: bool,
    jobs: FxHashMap<&'a str, usize>,
    endless: usize,
}

impl<'a> Reader<'a> {
    pub fn new(tasks: &'a str) -> Result<Self> {
        let mut reader = Self {
            draft: Draft::foreign(Source::Starpu),
            is_ours: false,
            jobs: FxHashMap::default(),
            endless: 0,
        };
        let warnings = read_whole(tasks, super::TASKS, &TASK_KEYS, &mut |record| reader.add(record))?;
        reader.draft.about().warnings.extend(warnings);
        Ok(reader)
    }

    pub fn add_comms(&mut self, comms: &str) -> Result<()> {
        let builder = &mut self.draft.builder;
        let warnings = read_whole(comms, super::COMMS, &COMM_KEYS, &mut |record| {
            let mut side = |[rank, time, handle]: [&str; 3]| -> Result<Side> {
                let rank = record.need(rank)?.integer()?;
                let time_us = record.need(time)?.micros()?;
                Ok(Side { rank, time_us, handle: builder.handle(&decode(record.need(handle)?.value)) })
            };
            let send = side(["Src", "SendTime", "SendHandle"])?;
            let recv = side(["Dst", "RecvTime", "RecvHandle"])?;
            builder.trace.transfers.push(Transfer {
                send,
                recv,
                bytes: record.amount("Size")?.unwrap_or(f64::NAN),
            });
            Ok(())
        })?;
        self.draft.about().warnings.extend(warnings);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Trace> {
        let has_tasks = self.is_ours || self.endless < self.draft.tasks.len();
        ensure!(has_tasks, File, "no record is a task with a `StartTime` and an `EndTime`");
        if self.endless > 0 {
            self.draft
                .warn(format!("{} task(s) have no `EndTime`, and are taken to last no time", self.endless));
        }
        self.draft.finish()
    }

    fn add(&mut self, record: &Record<'a>) -> Result<()> {
        match (record.get("Control").map(|control| control.value), record.get("StartTime")) {
            (Some("Vulkonnx"), _) => {
                let about = record.need("About")?;
                let is_first = !self.is_ours && self.draft.tasks.is_empty();
                ensure!(is_first, File, "the records of several traces are joined");
                let about = About::parse(&decode(about.value)).map_err(|error| about.blame(error))?;
                self.draft = Draft::new(about);
                self.is_ours = true;
            }
            (Some("Run"), _) if self.is_ours => {
                let extent = self.extent(record, record.need("From")?, record.need("To")?)?;
                self.draft.runs.insert(run_of(record)?, extent);
            }
            (None, Some(start)) => self.add_task(record, start)?,
            _ => {}
        }
        Ok(())
    }

    fn add_task(&mut self, record: &Record<'a>, start: &Field) -> Result<()> {
        self.endless += usize::from(record.get("EndTime").is_none());
        let Extent { worker, start_us, duration_us } =
            self.extent(record, start, record.get("EndTime").unwrap_or(start))?;
        let step = self.draft.builder.step(self.step(record)?);
        let mut task = Task::new(Span::new(step, worker, start_us, duration_us));

        let mut job = |id| {
            let next = self.jobs.len();
            *self.jobs.entry(id).or_insert(next)
        };
        task.id = record.get("JobId").map(|id| job(id.value));
        task.needs = record.words("DependsOn").map(job).collect();
        let mut modes = record.words("Modes");
        let mut sizes = record.words("Sizes");
        for handle in record.words("Handles").filter(|&handle| !self.is_ours || handle != NO_DATA) {
            let bytes = sizes
                .next()
                .map_or(Ok(f64::NAN), amount)
                .or_else(|error| Err(record.need("Sizes")?.blame(error)))?;
            task.uses.push((
                self.draft.builder.handle(&decode(handle)),
                Mode::named(modes.next().unwrap_or("R")),
                bytes,
            ));
        }

        let known = |key| record.amount(key).map(|amount| amount.unwrap_or(f64::NAN));
        if self.is_ours {
            task.leaf.run = run_of(record)?;
            task.leaf.parent = record.integer("Chain")?;
            task.leaf.flops = known("Flops")?;
            task.leaf.bytes = known("Bytes")?;
            task.leaf.calls = record.amount("Calls")?.unwrap_or(1.0);
        } else {
            task.leaf.flops = known("GFlop")? * 1e9;
            task.leaf.bytes = task.uses.iter().fold(0.0, |sum, (_, _, bytes)| sum + bytes);
        }
        self.draft.tasks.push(task);
        Ok(())
    }

    fn step(&self, record: &Record) -> Result<Step> {
        let text = |key| record.text(key).unwrap_or_default();
        if !self.is_ours {
            let name = record.text("Name").or_else(|| record.text("Model")).unwrap_or("(task)".into());
            return Ok(Step { op: name.clone(), ..Step::plain(Kind::Compute, &name) });
        }
        let field = record.need("Kind")?;
        let kind = Kind::named(field.value).filter(|kind| kind.is_leaf());
        let kind = kind.ok_or_else(|| field.blame(error!(File, "this is not a kind of step")))?;
        let nodes = record.words("Nodes").map(|node| decode(node).into_owned()).collect();
        Ok(Step { kind, name: text("Name"), op: text("Op"), label: text("Label"), nodes })
    }

    fn extent(&mut self, record: &Record, start: &Field, end: &Field) -> Result<Extent> {
        let rank = record.integer("MPIRank")?.unwrap_or(-1);
        let id = record.integer("WorkerId")?.unwrap_or(-1);
        let worker = self.draft.builder.worker(rank, id, || format!("{rank}-{id}"));
        let start_us = start.micros()?;
        match end.micros()? - start_us {
            ..0.0 => Err(end.blame(error!(File, "it ends before it starts"))),
            duration_us => Ok(Extent { worker, start_us, duration_us }),
        }
    }
}

fn run_of(record: &Record) -> Result<usize> {
    Ok(record.need("Run")?.integer::<std::num::NonZeroUsize>()?.get() - 1)
}

/// Calls `take` with each record but a last one that is cut short, and returns the warnings.
fn read_whole<'a>(
    text: &'a str,
    file: &str,
    keys: &[&str],
    take: &mut dyn FnMut(&Record<'a>) -> Result<()>,
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    let mut usual = None;
    let is_line_cut = !text.trim_end_matches([' ', '\t']).ends_with(['\n', '\r']);
    let stray = records::read(text, &mut |record| {
        let has = keys.iter().fold(0u32, |bits, key| bits << 1 | u32::from(record.get(key).is_some()));
        if !record.is_open {
            if record.get(keys[0]).is_some() && record.get("Control").is_none() {
                usual = Some(usual.unwrap_or(has) & has);
            }
            return take(record);
        }
        let is_whole = usual.is_none_or(|usual| has & usual == usual) || record.get("Control").is_some();
        match is_whole.then(|| take(record)) {
            Some(Ok(())) if is_line_cut => {
                warnings.push(format!("the last line of `{file}` may be cut short"))
            }
            Some(taken) if !is_line_cut => taken?,
            _ => warnings.push(format!("the last record of `{file}` is cut short, and is left out")),
        }
        Ok(())
    })?;
    warnings.extend(
        stray.map(|line| {
            format!("lines of `{file}` that are not `Key: value` are left out, first line {line}")
        }),
    );
    Ok(warnings)
}
