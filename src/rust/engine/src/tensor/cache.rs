//! A decoder's cache: memory with spare room along one axis, and the tensors that are its beginnings.
//!
//! A tensor never changes. An append writes in place only where no tensor could see it, and else copies first.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};

use super::{Axes, Block, DType, Remote, Tensor};
use crate::Result;

/// Bytes to copy into new memory.
pub struct Part {
    pub from: usize,
    pub to: usize,
    pub len: usize,
}

/// Where the parts come from.
#[derive(Clone, Copy)]
pub enum Filling<'a> {
    Own(&'a dyn Remote),
    Host(&'a [u8]),
}

/// A back end, as far as it holds caches.
pub trait Holder {
    fn holds(&self, memory: &dyn Remote) -> bool;
    /// All but the `parts` may hold anything.
    fn allocate(&self, bytes: usize, filling: Filling, parts: &[Part]) -> Result<Arc<dyn Remote>>;
}

impl Part {
    /// Copies what the parts put into `to`, which is the new memory from byte `start` on.
    pub fn copy_all(parts: &[Self], from: &[u8], to: &mut [u8], start: usize) {
        for part in parts {
            let first = part.to.max(start);
            let end = (part.to + part.len).min(start + to.len());
            if first < end {
                let source = &from[part.from + first - part.to..][..end - first];
                to[first - start..end - start].copy_from_slice(source);
            }
        }
    }
}

/// The shape of a cache's memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Room {
    pub dtype: DType,
    pub shape: Axes,
    /// That of the tokens.
    pub axis: usize,
}

impl Room {
    /// The indices of the first axis, which may each have their own number of tokens.
    pub fn sequences(&self) -> usize {
        if self.axis == 0 { 1 } else { self.shape[0] }
    }

    pub fn capacity(&self) -> usize {
        self.shape[self.axis]
    }

    fn rows(&self) -> usize {
        self.shape[..self.axis].iter().product()
    }

    /// Of one token in one row.
    fn token_bytes(&self) -> usize {
        self.shape[self.axis + 1..].iter().product::<usize>() * self.dtype.compute_type().size()
    }

    fn bytes(&self, tokens: usize) -> usize {
        self.rows() * tokens * self.token_bytes()
    }

    /// The first `lens` tokens of each sequence, between layouts whose rows have room for `from` and for `to`.
    fn parts(&self, lens: &[usize], from: usize, to: usize) -> Vec<Part> {
        let size = self.token_bytes();
        let rows_each = self.rows() / self.sequences();
        let part =
            |row| Part { from: row * from * size, to: row * to * size, len: lens[row / rows_each] * size };
        (0..self.rows()).map(part).filter(|part| part.len > 0).collect()
    }
}

#[derive(Debug)]
struct Store {
    memory: Arc<dyn Remote>,
    room: Room,
    /// For each sequence, the most tokens that any tensor has of it.
    filled: Mutex<Axes>,
}

/// What a tensor has of a store.
#[derive(Debug)]
struct Beginning {
    store: Arc<Store>,
    /// The length of its axis. Zeros follow a sequence that is shorter.
    total: usize,
    lens: Axes,
    is_first: bool,
}

impl Remote for Beginning {
    fn download(&self) -> Result<Block> {
        let room = &self.store.room;
        let mut block = Block::zeroed(room.bytes(self.total))?;
        let parts = room.parts(&self.lens, room.capacity(), self.total);
        Part::copy_all(&parts, &self.store.memory.download()?, &mut block, 0);
        Ok(block)
    }

    fn is_on_device(&self) -> bool {
        self.store.memory.is_on_device()
    }
}

/// An append that a run is about to make.
pub struct Append<'a> {
    pub room: &'a Room,
    /// Where each sequence's new tokens go. None is past the end of the old tensor.
    pub starts: &'a [usize],
    pub tokens: usize,
    /// The length of the new tensor's axis.
    pub total: usize,
}

impl Tensor {
    fn beginning(&self) -> Option<&Beginning> {
        (self.remote()? as &dyn Any).downcast_ref()
    }

    /// Whether it is a cache whose memory no other tensor sees.
    pub fn owns_its_cache(&self) -> bool {
        !self.is_shared() && self.beginning().is_some_and(|own| Arc::strong_count(&own.store) == 1)
    }

    /// The memory that was taken for it. A cache that grew in place took none.
    pub fn new_bytes(&self) -> usize {
        match self.beginning() {
            Some(Beginning { store, is_first: true, .. }) => store.room.bytes(store.room.capacity()),
            Some(_) => 0,
            None => self.len() * self.dtype.compute_type().size(),
        }
    }

    /// The flat memory for a run to append to, and the tensor that there is once it has. This one `is_spent` if it
    /// owned its cache and will not be read again.
    pub fn extended(&self, append: &Append, is_spent: bool, holder: &dyn Holder) -> Result<[Self; 2]> {
        let room = append.room;
        let lens = Axes::from_iter(append.starts.iter().map(|start| start + append.tokens));
        let has_no_gap =
            |own: &Beginning| own.lens.iter().zip(append.starts).all(|(len, start)| start <= len);
        let own = self.beginning().filter(|own| own.store.room.axis == room.axis);
        let own = own.filter(|own| holder.holds(&*own.store.memory) && has_no_gap(own));
        let claimed =
            own.filter(|own| own.store.room == *room && own.store.claim(append.starts, &lens, is_spent));
        let store = match claimed {
            Some(own) => own.store.clone(),
            None => {
                let (filling, held) = match own {
                    Some(own) => (Filling::Own(&*own.store.memory), own.store.room.capacity()),
                    None => (Filling::Host(self.in_memory()?.bytes()), self.shape[room.axis]),
                };
                let parts = room.parts(append.starts, held, room.capacity());
                let memory = holder.allocate(room.bytes(room.capacity()), filling, &parts)?;
                Arc::new(Store { memory, room: room.clone(), filled: Mutex::new(lens.clone()) })
            }
        };
        let memory = Self::from_remote(room.dtype, &[room.shape.iter().product()], store.memory.clone());
        let mut shape = room.shape.clone();
        shape[room.axis] = append.total;
        let beginning = Beginning { store, total: append.total, lens, is_first: claimed.is_none() };
        Ok([memory, Self::from_remote(room.dtype, &shape, Arc::new(beginning))])
    }
}

impl Store {
    /// Takes the room from `starts` to `ends`, unless a tensor that may yet be read has any of it.
    fn claim(&self, starts: &[usize], ends: &[usize], is_unread: bool) -> bool {
        let mut filled = self.filled.lock().unwrap_or_else(PoisonError::into_inner);
        let is_free = is_unread || filled[..] == *starts;
        if is_free {
            filled.copy_from_slice(ends);
        }
        is_free
    }
}
