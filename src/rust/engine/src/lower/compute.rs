//! The builder's arithmetic: one method a primitive.

use std::cell::RefCell;

use smallvec::SmallVec;

use super::term::Draft;
use super::{Builder, Term, Value, broadcast_shapes};
use crate::program::{Expr, Op, Prim, Reduction, RowOp, Step, View, WindowAxis};
use crate::tensor::{DType, Layout, show};
use crate::{Result, ensure};

/// A longer reduction is done in rounds, which spreads it over the device and keeps sums accurate.
const LONGEST_REDUCTION: usize = 1 << 14;
/// A kernel gives a row to one thread or workgroup, which could not be interrupted in a longer one.
const LONGEST_ROW: usize = 1 << 21;
/// A window with more taps and no padding is a reduction, whose kernels share one window among threads.
const LARGEST_POOL: usize = 25;

/// The formula with its operands numbered afresh, and those of the `views` that it uses.
fn with_used_operands(formula: &Expr, views: &[View]) -> (Expr, Vec<View>) {
    let mut expr = Expr::default();
    let mut operands = Vec::with_capacity(views.len());
    expr.append(formula, |expr, index, compute_type| {
        operands.push(views[index].clone());
        expr.push(Op::Operand(operands.len() - 1), compute_type)
    });
    (expr, operands)
}

impl Builder<'_> {
    /// Applies a formula to each element of the broadcast inputs.
    pub fn map<const N: usize>(
        &mut self,
        inputs: [&Value; N],
        formula: impl for<'t> FnOnce([Term<'t>; N]) -> Term<'t>,
    ) -> Result<Value> {
        let shape = broadcast_shapes(inputs.iter().map(|input| input.shape()))?;
        let mut views = SmallVec::<[View; N]>::new();
        let mut leaves = [(Op::Result, DType::F32); N];
        for (leaf, input) in leaves.iter_mut().zip(inputs) {
            let view = input.broadcast_to(&shape)?.view;
            let operand = views.iter().position(|known| *known == view).unwrap_or(views.len());
            *leaf = (input.uniform().map_or(Op::Operand(operand), Op::Literal), input.dtype());
            if leaf.0 == Op::Operand(views.len()) {
                views.push(view);
            }
        }

        let draft = RefCell::new(Draft::default());
        let root = formula(leaves.map(|(op, dtype)| Term::new(&draft, op, dtype)));
        let dtype = root.dtype();
        let root = root.reg;
        let Draft { expr: whole, error } = draft.into_inner();
        if let Some(error) = error {
            return Err(error);
        }

        let (expr, operands) = with_used_operands(&whole.finish(root), &views);
        let unrounded = !matches!(expr.code[expr.code.len() - 1].op, Op::Narrow(..));

        // The result lies in memory as its first full-size input does, so that layouts carry through a graph.
        let leader = operands.iter().find(|view| view.buffer().is_some() && !view.layout.is_broadcast());
        let mut layout = leader.map_or_else(
            || Layout::dense(&shape),
            |view| Layout::packed(&shape, view.layout.order().into_iter()),
        );
        if operands.is_empty() {
            layout = Layout::dense(&[]);
        }
        let output = self.allocate(dtype, layout)?;
        let step = Step {
            prim: Prim::Map,
            inputs: Vec::new(),
            expr,
            operands,
            output: output.clone(),
            nodes: Vec::new(),
        };
        self.emit(output, vec![step], unrounded)?.broadcast_to(&shape)
    }

    /// As ONNX's Cast between numbers, without saturation.
    pub fn cast(&mut self, x: &Value, dtype: DType) -> Result<Value> {
        let widens = dtype == x.dtype().compute_type().dtype() && x.dtype() != DType::Str;
        if widens || (dtype == x.dtype() && !x.unrounded) {
            return Ok(Value {
                view: View { dtype, ..x.view.clone() },
                alive: x.alive.clone(),
                unrounded: false,
            });
        }
        self.map([x], |[x]| x.cast(dtype))
    }

    /// `x` with no more precision than its type has.
    pub fn round(&mut self, x: &Value) -> Result<Value> {
        if x.unrounded { self.cast(x, x.dtype()) } else { Ok(x.clone()) }
    }

    /// As `cast`, but a half float keeps the precision of float32.
    pub fn cast_unrounded(&mut self, x: &Value, dtype: DType) -> Result<Value> {
        if !dtype.is_half() {
            return self.cast(x, dtype);
        }
        let unrounded = x.unrounded || x.dtype() != dtype;
        let wide = self.cast(x, DType::F32)?;
        Ok(Value { view: View { dtype, ..wide.view }, alive: wide.alive, unrounded })
    }

    /// Reduces `axes`, which stay with size 1. Positions are int32, and count through `axes` in row-major order.
    pub fn reduce(&mut self, op: Reduction, x: &Value, axes: &[usize]) -> Result<Value> {
        ensure!(x.dtype() != DType::Str, Model, "it cannot take strings");
        let (reduced, kept): (Vec<usize>, Vec<usize>) = (0..x.rank()).partition(|axis| axes.contains(axis));
        let shape: Vec<usize> =
            (0..x.rank()).map(|a| if axes.contains(&a) { 1 } else { x.shape()[a] }).collect();
        let dtype = if op.gives_position() { DType::I32 } else { x.dtype() };
        if x.is_empty() {
            ensure!(!op.gives_position() || shape.contains(&0), Model, "an empty axis has no extreme");
            return Value::filled(dtype, &shape, op.identity(dtype));
        }
        let len: usize = reduced.iter().map(|&axis| x.shape()[axis]).product();
        if len > LONGEST_REDUCTION && !op.gives_position() {
            return self.reduce_in_rounds(op, x, &reduced);
        }

        // The kept axes are walked, and written, in the order that the input has in memory.
        let mut order = x.layout().order().into_vec();
        let walk = if op.gives_position() {
            reduced
        } else {
            order.iter().copied().filter(|a| axes.contains(a)).collect()
        };
        order.retain(|axis| kept.contains(axis));
        let whole = self.allocate(dtype, Layout::packed(&shape, walk.iter().chain(&order).copied()))?;
        let output = whole.with_layout(whole.layout.permute(&order));
        let input = x.permute(&[order, walk].concat());
        self.emit(whole, vec![plain_step(Prim::Reduce(op), &[&input], output)], true)
    }

    fn reduce_in_rounds(&mut self, op: Reduction, x: &Value, axes: &[usize]) -> Result<Value> {
        let axis = axes.iter().copied().max_by_key(|&axis| x.shape()[axis]).unwrap_or(0);
        let size = x.shape()[axis];
        let stride = x.layout().strides[axis];
        if size <= LONGEST_REDUCTION {
            let partial = self.reduce(op, x, &[axis])?;
            return self.reduce(op, &partial, axes);
        }
        let chunk = size.isqrt().min(LONGEST_REDUCTION);
        let chunks =
            x.layout().slice(axis, 0, size / chunk, chunk as isize).insert_axis(axis + 1, chunk, stride);
        let partial = self.reduce(op, &x.with_layout(chunks), &[axis + 1])?.select(axis + 1, 0);
        let partial = self.concat(&[partial, x.slice(axis, size - size % chunk, size % chunk, 1)], axis)?;
        self.reduce(op, &partial, axes)
    }

    /// The mean over `axes`, which stay with size 1.
    pub fn mean(&mut self, x: &Value, axes: &[usize]) -> Result<Value> {
        let len = axes.iter().map(|&axis| x.shape()[axis]).fold(1, usize::saturating_mul);
        let sum = self.reduce(Reduction::Sum, x, axes)?;
        self.map([&sum], |[sum]| sum / len)
    }

    /// Applies `op` along one axis.
    pub fn rows(&mut self, op: RowOp, x: &Value, axis: usize) -> Result<Value> {
        let is_scan = matches!(op, RowOp::Scan(_));
        ensure!(
            x.dtype().is_float() || (is_scan && x.dtype().is_integer()),
            Model,
            "it cannot take {}",
            x.dtype()
        );
        if x.shape()[axis] > LONGEST_ROW && !is_scan {
            return self.long_rows(op, x, axis);
        }
        let last = x.rank() - 1;
        Ok(self.apply(Prim::Rows(op), &[&x.move_axis(axis, last)], None)?.move_axis(last, axis))
    }

    /// A softmax or a normalisation, spelled out.
    fn long_rows(&mut self, op: RowOp, x: &Value, axis: usize) -> Result<Value> {
        if let RowOp::Normalize { epsilon, center } = op {
            let mean = if center { self.mean(x, &[axis])? } else { Value::filled(x.dtype(), &[], 0)? };
            let squares = self.map([x, &mean], |[x, mean]| (x - mean) * (x - mean))?;
            let variance = self.mean(&squares, &[axis])?;
            return self
                .map([x, &mean, &variance], |[x, mean, variance]| (x - mean) / (variance + epsilon).sqrt());
        }
        let max = self.reduce(Reduction::Max, x, &[axis])?;
        let powers = self.map([x, &max], |[x, max]| (x - max).exp())?;
        let total = self.reduce(Reduction::Sum, &powers, &[axis])?;
        match op {
            RowOp::Softmax => self.map([&powers, &total], |[power, total]| power / total),
            _ => self.map([x, &max, &total], |[x, max, total]| x - max - total.ln()),
        }
    }

    /// NumPy's `matmul`: leading axes broadcast, and a vector is a row on the left or a column on the right.
    pub fn matmul(&mut self, a: &Value, b: &Value) -> Result<Value> {
        match (a.rank(), b.rank()) {
            (1, 1..) => {
                return self.matmul(&a.unsqueeze(0), b).map(|y| y.select(y.rank() - b.rank().min(2), 0));
            }
            (2.., 1) => return self.matmul(a, &b.unsqueeze(1)).map(|y| y.select(y.rank() - 1, 0)),
            _ => ensure!(a.rank() * b.rank() > 0, Model, "it cannot multiply scalars"),
        }
        self.matmul_with(a, b, &[])
    }

    /// For matrices, with both their zero points or neither.
    pub(super) fn matmul_with(&mut self, a: &Value, b: &Value, zeros: &[Value]) -> Result<Value> {
        let (left, &[m, k]) = last_two(a);
        let (right, &[depth, n]) = last_two(b);
        ensure!(k == depth, Model, "it cannot multiply shapes {} and {}", show(a.shape()), show(b.shape()));
        require_numbers_of_one_type(a, b)?;
        let batch = broadcast_shapes([left, right].into_iter())?;
        let with = |rows, columns| [&batch[..], &[rows, columns]].concat();
        if k == 0 {
            return Value::filled(a.dtype(), &with(m, n), 0);
        }
        let sides = [&a.broadcast_to(&with(m, k))?, &b.broadcast_to(&with(k, n))?];
        self.product(Prim::MatMul, sides, zeros, &with(m, n))
    }

    /// Convolves `x`, `[batch, channels, space..]`, with `w`, `[filters, channels / groups, taps..]`, over
    /// `outputs` positions an axis. The result has ONNX's shape, and its channels are last in memory.
    pub fn conv(
        &mut self,
        x: &Value,
        w: &Value,
        groups: usize,
        window: &[WindowAxis],
        outputs: &[usize],
    ) -> Result<Value> {
        self.conv_with([x, w], &[], groups, window, outputs)
    }

    /// With both zero points, or neither.
    pub(super) fn conv_with(
        &mut self,
        [x, w]: [&Value; 2],
        zeros: &[Value],
        groups: usize,
        window: &[WindowAxis],
        outputs: &[usize],
    ) -> Result<Value> {
        let rank = window.len() + 2;
        let fits = x.rank() == rank
            && w.rank() == rank
            && w.shape()[1].checked_mul(groups) == Some(x.shape()[1])
            && groups > 0
            && w.shape()[0].is_multiple_of(groups)
            && w.shape()[2..].iter().eq(window.iter().map(|axis| &axis.taps));

        ensure!(
            fits,
            Model,
            "weights of shape {} in {groups} group(s) do not fit an input of shape {}",
            show(w.shape()),
            show(x.shape())
        );
        require_numbers_of_one_type(x, w)?;
        let shape = [&[x.shape()[0]], outputs, &[w.shape()[0]]].concat();
        if x.is_empty() || w.is_empty() {
            return Ok(Value::filled(x.dtype(), &shape, 0)?.move_axis(rank - 1, 1));
        }

        if let Some(y) = self.large_depthwise(x, w, groups, window, outputs) {
            return y;
        }
        let x = self.channels_last(x)?;
        let grouped = self.reshape(w, &[&[groups, w.shape()[0] / groups], &w.shape()[1..]].concat())?;
        let mut w = grouped.move_axis(2, rank).move_axis(1, rank);
        // A filter that is dilated far has taps that only ever meet padding.
        let mut window = window.to_vec();
        for (index, axis) in window.iter_mut().enumerate() {
            let taps = axis.reaching_taps(x.shape()[index + 1], outputs[index]);
            w = w.slice(index + 1, taps.start, taps.len(), 1);
            axis.before -= (taps.start * axis.dilation) as isize;
            axis.taps = taps.len();
        }
        Ok(self.product(Prim::Conv(window), [&x, &w], zeros, &shape)?.move_axis(rank - 1, 1))
    }

    /// The sum or maximum of each window of `x`, `[batch, channels, space..]`, leaving out the padding.
    pub fn pool(
        &mut self,
        op: Reduction,
        x: &Value,
        window: &[WindowAxis],
        outputs: &[usize],
    ) -> Result<Value> {
        let rank = window.len() + 2;
        ensure!(
            x.rank() == rank,
            Model,
            "its window has {} axes, but its input has rank {}",
            rank - 2,
            x.rank()
        );
        require_numbers_of_one_type(x, x)?;
        let shape = [&x.shape()[..1], outputs, &x.shape()[1..2]].concat();
        if x.is_empty() || shape.contains(&0) {
            return Ok(Value::filled(x.dtype(), &shape, op.identity(x.dtype()))?.move_axis(rank - 1, 1));
        }
        let is_padded = (0..rank - 2).any(|i| window[i].is_padded(x.shape()[i + 2], outputs[i]));
        if is_padded || window.iter().map(|axis| axis.taps).product::<usize>() <= LARGEST_POOL {
            let x = self.channels_last(x)?;
            let pooled = self.apply(Prim::Pool(op, window.to_vec()), &[&x], Some(&shape))?;
            return Ok(pooled.move_axis(rank - 1, 1));
        }
        let mut windows = x.layout().clone();
        for (axis, (window, &outputs)) in (2..).zip(window.iter().zip(outputs)) {
            let tap_stride = windows.strides[axis] * window.dilation as isize;
            windows = windows.slice(axis, -window.before as usize, outputs, window.stride as isize);
            windows = windows.insert_axis(windows.rank(), window.taps, tap_stride);
        }
        let reduced = self.reduce(op, &x.with_layout(windows), &(rank..2 * rank - 2).collect::<Vec<_>>())?;
        Ok(reduced.permute(&(0..rank).collect::<Vec<_>>()))
    }

    /// `[batch, channels, space..]` as `[batch, space.., channels]`, with the channels adjacent in memory.
    fn channels_last(&mut self, x: &Value) -> Result<Value> {
        let moved = x.move_axis(1, x.rank() - 1);
        if x.shape()[1] == 1 || x.layout().strides[1] == 1 { Ok(moved) } else { self.copy(&moved) }
    }

    /// One primitive with a dense output, of `shape` or else its first input's.
    pub(super) fn apply(&mut self, prim: Prim, inputs: &[&Value], shape: Option<&[usize]>) -> Result<Value> {
        let output = self.allocate(inputs[0].dtype(), Layout::dense(shape.unwrap_or(inputs[0].shape())))?;
        let unrounded = prim != Prim::Gather || inputs[0].unrounded;
        self.emit(output.clone(), vec![plain_step(prim, inputs, output)], unrounded)
    }
}

/// A step with no epilogue.
pub(super) fn plain_step(prim: Prim, inputs: &[&Value], output: View) -> Step {
    let inputs = inputs.iter().map(|input| input.view.clone()).collect();
    Step {
        prim,
        inputs,
        expr: Expr::of(Op::Result, output.compute_type()),
        operands: Vec::new(),
        output,
        nodes: Vec::new(),
    }
}

fn last_two(matrix: &Value) -> (&[usize], &[usize; 2]) {
    matrix.shape().split_last_chunk().expect("a matrix has two axes")
}

fn require_numbers_of_one_type(a: &Value, b: &Value) -> Result<()> {
    let a = a.dtype();
    let b = b.dtype();
    ensure!(a.compute_type() == b.compute_type(), Model, "it mixes the types {a} and {b}");
    ensure!(a != DType::Str && b != DType::Str, Model, "it cannot take strings");
    Ok(())
}
