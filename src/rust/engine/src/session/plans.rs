//! The specializations that a model keeps, within a limit of bytes. The one used longest ago goes first.

use rustc_hash::FxHashMap;

use super::signature::Signature;
use super::specialization::Specialization;
use crate::program::{Step, View};

const MOST_BYTES: usize = 64 << 20;
/// So that finding one stays quick.
const MOST_PLANS: usize = 256;
/// About what a step takes, with its kernel or its commands.
const STEP_BYTES: usize = 4096;

/// The memory of a specialization.
#[derive(Default)]
pub struct Footprint {
    steps: usize,
    /// The identity and the bytes of each constant that is in memory.
    constants: FxHashMap<usize, usize>,
    /// What dropping the specialization would free.
    bytes: usize,
    /// Whether steps were added since `bytes` was worked out.
    is_new: bool,
}

impl Footprint {
    pub fn add(&mut self, steps: &[Step]) {
        let constants = steps.iter().flat_map(Step::reads).filter_map(View::constant);
        let in_memory = constants.filter(|tensor| tensor.stored().is_none() && tensor.quantized().is_none());
        self.constants.extend(in_memory.map(|tensor| (tensor.identity(), tensor.new_bytes())));
        self.steps += steps.len();
        self.is_new = true;
    }

    /// A constant that the specialization `before` has too is a weight, and is freed with neither.
    fn weigh(&mut self, before: Option<&mut Self>) {
        let none = Self::default();
        self.bytes = self.bytes_beside(before.as_deref().unwrap_or(&none));
        self.is_new = false;
        if let Some(before) = before {
            before.bytes = before.bytes.min(before.bytes_beside(self));
        }
    }

    fn bytes_beside(&self, other: &Self) -> usize {
        let own = self.constants.iter().filter(|(identity, _)| !other.constants.contains_key(identity));
        self.steps * STEP_BYTES + own.map(|(_, bytes)| bytes).sum::<usize>()
    }
}

pub struct Entry {
    pub signature: Signature,
    /// `None` where its way of planning does not suit the graph.
    pub specialization: Option<Specialization>,
}

#[derive(Default)]
pub struct Plans {
    /// The one used last is last.
    entries: Vec<Entry>,
}

impl Plans {
    pub fn find(&self, signature: &Signature) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| entry.signature == *signature)
    }

    pub fn latest(&self) -> Option<&Specialization> {
        self.entries.last()?.specialization.as_ref()
    }

    /// The specialization to run, which is empty if there is none yet, or `None` if the way is known not to suit.
    pub fn take(&mut self, signature: &Signature) -> Option<Specialization> {
        let known = self.entries.iter().rposition(|entry| entry.signature == *signature);
        if known.is_some_and(|index| self.entries[index].specialization.is_none()) {
            return None;
        }
        let latest = self.entries.iter().rposition(|entry| entry.specialization.is_some());
        if latest != known
            && let Some(other) = latest
        {
            self.entries[other].specialization.iter_mut().for_each(Specialization::release);
        }
        known.map_or(Some(Specialization::default()), |index| self.entries.remove(index).specialization)
    }

    pub fn put(&mut self, signature: Signature, mut specialization: Option<Specialization>) {
        if let Some(Specialization { footprint, .. }) = &mut specialization
            && footprint.is_new
        {
            let before = self.entries.iter_mut().rev().find_map(|entry| entry.specialization.as_mut());
            footprint.weigh(before.map(|before| &mut before.footprint));
        }
        self.entries.push(Entry { signature, specialization });
        self.trim();
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// The latest specialization stays whatever it takes, and with it the weights as kernels hold them.
    fn trim(&mut self) {
        let latest = self
            .entries
            .iter()
            .rposition(|entry| entry.specialization.is_some())
            .unwrap_or(self.entries.len());
        let mut bytes = 0;
        let fits = |entry: &&Entry| {
            bytes += entry.specialization.as_ref().map_or(0, |specialization| specialization.footprint.bytes);
            bytes <= MOST_BYTES
        };
        let staying = self.entries[..latest].iter().rev().take(MOST_PLANS).take_while(fits).count();
        self.entries.drain(..latest - staying);
    }
}
