//! Our traces in Chrome's trace format: a slice for each span, and a flow arrow for each link.
//!
//! The header is `otherData.vulkonnx`. A slice's `cat` is its kind, and its `args` hold the rest of the span.

use std::io::{self, Write};

use engine::Result;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::draft::{Draft, Extent, Task};
use super::fields::{amount, duration, items, malformed, phase, rank, row, start, text};
use crate::trace::nanos;
use crate::{About, Kind, Mode, Side, Span, Step, Trace, Transfer};

/// A row of the viewer, whose slices must nest. A worker has several only if its chains or runs overlap.
struct Track {
    worker: usize,
    /// In nanoseconds.
    free_at: i64,
    /// The run that it shows last, and when that has room for another chain.
    run: Option<(usize, i64)>,
}

/// The tracks, and the one of each span.
fn tracks(trace: &Trace) -> (Vec<Track>, Vec<usize>) {
    let mut tracks = Vec::<Track>::new();
    let mut track_of = Vec::<usize>::with_capacity(trace.spans.len());
    let mut of_worker = FxHashMap::<usize, Vec<usize>>::default();
    for span in &trace.spans {
        let kind = trace.step(span).kind;
        if let Some(chain) = span.parent.filter(|_| kind.is_leaf()) {
            track_of.push(track_of[chain]);
            continue;
        }
        let (start, end) = (nanos(span.start_us), nanos(span.end_us()));
        let has_room = |&track: &usize| match tracks[track].run {
            Some((run, free_at)) if run == span.run => free_at <= start,
            _ => tracks[track].free_at <= start,
        };
        let own = of_worker.entry(span.worker).or_default();
        let index = own.iter().copied().find(has_room).unwrap_or(tracks.len());
        if index == tracks.len() {
            own.push(index);
            tracks.push(Track { worker: span.worker, free_at: end, run: None });
        }
        let track = &mut tracks[index];
        track.free_at = track.free_at.max(end);
        track.run = match kind {
            Kind::Run => Some((span.run, start)),
            _ => track.run.filter(|&(run, _)| run == span.run).map(|(run, _)| (run, end)),
        };
        track_of.push(index);
    }
    (tracks, track_of)
}

fn micros(nanos: i64) -> f64 {
    nanos as f64 / 1e3
}

pub fn write(trace: &Trace, out: &mut dyn Write) -> io::Result<()> {
    const PROCESS: usize = 1;
    write!(out, "{{\"otherData\":{},\n\"traceEvents\":[", json!({ "vulkonnx": trace.about.to_json() }))?;
    let mut separator = "";
    let mut emit = |track: usize, mut event: Value| {
        event["pid"] = PROCESS.into();
        event["tid"] = (PROCESS + 1 + track).into();
        write!(out, "{}\n{event}", std::mem::replace(&mut separator, ","))
    };
    let naming =
        |what: &str, name: &str| json!({ "ph": "M", "ts": 0, "name": what, "args": { "name": name } });

    let (tracks, track_of) = tracks(trace);
    emit(0, naming("process_name", trace.about.source.name()))?;
    for (index, track) in tracks.iter().enumerate() {
        emit(index, naming("thread_name", &trace.about.workers[track.worker].name))?;
    }
    for (index, span) in trace.spans.iter().enumerate() {
        emit(track_of[index], slice(trace, index, span))?;
    }
    for (id, link) in (1u64..).zip(&trace.links) {
        for (phase, index) in [("s", link.from), ("f", link.to)] {
            // An arrow belongs to the innermost slice at its time.
            let middle = micros(nanos(trace.spans[index].start_us + trace.spans[index].duration_us / 2.0));
            let end =
                json!({ "ph": phase, "ts": middle, "id": id, "name": "data", "cat": "flow", "bp": "e" });
            emit(track_of[index], end)?;
        }
    }
    for transfer in &trace.transfers {
        let side = |side: Side| json!({ "rank": side.rank, "ts": micros(nanos(side.time_us)), "handle": trace.handles[side.handle] });
        let args =
            json!({ "send": side(transfer.send), "recv": side(transfer.recv), "bytes": transfer.bytes });
        let ts = micros(nanos(transfer.recv.time_us));
        emit(
            0,
            json!({ "ph": "i", "s": "p", "ts": ts, "name": "transfer", "cat": "transfer", "args": args }),
        )?;
    }
    out.write_all(b"\n]}\n")
}

/// Runs and spans count from 1, as they do in R.
fn slice(trace: &Trace, index: usize, span: &Span) -> Value {
    let step = trace.step(span);
    let start = nanos(span.start_us);
    let mut args = json!({ "run": span.run + 1, "span": index + 1, "worker": span.worker + 1 });
    if let Some(parent) = span.parent {
        args["parent"] = (parent + 1).into();
    }
    if step.kind.is_leaf() {
        let uses = trace.uses_of(index).iter();
        let uses = uses.map(|used| json!([trace.handles[used.handle], used.mode.name(), used.bytes]));
        args["op"] = json!(step.op);
        args["label"] = json!(step.label);
        args["nodes"] = json!(step.nodes);
        args["flops"] = json!(span.flops);
        args["bytes"] = json!(span.bytes);
        args["calls"] = json!(span.calls);
        args["needs"] = trace.needs_of(index).map(|need| need + 1).collect();
        args["uses"] = uses.collect();
    }
    let ts = micros(start);
    let dur = micros(nanos(span.end_us()) - start);
    json!({ "ph": "X", "ts": ts, "dur": dur, "name": step.name, "cat": step.kind.name(), "args": args })
}

pub struct Reader {
    pub draft: Draft,
}

impl Reader {
    /// None if the file is another program's.
    pub fn new(other_data: &Value) -> Result<Option<Self>> {
        let about = other_data.get("vulkonnx").map(About::from_json).transpose()?;
        Ok(about.map(|about| Self { draft: Draft::new(about) }))
    }

    /// Chains and arrows follow from the leaves.
    pub fn add(&mut self, event: &Value) -> Result<()> {
        let args = &event["args"];
        let category = &event["cat"];
        match (phase(event)?, category.as_str().and_then(Kind::named)) {
            ("i", _) if category == "transfer" => {
                let send = self.side(&args["send"])?;
                let recv = self.side(&args["recv"])?;
                let bytes = amount(&args["bytes"], "bytes")?;
                self.draft.builder.trace.transfers.push(Transfer { send, recv, bytes });
            }
            ("X", None) => return Err(malformed(category, "cat", "a kind of span")),
            ("X", Some(Kind::Run)) => _ = self.draft.runs.insert(row(&args["run"], "run")?, extent(event)?),
            ("X", Some(kind)) if kind.is_leaf() => self.add_leaf(event, kind)?,
            _ => {}
        }
        Ok(())
    }

    fn add_leaf(&mut self, event: &Value, kind: Kind) -> Result<()> {
        let args = &event["args"];
        let builder = &mut self.draft.builder;
        let row_at = |key| row(&args[key], key);
        let amount_at = |key| amount(&args[key], key);
        let items_at = |key| items(&args[key], key).map(<[Value]>::iter);
        let step = builder.step(Step {
            kind,
            name: text(&event["name"], "name")?.into(),
            op: text(&args["op"], "op")?.into(),
            label: text(&args["label"], "label")?.into(),
            nodes: items_at("nodes")?.map(|node| Ok(text(node, "nodes")?.into())).collect::<Result<_>>()?,
        });
        let Extent { worker, start_us, duration_us } = extent(event)?;
        let leaf = Span {
            run: row_at("run")?,
            parent: Some(row_at("parent")?),
            flops: amount_at("flops")?,
            bytes: amount_at("bytes")?,
            calls: if args["calls"].is_null() { 1.0 } else { amount_at("calls")? },
            ..Span::new(step, worker, start_us, duration_us)
        };
        let used = |used: &Value| {
            let handle = text(&used[0], "uses")?;
            let mode = text(&used[1], "uses")?;
            Ok((builder.handle(handle), Mode::named(mode), amount(&used[2], "uses")?))
        };
        self.draft.tasks.push(Task {
            leaf,
            id: Some(row_at("span")?),
            needs: items_at("needs")?.map(|need| row(need, "needs")).collect::<Result<_>>()?,
            uses: items_at("uses")?.map(used).collect::<Result<_>>()?,
        });
        Ok(())
    }

    fn side(&mut self, side: &Value) -> Result<Side> {
        let handle = self.draft.builder.handle(text(&side["handle"], "handle")?);
        Ok(Side { rank: rank(&side["rank"])?, time_us: start(side)?, handle })
    }
}

fn extent(event: &Value) -> Result<Extent> {
    let worker = row(&event["args"]["worker"], "worker")?;
    Ok(Extent { worker, start_us: start(event)?, duration_us: duration(event)? })
}
