//! The leaves of a trace in groups, with their times over the runs and their place under the roofline.

use rustc_hash::{FxHashMap, FxHashSet};

use super::quartiles::{quartiles, quartiles_with_zeros};
use crate::{Kind, Peaks, Shortcut, Span, Step, Trace, Worker};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    Op,
    Node,
    /// As `Node`, with a node's copies apart from its arithmetic.
    Step,
    Kind,
    /// The line of the perf log.
    Label,
}

/// What would take longest if the steps ran at the device's peaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Compute,
    Memory,
    /// Starting the steps.
    Overhead,
}

pub struct Group<'a> {
    pub key: &'a str,
    /// The one that took longest.
    pub step: &'a Step,
    pub nodes: Vec<&'a str>,
    pub calls: f64,
    pub total_us: f64,
    /// The quartiles of its time in a run, over the runs of the subjects that have it.
    pub quartiles_us: [f64; 3],
    /// Of the time of all leaves.
    pub share: f64,
    /// The rates are medians over the runs, and NaN where the trace does not say.
    pub gflops: f64,
    pub gbps: f64,
    /// Of the multiply-adds that were really done, and whether any were of integers.
    pub real_gflops: f64,
    pub is_integer: bool,
    pub bound: Option<Bound>,
    /// Its time at the peaks, over the time that it took.
    pub of_peak: f64,
}

#[derive(Default)]
struct Tally {
    /// Each step that ran, with its time in all runs.
    steps: Vec<(usize, f64)>,
    calls: f64,
    is_integer: bool,
    /// Only the runs that have it.
    runs: Vec<InRun>,
    /// Microseconds at the peaks, in the order of `Bound`.
    least_us: Option<[f64; 3]>,
}

#[derive(Default)]
struct InRun {
    run: usize,
    micros: f64,
    flops: Rate,
    real_flops: Rate,
    bytes: Rate,
    ideal_us: Rate,
}

/// An amount, and the time of the spans for which it is known.
#[derive(Clone, Copy, Default)]
struct Rate(f64, f64);

/// The dearest first. Only the `runs` count.
pub fn summary<'a>(trace: &'a Trace, by: By, runs: &[usize]) -> Vec<Group<'a>> {
    let runs: FxHashSet<usize> = runs.iter().copied().collect();
    let (tallies, all_us) = tallies(trace, by, &runs);
    let mut runs_of_subject = vec![0; trace.about.subjects.len()];
    for &run in &runs {
        runs_of_subject[trace.about.runs[run].subject] += 1;
    }
    let group = |tally: &Tally| tally.group(trace, by, &runs_of_subject, all_us);
    let mut groups: Vec<Group> = tallies.iter().filter_map(group).collect();
    groups.sort_by(|a, b| b.total_us.total_cmp(&a.total_us));
    groups
}

/// The number of each step's group, and how many groups there are.
fn number_groups(steps: &[Step], by: By) -> (Vec<usize>, usize) {
    let mut numbers = FxHashMap::default();
    let mut group_of = Vec::with_capacity(steps.len());
    for step in steps {
        // A node may be named like something that is no node.
        let is_no_node = matches!(by, By::Node | By::Step) && step.nodes.is_empty();
        let kind = (by == By::Step).then_some(step.kind);
        let next = numbers.len();
        group_of.push(*numbers.entry((by.key(step), is_no_node, kind)).or_insert(next));
    }
    (group_of, numbers.len())
}

/// That of each group, and the time of all leaves.
fn tallies(trace: &Trace, by: By, runs: &FxHashSet<usize>) -> (Vec<Tally>, f64) {
    let (group_of, groups) = number_groups(&trace.steps, by);
    let mut tallies: Vec<Tally> = std::iter::repeat_with(Tally::default).take(groups).collect();
    let shortcuts: FxHashMap<_, _> =
        trace.about.shortcuts.iter().map(|it| ((&it.name, &it.label), it)).collect();
    let shortcut_of: Vec<_> =
        trace.steps.iter().map(|step| shortcuts.get(&(&step.name, &step.label)).copied()).collect();
    let mut step_times: Vec<Option<f64>> = vec![None; trace.steps.len()];
    for span in trace.leaves().filter(|span| runs.contains(&span.run)) {
        tallies[group_of[span.step]].add(span, peaks_for(trace, span), shortcut_of[span.step]);
        *step_times[span.step].get_or_insert(0.0) += span.duration_us;
    }
    for (step, &time) in step_times.iter().enumerate() {
        if let Some(time) = time {
            tallies[group_of[step]].steps.push((step, time));
        }
    }
    (tallies, step_times.iter().flatten().sum())
}

/// The peaks are those of the subject's back end, and say nothing of a step that left it.
fn peaks_for(trace: &Trace, span: &Span) -> Option<Peaks> {
    let subject = trace.subject(span.run);
    let is_at_home = subject.on_gpu == (trace.rank(span) == Worker::DEVICE_RANK);
    subject.peaks.filter(|_| is_at_home && trace.step(span).kind.is_work())
}

impl By {
    fn key(self, step: &Step) -> &str {
        match self {
            Self::Op => &step.op,
            Self::Node | Self::Step => &step.name,
            Self::Kind => Kind::name(step.kind),
            Self::Label => &step.label,
        }
    }
}

impl Bound {
    pub fn name(self) -> &'static str {
        ["compute", "memory", "overhead"][self as usize]
    }
}

impl Tally {
    fn add(&mut self, span: &Span, peaks: Option<Peaks>, shortcut: Option<&Shortcut>) {
        let real_flops = span.flops * shortcut.map_or(1.0, |shortcut| shortcut.share);
        self.is_integer |= shortcut.is_some_and(|shortcut| shortcut.is_integer);
        self.calls += span.calls;
        let mut part = self.runs.pop_if(|part| part.run == span.run).unwrap_or_default();
        part.run = span.run;
        part.micros += span.duration_us;
        part.flops.add(span.flops, span.duration_us);
        part.real_flops.add(real_flops, span.duration_us);
        part.bytes.add(span.bytes, span.duration_us);
        if let Some(peaks) = peaks {
            let least = [real_flops / peaks.gflops / 1e3, span.bytes / peaks.gbps / 1e3, peaks.launch_us];
            self.least_us
                .get_or_insert_default()
                .iter_mut()
                .zip(least)
                .for_each(|(sum, micros)| *sum += micros);
            part.ideal_us.add(least[0].max(least[1]), span.duration_us);
        }
        self.runs.push(part);
    }

    /// `None` if none of its steps ran.
    fn group<'a>(
        &self,
        trace: &'a Trace,
        by: By,
        runs_of_subject: &[usize],
        all_us: f64,
    ) -> Option<Group<'a>> {
        let &(dearest, _) = self.steps.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let step = &trace.steps[dearest];
        let mut seen = FxHashSet::default();
        let nodes = self.steps.iter().flat_map(|&(step, _)| &trace.steps[step].nodes).map(String::as_str);
        let subjects: FxHashSet<usize> =
            self.runs.iter().map(|part| trace.about.runs[part.run].subject).collect();
        let runs_without =
            subjects.iter().map(|&subject| runs_of_subject[subject]).sum::<usize>() - self.runs.len();
        let times: Vec<f64> = self.runs.iter().map(|part| part.micros).collect();
        let total_us: f64 = times.iter().sum();
        Some(Group {
            key: by.key(step),
            step,
            nodes: nodes.filter(|&node| seen.insert(node)).collect(),
            calls: self.calls,
            total_us,
            quartiles_us: quartiles_with_zeros(times, runs_without),
            share: if all_us > 0.0 { total_us / all_us } else { 0.0 },
            gflops: self.a_microsecond(|part| part.flops) / 1e3,
            gbps: self.a_microsecond(|part| part.bytes) / 1e3,
            real_gflops: self.a_microsecond(|part| part.real_flops) / 1e3,
            is_integer: self.is_integer,
            bound: self.bound(),
            of_peak: self.a_microsecond(|part| part.ideal_us),
        })
    }

    fn a_microsecond(&self, rate: fn(&InRun) -> Rate) -> f64 {
        let known = self.runs.iter().map(rate).filter(|&Rate(_, micros)| micros > 0.0);
        quartiles(known.map(|Rate(amount, micros)| amount / micros))[1]
    }

    fn bound(&self) -> Option<Bound> {
        let limits = [Bound::Compute, Bound::Memory, Bound::Overhead].into_iter().zip(self.least_us?);
        limits.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(bound, _)| bound)
    }
}

impl Rate {
    fn add(&mut self, amount: f64, micros: f64) {
        if !amount.is_nan() {
            *self = Self(self.0 + amount, self.1 + micros);
        }
    }
}
