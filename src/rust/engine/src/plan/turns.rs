//! The host's side of a repeated body: what it feeds to the turns, what it keeps of them, and when they end.

use rustc_hash::FxHashSet;

use super::{StepInfo, Stopwatch};
use crate::program::{Buffer, Drain, Feed, LoopPorts, Slots, Step, View};
use crate::tensor::{Block, Tensor, checked_len};
use crate::{Result, ensure, interrupt};

/// A loop's body on one back end.
pub trait Body {
    /// Runs all turns. It takes the carried values from `slots` and leaves the last ones there.
    fn run(&mut self, slots: &mut Slots, turns: &mut Turns, watch: &mut Stopwatch) -> Result<()>;
    fn describe(&self) -> Vec<StepInfo>;
}

/// The buffers of a body that writes its carried values in place, and that outlive a turn.
pub struct Pinned {
    /// Those that are the same for all turns.
    pub fixed: Vec<Buffer>,
    pub carried: Vec<Buffer>,
    pub fed: Vec<Buffer>,
    pub drained: Vec<Buffer>,
}

impl Pinned {
    /// Only those that the steps touch.
    pub fn new(steps: &[Step], ports: &LoopPorts) -> Self {
        let written: FxHashSet<Buffer> = steps.iter().map(Step::target).collect();
        let mut seen = written.clone();
        let read = steps.iter().flat_map(Step::reads).filter_map(View::buffer);
        let (fed, fixed) = read
            .filter(|&buffer| seen.insert(buffer))
            .partition(|&buffer| ports.fed.iter().any(|port| port.0 == buffer));
        let carried =
            ports.carried.iter().map(|value| value.current).filter(|buffer| written.contains(buffer));
        Self {
            fixed,
            carried: carried.collect(),
            fed,
            drained: ports.drained.iter().map(|port| port.0).collect(),
        }
    }

    /// Those that change from turn to turn.
    pub fn changing(&self) -> Vec<Buffer> {
        [&self.carried[..], &self.fed, &self.drained].concat()
    }
}

pub struct Turns<'a> {
    ports: &'a LoopPorts,
    /// For each port that is fed with slices, all of them.
    sources: Vec<Option<Tensor>>,
    /// For each port that is drained, its values so far and room for more.
    stacks: Vec<Block>,
    done: u64,
    goes_on: bool,
    limit: u64,
}

impl<'a> Turns<'a> {
    /// It is an error to go on past `limit` turns.
    pub fn new(ports: &'a LoopPorts, slots: &Slots, limit: u64) -> Result<Self> {
        let source = |(_, feed): &(Buffer, Feed)| match feed {
            Feed::Slices(view) => view.read(slots).map(Some),
            Feed::Number(_) => Ok(None),
        };
        let sources = ports.fed.iter().map(source).collect::<Result<_>>()?;
        let stacks = ports.drained.iter().map(|_| Block::default()).collect();
        Ok(Self { ports, sources, stacks, done: 0, goes_on: true, limit })
    }

    /// The most turns that are still to come.
    pub fn remaining(&self) -> u64 {
        if self.goes_on { self.ports.most_turns - self.done } else { 0 }
    }

    /// Fills `to` with a port's values for the next turns, one after another.
    pub fn feed(&self, port: Buffer, to: &mut [u8]) {
        let index = self.ports.fed.iter().position(|known| known.0 == port).expect("it is a port");
        if let Some(source) = &self.sources[index] {
            to.copy_from_slice(&source.bytes()[self.done as usize * port.bytes()..][..to.len()]);
        } else if let Feed::Number(first) = self.ports.fed[index].1 {
            for (number, to) in (first + self.done as i64..).zip(to.chunks_exact_mut(8)) {
                to.copy_from_slice(&number.to_ne_bytes());
            }
        }
    }

    /// Takes the values of the drained port `index` in the turns that have just run.
    pub fn drain(&mut self, index: usize, values: &[u8]) -> Result<()> {
        let (port, drain) = self.ports.drained[index];
        if drain == Drain::Condition {
            self.goes_on = values.iter().any(|&byte| byte != 0);
            return Ok(());
        }
        let used = self.done as usize * port.bytes();
        let needed = used + values.len();
        if needed > self.stacks[index].len() {
            let foreseen = if self.ports.has_condition() {
                needed / port.bytes()
            } else {
                self.ports.most_turns as usize
            };
            let bytes = checked_len(&[foreseen, port.len])? * port.dtype.compute_type().size();
            let mut grown = Block::zeroed(bytes.max(2 * used))?;
            grown[..used].copy_from_slice(&self.stacks[index][..used]);
            self.stacks[index] = grown;
        }
        self.stacks[index][used..needed].copy_from_slice(values);
        Ok(())
    }

    /// So many turns have run, and have been drained.
    pub fn advance(&mut self, turns: usize) -> Result<()> {
        self.done += turns as u64;
        let limit = self.limit;
        ensure!(
            self.done < limit || self.remaining() == 0,
            Limit,
            "a loop does not end within {limit} iterations"
        );
        interrupt::check()
    }

    /// Leaves the stacks in `slots`, and returns the number of turns.
    pub fn finish(self, slots: &mut Slots) -> Result<usize> {
        let turns = self.done as usize;
        for (&(port, drain), mut block) in self.ports.drained.iter().zip(self.stacks) {
            let Drain::Stack(id) = drain else { continue };
            let whole = Buffer::new(id, checked_len(&[turns, port.len])?, port.dtype);
            if block.len() > whole.bytes() {
                let mut exact = Block::zeroed(whole.bytes())?;
                exact.copy_from_slice(&block[..whole.bytes()]);
                block = exact;
            }
            slots.insert(whole, Tensor::from_block(whole.dtype, &[whole.len], block));
        }
        Ok(turns)
    }
}
