//! The caches of one run: which inputs grow in place, and the lengths that they are planned for.

use crate::Result;
use crate::graph::ValueId;
use crate::lower::{Opening, Value};
use crate::ops::{Caches, Growth, Link, unsuited};
use crate::program::{Slots, View};
use crate::tensor::cache::{Append, Holder};
use crate::tensor::{Axes, ComputeType, DType, Nested, Tensor};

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

pub struct RunCaches<'a> {
    pub found: &'a Caches,
    pub links: Vec<Link>,
    /// For each link its tensor, and whether nothing else sees that memory.
    pasts: Vec<(Tensor, bool)>,
    /// Their types and shapes as they are lowered.
    pub outlines: Vec<(DType, Axes)>,
    /// With a prelude: their true length, and by how much they are lowered longer.
    pub bucket: Option<[usize; 2]>,
    /// The inputs that only the prelude reads, and their shapes as they are lowered.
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

/// Whether the inputs choose this branch of a merged decoder.
fn is_taken((condition, holds): (ValueId, bool), inputs: &Inputs) -> bool {
    let flag = tensor_of(inputs, condition).filter(|flag| flag.len() == 1 && flag.remote().is_none());
    flag.is_some_and(|flag| flag.dtype() == DType::Bool && flag.get(0).is_true() == holds)
}

fn can_grow(link: &Link, past: &Tensor) -> bool {
    let dtype = past.dtype();
    let is_float =
        if link.is_copied { dtype == DType::F32 } else { dtype.compute_type() == ComputeType::F32 };
    is_float && axis_of(link, past).is_some()
}

impl<'a> RunCaches<'a> {
    /// `None` unless the run keeps a cache that can grow in this way. The inputs are in the order of their ids.
    pub fn new(
        way: Way,
        candidates: &'a [Caches],
        inputs: &Inputs,
        wanted: &[ValueId],
        kept: &[ValueId],
    ) -> Option<Self> {
        if way == Way::Plain {
            return None;
        }
        let found =
            candidates.iter().find(|caches| caches.branch.is_none_or(|branch| is_taken(branch, inputs)))?;
        let links = found.chosen(|link| {
            kept.contains(&link.present)
                && !wanted.contains(&link.past)
                && tensor_of(inputs, link.past).is_some_and(|past| can_grow(link, past))
        });
        if links.is_empty() {
            return None;
        }
        let mut pasts = Vec::with_capacity(links.len());
        for link in &links {
            let tensor = tensor_of(inputs, link.past)?;
            // This is asked before the clone, which sees the memory too.
            let is_spent = tensor.owns_its_cache();
            pasts.push((tensor.clone(), is_spent));
        }
        let outlines = pasts.iter().map(|(past, _)| (past.dtype(), past.shape().into())).collect();
        let mut caches =
            Self { found, links, pasts, outlines, bucket: None, sides: Vec::new(), side_shapes: Vec::new() };
        let takes_lengths = caches.links.iter().all(|link| link.takes_lengths);
        match (way, caches.held()) {
            (Way::Bucket, Some(held)) if held > 0 => {
                caches.part_off_sides(inputs, wanted, held, Growth::stand_in(held))
            }
            (Way::Bucket, _) => return None,
            // The host then counts a prompt's lengths too, and no device has to give them back.
            (_, Some(held)) if takes_lengths => caches.part_off_sides(inputs, wanted, held, held),
            _ => {}
        }
        Some(caches)
    }

    /// The tokens in the caches, if all have as many.
    fn held(&self) -> Option<usize> {
        let length = |(link, (past, _)): (&Link, &(Tensor, bool))| Some(past.shape()[axis_of(link, past)?]);
        let mut lengths = self.links.iter().zip(&self.pasts).map(length);
        let first = lengths.next()?;
        first.filter(|_| lengths.all(|other| other == first))
    }

    /// Gives the caches, and the masks that cover them, the stand-in length.
    fn part_off_sides(&mut self, inputs: &Inputs, wanted: &[ValueId], held: usize, stand_in: usize) {
        for ((link, (past, _)), (_, shape)) in self.links.iter().zip(&self.pasts).zip(&mut self.outlines) {
            axis_of(link, past).inspect(|&axis| shape[axis] = stand_in);
        }
        let spare = stand_in - held;
        self.bucket = Some([held, spare]);
        let counts = self.found.token_inputs.iter().filter_map(|&id| tensor_of(inputs, id)?.shape().get(1));
        let totals = Vec::from_iter(counts.map(|tokens| held + tokens));
        for &id in self.found.side_inputs.iter().filter(|id| !wanted.contains(id)) {
            let Some(side) = tensor_of(inputs, id).filter(|side| side.remote().is_none()) else { continue };
            let mut shape = side.shape().to_vec();
            let growing = shape.last_mut().filter(|len| totals.contains(len));
            let grows = growing.map(|len| *len += spare).is_some();
            if side.dtype() != DType::Str && (grows || !side.dtype().is_float()) {
                self.sides.push((id, side.clone()));
                self.side_shapes.push(shape);
            }
        }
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
        let number = |view: &View, at: usize| {
            view.source_in(slots).as_slice::<i32>()[view.layout.offset_of(at) as usize] as usize
        };
        let starts = Axes::from_iter((0..room.sequences()).map(|sequence| number(&opening.starts, sequence)));
        let total = number(&opening.total, 0);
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
