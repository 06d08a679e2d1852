//! What a reader has found, in the file's order, and the trace that it makes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use engine::{Result, ensure};
use rustc_hash::FxHashMap;

use super::scan::pause;
use crate::builder::Builder;
use crate::trace::nanos;
use crate::{About, Link, Mode, Source, Span, Subject, Trace, Use};

/// Runs go by the file's numbers, which are rows of `about.runs` where it has any.
pub struct Draft {
    pub builder: Builder,
    /// A run that is not here lasts from its first task to its last.
    pub runs: BTreeMap<usize, Extent>,
    pub tasks: Vec<Task>,
}

#[derive(Clone, Copy)]
pub struct Extent {
    pub worker: usize,
    pub start_us: f64,
    pub duration_us: f64,
}

pub struct Task {
    /// Its `run` and `parent` are the file's numbers. With no parent, it goes on with any chain of its worker that
    /// has come to rest.
    pub leaf: Span,
    /// What other tasks' `needs` call it.
    pub id: Option<usize>,
    pub needs: Vec<usize>,
    /// Handles, with their modes and bytes.
    pub uses: Vec<(usize, Mode, f64)>,
}

impl Task {
    pub fn new(leaf: Span) -> Self {
        Self { leaf, id: None, needs: Vec::new(), uses: Vec::new() }
    }
}

impl Draft {
    pub fn new(about: About) -> Self {
        Self { builder: Builder::new(about), runs: BTreeMap::new(), tasks: Vec::new() }
    }

    /// For a file of another program, which says little about what it ran.
    pub fn foreign(source: Source) -> Self {
        Self::new(About { source, subjects: vec![Subject::default()], ..About::default() })
    }

    pub fn about(&mut self) -> &mut About {
        &mut self.builder.trace.about
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.about().warnings.push(warning.into());
    }

    pub fn finish(self) -> Result<Trace> {
        let Self { mut builder, mut runs, tasks } = self;
        let mut order: Vec<&Task> = tasks.iter().collect();
        order.sort_by(|a, b| a.leaf.run.cmp(&b.leaf.run).then(a.leaf.start_us.total_cmp(&b.leaf.start_us)));
        for tasks in order.chunk_by(|a, b| a.leaf.run == b.leaf.run) {
            let Span { run, worker, start_us, .. } = tasks[0].leaf;
            let run = runs.entry(run).or_insert(Extent { worker, start_us, duration_us: 0.0 });
            run.duration_us += (run.start_us - start_us).max(0.0);
            run.start_us = run.start_us.min(start_us);
        }

        let described = std::mem::take(&mut builder.trace.about.runs);
        let mut order = order.into_iter().peekable();
        for (number, Extent { worker, start_us, duration_us }) in runs {
            builder.begin_run(
                described.get(number).cloned().unwrap_or_default(),
                worker,
                start_us,
                duration_us,
            );
            let mut chains = Chains::default();
            let mut spans = FxHashMap::default();
            while let Some(task) = order.next_if(|task| task.leaf.run == number) {
                let to =
                    builder.leaf(task.leaf, task.leaf.parent.unwrap_or_else(|| chains.place(&task.leaf)));
                let trace = &mut builder.trace;
                trace
                    .links
                    .extend(task.needs.iter().filter_map(|id| Some(Link { from: *spans.get(id)?, to })));
                trace.uses.extend(task.uses.iter().map(|&(handle, mode, bytes)| Use {
                    span: to,
                    handle,
                    mode,
                    bytes,
                }));
                if let Some(id) = task.id {
                    spans.insert(id, to);
                }
                pause(to)?;
            }
        }
        ensure!(builder.trace.is_sound(), File, "the trace is damaged: its times or its parts do not fit");
        Ok(builder.trace)
    }
}

/// For each worker, its chains with their ends. It has several only if its leaves overlap.
#[derive(Default)]
struct Chains(FxHashMap<usize, BinaryHeap<Reverse<(i64, usize)>>>);

impl Chains {
    fn place(&mut self, leaf: &Span) -> usize {
        let open = self.0.entry(leaf.worker).or_default();
        let follows = open.peek().is_some_and(|Reverse((end, _))| *end <= nanos(leaf.start_us));
        let resting = if follows { open.pop() } else { None };
        let chain = resting.map_or(open.len(), |Reverse((_, chain))| chain);
        open.push(Reverse((nanos(leaf.end_us()), chain)));
        chain
    }
}
