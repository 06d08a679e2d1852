//! Advice on a model's own steps, and on the data that goes to and from them.

use std::collections::BTreeMap;

use super::{Evidence, Finding, Recorded, Saving};
use crate::analysis::units::{count, percent, shown, shown_from_start, time};
use crate::{Kind, Span, Step, Worker};

/// Steps of one operator and size are named when they take this share of the time.
const DOMINANT: f64 = 0.4;
const TRIPS: [Kind; 3] = [Kind::Upload, Kind::Download, Kind::Wait];

impl<'a> Evidence<'a> {
    /// The steps that pass a test, in groups by `key`, each with one of its steps and its time. The dearest is first.
    fn groups<K: Ord>(
        &self,
        test: impl Fn(&Span, &Step) -> bool,
        key: impl Fn(&'a Step) -> K,
    ) -> Vec<(&'a Step, f64)> {
        let mut groups = BTreeMap::new();
        for &(span, step) in self.runs.iter().flat_map(|run| &run.leaves).filter(|leaf| test(leaf.0, leaf.1))
        {
            groups.entry(key(step)).or_insert((step, 0.0)).1 += span.duration_us;
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by(|a, b| b.1.total_cmp(&a.1));
        groups
    }

    fn is_on_host(&self, span: &Span) -> bool {
        self.trace.rank(span) == Worker::HOST_RANK
    }

    /// On a device, any step that left it. On the CPU, those with no kernel.
    pub(super) fn host_steps(&self) -> Option<Finding> {
        let has_left = |span: &Span, step: &Step| {
            step.kind.is_work()
                && self.is_on_host(span)
                && (self.subject.on_gpu || step.label.starts_with("HOST "))
        };
        let ops = self.groups(has_left, |step| &step.op);
        let node = shown(&ops.first()?.0.name, 40);
        let own_us: f64 = ops.iter().map(|op| op.1).sum();
        let names: Vec<_> = ops.iter().take(3).map(|op| shown(&op.0.op, 40)).collect();
        let names = names.join(", ") + if ops.len() > 3 { " and more" } else { "" };
        if !self.subject.on_gpu {
            let text = format!(
                "{names} ran outside the fused kernels, most of all at `{node}`. Give it half the data."
            );
            return Some(Finding { cause: "host", saving: Saving::ByLessWork, micros: own_us / 2.0, text });
        }
        let trips_us = self.sum(|run| self.trips_between_steps(run));
        let text = format!(
            "{names} fell back to the host, at `{node}`. It took {}, and the transfers and waits round it {}. Take it \
             out of the graph, or replace it with operators that the device has.",
            time(own_us),
            time(trips_us)
        );
        Some(Finding { cause: "host", saving: Saving::Likely, micros: own_us + trips_us, text })
    }

    /// Those that a run would not make if it stayed on the device from its first step there to its last.
    fn trips_between_steps(&self, run: &Recorded) -> f64 {
        let is_on_device = |leaf: &(&Span, &Step)| leaf.1.kind.is_work() && !self.is_on_host(leaf.0);
        let first = run.leaves.iter().position(is_on_device).unwrap_or(0);
        let last = run.leaves.iter().rposition(is_on_device).unwrap_or(0);
        run.leaves[first..last]
            .iter()
            .filter(|leaf| TRIPS.contains(&leaf.1.kind))
            .map(|leaf| leaf.0.duration_us)
            .sum()
    }

    pub(super) fn copies(&self) -> Option<Finding> {
        let copies = self.groups(|_, step| step.kind == Kind::Copy, |step| &step.name);
        let micros = copies.iter().map(|copy| copy.1).sum();
        if self.subject.is_unoptimized {
            let maps = self.sum(|run| run.time_where(|_, step| step.label.starts_with("MAP")));
            let text =
                "Copies and element-wise steps are not fused, because the optimiser is off. Turn it on."
                    .into();
            return Some(Finding { cause: "optimiser", saving: Saving::Likely, micros: micros + maps, text });
        }
        let text = format!(
            "Steps only copy data, most of all `{}`. Look for transposes, casts and joins that the graph can do without.",
            shown(&copies.first()?.0.name, 60)
        );
        Some(Finding { cause: "copies", saving: Saving::AtMost, micros, text })
    }

    pub(super) fn conversion(&self) -> Option<Finding> {
        let is_large = |span: &Span, step: &Step| step.kind == Kind::Convert && span.bytes > 1e5;
        let micros =
            self.sum(|run| if run.about.usage.returned_bytes > 0 { 0.0 } else { run.time_where(is_large) });
        let text = "Large inputs or outputs are converted. Plain vectors and `layout = \"flat\"` need no reordering, and \
                    `outputs` leaves out what you do not need.";
        Some(Finding { cause: "conversion", saving: Saving::AtMost, micros, text: text.into() })
    }

    pub(super) fn transfers(&self) -> Option<Finding> {
        let micros = self.sum(|run| run.time_of(&TRIPS) - self.trips_between_steps(run));
        let text = "Inputs and outputs travel to and from the device. `keep` leaves outputs there, a larger batch waits \
                    less often, and a small model may be faster on the CPU.";
        Some(Finding { cause: "transfers", saving: Saving::AtMost, micros, text: text.into() })
    }

    pub(super) fn dearest_step(&self) -> Option<Finding> {
        let is_kernel =
            |_: &Span, step: &Step| step.kind == Kind::Compute && !step.label.starts_with("HOST ");
        let &(step, micros) = self.groups(is_kernel, |step| (&step.op, &step.label)).first()?;
        let fused = match step.nodes.len() {
            0 | 1 => String::new(),
            nodes => format!(", fused from {},", count(nodes as u64, "node")),
        };
        let (remedy, won) = match step.label.split(' ').next() {
            _ if self.runs.iter().any(|run| run.about.usage.stage.is_some()) => return None,
            Some("FLASH_ATTN") => ("It grows with the square of the length. Halve that.", 0.75),
            _ => ("Give it half the data.", 0.5),
        };
        let text = format!(
            "{} at `{}`{fused} takes {} of the time with any like it, as {}. {remedy}",
            shown_from_start(&step.op, 40),
            shown(&step.name, 40),
            percent(micros / self.total_us),
            shown_from_start(&step.label, 60)
        );
        let finding = Finding { cause: "step", saving: Saving::ByLessWork, micros: micros * won, text };
        (micros > DOMINANT * self.total_us).then_some(finding)
    }
}
