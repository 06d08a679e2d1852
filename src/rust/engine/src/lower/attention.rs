//! The builder's attention: one step that never holds the scores.

use std::cell::RefCell;

use super::compute::plain_step;
use super::term::Draft;
use super::{Builder, Term, Value};
use crate::Result;
use crate::program::{Blind, Op, Prim};
use crate::tensor::{ComputeType, DType, Layout};

impl Builder<'_> {
    /// [`Prim::Attention`], or `None` where the back end has no kernel for it. The queries are
    /// `[batch.., m, d]`, and all else has the shape that the primitive takes. A query that sees no key gives 0.
    pub fn attention(
        &mut self,
        sides: [&Value; 3],
        masks: &[Value],
        spans: Option<&[Value; 2]>,
        score: impl for<'t> FnOnce(Term<'t>, &[Term<'t>]) -> Term<'t>,
    ) -> Result<Option<Value>> {
        if sides.iter().any(|side| side.is_empty() || side.dtype().compute_type() != ComputeType::F32) {
            return Ok(None);
        }
        let draft = RefCell::new(Draft::default());
        let product = Term::new(&draft, Op::Result, DType::F32);
        let term = |(index, mask): (usize, &Value)| Term::new(&draft, Op::Operand(index), mask.dtype());
        let root = score(product, &masks.iter().enumerate().map(term).collect::<Vec<_>>()).reg;
        let Draft { expr, error } = draft.into_inner();
        error.map_or(Ok(()), Err)?;

        // The result lies in memory as the queries do, so that joining its heads needs no copy.
        let [queries, _, values] = sides;
        let last = queries.rank() - 1;
        let shape = [&queries.shape()[..last], &values.shape()[last..]].concat();
        let order = queries.layout().axes(0..last).order();
        let layout = Layout::packed(&shape, order.into_iter().chain([last]));
        let output = self.allocate(queries.dtype(), layout)?;

        let prim =
            Prim::Attention { score: expr.finish(root), blind: Blind::Zero, has_spans: spans.is_some() };
        let inputs: Vec<_> = sides.into_iter().chain(masks).chain(spans.into_iter().flatten()).collect();
        let step = plain_step(prim, &inputs, output.clone());
        if !self.runner.has_kernel(&step) {
            return Ok(None);
        }
        self.emit(output, vec![step], true).map(Some)
    }
}
