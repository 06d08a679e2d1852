//! What computed the elements of a view, for passes that look for a pattern of several steps.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::usage::Usage;
use crate::graph::Origin;
use crate::program::{Binary, Buffer, Op, Prim, Program, Reduction, Step, Unary, View};
use crate::tensor::{ComputeType, Layout, Remap};

/// An argument of a function. A view has the shape of the one that was asked about.
#[derive(Clone, PartialEq)]
pub enum Term {
    View(View),
    Number(f64),
}

pub struct Origins<'a> {
    steps: &'a [Step],
    usage: FxHashMap<Buffer, Usage>,
    /// The nodes of the steps that matched, since the caller last emptied it.
    pub nodes: Vec<Arc<Origin>>,
}

impl<'a> Origins<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self { steps: &program.steps, usage: Usage::of(program), nodes: Vec::new() }
    }

    /// The one step that writes a view's buffer, if it computes in float32.
    pub fn writer(&self, view: &View) -> Option<&'a Step> {
        let &[writer] = &self.usage.get(&view.buffer()?)?.writers[..] else { return None };
        Some(&self.steps[writer]).filter(|step| step.output.compute_type() == ComputeType::F32)
    }

    /// As `writer`, if only one step reads the buffer.
    pub fn private_writer(&self, view: &View) -> Option<&'a Step> {
        self.writer(view).filter(|step| self.usage[&step.target()].is_private())
    }

    /// The argument, if a map computed `f` of it and nothing else.
    pub fn unary(&mut self, f: Unary, term: &Term) -> Option<Term> {
        let [x, _] = self.arguments(term, |op| if op == Op::Unary(f, 0) { Some([0, 0]) } else { None })?;
        Some(x)
    }

    pub fn binary(&mut self, f: Binary, term: &Term) -> Option<[Term; 2]> {
        self.arguments(term, |op| match op {
            Op::Binary(found, a, b) if found == f => Some([a, b]),
            _ => None,
        })
    }

    /// The other argument and the number, if a map added or multiplied by a number.
    pub fn with_number(&mut self, f: Binary, term: &Term) -> Option<(Term, f64)> {
        match self.binary(f, term)? {
            [x, Term::Number(number)] | [Term::Number(number), x] => Some((x, number)),
            _ => None,
        }
    }

    /// The elements that were added up, if the view repeats each sum along `axis` once for each of them.
    pub fn summands(&mut self, term: &Term, axis: usize) -> Option<Term> {
        let Term::View(view) = term else { return None };
        let step = self.writer(view).filter(|step| step.prim == Prim::Reduce(Reduction::Sum))?;
        let input = &step.inputs[0];
        let kept = step.output.layout.rank();
        let &[(len, stride)] =
            &Vec::from_iter(input.layout.axes(kept..input.layout.rank()).moving_axes())[..]
        else {
            return None;
        };
        let mut layout = seen_through(view, step, &input.layout.axes(0..kept))?;
        if step.expr.code.len() > 1 || (layout.shape[axis], layout.strides[axis]) != (len, 0) {
            return None;
        }
        layout.strides[axis] = stride;
        self.nodes.extend(step.nodes.iter().cloned());
        Some(Term::View(input.with_layout(layout)))
    }

    fn arguments(&mut self, term: &Term, registers: impl Fn(Op) -> Option<[usize; 2]>) -> Option<[Term; 2]> {
        let Term::View(view) = term else { return None };
        let step = self.writer(view).filter(|step| step.prim == Prim::Map)?;
        let argument = |reg: usize| match step.expr.code[reg].op {
            Op::Literal(number) => Some(Term::Number(number.to_f64())),
            Op::Operand(index) => {
                let operand = &step.operands[index];
                Some(Term::View(operand.with_layout(seen_through(view, step, &operand.layout)?)))
            }
            _ => None,
        };
        let [a, b] = registers(step.expr.code.last()?.op)?;
        let found = [argument(a)?, argument(b)?];
        self.nodes.extend(step.nodes.iter().cloned());
        Some(found)
    }
}

/// For each element of `view`, where the element of `other` lies that `writer` walked together with it.
fn seen_through(view: &View, writer: &Step, other: &Layout) -> Option<Layout> {
    let mut remap = Remap::new(&view.layout, &writer.output.layout, [other].into_iter())?;
    remap.layouts.pop().filter(|_| remap.shape == view.layout.shape)
}
