//! How long transferred data waits for its first use.

use crate::{Side, Trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Recv,
    Send,
}

pub struct Delay {
    pub transfer: usize,
    pub side: Side,
    /// The first task to use the data.
    pub span: usize,
}

/// In the order of the transfers, without those that no task uses.
pub fn delays(trace: &Trace, direction: Direction) -> Vec<Delay> {
    let starts = trace.uses.iter().map(|used| {
        let span = &trace.spans[used.span];
        ((used.handle, trace.rank(span)), span.start_us, used.span)
    });
    let mut starts: Vec<_> = starts.collect();
    starts.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(a.2.cmp(&b.2)));

    let sides = trace.transfers.iter().map(|t| if direction == Direction::Recv { t.recv } else { t.send });
    let first_use = |(transfer, side): (usize, Side)| {
        let data = (side.handle, side.rank);
        let first = starts.partition_point(|&(used, start, _)| (used, start) < (data, side.time_us));
        starts.get(first).filter(|start| start.0 == data).map(|start| Delay { transfer, side, span: start.2 })
    };
    sides.enumerate().filter_map(first_use).collect()
}
