//! The builder's recurrent layers: the formulas of a cell, and the step that runs it for every turn.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use super::term::Draft;
use super::{Builder, Term, Value};
use crate::program::{Cell, CellOperand, Op, Phase, Prim};
use crate::tensor::DType;
use crate::{Result, ensure};

/// The operands of a phase whose formula is being written.
pub struct Operands<'t> {
    draft: &'t RefCell<Draft>,
    used: &'t RefCell<Vec<CellOperand>>,
    dtype: DType,
}

impl<'t> Operands<'t> {
    pub fn get(&self, operand: CellOperand) -> Term<'t> {
        let mut used = self.used.borrow_mut();
        let index = used.iter().position(|&known| known == operand).unwrap_or(used.len());
        if index == used.len() {
            used.push(operand);
        }
        Term::new(self.draft, Op::Operand(index), self.dtype)
    }
}

/// A phase that multiplies the state `left` by the weights of `gates`. `formula` gives each state that it writes.
pub fn phase<const N: usize>(
    dtype: DType,
    left: usize,
    gates: Range<usize>,
    formula: impl for<'t> FnOnce(Operands<'t>) -> [(usize, Term<'t>); N],
) -> Result<Phase> {
    let draft = RefCell::default();
    let used = RefCell::default();
    let writes =
        formula(Operands { draft: &draft, used: &used, dtype }).map(|(state, term)| (state, term.reg));
    let Draft { expr, error } = draft.into_inner();
    error.map_or(Ok(()), Err)?;
    Ok(Phase { left, gates, operands: used.into_inner(), formula: expr, writes: writes.into() })
}

/// The inputs of [`Prim::Recurrent`], which gives their shapes.
pub struct Recurrence {
    pub inputs: Value,
    pub weights: Value,
    pub initial: Value,
    pub parameters: Value,
    pub live: Option<Value>,
}

impl Builder<'_> {
    /// The states after each turn.
    pub fn recur(&mut self, cell: Cell, layer: &Recurrence) -> Result<Value> {
        let dtype = layer.inputs.dtype();
        for other in [&layer.weights, &layer.initial, &layer.parameters].map(Value::dtype) {
            ensure!(
                other.compute_type() == dtype.compute_type(),
                Model,
                "it mixes the types {dtype} and {other}"
            );
        }
        let inputs = self.with_adjacent_units(&layer.inputs)?;
        let initial = self.with_adjacent_units(&layer.initial)?;
        let parameters = self.with_adjacent_units(&layer.parameters)?;
        let mut all = vec![&inputs, &layer.weights, &initial, &parameters];
        all.extend(&layer.live);
        let shape = [&inputs.shape()[..1], initial.shape()].concat();
        self.apply(Prim::Recurrent(Arc::new(cell)), &all, Some(&shape))
    }

    fn with_adjacent_units(&mut self, x: &Value) -> Result<Value> {
        let last = x.rank() - 1;
        if x.shape()[last] == 1 || x.layout().strides[last] == 1 { Ok(x.clone()) } else { self.copy(x) }
    }
}
