//! Two traces side by side, by node.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{By, Group, steady_runs, summary};
use crate::Trace;

/// Nodes that either trace fused into one step, since their times cannot be told apart there.
pub struct Change<'a> {
    /// Of the dearest step.
    pub name: &'a str,
    pub op: &'a str,
    pub nodes: Vec<&'a str>,
    /// In a run, before and after. A node that did not run has 0.
    pub medians_us: [f64; 2],
    /// Between the quartiles.
    pub spreads_us: [f64; 2],
}

/// The largest change first.
pub fn compare<'a>(before: &'a Trace, after: &'a Trace) -> Vec<Change<'a>> {
    let of = |trace, side| {
        summary(trace, By::Node, &steady_runs(trace)).into_iter().map(move |group| (group, side))
    };
    let mut groups: Vec<(Group, usize)> = of(before, 0).chain(of(after, 1)).collect();
    groups.sort_by(|a, b| b.0.quartiles_us[1].total_cmp(&a.0.quartiles_us[1]));

    // Each group points to an earlier one that it is joined to, or to itself.
    let mut joined = Vec::from_iter(0..groups.len());
    let mut firsts = FxHashMap::default();
    for (index, (group, _)) in groups.iter().enumerate() {
        for name in group.nodes.iter().chain([&group.key]) {
            let roots = [index, *firsts.entry(name).or_insert(index)].map(|group| root(&mut joined, group));
            joined[roots[0].max(roots[1])] = roots[0].min(roots[1]);
        }
    }

    let mut changes = Vec::new();
    let mut rows = FxHashMap::default();
    let mut seen = FxHashSet::default();
    for (index, (group, side)) in groups.iter().enumerate() {
        let row = *rows.entry(root(&mut joined, index)).or_insert(changes.len());
        if row == changes.len() {
            let name = group.key;
            let op = group.step.op.as_str();
            changes.push(Change { name, op, nodes: Vec::new(), medians_us: [0.0; 2], spreads_us: [0.0; 2] });
        }
        changes[row].nodes.extend(group.nodes.iter().filter(|&&node| seen.insert(node)));
        changes[row].medians_us[*side] += group.quartiles_us[1];
        changes[row].spreads_us[*side] += group.quartiles_us[2] - group.quartiles_us[0];
    }
    let size = |change: &Change| (change.medians_us[1] - change.medians_us[0]).abs();
    changes.sort_by(|a, b| size(b).total_cmp(&size(a)));
    changes
}

fn root(joined: &mut [usize], mut group: usize) -> usize {
    while joined[group] != group {
        joined[group] = joined[joined[group]];
        group = joined[group];
    }
    group
}
