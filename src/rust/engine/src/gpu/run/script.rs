//! Puts the commands of a plan's rows in order, with barriers, timestamps and the cuts between submissions.

use vulkan::{Command, Slice};

use crate::plan::Timing;
use crate::program::Buffer;

/// An import, a step or an export.
#[derive(Clone)]
pub struct Row {
    pub wave: usize,
    /// Each waits for the one before it.
    pub commands: Vec<Command>,
    pub work: f64,
    /// What a step writes.
    pub target: Option<Buffer>,
}

pub struct Script {
    pub commands: Vec<Command>,
    /// The row of each interval between two timestamps, or none if it is the pause between two submissions.
    pub intervals: Vec<Option<usize>>,
    /// Of each submission.
    pub works: Vec<f64>,
}

impl Script {
    pub fn start(timing: Timing) -> Self {
        let commands = if timing == Timing::Off { Vec::new() } else { vec![Command::Timestamp] };
        Self { commands, intervals: Vec::new(), works: vec![0.0] }
    }

    /// The rows of a wave overlap, unless each is timed.
    pub fn of(rows: &[Row], poisoned: Option<&Slice>, timing: Timing, most_work: f64) -> Self {
        let mut script = Self::start(timing);
        script.poison(poisoned);
        let mut first = 0;
        while first < rows.len() {
            let count = if timing == Timing::Steps { 1 } else { overlapping(&rows[first..], most_work) };
            let together = &rows[first..first + count];
            if script.is_full(together.iter().map(|row| row.work).sum(), most_work) {
                script.cut(timing);
            }
            script.add_together(together, first > 0);
            if timing == Timing::Steps {
                script.end_interval(Some(first));
            }
            first += count;
        }
        if timing == Timing::Whole {
            script.end_interval(Some(0));
        }
        script
    }

    /// Spoils the arena before anything else, and before the clock starts.
    pub fn poison(&mut self, arena: Option<&Slice>) {
        if let Some(arena) = arena {
            self.commands.splice(0..0, [Command::Poison(arena.clone()), Command::Barrier]);
        }
    }

    pub fn end_interval(&mut self, row: Option<usize>) {
        self.commands.push(Command::Timestamp);
        self.intervals.push(row);
    }

    /// Whether `more` work belongs in another submission.
    pub fn is_full(&self, more: f64, most_work: f64) -> bool {
        self.works.last().is_some_and(|&work| work > 0.0 && more > 0.0 && work + more > most_work)
    }

    pub fn cut(&mut self, timing: Timing) {
        if timing == Timing::Whole {
            self.end_interval(Some(0));
        }
        self.commands.push(Command::Cut);
        self.works.push(0.0);
        if timing != Timing::Off {
            self.end_interval(None);
        }
    }

    pub fn add_work(&mut self, work: f64) {
        *self.works.last_mut().expect("there is always a submission") += work;
    }

    /// The first command of each row, then the second of each, and so on.
    fn add_together(&mut self, rows: &[Row], must_wait: bool) {
        let phases = rows.iter().map(|row| row.commands.len()).max().unwrap_or(0);
        for phase in 0..phases {
            if must_wait || phase > 0 {
                self.commands.push(Command::Barrier);
            }
            for (index, row) in rows.iter().enumerate() {
                let Some(command) = row.commands.get(phase) else { continue };
                if seems_to_race(row, &rows[..index]) {
                    self.commands.push(Command::Barrier);
                }
                self.commands.push(command.clone());
            }
        }
        self.add_work(rows.iter().map(|row| row.work).sum());
    }
}

/// How many of the first rows are of one wave, and fit one submission.
fn overlapping(rows: &[Row], most_work: f64) -> usize {
    let mut work = 0.0;
    let fits = |row: &&Row| {
        work += row.work;
        row.wave == rows[0].wave && work <= most_work
    };
    rows.iter().take_while(fits).count().max(1)
}

/// The validation layer takes a binding to be written whole, so it cannot tell that the parts of a Concat are apart.
fn seems_to_race(row: &Row, beside: &[Row]) -> bool {
    vulkan::is_validating() && row.target.is_some() && beside.iter().any(|other| other.target == row.target)
}
