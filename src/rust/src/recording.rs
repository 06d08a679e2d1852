//! Which of R's runs are timed, and the recorders that take them.

use std::cell::RefCell;

use engine::plan::{Stopwatch, Timing};
use engine::session::{Answer, Request, Session};
use engine::tensor::Nested;
use engine::{Error, Result, error};
use extendr_api::prelude::*;
use profiler::record::{Call, Recorder, Sampling};

use crate::{answer, trace_value};

thread_local! {
    /// The innermost is last.
    static ACTIVE: RefCell<Vec<Recorder>> = const { RefCell::new(Vec::new()) };
    /// The one that ended last, so that its runs outlive an error.
    static ENDED: RefCell<Option<Recorder>> = const { RefCell::new(None) };
}

pub fn is_active() -> bool {
    ACTIVE.with_borrow(|active| !active.is_empty())
}

pub fn start(for_perf_log: bool) -> Stopwatch {
    let wanted = ACTIVE.with_borrow(|active| active.iter().map(Recorder::timing).max());
    Stopwatch::start(if for_perf_log { Timing::Steps } else { wanted.unwrap_or_default() })
}

/// As `Session::run_timed`. For a run whose steps are timed, `call` learns how it was called.
pub fn run(
    session: &mut Session,
    inputs: Vec<(String, Nested)>,
    request: &Request,
    watch: &mut Stopwatch,
    call: &mut Call,
) -> Result<Answer> {
    if watch.timing() != Timing::Steps {
        return session.run_timed(inputs, request, watch);
    }
    *call = Call::new(session, &inputs);
    session.run_timed(inputs, request, watch).inspect(|answer| call.note_answer(answer, request))
}

pub fn stop(watch: &mut Stopwatch, session: &Session, call: &Call, error: Option<&Error>) {
    watch.stop();
    ACTIVE.with_borrow_mut(|active| {
        active.iter_mut().for_each(|recorder| recorder.add(watch, session, call, error))
    });
}

fn begin(sampling: Sampling) -> Robj {
    answer(|| {
        ACTIVE.with_borrow_mut(|active| active.push(Recorder::new(sampling)));
        Ok(().into())
    })
}

#[extendr]
fn engine_begin_sampling(share: f64, max_steps: i32) -> Robj {
    begin(Sampling::Share { share, max_steps: max_steps as usize })
}

#[extendr]
fn engine_begin_repeats(warm_up: i32, runs: i32) -> Robj {
    begin(Sampling::Repeat { warm_up: warm_up as usize, runs: runs as usize })
}

#[extendr]
fn engine_wants_repeat() -> bool {
    ACTIVE.with_borrow(|active| active.last().is_some_and(|recorder| !recorder.is_done()))
}

#[extendr]
fn engine_end_recording() {
    ENDED.set(ACTIVE.with_borrow_mut(Vec::pop));
}

/// The runs so far of the innermost recorder, or else of the one that ended last.
#[extendr]
fn engine_recorded() -> Robj {
    answer(|| {
        let trace = ACTIVE.with_borrow(|active| active.last().map(Recorder::trace));
        let trace = trace.or_else(|| ENDED.with_borrow(|ended| ended.as_ref().map(Recorder::trace)));
        let none =
            || error!(Input, "nothing has been recorded").hint("Use `trace_record()` or `onnx_profile()`.");
        Ok(trace_value::to_r(&trace.ok_or_else(none)?))
    })
}

extendr_module! {
    mod recording;
    fn engine_begin_sampling;
    fn engine_begin_repeats;
    fn engine_wants_repeat;
    fn engine_end_recording;
    fn engine_recorded;
}
