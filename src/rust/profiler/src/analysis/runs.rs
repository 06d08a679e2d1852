//! Which runs of a trace stand for its steady state.

use std::collections::BTreeMap;

use crate::{Stage, Trace};

/// For each subject, its runs without failures, prompts and warm-up, as far as any are left. The subject that took
/// longest comes first.
pub(super) fn workloads(trace: &Trace) -> Vec<Vec<usize>> {
    let described = &trace.about.runs;
    let walls = trace.walls();
    let mut of_subject = BTreeMap::<usize, Vec<usize>>::new();
    described
        .iter()
        .enumerate()
        .for_each(|(index, run)| of_subject.entry(run.subject).or_default().push(index));
    let mut all: Vec<Vec<usize>> = of_subject.into_values().collect();
    for runs in &mut all {
        let flaws = |&run: &usize| {
            let run = &described[run];
            (run.error.is_some(), run.usage.stage == Some(Stage::Prompt), run.is_warm_up)
        };
        let fewest = runs.iter().map(flaws).min();
        runs.retain(|run| Some(flaws(run)) == fewest);
    }
    let time = |runs: &[usize]| runs.iter().map(|&run| walls[run]).sum::<f64>();
    all.sort_by(|a, b| time(b).total_cmp(&time(a)));
    all
}

/// Of all subjects, in order.
pub fn steady_runs(trace: &Trace) -> Vec<usize> {
    let mut runs = workloads(trace).concat();
    runs.sort_unstable();
    runs
}

/// The run of median wall time, of the subject that took longest.
pub fn typical_run(trace: &Trace) -> Option<usize> {
    workloads(trace).first().map(|runs| median_run(trace, runs))
}

pub(super) fn median_run(trace: &Trace, runs: &[usize]) -> usize {
    let walls = trace.walls();
    let mut runs = runs.to_vec();
    runs.sort_by(|&a, &b| walls[a].total_cmp(&walls[b]));
    runs[(runs.len() - 1) / 2]
}
