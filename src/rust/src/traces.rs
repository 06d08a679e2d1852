//! The profiler's files and analyses, for traces that R holds. Runs and spans count from 1.

use engine::Result;
use extendr_api::prelude::*;
use profiler::analysis::{self, By, Direction, Schedule};
use profiler::{Trace, formats};

use crate::tables::column;
use crate::to_r::{text, texts};
use crate::trace_value::{self, known, row};
use crate::{answer, path_from};

fn with_trace(trace: &Robj, body: impl FnOnce(&Trace) -> Result<Robj>) -> Robj {
    answer(|| body(&trace_value::from_r(trace)?))
}

fn names(nodes: &[&str]) -> Strings {
    texts(nodes.iter().copied())
}

#[extendr]
fn engine_read_trace(path: &[u8]) -> Robj {
    answer(|| {
        let trace = formats::read(&path_from(path))?;
        let warnings = texts(trace.about.warnings.iter().map(String::as_str));
        Ok(list!(trace = trace_value::to_r(&trace), warnings = warnings).into())
    })
}

#[extendr]
fn engine_write_trace(trace: Robj, path: &[u8], starpu: bool) -> Robj {
    let write = if starpu { formats::write_starpu } else { formats::write_chrome };
    with_trace(&trace, |trace| write(trace, &path_from(path)).map(Robj::from))
}

#[extendr]
fn engine_report(trace: Robj) -> Robj {
    with_trace(&trace, |trace| Ok(texts(analysis::report(trace).iter().map(String::as_str)).into()))
}

#[extendr]
fn engine_advice(trace: Robj) -> Robj {
    with_trace(&trace, |trace| {
        let subjects = 0..trace.about.subjects.len();
        let advice: Vec<_> = subjects.flat_map(|subject| analysis::advice(trace, subject)).collect();
        let columns = list!(
            cause = column(&advice, |advice| advice.cause),
            saving_us = column(&advice, |advice| advice.saving_us),
            total_us = column(&advice, |advice| advice.total_us),
            text = texts(advice.iter().map(|advice| advice.text.as_str()))
        );
        Ok(columns.into())
    })
}

/// Its workers, and for each run what is known of it and of its device.
#[extendr]
fn engine_overview(trace: Robj) -> Robj {
    with_trace(&trace, |trace| {
        let runs = &trace.about.runs;
        let subjects = &trace.about.subjects;
        let peaks = column(runs, |run| subjects[run.subject].peaks);
        let overview = list!(
            source = trace.about.source.name(),
            has_dependencies = trace.about.source.has_dependencies(),
            workers = texts(trace.about.workers.iter().map(|worker| worker.name.as_str())),
            steady = column(&analysis::steady_runs(trace), |&run| row(run)),
            typical = analysis::typical_run(trace).map(row),
            subject = column(runs, |run| row(run.subject)),
            device = texts(runs.iter().map(|run| subjects[run.subject].device.as_str())),
            gflops = column(&peaks, |peaks| peaks.map(|peaks| peaks.gflops)),
            gbps = column(&peaks, |peaks| peaks.map(|peaks| peaks.gbps)),
            cache_gbps = column(&peaks, |peaks| peaks.map(|peaks| peaks.cache_gbps)),
            stage = Strings::from_values(column(runs, |run| run
                .usage
                .stage
                .map_or_else(Rstr::na, |stage| text(stage.name())))),
            warm_up = column(runs, |run| run.is_warm_up),
            error =
                Strings::from_values(column(runs, |run| run.error.as_deref().map_or_else(Rstr::na, text)))
        );
        Ok(overview.into())
    })
}

/// `runs` are the trace's own, each once.
#[extendr]
fn engine_summary(trace: Robj, by: &str, runs: &[i32]) -> Robj {
    with_trace(&trace, |trace| {
        let by = match by {
            "op" => By::Op,
            "node" => By::Node,
            "step" => By::Step,
            "kind" => By::Kind,
            _ => By::Label,
        };
        let runs = column(runs, |&run| run as usize - 1);
        let groups = analysis::summary(trace, by, &runs);
        let schedule = Schedule::of(trace, &runs);
        let columns = list!(
            key = texts(groups.iter().map(|group| group.key)),
            calls = column(&groups, |group| group.calls),
            total_us = column(&groups, |group| group.total_us),
            median_us = column(&groups, |group| group.quartiles_us[1]),
            q1_us = column(&groups, |group| group.quartiles_us[0]),
            q3_us = column(&groups, |group| group.quartiles_us[2]),
            share = column(&groups, |group| group.share),
            gflops = column(&groups, |group| known(group.gflops)),
            gbps = column(&groups, |group| known(group.gbps)),
            bound = column(&groups, |group| group.bound.map(|bound| bound.name())),
            of_peak = column(&groups, |group| known(group.of_peak)),
            real_gflops = column(&groups, |group| known(group.real_gflops)),
            is_integer = column(&groups, |group| group.is_integer),
            kind = column(&groups, |group| group.step.kind.name()),
            op = texts(groups.iter().map(|group| group.step.op.as_str())),
            nodes = List::from_values(column(&groups, |group| names(&group.nodes)))
        );
        let times = list!(
            wall_us = known(schedule.wall_us),
            coverage = known(schedule.coverage),
            overlap = known(schedule.overlap),
            device_steps_us = known(schedule.device_steps_us),
            plain_wall_us = known(schedule.plain_wall_us),
            plain_device_us = known(schedule.plain_device_us)
        );
        let notes = column(&schedule.notes(), |(_, note)| note.clone());
        Ok(list!(columns = columns, schedule = times, notes = notes).into())
    })
}

#[extendr]
fn engine_critical_path(trace: Robj, run: i32) -> Robj {
    with_trace(&trace, |trace| {
        Ok(column(&analysis::critical_path(trace, run as usize - 1)?, |&span| row(span)).into())
    })
}

#[extendr]
fn engine_compare(before: Robj, after: Robj) -> Robj {
    with_trace(&before, |before| {
        let after = trace_value::from_r(&after)?;
        let changes = analysis::compare(before, &after);
        let columns = list!(
            node = texts(changes.iter().map(|change| change.name)),
            op = texts(changes.iter().map(|change| change.op)),
            before_us = column(&changes, |change| change.medians_us[0]),
            after_us = column(&changes, |change| change.medians_us[1]),
            change_us = column(&changes, |change| change.medians_us[1] - change.medians_us[0]),
            ratio = column(&changes, |change| known(change.medians_us[1] / change.medians_us[0])),
            spread_us = column(&changes, |change| change.spreads_us[0].max(change.spreads_us[1])),
            nodes = List::from_values(column(&changes, |change| names(&change.nodes)))
        );
        Ok(columns.into())
    })
}

/// `worker`, `handle` and `task` are rows of `workers`, of the trace's handles and of its steps.
#[extendr]
fn engine_delays(trace: Robj, send: bool) -> Robj {
    with_trace(&trace, |trace| {
        let delays = analysis::delays(trace, if send { Direction::Send } else { Direction::Recv });
        let columns = list!(
            time_ms = column(&delays, |delay| delay.side.time_us / 1e3),
            delay_ms = column(&delays, |delay| (trace.spans[delay.span].start_us - delay.side.time_us) / 1e3),
            worker = column(&delays, |delay| row(trace.spans[delay.span].worker)),
            handle = column(&delays, |delay| row(delay.side.handle)),
            task = column(&delays, |delay| row(trace.spans[delay.span].step)),
            bytes = column(&delays, |delay| known(trace.transfers[delay.transfer].bytes))
        );
        let workers = column(&trace.about.workers, |worker| format!("{}-{}", worker.rank, worker.id));
        Ok(list!(columns = columns, workers = workers).into())
    })
}

extendr_module! {
    mod traces;
    fn engine_read_trace;
    fn engine_write_trace;
    fn engine_report;
    fn engine_advice;
    fn engine_overview;
    fn engine_summary;
    fn engine_critical_path;
    fn engine_compare;
    fn engine_delays;
}
