//! The longest sequence of spans in which each needs the one before. No number of workers makes a run shorter.

use engine::{Result, error};
use rustc_hash::FxHashMap;

use super::{Direction, delays};
use crate::trace::nanos;
use crate::{Link, Mode, Source, Trace};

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

    // For each span, the length of the longest path to its start, and the span before it on that path.
    let mut longest: Vec<Option<(f64, usize)>> = vec![None; spans.len()];
    let through = |longest: &[Option<(f64, usize)>], index: usize| {
        longest[index].map_or(0.0, |(length, _)| length) + spans[index].duration_us
    };
    for link in links {
        let (from, to) = (link.from - first, link.to - first);
        let length = through(&longest, from);
        if longest[to].is_none_or(|(known, _)| length > known) {
            longest[to] = Some((length, from));
        }
    }
    // Compiling and waiting are no part of the graph.
    let is_in_graph = |&index: &usize| {
        trace.step(&spans[index]).kind.is_work()
            || longest[index].is_some()
            || !trace.uses_of(first + index).is_empty()
    };
    let last = (0..spans.len())
        .filter(is_in_graph)
        .max_by(|&a, &b| through(&longest, a).total_cmp(&through(&longest, b)));
    let backwards = std::iter::successors(last, |&index| longest[index].map(|(_, before)| before));
    let mut path: Vec<usize> = backwards.map(|index| first + index).collect();
    path.reverse();
    Ok(path)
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
        links.extend(writers.last().map(|&from| Link { from, to: used.span }));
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
        links.extend(writers[..before].last().map(|&from| Link { from, to: delay.span }));
    }
    let end = |span: usize| trace.spans[span].end_us();
    let start = |span: usize| trace.spans[span].start_us;
    links.retain(|link| link.from < link.to && nanos(end(link.from)) <= nanos(start(link.to)));
    links
}
