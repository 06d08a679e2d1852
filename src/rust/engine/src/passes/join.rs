//! Makes one product of those that multiply the same rows by different weights, as attention's projections do.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;

use super::merge::joined_nodes;
use super::usage::Usage;
use crate::Result;
use crate::program::{Binary, Buffer, Expr, Op, Prim, Program, Source, Step, View};
use crate::tensor::{ComputeType, DType, Layout, Remap, Tensor};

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
    /// The weights, the bias and the scale.
    parts: [Part; 3],
}

impl Joiner {
    /// It follows the fusion of epilogues.
    pub fn join_products(&mut self, mut program: Program) -> Result<Program> {
        self.0.retain(|parts, _| {
            parts.iter().all(|part| !matches!(part, Part::Of(tensor, _) if !tensor.is_shared()))
        });
        let usage = Usage::of(&program);
        let mut groups = FxHashMap::<(Buffer, Layout), Vec<Projection>>::default();
        for (position, step) in program.steps.iter().enumerate() {
            let is_inner = usage[&step.target()].writers.len() == 1 && !usage[&step.target()].is_exported;
            if let Some(parts) = parts_of(step).filter(|_| is_inner)
                && let Some(left) = step.inputs[0].buffer()
            {
                groups
                    .entry((left, step.inputs[0].layout.clone()))
                    .or_default()
                    .push(Projection { position, parts });
            }
        }
        let mut groups: Vec<Vec<Projection>> = groups.into_values().filter(|group| group.len() > 1).collect();
        // From the last, so that a join moves only views that no other join has yet to compare.
        groups.sort_by_key(|group| std::cmp::Reverse(group[0].position));
        let mut is_gone = vec![false; program.steps.len()];
        for group in groups {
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
        let last = steps[group[0].position].output.layout.rank() - 1;
        let mut shape = first.output.shape().to_vec();
        shape[last] = members().map(|step| step.output.shape()[last]).sum();
        let whole = Layout::dense(&shape);
        let source = Source::Buffer(Buffer { len: whole.len(), ..first.target() });
        if whole.len() > crate::tensor::MAX_ELEMENTS
            || members().any(|step| step.inputs[0] != first.inputs[0])
        {
            return Ok(false);
        }

        let mut readers = FxHashMap::<usize, Step>::default();
        let mut start = 0;
        for member in members() {
            let part = whole.slice(last, start, member.output.shape()[last], 1);
            start += part.shape[last];
            for &position in &usage[&member.target()].readers {
                let reader = readers.entry(position).or_insert_with(|| steps[position].clone());
                for view in reader
                    .inputs
                    .iter_mut()
                    .chain(&mut reader.operands)
                    .filter(|view| view.source == member.output.source)
                {
                    let remap = Remap::new(&view.layout, &member.output.layout, [&part].into_iter());
                    let Some(mut remap) = remap.filter(|remap| remap.shape == view.layout.shape) else {
                        return Ok(false);
                    };
                    (view.source, view.layout) = (source.clone(), remap.layouts.remove(0));
                }
            }
        }

        let mut constant = |index: usize, shape: &[usize]| -> Result<View> {
            let tensor = self.joined(group.iter().map(|member| member.parts[index].clone()).collect())?;
            let layout = Layout::dense(tensor.shape()).axes(usize::from(index > 0)..2).broadcast(shape);
            Ok(View {
                source: Source::Constant(tensor),
                layout: layout.expect("the columns agree"),
                dtype: DType::F32,
            })
        };
        let weights = constant(0, &[&first.inputs[1].shape()[..last], &shape[last..]].concat())?;
        let mut expr = Expr::of(Op::Result, ComputeType::F32);
        for (index, f) in [Binary::Add, Binary::Mul].into_iter().enumerate() {
            let value = expr.code.len() - 1;
            let operand = expr.push(Op::Operand(index), ComputeType::F32);
            expr.push(Op::Binary(f, value, operand), ComputeType::F32);
        }
        steps[group[0].position] = Step {
            prim: Prim::MatMul,
            inputs: vec![first.inputs[0].clone(), weights],
            expr,
            operands: vec![constant(1, &shape)?, constant(2, &shape)?],
            output: View { source, layout: whole, dtype: DType::F32 },
            nodes: joined_nodes(members().map(|step| &step.nodes[..])),
        };
        readers.into_iter().for_each(|(position, reader)| steps[position] = reader);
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

fn parts_of(step: &Step) -> Option<[Part; 3]> {
    let (Prim::MatMul, [_, right]) = (&step.prim, &step.inputs[..]) else { return None };
    let rank = right.layout.rank();
    let op = |reg: usize| step.expr.code[reg].op;
    let columns = right.shape()[rank - 1];
    // A constant that is the same for all indices of the axes before its last `own`.
    let shared = |view: &View, own: usize| {
        let tensor =
            view.constant().filter(|tensor| view.dtype == DType::F32 && tensor.quantized().is_none())?;
        let matrix = view.layout.axes(rank - 2..rank).slice(
            0,
            0,
            if own == 2 { view.shape()[rank - 2] } else { 1 },
            1,
        );
        (view.layout.axes(0..rank - own).distinct_len() == 1).then(|| Part::Of(tensor.clone(), matrix))
    };
    let mut root = step.expr.code.len() - 1;
    let mut peel = |f: Binary, neutral: f32| {
        let (inner, other) = match op(root) {
            Op::Binary(found, a, b) if found == f && matches!(op(b), Op::Literal(_) | Op::Operand(_)) => {
                (a, b)
            }
            Op::Binary(found, a, b) if found == f => (b, a),
            _ => return Some(Part::Filled(columns, neutral.to_bits())),
        };
        root = inner;
        match op(other) {
            Op::Literal(number) => Some(Part::Filled(columns, (number.to_f64() as f32).to_bits())),
            Op::Operand(index) => shared(&step.operands[index], 1),
            _ => None,
        }
    };
    let scale = peel(Binary::Mul, 1.0)?;
    let bias = peel(Binary::Add, -0.0)?;
    let suits = op(root) == Op::Result && step.output.dtype == DType::F32 && step.output.covers_buffer();
    Some([shared(right, 2).filter(|_| suits && columns.is_multiple_of(4))?, bias, scale])
}

impl Part {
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
