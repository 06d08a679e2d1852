//! A graph lowered for concrete shapes: a list of steps, each one primitive over strided views.

mod cell;
mod expr;
mod function;
mod prim;
mod quantization;
pub mod reference;
mod region;
mod repeat;
mod storage;
mod strings;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use cell::{Cell, CellOperand, Phase};
pub use expr::{Expr, Instr, Op, Reg};
pub use function::{Binary, Unary};
pub use prim::{Blind, Prim, Reduction, RowOp, WindowAxis};
pub use quantization::Quantization;
pub use region::{Pass, RegionWindow};
pub use repeat::{Carried, Drain, Feed, LoopPorts, Repeat};
use rustc_hash::FxHashMap;
pub use storage::Storage;
pub use strings::Strings;

use crate::graph::Origin;
use crate::tensor::{ComputeType, DType, Layout, Tensor};

/// Flat memory that steps fill. Every step that writes a buffer comes before every step that reads it, until
/// the passes that write in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    pub id: usize,
    pub len: usize,
    pub dtype: DType,
    pub storage: Storage,
}

impl Hash for Buffer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl Buffer {
    /// One that is as wide as its compute type.
    pub fn new(id: usize, len: usize, dtype: DType) -> Self {
        Self { id, len, dtype, storage: Storage::Full }
    }

    /// As other programs know it.
    pub fn widened(self) -> Self {
        Self { storage: Storage::Full, ..self }
    }

    pub fn bytes(self) -> usize {
        self.len * self.storage.size(self.dtype.compute_type())
    }
}

/// The buffers that are in host memory between programs.
pub type Slots = FxHashMap<Buffer, Tensor>;

#[derive(Clone, Debug)]
pub enum Source {
    Constant(Tensor),
    Buffer(Buffer),
}

impl PartialEq for Source {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Constant(a), Self::Constant(b)) => a.identity() == b.identity(),
            (Self::Buffer(a), Self::Buffer(b)) => a == b,
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub source: Source,
    pub layout: Layout,
    /// It may differ from the source's type, within one compute type.
    pub dtype: DType,
}

impl View {
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn compute_type(&self) -> ComputeType {
        self.dtype.compute_type()
    }

    pub fn buffer(&self) -> Option<Buffer> {
        if let Source::Buffer(buffer) = self.source { Some(buffer) } else { None }
    }

    /// That of its buffer. A constant counts as wide as its compute type.
    pub fn storage(&self) -> Storage {
        self.buffer().map_or(Storage::Full, |buffer| buffer.storage)
    }

    pub fn constant(&self) -> Option<&Tensor> {
        if let Source::Constant(tensor) = &self.source { Some(tensor) } else { None }
    }

    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { source: self.source.clone(), layout, dtype: self.dtype }
    }

    /// Whether it reaches each element of its buffer exactly once.
    pub fn covers_buffer(&self) -> bool {
        self.buffer().is_some_and(|buffer| self.layout.covers(buffer.len))
    }

    /// Whether kernels may follow it without checking any offset.
    pub fn is_in_bounds(&self) -> bool {
        let (len, dtype) = match &self.source {
            Source::Constant(tensor) => (tensor.len(), tensor.dtype()),
            Source::Buffer(buffer) => (buffer.len, buffer.dtype),
        };
        let extent = self.layout.extent();
        dtype.compute_type() == self.compute_type()
            && !self.layout.is_empty()
            && extent.start >= 0
            && extent.end <= len as isize
    }

    /// The whole source, which `slots` must hold unless it is a constant.
    pub fn source_in<'a>(&'a self, slots: &'a Slots) -> &'a Tensor {
        match &self.source {
            Source::Constant(tensor) => tensor,
            Source::Buffer(buffer) => &slots[buffer],
        }
    }

    /// Its elements, which stay on a device if they are there and dense.
    pub fn pick(&self, slots: &Slots) -> crate::Result<Tensor> {
        self.source_in(slots).pick(&self.layout, self.dtype)
    }

    pub fn read(&self, slots: &Slots) -> crate::Result<Tensor> {
        self.source_in(slots).on_host()?.pick(&self.layout, self.dtype)
    }
}

/// For each output element: `output = expr(prim(inputs), operands)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub prim: Prim,
    pub inputs: Vec<View>,
    /// The epilogue, which is all that a `Map` does.
    pub expr: Expr,
    /// Each has the output's shape.
    pub operands: Vec<View>,
    pub output: View,
    /// The ONNX nodes whose work it does.
    pub nodes: Vec<Arc<Origin>>,
}

impl Step {
    /// The inputs, then the operands.
    pub fn reads(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().chain(&self.operands)
    }

    /// What it reads, then the output.
    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.reads().chain([&self.output])
    }

    pub fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        self.inputs.iter_mut().chain(&mut self.operands).chain([&mut self.output])
    }

    pub fn formulas(&self) -> impl Iterator<Item = &Expr> {
        let score = if let Prim::Attention { score, .. } = &self.prim { Some(score) } else { None };
        score.into_iter().chain([&self.expr])
    }

    /// Attention's masks, and the starts and ends of its spans.
    pub fn masks_and_spans(&self) -> (&[View], &[View]) {
        let has_spans = matches!(self.prim, Prim::Attention { has_spans: true, .. });
        let after_sides = &self.inputs[3..];
        after_sides.split_at(after_sides.len() - if has_spans { 2 } else { 0 })
    }

    /// Those of the left and the right side, if it is a product of bytes.
    pub fn zero_points(&self) -> Option<&[View; 2]> {
        let is_product = matches!(self.prim, Prim::MatMul | Prim::Conv(_));
        self.inputs.get(2..).filter(|_| is_product)?.try_into().ok()
    }

    pub fn target(&self) -> Buffer {
        self.output.buffer().expect("steps write to buffers")
    }

    /// Whether all its views are, with an append's output as far on as it may land.
    pub fn is_in_bounds(&self) -> bool {
        let moved = if let Prim::Append { stride, most } = self.prim { stride * most } else { 0 };
        self.views().all(View::is_in_bounds)
            && self.output.layout.extent().end as usize + moved <= self.target().len
    }

    /// By the direct algorithm. Only products and convolutions count.
    pub fn multiply_adds(&self) -> f64 {
        let depth = match (&self.prim, self.inputs.get(1).map(View::shape)) {
            (Prim::MatMul | Prim::NormedMatMul { .. }, Some([.., depth, _])) => *depth,
            (Prim::GroupedMatMul, Some(outer)) => self.inputs[2].shape()[outer.len()],
            (Prim::Attention { .. }, Some(&[.., keys])) => {
                return keys as f64 * (self.inputs[0].layout.len() + self.output.layout.len()) as f64;
            }
            (Prim::Recurrent(_), Some(&[_, gates, units, _])) => {
                return (gates * units) as f64 * (self.output.layout.len() / self.output.shape()[1]) as f64;
            }
            (Prim::RegionConv(window), _) => return window.multiply_adds(self),
            (Prim::Conv(_), Some([_, taps_and_channels @ .., _])) => taps_and_channels.iter().product(),
            _ => 0,
        };
        depth as f64 * self.output.layout.len() as f64
    }

    /// Names the node that an error at run time belongs to: the one that indexes, where several are fused.
    pub fn blame(&self, error: crate::Error) -> crate::Error {
        self.nodes.first().into_iter().fold(error, crate::Error::at)
    }

    /// Whether it moves or casts data and computes nothing.
    pub fn is_copy(&self) -> bool {
        self.prim == Prim::Map && self.expr.is_move()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub steps: Vec<Step>,
    /// The buffers that outlive it.
    pub exports: Vec<Buffer>,
    /// Those of them that stay where they are computed.
    pub kept: Vec<Buffer>,
}

impl Program {
    /// Gives each buffer, in every view of it, the storage that `choose` gives.
    pub fn set_storage(&mut self, choose: impl Fn(Buffer) -> Storage) {
        let viewed =
            self.steps.iter_mut().flat_map(Step::views_mut).filter_map(|view| match &mut view.source {
                Source::Buffer(buffer) => Some(buffer),
                Source::Constant(_) => None,
            });
        for buffer in viewed.chain(&mut self.exports).chain(&mut self.kept) {
            buffer.storage = choose(*buffer);
        }
    }

    /// The buffers that it reads and does not write.
    pub fn imports(&self) -> Vec<Buffer> {
        let mut seen: rustc_hash::FxHashSet<Buffer> = self.steps.iter().map(Step::target).collect();
        self.steps.iter().flat_map(Step::reads).filter_map(View::buffer).filter(|&b| seen.insert(b)).collect()
    }
}
