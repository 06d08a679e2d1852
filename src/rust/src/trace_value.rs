//! A trace as plain R data, and back: a list of tables, in which rows count from 1.
//!
//! Users keep this form with `saveRDS()`. Its version is the one in `about`.

use engine::{Result, error};
use extendr_api::prelude::*;
use profiler::{About, Kind, Link, Mode, Side, Span, Step, Trace, Transfer, Use};

use crate::tables::column;
use crate::to_r::{text, texts};

const MODES: [Mode; 3] = [Mode::Read, Mode::Write, Mode::Update];

pub fn row(index: usize) -> i32 {
    index as i32 + 1
}

/// With `NA` for what is not known.
pub fn known(value: f64) -> Option<f64> {
    (!value.is_nan()).then_some(value)
}

pub fn to_r(trace: &Trace) -> Robj {
    let Trace { about, steps, spans, uses, links, handles, transfers } = trace;
    let tables = list!(
        about = text(&about.to_json().to_string()),
        steps = steps_to_r(steps),
        spans = spans_to_r(spans),
        uses = uses_to_r(uses),
        links = list!(from = column(links, |link| row(link.from)), to = column(links, |link| row(link.to))),
        handles = texts(handles.iter().map(String::as_str)),
        transfers = transfers_to_r(transfers)
    );
    tables.into()
}

pub fn from_r(value: &Robj) -> Result<Trace> {
    let damaged = || error!(Input, "this trace has been changed or damaged").hint("Record or read it again.");
    let about = strings(&part(value, "about")).and_then(|mut about| about.pop()).ok_or_else(damaged)?;
    tables(About::parse(&about)?, value).filter(Trace::is_sound).ok_or_else(damaged)
}

fn tables(about: About, value: &Robj) -> Option<Trace> {
    Some(Trace {
        about,
        steps: steps_from_r(&part(value, "steps"))?,
        spans: spans_from_r(&part(value, "spans"))?,
        uses: uses_from_r(&part(value, "uses"))?,
        links: links_from_r(&part(value, "links"))?,
        handles: strings(&part(value, "handles"))?,
        transfers: transfers_from_r(&part(value, "transfers"))?,
    })
}

fn steps_to_r(steps: &[Step]) -> List {
    let words = |word: fn(&Step) -> &str| texts(steps.iter().map(word));
    list!(
        kind = words(|step| step.kind.name()),
        name = words(|step| &step.name),
        op = words(|step| &step.op),
        label = words(|step| &step.label),
        nodes = List::from_values(column(steps, |step| texts(step.nodes.iter().map(String::as_str))))
    )
}

fn steps_from_r(steps: &Robj) -> Option<Vec<Step>> {
    let [kind, name, op, label] = columns(steps, ["kind", "name", "op", "label"], strings)?;
    let nodes = part(steps, "nodes").as_list().filter(|nodes| nodes.len() == kind.len())?;
    let step = |(at, nodes): (usize, Robj)| {
        Some(Step {
            kind: Kind::named(&kind[at])?,
            name: name[at].clone(),
            op: op[at].clone(),
            label: label[at].clone(),
            nodes: strings(&nodes)?,
        })
    };
    nodes.values().enumerate().map(step).collect()
}

fn spans_to_r(spans: &[Span]) -> List {
    list!(
        run = column(spans, |span| row(span.run)),
        parent = column(spans, |span| span.parent.map(row)),
        step = column(spans, |span| row(span.step)),
        worker = column(spans, |span| row(span.worker)),
        start_us = column(spans, |span| span.start_us),
        duration_us = column(spans, |span| span.duration_us),
        flops = column(spans, |span| known(span.flops)),
        bytes = column(spans, |span| known(span.bytes)),
        calls = column(spans, |span| span.calls)
    )
}

fn spans_from_r(spans: &Robj) -> Option<Vec<Span>> {
    let [run, parent, step, worker] = columns(spans, ["run", "parent", "step", "worker"], rows)?;
    let [start, duration, flops, bytes, calls] =
        columns(spans, ["start_us", "duration_us", "flops", "bytes", "calls"], numbers)?;
    table(run.len(), start.len(), |at| {
        Some(Span {
            run: run[at]?,
            parent: parent[at],
            step: step[at]?,
            worker: worker[at]?,
            start_us: start[at],
            duration_us: duration[at],
            flops: flops[at],
            bytes: bytes[at],
            calls: calls[at],
        })
    })
}

fn uses_to_r(uses: &[Use]) -> List {
    list!(
        span = column(uses, |used| row(used.span)),
        handle = column(uses, |used| row(used.handle)),
        mode = column(uses, |used| row(used.mode as usize)),
        bytes = column(uses, |used| known(used.bytes))
    )
}

fn uses_from_r(uses: &Robj) -> Option<Vec<Use>> {
    let [span, handle, mode] = columns(uses, ["span", "handle", "mode"], rows)?;
    let bytes = numbers(&part(uses, "bytes"))?;
    table(span.len(), bytes.len(), |at| {
        Some(Use { span: span[at]?, handle: handle[at]?, mode: *MODES.get(mode[at]?)?, bytes: bytes[at] })
    })
}

fn links_from_r(links: &Robj) -> Option<Vec<Link>> {
    let [from, to] = columns(links, ["from", "to"], rows)?;
    table(from.len(), to.len(), |at| Some(Link { from: from[at]?, to: to[at]? }))
}

fn transfers_to_r(transfers: &[Transfer]) -> List {
    let sides = |side: fn(&Transfer) -> Side| {
        list!(
            rank = column(transfers, |transfer| side(transfer).rank),
            time_us = column(transfers, |transfer| side(transfer).time_us),
            handle = column(transfers, |transfer| row(side(transfer).handle))
        )
    };
    list!(
        send = sides(|transfer| transfer.send),
        recv = sides(|transfer| transfer.recv),
        bytes = column(transfers, |transfer| known(transfer.bytes))
    )
}

fn transfers_from_r(transfers: &Robj) -> Option<Vec<Transfer>> {
    let [send, recv] = columns(transfers, ["send", "recv"], sides)?;
    let bytes = numbers(&part(transfers, "bytes"))?;
    table(send.len(), bytes.len(), |at| Some(Transfer { send: send[at], recv: recv[at], bytes: bytes[at] }))
}

fn sides(value: &Robj) -> Option<Vec<Side>> {
    let times = numbers(&part(value, "time_us"))?;
    let handles = rows(&part(value, "handle"))?;
    let ranks = part(value, "rank").as_integer_vector()?;
    table(times.len(), handles.len(), |at| {
        Some(Side { rank: *ranks.get(at)?, time_us: times[at], handle: handles[at]? })
    })
}

/// `NULL` if it is not there.
fn part(list: &Robj, name: &str) -> Robj {
    let found = list.as_list().and_then(|list| list.iter().find(|entry| entry.0 == name));
    found.map_or_else(|| ().into(), |entry| entry.1)
}

/// Of one length.
fn columns<T, const N: usize>(
    table: &Robj,
    names: [&str; N],
    read: fn(&Robj) -> Option<Vec<T>>,
) -> Option<[Vec<T>; N]> {
    let columns: Vec<Vec<T>> = names.iter().map(|name| read(&part(table, name))).collect::<Option<_>>()?;
    columns.iter().all(|column| column.len() == columns[0].len()).then_some(columns)?.try_into().ok()
}

/// From two sets of columns, whose lengths must agree.
fn table<T>(length: usize, other_length: usize, row: impl Fn(usize) -> Option<T>) -> Option<Vec<T>> {
    (length == other_length).then(|| (0..length).map(row).collect())?
}

fn rows(column: &Robj) -> Option<Vec<Option<usize>>> {
    Some(column.as_integer_slice()?.iter().map(|&row| usize::try_from(row).ok()?.checked_sub(1)).collect())
}

fn numbers(column: &Robj) -> Option<Vec<f64>> {
    column.as_real_slice().map(<[f64]>::to_vec)
}

fn strings(column: &Robj) -> Option<Vec<String>> {
    let texts = column.as_str_iter().filter(|_| column.is_string())?;
    Some(texts.map(|text| String::from_utf8_lossy(text.as_bytes()).into_owned()).collect())
}
