//! Finds the fastest variant of each product by running the whole model with each in turn.
//!
//! A kernel that is timed alone finds its weights in the cache, which in a real run it does not.

use std::collections::BTreeMap;

use super::{Request, Session};
use crate::Result;
use crate::plan::{Stopwatch, Timing};
use crate::tensor::Nested;

/// Variants that are tried for each product, from the rule's own choice down its ranking.
pub const USUAL_TRIALS: usize = 24;
/// Timed runs of each trial. They end early, after two, once they have taken this many microseconds.
const RUNS: (usize, f64) = (7, 3e5);
/// A variant replaces the rule's only if it takes less than this share of its time, so that noise decides nothing.
const MARGIN: f64 = 0.98;

pub struct Trial {
    pub variant: String,
    /// The median over the runs and the steps.
    pub micros: f64,
}

/// What was found for the steps that have one type and size.
pub struct Tuning {
    pub problem: String,
    /// Of the first of them.
    pub label: String,
    pub steps: usize,
    /// The rule's choice is the first.
    pub trials: Vec<Trial>,
}

impl Tuning {
    pub fn winner(&self) -> &Trial {
        let fastest = self.trials.iter().min_by(|a, b| a.micros.total_cmp(&b.micros));
        fastest.filter(|trial| trial.micros < MARGIN * self.trials[0].micros).unwrap_or(&self.trials[0])
    }
}

impl Session {
    /// Later runs of any model on this device use the winners. Also returns whether they are on disk, for later
    /// processes. The CPU has nothing to tune.
    pub fn tune(&mut self, inputs: &[(String, Nested)], trials: usize) -> Result<(Vec<Tuning>, bool)> {
        // The plans hold the weights on the device, so each stays until the next has taken them over.
        let mut found = BTreeMap::new();
        let mut outcome = Ok(true);
        for rank in 0..trials {
            self.backends.gpu.iter_mut().for_each(|gpu| gpu.set_trial(Some(rank)));
            let _earlier = std::mem::take(&mut self.plans);
            outcome = self.try_variants(inputs, &mut found);
            if !matches!(outcome, Ok(true)) {
                break;
            }
        }
        let _earlier = std::mem::take(&mut self.plans);
        self.backends.gpu.iter_mut().for_each(|gpu| gpu.set_trial(None));
        outcome?;

        let found: Vec<Tuning> = found.into_values().collect();
        let winners = found.iter().map(|tuning| (&tuning.problem[..], &tuning.winner().variant[..]));
        let is_stored = self.backends.gpu.as_mut().is_none_or(|gpu| gpu.remember(winners));
        self.run(inputs.to_vec(), &Request::default())?;
        Ok((found, is_stored))
    }

    /// Times the model as it is planned now, and returns whether any variant was new.
    fn try_variants(
        &mut self,
        inputs: &[(String, Nested)],
        found: &mut BTreeMap<String, Tuning>,
    ) -> Result<bool> {
        let mut watches = Vec::new();
        let mut spent = 0.0;
        while watches.len() < 2 || (watches.len() < RUNS.0 && spent < RUNS.1) {
            let mut watch = Stopwatch::start(Timing::Steps);
            self.run_timed(inputs.to_vec(), &Request::default(), &mut watch)?;
            watch.stop();
            spent += watch.device_us;
            watches.push(watch);
        }
        let mut times = BTreeMap::new();
        // The first run warms the caches.
        for (step, micros) in watches[1..].iter().flat_map(Stopwatch::steps) {
            let Some(problem) = &step.problem else { continue };
            times.entry(problem).or_insert((step, Vec::new())).1.push(micros);
        }
        let mut any_is_new = false;
        for (problem, (step, mut micros)) in times {
            let steps = micros.len() / (watches.len() - 1);
            let new =
                || Tuning { problem: problem.clone(), label: step.label.clone(), steps, trials: Vec::new() };
            let trials = &mut found.entry(problem.clone()).or_insert_with(new).trials;
            if trials.iter().all(|trial| trial.variant != step.variant) {
                micros.sort_by(f64::total_cmp);
                trials.push(Trial { variant: step.variant.clone(), micros: micros[micros.len() / 2] });
                any_is_new = true;
            }
        }
        Ok(any_is_new)
    }
}
