//! The longest sequence of spans in which each needs the one before. No number of workers makes a run shorter.

use engine::{Result, error};
use rustc_hash::FxHashMap;

use super::{Direction, delays};
use crate::trace::nanos;
use crate::{Link, Mode, Source, Span, Trace};

/// Rows of the trace's spans, in order.
pub fn critical_path(trace: &Trace, run: usize) -> Result<Vec<usize>> {
    let source = trace.about.source;
    if !source.has_dependencies() {
        return Err(error!(Input, "this {} does not say which steps need which", source.name())
            .hint("Use a trace that vulkonnx recorded, or StarPU records."));
    }
    let first = trace.spans.partition_point(|span| span.run < run);
    let spans = &trace.spans[first..trace.spans.partition_point(|span| span.run <= run)];
    let implied = if source == Source::Starpu { implied_links(trace) } else { Vec::new() };
    let is_inside = |link: &&Link| link.from >= first && link.to < first + spans.len();
    let mut links: Vec<&Link> = trace.links.iter().chain(&implied).filter(is_inside).collect();
    links.sort_by_key(|link| link.to);

    let mut paths = Paths { spans, to_start: vec![None; spans.len()] };
    for link in links {
        paths.consider(link.from - first, link.to - first);
    }
    // Compiling and waiting are no part of the graph.
    let is_in_graph = |&index: &usize| {
        trace.step(&spans[index]).kind.is_work()
            || paths.to_start[index].is_some()
            || !trace.uses_of(first + index).is_empty()
    };
    let last =
        (0..spans.len()).filter(is_in_graph).max_by(|&a, &b| paths.through(a).total_cmp(&paths.through(b)));
    let backwards = std::iter::successors(last, |&index| paths.to_start[index].map(|(_, before)| before));
    let mut path: Vec<usize> = backwards.map(|index| first + index).collect();
    path.reverse();
    Ok(path)
}

/// The longest paths that have been found so far.
struct Paths<'a> {
    spans: &'a [Span],
    /// For each span, the length of the longest path to its start, and the span before it on that path.
    to_start: Vec<Option<(f64, usize)>>,
}

impl Paths<'_> {
    /// The length of the longest path to a span's end.
    fn through(&self, span: usize) -> f64 {
        self.to_start[span].map_or(0.0, |(length, _)| length) + self.spans[span].duration_us
    }

    /// All links to `from` have been considered before.
    fn consider(&mut self, from: usize, to: usize) {
        let length = self.through(from);
        if self.to_start[to].is_none_or(|(known, _)| length > known) {
            self.to_start[to] = Some((length, from));
        }
    }
}

/// StarPU orders the tasks of a rank by their access to data, and `DependsOn` may leave that out or pass through
/// records that are not tasks. A task that had not ended when another began was not needed by it.
fn implied_links(trace: &Trace) -> Vec<Link> {
    let mut links = Vec::new();
    // For each rank's copy of the data: its writers so far, and its readers since the last of them.
    let mut history = FxHashMap::<(i32, usize), (Vec<usize>, Vec<usize>)>::default();
    for used in &trace.uses {
        let (writers, readers) =
            history.entry((trace.rank(&trace.spans[used.span]), used.handle)).or_default();
        if let Some(&from) = writers.last() {
            links.push(Link { from, to: used.span });
        }
        if used.mode == Mode::Read {
            readers.push(used.span);
        } else {
            links.extend(readers.drain(..).map(|from| Link { from, to: used.span }));
            writers.push(used.span);
        }
    }
    for delay in delays(trace, Direction::Recv) {
        let send = trace.transfers[delay.transfer].send;
        let writers = history.get(&(send.rank, send.handle)).map_or(&[][..], |(writers, _)| writers);
        let before = writers.partition_point(|&writer| trace.spans[writer].start_us < send.time_us);
        if let Some(&from) = writers[..before].last() {
            links.push(Link { from, to: delay.span });
        }
    }
    let end = |span: usize| trace.spans[span].end_us();
    let start = |span: usize| trace.spans[span].start_us;
    links.retain(|link| link.from < link.to && nanos(end(link.from)) <= nanos(start(link.to)));
    links
}
