//! How the times of the steps relate to the time of a run.

use super::quartiles::quartiles;
use super::units::{figure, percent, time};
use crate::{Trace, Worker};

/// Medians over the runs. The last two are NaN unless the trace has runs in which no step was timed.
pub struct Schedule {
    pub wall_us: f64,
    /// The share of the wall time in which a leaf ran.
    pub coverage: f64,
    /// The leaves that then ran at once, on average.
    pub overlap: f64,
    /// The sum of the device's steps, each timed alone.
    pub device_steps_us: f64,
    pub plain_wall_us: f64,
    pub plain_device_us: f64,
}

impl Schedule {
    pub fn of(trace: &Trace, runs: &[usize]) -> Self {
        let walls = trace.walls();
        let whole = &trace.about.whole_runs;
        let [mut all, mut covered, mut on_device] = [(); 3].map(|()| vec![0.0; walls.len()]);
        let mut busy_until = vec![f64::NEG_INFINITY; walls.len()];
        for span in trace.leaves() {
            all[span.run] += span.duration_us;
            covered[span.run] += (span.end_us() - span.start_us.max(busy_until[span.run])).max(0.0);
            busy_until[span.run] = span.end_us().max(busy_until[span.run]);
            if trace.rank(span) == Worker::DEVICE_RANK && trace.subject(span.run).on_gpu {
                on_device[span.run] += span.duration_us;
            }
        }
        let median = |times: &[f64]| quartiles(runs.iter().map(|&run| times[run]))[1];
        let sum = |times: &[f64]| runs.iter().map(|&run| times[run]).sum::<f64>();
        Self {
            wall_us: median(&walls),
            coverage: sum(&covered) / sum(&walls),
            overlap: sum(&all) / sum(&covered),
            device_steps_us: median(&on_device),
            plain_wall_us: quartiles(whole.iter().map(|run| run.wall_us))[1],
            plain_device_us: quartiles(whole.iter().map(|run| run.device_us))[1],
        }
    }

    /// What a reader of the steps' times should know, under headings.
    pub fn notes(&self) -> Vec<(&'static str, String)> {
        let mut notes = Vec::new();
        if self.overlap > 1.01 {
            notes.push(("Overlap", format!("{} steps ran at once, on average.", figure(self.overlap))));
        }
        if self.coverage < 0.99 {
            notes.push((
                "Gaps",
                format!("{} of the wall time lies outside the steps.", percent(1.0 - self.coverage)),
            ));
        }
        if self.plain_device_us > 0.0 {
            let text = format!(
                "A plain run, whose steps may overlap, takes {}, with {} on the device. Timed one at a time, the \
                 device's steps take {} ({:+.0}%).",
                time(self.plain_wall_us),
                time(self.plain_device_us),
                time(self.device_steps_us),
                (self.device_steps_us / self.plain_device_us - 1.0) * 100.0
            );
            notes.push(("Timers", text));
        }
        notes
    }
}
