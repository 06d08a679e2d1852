//! The caches of one run: which inputs grow in place, and the lengths that they are planned for.

use crate::Result;
use crate::graph::ValueId;
use crate::lower::{Opening, Value};
use crate::ops::{Caches, Growth, Link, unsuited};
use crate::program::{Slots, View};
use crate::tensor::cache::{Append, Holder};
use crate::tensor::{DType, Lane, Nested, Tensor};

/// The ways to plan a run, from the quickest. Each is tried only if the one before does not suit the graph.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    /// The caches grow in place, and one plan serves many lengths.
    Bucket,
    /// They grow in place, with a plan for each length.
    Exact,
    /// They are tensors like any other.
    Plain,
}

pub type Inputs = [(ValueId, Nested)];

pub struct RunCaches {
    pub links: Vec<Link>,
    /// For each link its tensor, and whether nothing else sees that memory.
    pasts: Vec<(Tensor, bool)>,
    /// Their types and shapes as they are lowered.
    pub outlines: Vec<(DType, Vec<usize>)>,
    /// For a bucket: their true length, and by how much they are lowered longer.
    pub bucket: Option<[usize; 2]>,
    /// For a bucket: the inputs that only the prelude reads, and their shapes as they are lowered.
    pub sides: Vec<(ValueId, Tensor)>,
    pub side_shapes: Vec<Vec<usize>>,
}

fn tensor_of(inputs: &Inputs, id: ValueId) -> Option<&Tensor> {
    match &inputs[inputs.binary_search_by_key(&id.0, |input| input.0.0).ok()?].1 {
        Nested::Tensor(tensor) => Some(tensor),
        _ => None,
    }
}

fn axis_of(link: &Link, past: &Tensor) -> Option<usize> {
    Value::axis_of(link.axis, past.shape().len()).ok()
}

impl RunCaches {
    /// `None` unless the run keeps a cache that can grow in this way. The inputs are in the order of their ids.
    pub fn new(
        way: Way,
        caches: &Caches,
        inputs: &Inputs,
        wanted: &[ValueId],
        kept: &[ValueId],
    ) -> Option<Self> {
        let is_usable = |link: &Link| {
            let is_fit = |past: &Tensor| past.dtype().lane() == Lane::F32 && axis_of(link, past).is_some();
            kept.contains(&link.present)
                && !wanted.contains(&link.past)
                && tensor_of(inputs, link.past).is_some_and(is_fit)
        };
        let links = Some(caches.chosen(is_usable)).filter(|links| way != Way::Plain && !links.is_empty())?;
        let past = |link: &Link| {
            let tensor = tensor_of(inputs, link.past)?;
            let is_spent = tensor.owns_its_cache();
            Some((tensor.clone(), is_spent))
        };
        let pasts: Vec<(Tensor, bool)> = links.iter().map(past).collect::<Option<_>>()?;
        let outlines = pasts.iter().map(|(past, _)| (past.dtype(), past.shape().to_vec())).collect();
        let exact = Self { links, pasts, outlines, bucket: None, sides: Vec::new(), side_shapes: Vec::new() };
        if way == Way::Bucket { exact.in_bucket(caches, inputs) } else { Some(exact) }
    }

    /// A prompt has no bucket, and nor have caches of several lengths.
    fn in_bucket(mut self, caches: &Caches, inputs: &Inputs) -> Option<Self> {
        let held = self.outlines[0].1[axis_of(&self.links[0], &self.pasts[0].0)?];
        let stand_in = Growth::stand_in(held);
        for ((link, (past, _)), (_, shape)) in self.links.iter().zip(&self.pasts).zip(&mut self.outlines) {
            if held == 0 || std::mem::replace(&mut shape[axis_of(link, past)?], stand_in) != held {
                return None;
            }
        }
        let spare = stand_in - held;
        self.bucket = Some([held, spare]);
        for &id in caches.side_inputs.iter().filter(|&&id| caches.links.iter().all(|link| link.past != id)) {
            let Some(side) = tensor_of(inputs, id).filter(|side| side.remote().is_none()) else { continue };
            let mut shape = side.shape().to_vec();
            let last = shape.last_mut().filter(|&&mut len| Growth::covers_new_tokens(len, held));
            let grows = last.map(|len| *len += spare).is_some();
            if side.dtype() != DType::Str && (grows || !side.dtype().is_float()) {
                self.sides.push((id, side.clone()));
                self.side_shapes.push(shape);
            }
        }
        Some(self)
    }

    /// The inputs that it stands for, with their types and shapes as they are lowered.
    pub fn lowered(&self) -> impl Iterator<Item = (ValueId, DType, &[usize])> {
        let pasts = self
            .links
            .iter()
            .zip(&self.outlines)
            .map(|(link, (dtype, shape))| (link.past, *dtype, &shape[..]));
        let sides = self
            .sides
            .iter()
            .zip(&self.side_shapes)
            .map(|((id, side), shape)| (*id, side.dtype(), &shape[..]));
        pasts.chain(sides)
    }

    /// Puts a cache's memory in `slots`, and returns the output that it is once the run has ended.
    pub fn open(&self, opening: &Opening, slots: &mut Slots, holder: &dyn Holder) -> Result<Tensor> {
        let Opening { room, tokens, .. } = opening;
        let numbers = |view: &View| {
            view.read(slots).map(|all| Vec::from_iter(all.values().map(|x| x.to_i64() as usize)))
        };
        let mut starts = numbers(&opening.starts)?;
        starts.resize(room.sequences(), starts[0]);
        let total = numbers(&opening.total)?[0];
        if total > room.capacity() {
            return Err(unsuited());
        }
        let (past, is_spent) = &self.pasts[opening.link];
        let append = Append { room, starts: &starts, tokens: *tokens, total };
        let [memory, present] = past.extended(&append, *is_spent, holder)?;
        slots.insert(opening.buffer, memory);
        Ok(present)
    }
}
