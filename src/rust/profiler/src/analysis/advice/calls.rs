//! Advice on how a model is called: its batches, shapes, caches and threads.

use super::{Evidence, Finding, Recorded, Saving};
use crate::analysis::quartiles::quartiles;
use crate::analysis::units::{count, percent, size, time};
use crate::{Kind, Peaks, Span, Step};

/// A longer pause between two runs is the caller's own work, or a wait, and not the cost of a call.
const LONGEST_CALL_US: f64 = 5e3;
/// With fewer calls than this, a batch has little to win.
const LEAST_CALLS: usize = 8;
/// Converting a tensor costs up to this, whatever its size.
const CONVERSION_US: f64 = 20.0;
/// The share of the peak that a batch's products reach.
const USUAL_EFFICIENCY: f64 = 0.8;

impl Evidence<'_> {
    /// The caller's time between runs, where its pauses are short enough to be the cost of calling.
    pub(super) fn pauses_us(&self) -> f64 {
        let pauses: Vec<_> = self.runs.iter().filter_map(|run| run.about.usage.pause_us).collect();
        match quartiles(pauses.iter().copied()) {
            [_, median, _] if median < LONGEST_CALL_US => {
                pauses.iter().map(|pause| pause.min(LONGEST_CALL_US)).sum()
            }
            _ => 0.0,
        }
    }

    pub(super) fn padding(&self) -> Option<Finding> {
        let padding = self.sum(|run| run.about.usage.padding as f64);
        let share = padding / (padding + self.sum(|run| run.about.usage.tokens as f64));
        let wasted = |run: &Recorded| {
            let usage = &run.about.usage;
            let all = (usage.padding as f64 + usage.tokens as f64).max(1.0);
            (run.wall_us - run.compile_us()) * usage.padding as f64 / all
        };
        let text = format!(
            "Padding is {} of the tokens, and costs as much as text. Put texts of like length in a batch, and pad only \
             to its longest, as `predict()` and `onnx_embed()` do.",
            percent(share)
        );
        Some(Finding { cause: "padding", saving: Saving::Likely, micros: self.sum(wasted), text })
    }

    pub(super) fn one_row(&self) -> Option<Finding> {
        let peaks = self.subject.peaks?;
        let is_alone = |run: &&Recorded| run.about.usage.is_one_row && run.about.usage.returned_bytes == 0;
        let alone: Vec<_> = self.runs.iter().filter(is_alone).collect();
        if alone.len() < LEAST_CALLS {
            return None;
        }
        let shared = |is_work: bool| -> f64 {
            let leaves =
                alone.iter().flat_map(|run| &run.leaves).filter(|leaf| leaf.1.kind.is_work() == is_work);
            leaves.map(|(span, step)| shared_by_a_batch(span, step, peaks)).sum()
        };
        let calling = self.pauses_us() * alone.len() as f64 / self.runs.len() as f64 + shared(false);
        let cost = match calling > shared(true) {
            true => format!("R and conversion take {} of the time", percent(calling / self.total_us)),
            false => "each reads all the weights and starts all the steps".into(),
        };
        let text = format!(
            "There is one row in each of {}, so {cost}. Give many rows to one call, as `predict()` does.",
            count(alone.len() as u64, "call")
        );
        Some(Finding { cause: "one row", saving: Saving::Likely, micros: calling + shared(true), text })
    }

    fn has_round_trips(&self) -> bool {
        2 * self.runs.iter().filter(|run| run.about.usage.returned_bytes > 0).count() >= self.runs.len()
    }

    /// A decoder's cache that is kept also grows in place, with one plan for many lengths.
    pub(super) fn round_trips(&self) -> Option<Finding> {
        let saved = |run: &Recorded| {
            let returned = run.about.usage.returned_bytes as f64;
            let converted: f64 =
                run.leaves.iter().filter(|leaf| leaf.1.kind == Kind::Convert).map(|leaf| leaf.0.bytes).sum();
            let share = (2.0 * returned / converted.max(1.0)).min(1.0);
            let moving = share * run.time_of(&[Kind::Convert, Kind::Upload, Kind::Download]);
            let grows = returned > 0.0 && run.about.usage.stage.is_some();
            moving + if grows { run.compile_us() + run.time_of(&[Kind::Copy]) } else { 0.0 }
        };
        let text = format!(
            "Outputs such as a cache go through R and come back as inputs, {} a run. Name them in `keep`, and pass \
             the handles back.",
            size(self.sum(|run| run.about.usage.returned_bytes as f64) / self.runs.len() as f64)
        );
        self.has_round_trips().then(|| Finding {
            cause: "keep",
            saving: Saving::Likely,
            micros: self.sum(saved),
            text,
        })
    }

    pub(super) fn new_shapes(&self) -> Option<Finding> {
        // A decoder's lengths are not the caller's to choose.
        let compiles_again = |run: &&Recorded| {
            !run.about.usage.is_first
                && !run.about.is_warm_up
                && run.about.usage.stage.is_none()
                && run.compile_us() > 0.0
        };
        let again: Vec<_> = self.runs.iter().filter(compiles_again).collect();
        let runs = format!("{} of {}", again.len(), count(self.runs.len() as u64, "run"));
        let text = match 2 * again.iter().filter(|run| run.about.usage.has_new_shapes).count() > again.len() {
            true => format!(
                "A new input shape came in {runs}, and each is planned anew. Pad the inputs to a few shapes, or batch \
                 them."
            ),
            false => format!(
                "A known input shape was planned again in {runs}: there are more shapes than a model keeps plans for, \
                 or values decide the shapes inside it. Use a few shapes, or batch the inputs."
            ),
        };
        let micros = again.iter().map(|run| run.compile_us()).sum();
        (again.len() > 1).then_some(Finding { cause: "shapes", saving: Saving::Likely, micros, text })
    }

    pub(super) fn reloading(&self) -> Option<Finding> {
        let firsts: Vec<_> = self.runs.iter().filter(|run| run.about.usage.is_first).collect();
        let text = format!(
            "The model was loaded {} times, and compiles at each first run. Load it once and reuse it, which also \
             spares the loading.",
            firsts.len()
        );
        let micros = firsts.iter().skip(1).map(|run| run.compile_us()).sum();
        Some(Finding { cause: "loading", saving: Saving::Likely, micros, text })
    }

    pub(super) fn first_run(&self) -> Option<Finding> {
        let (saving, micros) = match self.runs.iter().find(|run| run.about.is_warm_up) {
            Some(run) => (Saving::Likely, run.compile_us()),
            None => (Saving::Outside, self.subject.warm_up?.compile_us),
        };
        let text = format!(
            "The first run spent {} compiling. Run the model once before anyone waits for it, and keep it loaded.",
            time(micros)
        );
        Some(Finding { cause: "first run", saving, micros, text })
    }

    pub(super) fn threads(&self) -> Option<Finding> {
        let crowding = self.subject.crowding?;
        let text = format!(
            "The model has {} threads for {}, so they wait for each other. Leave out `n_threads`, or make it {}.",
            crowding.threads,
            count(crowding.cores as u64, "core"),
            crowding.cores
        );
        let micros = self.time_of(&[Kind::Compute, Kind::Copy]) * (1.0 - 1.0 / crowding.slowdown);
        Some(Finding { cause: "threads", saving: Saving::Likely, micros, text })
    }
}

/// The microseconds of a leaf that a batch would pay once for all its rows.
fn shared_by_a_batch(span: &Span, step: &Step, peaks: Peaks) -> f64 {
    let arithmetic_us = span.flops / peaks.gflops / 1e3;
    let reads_weights = step.label.starts_with("MUL_MAT") && span.bytes / peaks.gbps / 1e3 > arithmetic_us;
    let shared = match step.kind {
        Kind::Plan if step.name == Step::COMPILE => 0.0,
        Kind::Plan | Kind::Wait => span.duration_us,
        Kind::Convert | Kind::Upload | Kind::Download => CONVERSION_US,
        _ if reads_weights => span.duration_us - arithmetic_us / USUAL_EFFICIENCY,
        _ => peaks.launch_us,
    };
    shared.min(span.duration_us).max(0.0)
}
