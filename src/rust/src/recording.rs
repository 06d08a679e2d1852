//! Which of R's runs are timed.

use engine::Error;
use engine::plan::{Stopwatch, Timing};
use engine::session::Session;

pub fn start(for_perf_log: bool) -> Stopwatch {
    Stopwatch::start(if for_perf_log { Timing::Steps } else { Timing::Off })
}

pub fn stop(watch: &mut Stopwatch, _: &Session, _: Option<&Error>) {
    watch.stop();
}
