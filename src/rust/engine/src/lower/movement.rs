//! The builder's data movement: copies where no view will do, and access by index.

use super::compute::plain_step;
use super::{Builder, Item, Value};
use crate::program::{Binary, Expr, Op, Prim, Step, View, reference};
use crate::tensor::{Layout, checked_len, show};
use crate::{Result, bail, ensure};

/// The shape that NumPy's broadcasting gives.
pub fn broadcast_shapes<'a>(shapes: impl Iterator<Item = &'a [usize]>) -> Result<Vec<usize>> {
    let mut joint: Vec<usize> = Vec::new();
    for shape in shapes {
        let fits = joint.iter().rev().zip(shape.iter().rev()).all(|(&a, &b)| a == b || a == 1 || b == 1);
        ensure!(fits, Model, "shapes {} and {} do not broadcast", show(&joint), show(shape));
        joint.splice(..0, std::iter::repeat_n(1, shape.len().saturating_sub(joint.len())));
        for (joint, &size) in joint.iter_mut().rev().zip(shape.iter().rev()).filter(|pair| *pair.1 != 1) {
            *joint = size;
        }
    }
    Ok(joint)
}

impl Builder<'_> {
    /// A row-major copy.
    pub fn copy(&mut self, x: &Value) -> Result<Value> {
        let whole = Layout::dense(x.shape());
        self.assemble(whole.clone(), &[(x.clone(), whole)])
    }

    /// `x` as the whole of a row-major buffer, copied only if it is not that already.
    pub fn dense(&mut self, x: &Value) -> Result<Value> {
        if x.layout().is_dense() && x.view.covers_buffer() { Ok(x.clone()) } else { self.copy(x) }
    }

    /// As `dense` for each tensor. Those of a sequence may be row-major parts of a buffer, as a loop leaves them.
    pub fn dense_item(&mut self, item: &Item) -> Result<Item> {
        let is_sequence = matches!(item, Item::Sequence(_));
        item.try_map(&mut |x| {
            if is_sequence && x.layout().is_dense() && !x.is_empty() { Ok(x.clone()) } else { self.dense(x) }
        })
    }

    /// A view where strides allow one, and else a copy.
    pub fn reshape(&mut self, x: &Value, shape: &[usize]) -> Result<Value> {
        let fits = checked_len(shape)? == x.len();
        ensure!(fits, Model, "it cannot reshape {} to {}", show(x.shape()), show(shape));
        match x.layout().reshape(shape) {
            Some(layout) => Ok(x.with_layout(layout)),
            None => self.copy(x).and_then(|copy| self.reshape(&copy, shape)),
        }
    }

    /// A new tensor from parts, each broadcast into a place in `whole`, which has no gaps. Together the
    /// places cover it, and a later one may overwrite an earlier one.
    pub fn assemble(&mut self, whole: Layout, parts: &[(Value, Layout)]) -> Result<Value> {
        let whole = self.allocate(parts[0].0.dtype(), whole)?;
        let steps = parts.iter().map(|(part, place)| copy_step(part, whole.with_layout(place.clone())));
        let steps = steps.collect::<Result<_>>()?;
        self.emit(whole, steps, parts.iter().any(|(part, _)| part.unrounded))
    }

    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let Some(first) = parts.iter().find(|part| !part.is_empty()).or(parts.first()) else {
            bail!(Model, "it has nothing to join");
        };
        let mut shape = first.shape().to_vec();
        for part in parts {
            let fits = part.rank() == shape.len()
                && (0..shape.len()).all(|a| a == axis || part.shape()[a] == shape[a]);
            ensure!(
                fits,
                Model,
                "it cannot join shapes {} and {} on axis {axis}",
                show(&shape),
                show(part.shape())
            );
        }
        shape[axis] = parts.iter().map(|part| part.shape()[axis]).fold(0, usize::saturating_add);
        if let Some(stacked) = evenly_spaced(parts, axis) {
            return self.reshape(&stacked, &shape);
        }

        let whole = joined_layout(parts, &shape);
        checked_len(&shape)?;
        let mut placed = Vec::with_capacity(parts.len());
        let mut start = 0;
        for part in parts {
            let len = part.shape()[axis];
            placed.push((part.clone(), whole.slice(axis, start, len, 1)));
            start += len;
        }
        self.assemble(whole, &placed)
    }

    /// `data[outer.., indices[0], indices[1], ..]`. The indices choose along the last axes of `data`, and they
    /// and its other axes broadcast to the result's shape. A negative index counts from the end.
    pub fn gather(&mut self, data: &Value, indices: &[Value]) -> Result<Value> {
        let is_folded = data.is_constant() && indices.iter().all(Value::is_constant);
        let indices = &if is_folded { indices.to_vec() } else { self.guard_indices(indices)? };
        let outer = &data.shape()[..data.rank() - indices.len()];
        let shape = broadcast_shapes(indices.iter().map(Value::shape).chain([outer]))?;
        let (layout, indices) = indexing(data.layout(), &shape, indices)?;
        let data = data.with_layout(layout);
        self.apply(Prim::Gather, &std::iter::once(&data).chain(&indices).collect::<Vec<_>>(), Some(&shape))
    }

    /// A copy of `data` with `updates` written at `indices`, as `gather` would read them from the view that
    /// `arrange` makes of the copy. An update replaces the element, or is combined with it.
    pub fn scatter(
        &mut self,
        data: &Value,
        arrange: impl FnOnce(&Layout) -> Layout,
        indices: &[Value],
        updates: &Value,
        combine: Option<Binary>,
    ) -> Result<Value> {
        ensure!(data.dtype() == updates.dtype(), Model, "it mixes {} and {}", data.dtype(), updates.dtype());
        let indices = &self.guard_indices(indices)?;
        let whole = self.allocate(data.dtype(), Layout::dense(data.shape()))?;
        let (layout, indices) = indexing(&arrange(&whole.layout), updates.shape(), indices)?;
        let inputs: Vec<&Value> = std::iter::once(updates).chain(&indices).collect();
        let steps = vec![
            copy_step(data, whole.clone())?,
            plain_step(Prim::Scatter(combine), &inputs, whole.with_layout(layout)),
        ];
        self.emit(whole, steps, combine.is_some() || data.unrounded || updates.unrounded)
    }
}

pub(super) fn copy_step(part: &Value, output: View) -> Result<Step> {
    ensure!(part.dtype() == output.dtype, Model, "it mixes the types {} and {}", output.dtype, part.dtype());
    let operands = vec![part.broadcast_to(output.shape())?.view];
    let expr = Expr::of(Op::Operand(0), output.compute_type());
    Ok(Step { prim: Prim::Map, inputs: Vec::new(), expr, operands, output, nodes: Vec::new() })
}

/// Parts that are equal slices of one tensor, evenly spaced, as one view with a new axis before `axis`.
fn evenly_spaced(parts: &[Value], axis: usize) -> Option<Value> {
    let first = parts[0].layout();
    let spacing = parts.get(1).map_or(0, |second| second.layout().offset - first.offset);
    let is_next = |(index, part): (usize, &Value)| {
        part.view
            == parts[0]
                .view
                .with_layout(Layout { offset: first.offset + index as isize * spacing, ..first.clone() })
    };
    let stacked = || parts[0].with_layout(first.insert_axis(axis, parts.len(), spacing));
    parts.iter().enumerate().all(is_next).then(stacked)
}

/// The layout of the data, and the indices, in the shapes that `Gather` and `Scatter` take.
fn indexing(data: &Layout, shape: &[usize], indices: &[Value]) -> Result<(Layout, Vec<Value>)> {
    let indexed = &data.shape[data.rank() - indices.len()..];
    if indexed.contains(&0) && !shape.contains(&0) {
        return Err(reference::index_error(0, 0));
    }
    for index in indices {
        ensure!(index.dtype().is_integer(), Model, "its indices are {}, not integers", index.dtype());
    }
    let Some(layout) = data.broadcast(&[shape, indexed].concat()) else {
        bail!(Model, "data of shape {} does not fit indexing of shape {}", show(&data.shape), show(shape));
    };
    Ok((layout, indices.iter().map(|index| index.broadcast_to(shape)).collect::<Result<_>>()?))
}

/// A concatenation lies in memory as its parts do. The order of a slice counts only if a whole tensor among the parts
/// has it too.
fn joined_layout(parts: &[Value], shape: &[usize]) -> Layout {
    let is_permuted =
        |part: &&Value| !part.is_constant() && !part.layout().is_broadcast() && !part.layout().is_dense();
    if let Some(order) = parts.iter().find(is_permuted).map(|part| part.layout().order())
        && parts.iter().any(|part| part.view.covers_buffer() && part.layout().order() == order)
    {
        return Layout::packed(shape, order.into_iter());
    }
    Layout::dense(shape)
}
