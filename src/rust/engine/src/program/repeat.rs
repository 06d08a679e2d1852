//! A loop whose body is planned once, and run for each turn.

use super::{Buffer, Program, View};

pub struct Repeat {
    /// It exports each carried value's `next`, and what is drained.
    pub body: Program,
    pub ports: LoopPorts,
}

/// How values enter and leave a loop's body. All else that the body imports is the same for all turns.
pub struct LoopPorts {
    pub carried: Vec<Carried>,
    /// What the host writes before each turn.
    pub fed: Vec<(Buffer, Feed)>,
    /// What it reads after each.
    pub drained: Vec<(Buffer, Drain)>,
    /// There is one turn at least.
    pub most_turns: u64,
    /// Whether what follows the loop depends on how many turns it took.
    pub is_counted: bool,
}

pub struct Carried {
    /// It is dense.
    pub initial: View,
    /// What a turn reads. It has the last value when the loop has ended.
    pub current: Buffer,
    pub next: Buffer,
}

pub enum Feed {
    /// The slices along the first axis of a dense view.
    Slices(View),
    /// The turn's number as an int64, from this one on.
    Number(i64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Drain {
    /// The values of all turns make the buffer with this id.
    Stack(usize),
    /// The loop ends when it is false.
    Condition,
}

impl LoopPorts {
    pub fn has_condition(&self) -> bool {
        self.drained.iter().any(|port| port.1 == Drain::Condition)
    }
}
