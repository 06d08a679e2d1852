//! A run in two halves, so that R prepares one batch and reads another while a GPU computes a third.

use engine::error;
use engine::profile::PerfLog;
use engine::session::{Request, Started};
use extendr_api::prelude::*;

use crate::to_r::{self, Style};
use crate::{from_r, recording, with_model};

/// Runs that are timed go one at a time, so that each span belongs to one run.
#[extendr]
fn engine_is_timing() -> bool {
    PerfLog::requested().is_some() || recording::is_active()
}

/// A handle for `engine_finish`.
#[extendr]
fn engine_start(handle: Robj, inputs: List, outputs: Robj, seed: i32) -> Robj {
    with_model(handle, |model| {
        let outputs = outputs.as_str_iter().map(|names| names.map(String::from).collect());
        let request = Request { outputs, seed: seed.into(), ..Request::default() };
        let inputs = from_r::inputs(&inputs, &model.session, &model.pool)?;
        Ok(ExternalPtr::new(Some(model.session.start(inputs, request)?)).into())
    })
}

#[extendr]
fn engine_finish(handle: Robj, started: Robj) -> Robj {
    with_model(handle, |model| {
        let started = ExternalPtr::<Option<Started>>::try_from(started).ok();
        let started = started.and_then(|mut pointer| pointer.try_addr_mut().ok()?.take());
        let answer = model.session.finish(started.ok_or_else(|| error!(Input, "this run has ended"))?)?;
        to_r::outputs(&answer.outputs, &[], Style { flat: false, integer64: false, pool: &model.pool })
    })
}

extendr_module! {
    mod overlap;
    fn engine_is_timing;
    fn engine_start;
    fn engine_finish;
}
