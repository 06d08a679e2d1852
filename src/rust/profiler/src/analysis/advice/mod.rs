//! What to try. Each rule names a cause and the time that mending it would save, or says nothing.
//!
//! `calls` has the rules about how a model is called, and `steps` those about its steps.

mod calls;
mod steps;

use super::units::{percent, time};
use crate::{Kind, Run, Source, Span, Step, Subject, Trace};

/// A saving of less of the time than this is not worth a line.
const NOTABLE: f64 = 0.1;

pub struct Advice {
    /// A word for programs, such as `padding`.
    pub cause: &'static str,
    /// Over all the runs, which took `total_us` with the caller's short pauses between them.
    pub saving_us: f64,
    pub total_us: f64,
    pub text: String,
}

/// In the order of the report.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Saving {
    /// The same answers, in about this much less time.
    Likely,
    /// The same answers, if all of that time can be won.
    AtMost,
    /// Only by computing something else.
    ByLessWork,
    /// From a run that a profile leaves out.
    Outside,
}

struct Finding {
    cause: &'static str,
    saving: Saving,
    micros: f64,
    /// The cause and the remedy, in sentences.
    text: String,
}

/// One subject's runs that did not fail.
struct Evidence<'a> {
    trace: &'a Trace,
    subject: &'a Subject,
    runs: Vec<Recorded<'a>>,
    total_us: f64,
}

struct Recorded<'a> {
    about: &'a Run,
    wall_us: f64,
    leaves: Vec<(&'a Span, &'a Step)>,
}

/// For one of the trace's subjects, the most promising first.
pub fn advice(trace: &Trace, subject: usize) -> Vec<Advice> {
    let evidence = Evidence::new(trace, subject);
    let findings = match trace.about.source {
        _ if evidence.runs.is_empty() => Vec::new(),
        Source::Vulkonnx => vec![
            evidence.padding(),
            evidence.one_row(),
            evidence.round_trips(),
            evidence.new_shapes(),
            evidence.reloading(),
            evidence.first_run(),
            evidence.threads(),
            evidence.host_steps(),
            evidence.copies(),
            evidence.conversion(),
            evidence.transfers(),
            evidence.dearest_step(),
        ],
        _ => vec![evidence.copies()],
    };
    let total_us = evidence.total_us;
    let mut findings: Vec<Finding> = findings.into_iter().flatten().collect();
    findings.retain(|finding| finding.micros > NOTABLE * total_us);
    findings.sort_by(|a, b| a.saving.cmp(&b.saving).then(b.micros.total_cmp(&a.micros)));
    findings.into_iter().map(|finding| finding.into_advice(total_us)).collect()
}

impl Finding {
    fn into_advice(self, total_us: f64) -> Advice {
        let share =
            format!("{} of {} ({})", time(self.micros), time(total_us), percent(self.micros / total_us));
        let saving = match self.saving {
            Saving::Likely | Saving::ByLessWork => format!("about {share}"),
            Saving::AtMost => format!("up to {share}"),
            Saving::Outside => format!("about {}, once", time(self.micros)),
        };
        Advice {
            cause: self.cause,
            saving_us: self.micros,
            total_us,
            text: format!("{} That would save {saving}.", self.text),
        }
    }
}

impl<'a> Evidence<'a> {
    fn new(trace: &'a Trace, subject: usize) -> Self {
        let recorded = |(about, wall_us)| Recorded { about, wall_us, leaves: Vec::new() };
        let mut runs: Vec<_> = trace.about.runs.iter().zip(trace.walls()).map(recorded).collect();
        for span in trace.leaves() {
            runs[span.run].leaves.push((span, trace.step(span)));
        }
        runs.retain(|run| run.about.subject == subject && run.about.error.is_none());
        let mut evidence = Self { trace, subject: &trace.about.subjects[subject], runs, total_us: 0.0 };
        evidence.total_us = evidence.sum(|run| run.wall_us) + evidence.pauses_us();
        evidence
    }

    fn sum(&self, of_run: impl Fn(&Recorded<'a>) -> f64) -> f64 {
        self.runs.iter().map(of_run).sum()
    }

    fn time_of(&self, kinds: &[Kind]) -> f64 {
        self.sum(|run| run.time_of(kinds))
    }
}

impl Recorded<'_> {
    fn time_where(&self, test: impl Fn(&Span, &Step) -> bool) -> f64 {
        self.leaves.iter().filter(|(span, step)| test(span, step)).map(|(span, _)| span.duration_us).sum()
    }

    fn time_of(&self, kinds: &[Kind]) -> f64 {
        self.time_where(|_, step| kinds.contains(&step.kind))
    }

    fn compile_us(&self) -> f64 {
        self.time_where(|_, step| step.kind == Kind::Plan && step.name == Step::COMPILE)
    }
}
