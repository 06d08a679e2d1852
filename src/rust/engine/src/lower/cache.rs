//! The builder's part in a decoder: appends to caches, the counting that goes with them, and the logits of one token.

use super::{Builder, Value};
use crate::Result;
use crate::program::{Buffer, Expr, Op, Prim, Step, View};
use crate::tensor::cache::Room;
use crate::tensor::{ComputeType, Layout, MAX_ELEMENTS, Tensor};

/// The most maps after a product through which rows are picked before it.
const DEEPEST_PICK: usize = 6;

/// A cache that the next segment appends to. The runner puts its memory in place of the buffer.
pub struct Opening {
    /// Which of the run's caches.
    pub link: usize,
    pub buffer: Buffer,
    pub room: Room,
    pub tokens: usize,
    /// As `Builder::append` takes them.
    pub starts: View,
    pub total: View,
}

impl Builder<'_> {
    /// All the room of a cache, with `new` along `axis` from `starts` on. That is one int32, or one for each index of
    /// the first axis, and `total` is the length that the caller's tensor gets. `None` if the device cannot do it.
    pub fn append(
        &mut self,
        link: usize,
        new: &Value,
        axis: usize,
        capacity: usize,
        starts: &Value,
        total: &Value,
    ) -> Result<Option<Value>> {
        let mut room = Room { dtype: new.dtype(), shape: new.shape().into(), axis };
        room.shape[axis] = capacity;
        let layout = Layout::dense(&room.shape);
        if new.dtype().compute_type() != ComputeType::F32 || layout.len() > MAX_ELEMENTS {
            return Ok(None);
        }
        let new = self.round(new)?;
        let tokens = new.shape()[axis];
        let whole = self.allocate(new.dtype(), layout)?;
        let step = Step {
            prim: Prim::Append { stride: whole.layout.strides[axis] as usize, most: capacity - tokens },
            inputs: vec![starts.aligned(0, new.rank()).broadcast_to(new.shape())?.view],
            expr: Expr::of(Op::Operand(0), ComputeType::F32),
            operands: vec![new.view.clone()],
            output: whole.with_layout(whole.layout.slice(axis, 0, tokens, 1)),
            nodes: Vec::new(),
        };
        if !self.runner.has_kernel(&step) || step.reads().all(|view| view.constant().is_some()) {
            return Ok(None);
        }
        let buffer = step.target();
        self.runner.open(Opening {
            link,
            buffer,
            room,
            tokens,
            starts: starts.view.clone(),
            total: total.view.clone(),
        })?;
        self.emit(whole, vec![step], false).map(Some)
    }

    /// A value that the runner is given anew at each run. This run's is `tensor`.
    pub fn supply(&mut self, tensor: Tensor) -> Result<Value> {
        let buffer = Buffer::new(self.next_id, tensor.len(), tensor.dtype());
        self.next_id += 1;
        let value = self.import(buffer, tensor.shape());
        self.runner.supply(buffer, tensor);
        value
    }

    /// One row of each matrix of `x`, `[batch, tokens, columns]`, as `[batch, 1, columns]`. Where `x` is a product,
    /// only those rows are computed.
    pub fn pick_rows(&mut self, x: &Value, rows: &Value) -> Result<Value> {
        let picked = self.pick_through(&x.view, rows, DEEPEST_PICK)?;
        Ok(Value { unrounded: x.unrounded, ..picked })
    }

    fn pick_through(&mut self, view: &View, rows: &Value, depth: usize) -> Result<Value> {
        let x = Value { view: view.clone(), alive: None, unrounded: false };
        if x.layout().strides[1] == 0 {
            return Ok(x.slice(1, 0, 1, 1));
        }
        let is_writer = |step: &&Step| depth > 0 && step.output == *view && view.covers_buffer();
        let Some(mut step) = self.steps.iter().rev().find(is_writer).cloned() else {
            return self.gather_rows(&x, rows);
        };
        let (views, depth) = match step.prim {
            Prim::Map => (&mut step.operands[..], depth - 1),
            Prim::MatMul if step.operands.is_empty() => (&mut step.inputs[..1], 0),
            _ => return self.gather_rows(&x, rows),
        };
        for view in views {
            *view = self.pick_through(view, rows, depth)?.view;
        }
        step.output = self.allocate(view.dtype, Layout::dense(&[x.shape()[0], 1, x.shape()[2]]))?;
        self.node = step.nodes.first().cloned();
        self.emit(step.output.clone(), vec![step], false)
    }

    fn gather_rows(&mut self, x: &Value, rows: &Value) -> Result<Value> {
        self.gather(&x.move_axis(1, 2).unsqueeze(1), &[rows.aligned(0, 3)])
    }
}
