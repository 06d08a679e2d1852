//! Integers that move evenly with the turn of a repeated body, as the bounds of a sliding window do.

use super::{Builder, Value};
use crate::Result;
use crate::program::{Binary, Expr, Op, Prim, Unary, View};
use crate::tensor::{ComputeType, Layout};

/// A value at the first turn and at the last that the loop may take. Between them it moves in equal steps.
pub type Span = [i64; 2];

/// The elements that are looked at for one value, and the most that a step on the way may write.
const PATIENCE: usize = 256;

impl Builder<'_> {
    /// The span of each element. If it is not such a value, the body cannot be repeated.
    pub fn spans(&mut self, value: &Value) -> Result<Vec<Span>> {
        let mut patience = PATIENCE;
        let mut spans = Vec::new();
        for position in 0..value.len() {
            let Some(span) = self.span_at(&value.view, position, &mut patience)? else {
                return self.give_up();
            };
            spans.push(span);
        }
        Ok(spans)
    }

    fn span_at(&mut self, view: &View, position: usize, patience: &mut usize) -> Result<Option<Span>> {
        if *patience == 0 || !matches!(view.compute_type(), ComputeType::I32 | ComputeType::I64) {
            return Ok(None);
        }
        *patience -= 1;
        let offset = view.layout.offset_of(position);
        if !self.varies(view) {
            let element = view.with_layout(Layout { offset, ..Layout::dense(&[]) });
            let number = self.read(&Value { view: element, alive: None, unrounded: false })?.get(0);
            return Ok(Some([number.to_i64(); 2]));
        }
        let body = self.open_body();
        if body.number.as_ref().is_some_and(|number| number.view.source == view.source) {
            return Ok(Some(body.numbers));
        }
        let writers = || body.steps.iter().rev().filter(|step| step.output.source == view.source);
        if writers().any(|step| step.prim != Prim::Map || step.output.layout.len() > PATIENCE) {
            return Ok(None);
        }
        let found = writers().find_map(|step| {
            let position = step.output.layout.offsets().position(|at| at as isize == offset)?;
            Some((step.clone(), position))
        });
        let Some((step, position)) = found else { return Ok(None) };
        let mut operands = Vec::new();
        for operand in &step.operands {
            operands.push(self.span_at(operand, position, patience)?);
        }
        Ok(span_of(&step.expr, &operands))
    }
}

fn span_of(expr: &Expr, operands: &[Option<Span>]) -> Option<Span> {
    let is_still = |span: Span| span[0] == span[1];
    let both = |f: fn(i64, i64) -> Option<i64>, a: Span, b: Span| Some([f(a[0], b[0])?, f(a[1], b[1])?]);
    let mut spans: Vec<Span> = Vec::new();
    for instr in &expr.code {
        let span = match instr.op {
            Op::Operand(index) => operands[index]?,
            Op::Literal(number) => [number.to_i64(); 2],
            Op::Convert(x) => spans[x],
            Op::Unary(Unary::Neg, x) => both(i64::checked_sub, [0, 0], spans[x])?,
            Op::Binary(Binary::Add, a, b) => both(i64::checked_add, spans[a], spans[b])?,
            Op::Binary(Binary::Sub, a, b) => both(i64::checked_sub, spans[a], spans[b])?,
            Op::Binary(Binary::Mul, a, b) if is_still(spans[a]) || is_still(spans[b]) => {
                both(i64::checked_mul, spans[a], spans[b])?
            }
            _ => return None,
        };
        let fits = match instr.compute_type {
            ComputeType::I64 => true,
            ComputeType::I32 => span.iter().all(|&end| i32::try_from(end).is_ok()),
            _ => false,
        };
        spans.push(fits.then_some(span)?);
    }
    spans.pop()
}
