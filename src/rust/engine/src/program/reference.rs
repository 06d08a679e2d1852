//! The plain meaning of every primitive, in double precision.
//!
//! Constant folding runs it, tests compare each fast kernel with it, and the CPU uses it for the element
//! types that have no kernel of their own.

use std::cell::Cell;

use rustc_hash::FxHashMap;

use super::{
    Binary, Blind, Buffer, Expr, Op, Prim, Program, Reduction, RegionWindow, RowOp, Slots, Step, Strings,
    View, WindowAxis,
};
use crate::tensor::{Block, ComputeType, Layout, Scalar, Tensor, listed};
use crate::{Error, Result, error, interrupt};

/// Runs a whole program, taking its imports from `slots` and leaving its exports there.
pub fn run_program(program: &Program, slots: &mut Slots) -> Result<()> {
    let mut strings = Strings::default();
    let mut written = FxHashMap::<Buffer, Block>::default();
    for step in &program.steps {
        let target = step.target();
        let mut output = match written.remove(&target) {
            Some(partly_written) => partly_written,
            None => Block::zeroed(target.bytes())?,
        };
        let mut sources = Vec::new();
        for view in step.reads() {
            sources.push(match view.buffer().and_then(|buffer| written.get(&buffer)) {
                Some(block) => Memory::Written(block),
                None => Memory::Outside(strings.encode(view.source_in(slots).in_memory()?)?),
            });
        }
        run_step(step, &sources.iter().map(Memory::bytes).collect::<Vec<_>>(), &mut output)?;
        written.insert(target, output);
    }
    for &buffer in &program.exports {
        slots.insert(buffer, strings.decode(buffer, &written[&buffer])?);
    }
    Ok(())
}

/// The source of a view.
enum Memory<'a> {
    /// By an earlier step of the program.
    Written(&'a Block),
    Outside(Tensor),
}

impl Memory<'_> {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Written(block) => block,
            Self::Outside(tensor) => tensor.bytes(),
        }
    }
}

/// `sources` holds the whole source of each view that the step reads.
pub fn run_step(step: &Step, sources: &[&[u8]], output: &mut [u8]) -> Result<()> {
    let data: Vec<Data> =
        step.reads().zip(sources).map(|(view, bytes)| Data { view, bytes, loads: Cell::new(0) }).collect();
    let (inputs, operands) = data.split_at(step.inputs.len());
    if let Prim::Scatter(combine) = step.prim {
        return scatter(combine, inputs, &step.output, output);
    }
    if let Prim::Recurrent(cell) = &step.prim {
        cell.run(step, sources, output);
        return Ok(());
    }
    let shape = step.output.shape();
    let mut result = kernel(&step.prim, inputs, shape);
    let mut values = Vec::with_capacity(step.expr.code.len());
    for (position, offset) in interrupt::heeding(step.output.layout.offsets()).enumerate() {
        let result = result(position)?;
        let load = |op| if let Op::Operand(index) = op { operands[index].at(position) } else { result };
        step.output.compute_type().write(output, offset, step.expr.value(&mut values, load));
    }
    Ok(())
}

pub fn index_error(index: i64, size: usize) -> Error {
    error!(Input, "index {index} is out of range for an axis of size {size}").hint("ONNX counts from 0.")
}

struct Data<'a> {
    view: &'a View,
    bytes: &'a [u8],
    /// One result may take billions, so an interrupt is heeded each time that this wraps.
    loads: Cell<u16>,
}

impl Data<'_> {
    fn load(&self, offset: isize) -> Scalar {
        if self.loads.replace(self.loads.get().wrapping_add(1)) == u16::MAX {
            interrupt::heed();
        }
        self.view.compute_type().read(self.bytes, offset as usize)
    }

    fn of<const RANK: usize>(&self, index: [usize; RANK]) -> Scalar {
        self.load(self.view.layout.offset_at(index))
    }

    /// The element at a row-major position.
    fn at(&self, position: usize) -> Scalar {
        self.load(self.view.layout.offset_of(position))
    }
}

type Kernel<'a> = Box<dyn FnMut(usize) -> Result<Scalar> + 'a>;

/// The primitive's result at each row-major position of the output, asked for in order.
fn kernel<'a>(prim: &'a Prim, inputs: &'a [Data], shape: &'a [usize]) -> Kernel<'a> {
    let Some(x) = inputs.first() else { return Box::new(|_| Ok(Scalar::Int(0))) };
    match prim {
        Prim::Reduce(op) => reduction(*op, x, shape),
        Prim::Rows(op) => rows(*op, x, shape),
        Prim::MatMul => matmul(inputs, shape),
        Prim::GroupedMatMul => grouped_matmul(inputs, shape),
        Prim::Attention { score, blind, has_spans } => attention(inputs, shape, score, *blind, *has_spans),
        Prim::Conv(window) => conv(window, inputs, shape),
        Prim::RegionConv(window) => region_conv(window, inputs, shape),
        Prim::Pool(op, window) => pool(*op, window, x, shape),
        Prim::Gather => gather(x, &inputs[1..], shape),
        Prim::Append { .. } | Prim::NormedMatMul { .. } => unreachable!("only the back ends run {prim:?}"),
        Prim::Map | Prim::Scatter(_) | Prim::Recurrent(_) => unreachable!("`run_step` handles {prim:?}"),
    }
}

fn columns_of(shape: &[usize]) -> usize {
    shape.last().copied().unwrap_or(1)
}

fn reduction<'a>(op: Reduction, x: &'a Data, shape: &[usize]) -> Kernel<'a> {
    let n = x.view.layout.len() / shape.iter().product::<usize>();
    Box::new(move |position| Ok(reduce(op, x.view, (0..n).map(|i| x.at(position * n + i)))))
}

fn rows<'a>(op: RowOp, x: &'a Data, shape: &[usize]) -> Kernel<'a> {
    let columns = columns_of(shape);
    let mut row = Vec::new();
    Box::new(move |position| {
        if position % columns == 0 {
            let input = listed(columns, (0..columns).map(|i| x.at(position + i)));
            row = whole_row(op, x.view.compute_type(), input);
        }
        Ok(row[position % columns])
    })
}

fn matmul<'a>(inputs: &'a [Data], shape: &[usize]) -> Kernel<'a> {
    let (x, y) = (&inputs[0], &inputs[1]);
    let rank = shape.len();
    let (rows, columns) = (shape[rank - 2], shape[rank - 1]);
    let depth = x.view.shape()[rank - 1];
    let left_step = x.view.layout.strides[rank - 1];
    let right_step = y.view.layout.strides[rank - 2];
    Box::new(move |position| {
        let (row, column) = (position / columns, position % columns);
        let left = x.view.layout.offset_of(row * depth);
        let right = y.view.layout.offset_of(row / rows * depth * columns + column);
        let pairs =
            (0..depth as isize).map(|k| (x.load(left + k * left_step), y.load(right + k * right_step)));
        Ok(dot(x.view.compute_type(), pairs.map(centered(inputs, column))))
    })
}

fn grouped_matmul<'a>(inputs: &'a [Data], shape: &[usize]) -> Kernel<'a> {
    let (w, picks, x) = (&inputs[0], &inputs[1..2], &inputs[2]);
    let rank = shape.len();
    let weights = &w.view.layout;
    let outer = weights.axes(0..rank);
    let by_group = outer.insert_axis(rank, weights.shape[rank + 1], weights.strides[rank + 1]);
    let depth = weights.shape[rank];
    Box::new(move |position| {
        let start = indexed(&by_group, &outer, picks, position)?;
        let pair =
            |k: usize| (w.load(start + k as isize * weights.strides[rank]), x.at(position * depth + k));
        Ok(dot(w.view.compute_type(), (0..depth).map(pair)))
    })
}

fn conv<'a>(window: &'a [WindowAxis], inputs: &'a [Data], shape: &'a [usize]) -> Kernel<'a> {
    let (x, w) = (&inputs[0], &inputs[1]);
    let columns = columns_of(shape);
    let channels = columns_of(x.view.shape());
    // These two are those of one group.
    let depth = w.view.shape()[shape.len() - 1];
    let filters = w.view.shape()[shape.len()];
    let taps: usize = window.iter().map(|axis| axis.taps).product();
    Box::new(move |position| {
        let group = position % columns / filters;
        let filter = position % filters;
        let of_tap = |(tap, pixel): (usize, usize)| {
            let first_input = pixel * channels + group * depth;
            let first_weight = (group * taps + tap) * depth;
            (0..depth).map(move |c| (x.at(first_input + c), w.at((first_weight + c) * filters + filter)))
        };
        let pairs = window_pixels(window, x.view.shape(), shape, position / columns).flat_map(of_tap);
        Ok(dot(x.view.compute_type(), pairs.map(centered(inputs, position % columns))))
    })
}

fn region_conv<'a>(window: &'a RegionWindow, inputs: &'a [Data], shape: &'a [usize]) -> Kernel<'a> {
    let (x, w, labels) = (&inputs[0], &inputs[1], &inputs[2..]);
    let filters = columns_of(shape);
    let sizes = x.view.shape();
    let [lines, points] = window.axes.map(|axis| axis.taps);
    Box::new(move |position| {
        let pixel = position / filters;
        let filter = position % filters;
        let group = filter / (filters / sizes[3]);
        let image = pixel / shape[2] / shape[1];
        let at = [pixel / shape[2] % shape[1], pixel % shape[2]];
        let pair = |index: usize| {
            let tap = [index / points % lines, index % points];
            let d = index / points / lines;
            let row = window.source(0, at[0], tap[0], sizes[1])?;
            let column = window.source(1, at[1], tap[1], sizes[2])?;
            let own = window.label_at(at, tap);
            let counts = labels.is_empty()
                || labels[0].of([image, row, column, d]) == labels[1].of([image, own[0], own[1], d]);
            counts.then(|| (x.of([image, row, column, group, d]), w.of([tap[0], tap[1], filter, d])))
        };
        Ok(dot(x.view.compute_type(), (0..sizes[4] * lines * points).filter_map(pair)))
    })
}

fn pool<'a>(op: Reduction, window: &'a [WindowAxis], x: &'a Data, shape: &'a [usize]) -> Kernel<'a> {
    let channels = columns_of(shape);
    Box::new(move |position| {
        let pixels = window_pixels(window, x.view.shape(), shape, position / channels);
        Ok(reduce(op, x.view, pixels.map(|(_, pixel)| x.at(pixel * channels + position % channels))))
    })
}

fn gather<'a>(x: &'a Data, indices: &'a [Data], shape: &[usize]) -> Kernel<'a> {
    let outer = x.view.layout.axes(0..shape.len());
    Box::new(move |position| Ok(x.load(indexed(&x.view.layout, &outer, indices, position)?)))
}

/// Takes a product's zero points, if it has them, from the pairs of one column.
fn centered(inputs: &[Data], column: usize) -> impl Fn((Scalar, Scalar)) -> (Scalar, Scalar) {
    let zeros = inputs.get(2..4).map(|zeros| (zeros[0].at(0).to_i64(), zeros[1].at(column).to_i64()));
    move |(x, w)| zeros.map_or((x, w), |zeros| ((x.to_i64() - zeros.0).into(), (w.to_i64() - zeros.1).into()))
}

fn attention<'a>(
    inputs: &'a [Data],
    shape: &'a [usize],
    score: &'a Expr,
    blind: Blind,
    has_spans: bool,
) -> Kernel<'a> {
    let [q, k, v] = [&inputs[0], &inputs[1], &inputs[2]];
    let last = shape.len() - 1;
    let [rows, columns] = [shape[last - 1], shape[last]];
    let depth = q.view.shape()[last];
    let keys = k.view.shape()[last];
    let compute_type = q.view.compute_type();
    let mut weights = Vec::new();
    let mut values = Vec::new();
    Box::new(move |position| {
        let row = position / columns;
        let batch = row / rows;
        let bound = |from_end: usize| inputs[inputs.len() - from_end].at(row).to_i64().clamp(0, keys as i64);
        let span = if has_spans { bound(2) as usize..bound(1) as usize } else { 0..keys };
        if position % columns == 0 {
            let scored = |key| {
                let pair = |at| (q.at(row * depth + at), k.at((batch * depth + at) * keys + key));
                let product = dot(compute_type, (0..depth).map(pair));
                let mask = |index: usize| inputs[3 + index].at(row * keys + key);
                score.value(&mut values, |op| if let Op::Operand(index) = op { mask(index) } else { product })
            };
            weights = attention_weights(listed(span.len(), span.clone().map(scored)), compute_type, blind);
        }
        if span.is_empty() && blind == Blind::Nan {
            return Ok(f64::NAN.into());
        }
        let value = |key| v.at((batch * keys + key) * columns + position % columns);
        Ok(dot(compute_type, weights.iter().copied().zip(span.map(value))))
    })
}

/// None stand for zeros.
fn attention_weights(scores: Vec<Scalar>, compute_type: ComputeType, blind: Blind) -> Vec<Scalar> {
    let is_blind = scores.iter().all(|score| score.to_f64() == f64::NEG_INFINITY);
    let weights = whole_row(RowOp::Softmax, compute_type, scores);
    let gives_zero = match blind {
        Blind::Nan => false,
        Blind::Zero => is_blind,
        Blind::ZeroLikeNan => weights.iter().any(|weight| weight.is_nan()),
    };
    if gives_zero { Vec::new() } else { weights }
}

fn reduce(op: Reduction, view: &View, values: impl Iterator<Item = Scalar>) -> Scalar {
    let mut total = op.identity(view.dtype);
    let mut best = 0;
    for (position, value) in values.enumerate() {
        let next =
            op.combiner().apply(view.compute_type(), total, value).convert(accumulator(view.compute_type()));
        if !total.is_nan() && next.compare(total).is_none_or(|order| order.is_ne()) {
            best = position;
        }
        total = next;
    }
    if op.gives_position() { best.into() } else { total }
}

fn accumulator(compute_type: ComputeType) -> ComputeType {
    if compute_type.is_float() { ComputeType::F64 } else { compute_type }
}

fn dot(compute_type: ComputeType, pairs: impl Iterator<Item = (Scalar, Scalar)>) -> Scalar {
    if compute_type.is_float() {
        return pairs.fold(0.0, |sum, (a, b)| sum + a.to_f64() * b.to_f64()).into();
    }
    pairs.fold(0i64, |sum, (a, b)| sum.wrapping_add(a.to_i64().wrapping_mul(b.to_i64()))).into()
}

fn whole_row(op: RowOp, compute_type: ComputeType, mut row: Vec<Scalar>) -> Vec<Scalar> {
    let sum = |f: &dyn Fn(f64) -> f64| interrupt::heeding(row.iter()).map(|x| f(x.to_f64())).sum::<f64>();
    let f: Box<dyn Fn(f64) -> f64> = match op {
        RowOp::Softmax | RowOp::LogSoftmax => {
            let max = row.iter().map(|x| x.to_f64()).fold(f64::NEG_INFINITY, f64::max);
            let total = sum(&|x| (x - max).exp());
            Box::new(
                move |x| if op == RowOp::Softmax { (x - max).exp() / total } else { x - max - total.ln() },
            )
        }
        RowOp::Normalize { epsilon, center } => {
            let mean = if center { sum(&|x| x) / row.len() as f64 } else { 0.0 };
            let spread = (sum(&|x| (x - mean).powi(2)) / row.len() as f64 + f64::from(epsilon)).sqrt();
            Box::new(move |x| (x - mean) / spread)
        }
        RowOp::Scan(op) => {
            for i in interrupt::heeding(1..row.len()) {
                row[i] =
                    op.combiner().apply(compute_type, row[i - 1], row[i]).convert(accumulator(compute_type));
            }
            return row;
        }
    };
    interrupt::heeding(row.iter_mut()).for_each(|x| *x = f(x.to_f64()).into());
    row
}

/// The tap and the input pixel, both numbered row-major, of each tap of one window that is not padding.
fn window_pixels<'a>(
    window: &'a [WindowAxis],
    input: &'a [usize],
    output: &'a [usize],
    pixel: usize,
) -> impl Iterator<Item = (usize, usize)> + 'a {
    interrupt::heeding(0..window.iter().map(|axis| axis.taps).product()).filter_map(move |tap: usize| {
        let mut taps = tap;
        let mut pixels = pixel;
        let mut found = 0;
        let mut scale = 1;
        for (index, axis) in window.iter().enumerate().rev() {
            let size = input[index + 1];
            let outputs = output[index + 1];
            let at = usize::try_from(axis.position(pixels % outputs, taps % axis.taps))
                .ok()
                .filter(|&at| at < size)?;
            taps /= axis.taps;
            pixels /= outputs;
            found += at * scale;
            scale *= size;
        }
        Some((tap, found + pixels * scale))
    })
}

/// The offset in `layout`, whose leading axes are `outer`, that the indices at `position` choose.
fn indexed(layout: &Layout, outer: &Layout, indices: &[Data], position: usize) -> Result<isize> {
    let mut offset = outer.offset_of(position);
    for (axis, index) in (outer.rank()..).zip(indices) {
        let index = index.at(position).to_i64();
        let size = layout.shape[axis];
        if !(-(size as i64)..size as i64).contains(&index) {
            return Err(index_error(index, size));
        }
        offset += index.rem_euclid(size as i64) as isize * layout.strides[axis];
    }
    Ok(offset)
}

fn scatter(combine: Option<Binary>, inputs: &[Data], view: &View, output: &mut [u8]) -> Result<()> {
    let compute_type = view.compute_type();
    let outer = view.layout.axes(0..inputs[0].view.layout.rank());
    for position in 0..outer.len() {
        let offset = indexed(&view.layout, &outer, &inputs[1..], position)? as usize;
        let mut value = inputs[0].at(position);
        if let Some(op) = combine {
            value = op.apply(compute_type, compute_type.read(output, offset), value);
        }
        compute_type.write(output, offset, value);
    }
    Ok(())
}
