//! Makes one product of those that multiply the same rows by different weights, as attention's projections do.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::merge::joined_nodes;
use super::usage::Usage;
use crate::Result;
use crate::program::{Binary, Buffer, Expr, Op, Prim, Program, Reg, Source, Step, View};
use crate::tensor::{ComputeType, DType, Layout, MAX_ELEMENTS, Remap, Tensor};

/// Keeps the joined weights of a model, so that all its plans share them.
#[derive(Default)]
pub struct Joiner(FxHashMap<Vec<Part>, Tensor>);

/// The rows and columns that one product adds to a joined matrix.
#[derive(Clone)]
enum Part {
    Of(Tensor, Layout),
    /// One row of so many copies of the float with these bits.
    Filled(usize, u32),
}

/// A product whose formula is `(result + bias) * scale`.
struct Projection {
    position: usize,
    weights: Part,
    bias: Part,
    scale: Part,
}

impl Joiner {
    /// It follows the fusion of epilogues.
    pub fn join_products(&mut self, mut program: Program) -> Result<Program> {
        self.0.retain(|parts, _| {
            parts.iter().all(|part| !matches!(part, Part::Of(tensor, _) if !tensor.is_shared()))
        });
        let usage = Usage::of(&program);
        let mut is_gone = vec![false; program.steps.len()];
        for group in find_groups(&program.steps, &usage) {
            if self.join(&group, &usage, &mut program.steps)? {
                group[1..].iter().for_each(|other| is_gone[other.position] = true);
            }
        }
        let mut is_gone = is_gone.into_iter();
        program.steps.retain(|_| is_gone.next() == Some(false));
        Ok(program)
    }

    /// Puts the joined product in the first one's place, unless a reader could not see its part through strides.
    fn join(
        &mut self,
        group: &[Projection],
        usage: &FxHashMap<Buffer, Usage>,
        steps: &mut [Step],
    ) -> Result<bool> {
        let members = || group.iter().map(|member| &steps[member.position]);
        let first = &steps[group[0].position];
        let last = first.output.layout.rank() - 1;
        let mut shape = first.output.shape().to_vec();
        shape[last] = members().map(|step| step.output.shape()[last]).sum();
        let layout = Layout::dense(&shape);
        if layout.len() > MAX_ELEMENTS || members().any(|step| step.inputs[0] != first.inputs[0]) {
            return Ok(false);
        }
        let source = Source::Buffer(Buffer { len: layout.len(), ..first.target() });
        let output = View { source, layout, dtype: DType::F32 };
        let Some(readers) = moved_readers(members(), &output, usage, steps) else { return Ok(false) };

        let weights = self.joined(group.iter().map(|member| member.weights.clone()).collect())?;
        let bias = self.joined(group.iter().map(|member| member.bias.clone()).collect())?;
        let scale = self.joined(group.iter().map(|member| member.scale.clone()).collect())?;
        let weights_shape = [&first.inputs[1].shape()[..last], &shape[last..]].concat();
        steps[group[0].position] = Step {
            prim: Prim::MatMul,
            inputs: vec![first.inputs[0].clone(), broadcast(weights, 0..2, &weights_shape)],
            expr: bias_then_scale(),
            operands: vec![broadcast(bias, 1..2, &shape), broadcast(scale, 1..2, &shape)],
            output,
            nodes: joined_nodes(members().map(|step| &step.nodes[..])),
        };
        for (position, reader) in readers {
            steps[position] = reader;
        }
        Ok(true)
    }

    /// The parts side by side.
    fn joined(&mut self, parts: Vec<Part>) -> Result<Tensor> {
        if let Some(known) = self.0.get(&parts) {
            return Ok(known.clone());
        }
        let shape = [parts[0].shape()[0], parts.iter().map(|part| part.shape()[1]).sum()];
        let joined = Tensor::build(DType::F32, &shape, |all: &mut [u32]| {
            for (row, mut rest) in all.chunks_mut(shape[1]).enumerate() {
                for part in &parts {
                    part.copy_row(row, rest.split_off_mut(..part.shape()[1]).unwrap_or_default());
                }
            }
            Ok(())
        })?;
        self.0.insert(parts, joined.clone());
        Ok(joined)
    }
}

/// The projections of the same rows. The last group comes first, so that a join moves only views that no other join
/// has yet to compare.
fn find_groups(steps: &[Step], usage: &FxHashMap<Buffer, Usage>) -> Vec<Vec<Projection>> {
    let mut groups = FxHashMap::<(Buffer, Layout), Vec<Projection>>::default();
    for (position, step) in steps.iter().enumerate() {
        let output = &usage[&step.target()];
        if output.writers.len() == 1
            && !output.is_exported
            && let Some(projection) = Projection::of(step, position)
            && let Some(left) = step.inputs[0].buffer()
        {
            groups.entry((left, step.inputs[0].layout.clone())).or_default().push(projection);
        }
    }
    let mut groups: Vec<Vec<Projection>> = groups.into_values().filter(|group| group.len() > 1).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group[0].position));
    groups
}

/// The steps that read the members, by position, changed to read their columns of `joined`. It is `None` if one of
/// them cannot.
fn moved_readers<'a>(
    members: impl Iterator<Item = &'a Step>,
    joined: &View,
    usage: &FxHashMap<Buffer, Usage>,
    steps: &[Step],
) -> Option<FxHashMap<usize, Step>> {
    let last = joined.layout.rank() - 1;
    let mut readers = FxHashMap::<usize, Step>::default();
    let mut start = 0;
    for member in members {
        let columns = joined.layout.slice(last, start, member.output.shape()[last], 1);
        start += columns.shape[last];
        for &position in &usage[&member.target()].readers {
            let reader = readers.entry(position).or_insert_with(|| steps[position].clone());
            let views = reader.inputs.iter_mut().chain(&mut reader.operands);
            for view in views.filter(|view| view.source == member.output.source) {
                let mut remap = Remap::new(&view.layout, &member.output.layout, [&columns].into_iter())?;
                if remap.shape != view.layout.shape {
                    return None;
                }
                view.source = joined.source.clone();
                view.layout = remap.layouts.remove(0);
            }
        }
    }
    Some(readers)
}

/// Some axes of a joined matrix, repeated to fill `shape`.
fn broadcast(matrix: Tensor, axes: Range<usize>, shape: &[usize]) -> View {
    let layout = Layout::dense(matrix.shape()).axes(axes).broadcast(shape).expect("the columns agree");
    View { source: Source::Constant(matrix), layout, dtype: DType::F32 }
}

fn bias_then_scale() -> Expr {
    let mut expr = Expr::default();
    let mut push = |op| expr.push(op, ComputeType::F32);
    let result = push(Op::Result);
    let bias = push(Op::Operand(0));
    let sum = push(Op::Binary(Binary::Add, result, bias));
    let scale = push(Op::Operand(1));
    push(Op::Binary(Binary::Mul, sum, scale));
    expr
}

impl Projection {
    fn of(step: &Step, position: usize) -> Option<Self> {
        let (Prim::MatMul, [_, right]) = (&step.prim, &step.inputs[..]) else { return None };
        let (scale, sum) = peel(step, step.expr.code.len() - 1, Binary::Mul, 1.0)?;
        let (bias, result) = peel(step, sum, Binary::Add, -0.0)?;
        let suits = step.expr.code[result].op == Op::Result
            && step.output.dtype == DType::F32
            && step.output.covers_buffer()
            && columns_of(step).is_multiple_of(4);
        let weights = Part::of_constant(right, 2)?;
        suits.then_some(Self { position, weights, bias, scale })
    }
}

fn columns_of(product: &Step) -> usize {
    let right = &product.inputs[1];
    right.shape()[right.layout.rank() - 1]
}

/// Reads instruction `reg` as `f` of an inner value and a constant row, and gives both. If it is no `f`, it is the
/// inner value itself, and the row is full of `neutral`.
fn peel(step: &Step, reg: Reg, f: Binary, neutral: f32) -> Option<(Part, Reg)> {
    let op = |reg: Reg| step.expr.code[reg].op;
    let filled = |number: f32| Part::Filled(columns_of(step), number.to_bits());
    let (inner, other) = match op(reg) {
        Op::Binary(found, a, b) if found == f && matches!(op(b), Op::Literal(_) | Op::Operand(_)) => (a, b),
        Op::Binary(found, a, b) if found == f => (b, a),
        _ => return Some((filled(neutral), reg)),
    };
    match op(other) {
        Op::Literal(number) => Some((filled(number.to_f64() as f32), inner)),
        Op::Operand(index) => Some((Part::of_constant(&step.operands[index], 1)?, inner)),
        _ => None,
    }
}

impl Part {
    /// For a constant that varies only along its last `axes`, which are one or two.
    fn of_constant(view: &View, axes: usize) -> Option<Self> {
        let tensor = view.constant()?;
        let rank = view.layout.rank();
        let is_shared = view.layout.axes(0..rank - axes).distinct_len() == 1;
        if view.dtype != DType::F32 || tensor.quantized().is_some() || !is_shared {
            return None;
        }
        let rows = if axes == 2 { view.shape()[rank - 2] } else { 1 };
        Some(Self::Of(tensor.clone(), view.layout.axes(rank - 2..rank).slice(0, 0, rows, 1)))
    }

    fn shape(&self) -> [usize; 2] {
        match self {
            Self::Of(_, layout) => [layout.shape[0], layout.shape[1]],
            Self::Filled(columns, _) => [1, *columns],
        }
    }

    fn copy_row(&self, row: usize, to: &mut [u32]) {
        match self {
            Self::Of(tensor, Layout { strides, offset, .. }) => {
                let from = tensor.as_slice::<u32>();
                let start = offset + row as isize * strides[0];
                (0..).zip(to).for_each(|(column, to)| *to = from[(start + column * strides[1]) as usize]);
            }
            Self::Filled(_, bits) => to.fill(*bits),
        }
    }

    fn key(&self) -> (usize, Option<&Layout>, u32) {
        match self {
            Self::Of(tensor, layout) => (tensor.identity(), Some(layout), 0),
            Self::Filled(columns, bits) => (*columns, None, *bits),
        }
    }
}

impl PartialEq for Part {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Part {}

impl Hash for Part {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}
