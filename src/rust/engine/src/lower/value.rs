//! A tensor whose shape is known and whose data may not be, and the views of it that cost nothing.

use std::sync::Arc;

use crate::program::{Source, View};
use crate::tensor::{Axes, DType, Layout, Nested, Scalar, Tensor, check_rank, show};
use crate::{Result, error};

/// What flows along an edge of a graph while it is lowered.
pub type Item = Nested<Value>;

#[derive(Clone, Debug)]
pub struct Value {
    pub(super) view: View,
    /// Shared by all values of one buffer. While one exists, a later step may yet read the buffer.
    pub(super) alive: Option<Arc<()>>,
    /// Whether it may hold more precision than its narrow type has. Only half floats leave a node so.
    pub(super) unrounded: bool,
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        let layout = Layout::dense(tensor.shape());
        let dtype = tensor.dtype();
        Self { view: View { source: Source::Constant(tensor), layout, dtype }, alive: None, unrounded: false }
    }
}

impl Value {
    pub fn constant<T: Into<Scalar>>(
        dtype: DType,
        shape: &[usize],
        values: impl IntoIterator<Item = T>,
    ) -> Result<Self> {
        Tensor::from_values(dtype, shape, values).map(Self::from)
    }

    /// One value everywhere, which takes no memory.
    pub fn filled(dtype: DType, shape: &[usize], value: impl Into<Scalar>) -> Result<Self> {
        Self::constant(dtype, &[], [value])?.broadcast_to(shape)
    }

    /// `0, 1, .., len - 1`.
    pub fn iota(dtype: DType, len: usize) -> Result<Self> {
        Self::constant(dtype, &[len], 0..len)
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    pub fn layout(&self) -> &Layout {
        &self.view.layout
    }

    pub fn dtype(&self) -> DType {
        self.view.dtype
    }

    pub fn shape(&self) -> &[usize] {
        self.view.shape()
    }

    pub fn rank(&self) -> usize {
        self.layout().rank()
    }

    pub fn len(&self) -> usize {
        self.layout().len()
    }

    pub fn is_empty(&self) -> bool {
        self.layout().is_empty()
    }

    pub fn is_constant(&self) -> bool {
        self.view.constant().is_some()
    }

    /// The number, if this is a constant that has the same one everywhere.
    pub fn uniform(&self) -> Option<Scalar> {
        let is_uniform = self.dtype() != DType::Str && !self.is_empty() && self.layout().distinct_len() == 1;
        self.view.constant().filter(|_| is_uniform).map(|tensor| tensor.get(self.layout().offset as usize))
    }

    /// An ONNX axis, which counts from the end when it is negative.
    pub fn axis(&self, axis: i64) -> Result<usize> {
        Self::axis_of(axis, self.rank())
    }

    pub fn axis_of(axis: i64, rank: usize) -> Result<usize> {
        check_rank(rank)?;
        let found = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
        found.filter(|&found| found < rank).ok_or_else(|| error!(Model, "axis {axis} is outside rank {rank}"))
    }

    /// The same data through another layout, which must stay inside it.
    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { view: self.view.with_layout(layout), alive: self.alive.clone(), unrounded: self.unrounded }
    }

    /// The listed axes, in that order. Those left out stay at index 0.
    pub fn permute(&self, axes: &[usize]) -> Self {
        self.with_layout(self.layout().permute(axes))
    }

    pub fn move_axis(&self, from: usize, to: usize) -> Self {
        let mut axes: Axes = (0..self.rank()).filter(|&axis| axis != from).collect();
        axes.insert(to, from);
        self.permute(&axes)
    }

    /// `len` indices along `axis`, from `start`, `step` apart.
    pub fn slice(&self, axis: usize, start: usize, len: usize, step: isize) -> Self {
        self.with_layout(self.layout().slice(axis, start, len, step))
    }

    /// One index along `axis`, without that axis.
    pub fn select(&self, axis: usize, index: usize) -> Self {
        let others: Axes = (0..self.rank()).filter(|&other| other != axis).collect();
        self.slice(axis, index, 1, 1).permute(&others)
    }

    pub fn reverse(&self, axis: usize) -> Self {
        self.slice(axis, self.shape()[axis].saturating_sub(1), self.shape()[axis], -1)
    }

    pub fn unsqueeze(&self, axis: usize) -> Self {
        self.with_layout(self.layout().insert_axis(axis, 1, 0))
    }

    /// With axes of size 1 after its own, so that broadcasting puts its first axis at `axis` of `rank`.
    pub fn aligned(&self, axis: usize, rank: usize) -> Self {
        (axis + self.rank()..rank).fold(self.clone(), |value, _| value.unsqueeze(value.rank()))
    }

    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let layout = self.layout().broadcast(shape);
        let refusal = || error!(Model, "shape {} does not broadcast to {}", show(self.shape()), show(shape));
        Ok(self.with_layout(layout.ok_or_else(refusal)?))
    }
}
