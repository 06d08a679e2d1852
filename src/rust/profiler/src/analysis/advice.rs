//! What to try, from where the time went. Each rule gives the share of the time that it could win.

use rustc_hash::{FxHashMap, FxHashSet};

use super::quartiles::quartiles;
use super::units::{count, percent, shown, time};
use super::{Bound, Group};
use crate::{Kind, Source, Step, Subject, Trace, Worker};

const MOST_SHOWN: usize = 4;
/// Less of the time than this is not worth a line.
const NOTABLE: f64 = 0.1;

struct Evidence<'a> {
    trace: &'a Trace,
    subject: &'a Subject,
    runs: &'a [usize],
    kinds: &'a [Group<'a>],
    steps: &'a [Group<'a>],
}

type Finding = Option<(f64, String)>;

/// The most promising first.
pub fn advice(trace: &Trace, runs: &[usize], kinds: &[Group], steps: &[Group]) -> Vec<String> {
    let evidence = Evidence { trace, subject: trace.subject(runs[0]), runs, kinds, steps };
    let findings = match trace.about.source {
        Source::Vulkonnx => vec![
            evidence.software_driver(),
            evidence.host_steps(),
            evidence.compiling(),
            evidence.copies(),
            evidence.conversion(),
            evidence.transfers(),
            evidence.small_batch(),
            evidence.arithmetic(),
            evidence.noise(),
        ],
        Source::Starpu => vec![evidence.waiting_data()],
        _ => vec![evidence.copies()],
    };
    let mut findings: Vec<(f64, String)> = findings.into_iter().flatten().collect();
    findings.sort_by(|a, b| b.0.total_cmp(&a.0));
    findings.into_iter().take(MOST_SHOWN).map(|(_, text)| text).collect()
}

/// Of the groups that pass a test.
fn share_of(groups: &[Group], test: impl Fn(&Group) -> bool) -> f64 {
    groups.iter().filter(|group| test(group)).fold(0.0, |share, group| share + group.share)
}

impl Evidence<'_> {
    fn share(&self, kinds: &[Kind]) -> f64 {
        share_of(self.kinds, |group| kinds.contains(&group.step.kind))
    }

    fn software_driver(&self) -> Finding {
        let text = "This Vulkan device is a driver that runs on the CPU, and its times say little about a GPU's. \
                    The device \"cpu\" is faster.";
        self.subject.is_software.then(|| (1.0, text.into()))
    }

    /// On a device, any step that left it. On the CPU, those with no kernel, if they are dear.
    fn host_steps(&self) -> Finding {
        let (trace, runs) = (self.trace, FxHashSet::from_iter(self.runs));
        let mut ops = FxHashMap::<&str, f64>::default();
        for span in
            trace.leaves().filter(|span| runs.contains(&span.run) && trace.rank(span) == Worker::HOST_RANK)
        {
            let step = trace.step(span);
            if step.kind.is_work() && (self.subject.on_gpu || step.label.starts_with("HOST ")) {
                *ops.entry(&step.op).or_default() += span.duration_us;
            }
        }
        let mut ops = Vec::from_iter(ops);
        ops.sort_by(|a, b| b.1.total_cmp(&a.1));
        let share =
            ops.iter().map(|op| op.1).sum::<f64>() / self.kinds.iter().map(|kind| kind.total_us).sum::<f64>();
        let names: Vec<String> = ops.iter().take(3).map(|op| shown(op.0, 40)).collect();
        let names = names.join(", ") + if ops.len() > 3 { " and more" } else { "" };
        if !self.subject.on_gpu {
            let text = format!(
                "{names} ran on the host, outside the fused kernels, for {} of the time. Give it less data.",
                percent(share)
            );
            return (share > NOTABLE).then_some((share, text));
        }
        let trips = self.share(&[Kind::Upload, Kind::Download, Kind::Wait]);
        let text = format!(
            "{names} fell back to the host, for {} of the time, and transfers and waits took {}. Take that out of \
             the graph, or compare with the device \"cpu\".",
            percent(share),
            percent(trips)
        );
        (!ops.is_empty()).then_some((share + trips, text))
    }

    fn compiling(&self) -> Finding {
        let group =
            self.steps.iter().find(|group| group.step.kind == Kind::Plan && group.key == Step::COMPILE)?;
        let remedy = match self.runs.len() {
            1 => "A first run does that once: profile some more.",
            _ => {
                "Load the model once and reuse it, and pad inputs to a few shapes, since each new one is planned."
            }
        };
        (group.share > NOTABLE)
            .then(|| (group.share, format!("Compiling took {} of the time. {remedy}", percent(group.share))))
    }

    fn copies(&self) -> Finding {
        let copies = self.kinds.iter().find(|group| group.step.kind == Kind::Copy);
        let (share, calls) =
            copies.map_or((0.0, 0.0), |group| (group.share, group.calls / self.runs.len() as f64));
        let fact =
            format!("Copies took {} of the time, in {} a run", percent(share), count(calls as u64, "step"));
        if self.subject.is_unoptimized {
            let text = format!("{fact}, and nothing was fused, because the optimiser is off. Turn it on.");
            return Some((share.max(2.0 * NOTABLE), text));
        }
        let dearest = shown(self.steps.iter().find(|group| group.step.kind == Kind::Copy)?.key, 60);
        let text = format!(
            "{fact}. The dearest is {dearest}. Look for transposes, casts and joins that the graph can do without."
        );
        (share > NOTABLE).then_some((share, text))
    }

    fn conversion(&self) -> Finding {
        let share = self.share(&[Kind::Convert]);
        let text = format!(
            "Converting inputs and outputs took {} of the time. Plain vectors and `layout = \"flat\"` need no \
             reordering, `outputs` leaves out what you do not need, and `keep` holds what goes back in.",
            percent(share)
        );
        (share > 1.5 * NOTABLE).then_some((share, text))
    }

    fn transfers(&self) -> Finding {
        let share = self.share(&[Kind::Upload, Kind::Download, Kind::Wait]);
        let text = format!(
            "Transfers and waits for the device took {} of the time. `keep` leaves outputs there, a larger batch \
             waits less often, and a small model may be faster on the CPU.",
            percent(share)
        );
        (share > 2.0 * NOTABLE).then_some((share, text))
    }

    /// A product that is bound by memory spends its time reading weights, which a batch would share.
    fn small_batch(&self) -> Finding {
        let tiny = share_of(self.steps, |group| group.bound == Some(Bound::Overhead));
        let thin = share_of(self.steps, |group| {
            group.bound == Some(Bound::Memory) && group.step.label.starts_with("MUL_MAT")
        });
        let (share, cause) = match tiny > thin {
            true => (tiny, "Steps with less work than it costs to start them"),
            false => (thin, "Matrix products that are bound by memory"),
        };
        (share > 2.0 * NOTABLE)
            .then(|| (share, format!("{cause} took {} of the time. Try a larger batch.", percent(share))))
    }

    fn arithmetic(&self) -> Finding {
        let is_bound = |group: &Group| group.bound == Some(Bound::Compute);
        let share = share_of(self.steps, is_bound);
        let ideal: f64 =
            self.steps.iter().filter(|group| is_bound(group)).map(|group| group.share * group.of_peak).sum();
        let remedy = match ideal / share {
            ..0.5 => "A larger batch may fill the device better.",
            _ if self.subject.on_gpu => "What helps is less arithmetic: a smaller model or input.",
            _ => "What helps is a smaller model or input, more threads or a GPU.",
        };
        let text = format!(
            "Steps bound by compute took {} of the time, at {} of the peak. {remedy}",
            percent(share),
            percent(ideal / share)
        );
        (share > 0.5).then_some((NOTABLE, text))
    }

    fn noise(&self) -> Finding {
        let walls = self.trace.walls();
        let [low, median, high] = quartiles(self.runs.iter().map(|&run| walls[run]));
        let text =
            "The runs differ widely. If their inputs had one shape, the machine was busy: profile more runs.";
        (self.runs.len() > 3 && high - low > median / 2.0).then(|| (0.0, text.into()))
    }

    fn waiting_data(&self) -> Finding {
        let delays = super::delays(self.trace, super::Direction::Recv);
        let waits = delays.iter().map(|delay| self.trace.spans[delay.span].start_us - delay.side.time_us);
        let [_, median, _] = (!delays.is_empty()).then(|| quartiles(waits))?;
        let used = format!("{} of {}", delays.len(), count(self.trace.transfers.len() as u64, "transfer"));
        Some((
            0.0,
            format!(
                "Tasks used {used}, a median of {} after they arrived. `trace_delays()` lists them.",
                time(median)
            ),
        ))
    }
}
