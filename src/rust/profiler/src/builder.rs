//! Makes a trace from leaves that come in order of time, and puts chains and runs around them.

use rustc_hash::FxHashMap;

use crate::{About, Kind, Run, Span, Step, Trace, Worker};

#[derive(Default)]
pub struct Builder {
    pub trace: Trace,
    steps: FxHashMap<Step, usize>,
    handles: FxHashMap<String, usize>,
    workers: FxHashMap<(i32, i32), usize>,
    run_span: usize,
    /// The spans of the current run's chains, by the caller's number and the worker.
    chains: FxHashMap<(usize, usize), usize>,
}

impl Builder {
    /// It goes on from the workers of `about`.
    pub fn new(about: About) -> Self {
        let workers = about.workers.iter().map(|worker| (worker.rank, worker.id)).zip(0..).collect();
        Self { trace: Trace { about, ..Trace::default() }, workers, ..Self::default() }
    }

    pub fn step(&mut self, step: Step) -> usize {
        *self.steps.entry(step).or_insert_with_key(|step| {
            self.trace.steps.push(step.clone());
            self.trace.steps.len() - 1
        })
    }

    pub fn handle(&mut self, name: &str) -> usize {
        self.handles.get(name).copied().unwrap_or_else(|| {
            self.handles.insert(name.into(), self.trace.handles.len());
            self.trace.handles.push(name.into());
            self.trace.handles.len() - 1
        })
    }

    pub fn worker(&mut self, rank: i32, id: i32, name: impl FnOnce() -> String) -> usize {
        *self.workers.entry((rank, id)).or_insert_with(|| {
            self.trace.about.workers.push(Worker { name: name(), rank, id });
            self.trace.about.workers.len() - 1
        })
    }

    pub fn host_or_device(&mut self, is_device: bool) -> usize {
        self.worker(Worker::rank_of(is_device), 0, || if is_device { "vulkan" } else { "host" }.into())
    }

    /// The run grows to hold the leaves that follow.
    pub fn begin_run(&mut self, run: Run, worker: usize, start_us: f64, duration_us: f64) {
        self.chains.clear();
        self.trace.about.runs.push(run);
        self.run_span = self.group(Kind::Run, None, worker, start_us);
        self.trace.spans[self.run_span].duration_us = duration_us;
    }

    /// Gives it its run and its parent, and returns its row. A worker's leaves with the same `chain` share a parent.
    pub fn leaf(&mut self, leaf: Span, chain: usize) -> usize {
        let key = (chain, leaf.worker);
        let chain = self.chains.get(&key).copied().unwrap_or_else(|| {
            let span = self.group(Kind::Chain, Some(self.run_span), leaf.worker, leaf.start_us);
            self.chains.insert(key, span);
            span
        });
        for outer in [chain, self.run_span] {
            let outer = &mut self.trace.spans[outer];
            outer.duration_us = outer.duration_us.max(leaf.end_us() - outer.start_us);
        }
        self.push(Span { parent: Some(chain), ..leaf })
    }

    fn group(&mut self, kind: Kind, parent: Option<usize>, worker: usize, start_us: f64) -> usize {
        let step = self.step(Step::plain(kind, kind.name()));
        self.push(Span { parent, flops: 0.0, bytes: 0.0, ..Span::new(step, worker, start_us, 0.0) })
    }

    fn push(&mut self, span: Span) -> usize {
        self.trace.spans.push(Span { run: self.trace.about.runs.len() - 1, ..span });
        self.trace.spans.len() - 1
    }
}
