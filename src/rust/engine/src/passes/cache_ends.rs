//! Keeps the steps of a plan that serves a bucket of lengths from the spare room of its caches.

use crate::program::{Buffer, Prim, Program, Source, Step, View};
use crate::tensor::{DType, Layout, Tensor};

/// Makes attention stop at the end of each cache, which is an int32 scalar. It follows the fusion of attention.
/// Returns false if any other step reads a cache.
pub fn stop_at_cache_ends(program: &mut Program, ends: &[(Buffer, View)]) -> crate::Result<bool> {
    let end_of = |view: &View| ends.iter().find(|end| Some(end.0) == view.buffer()).map(|end| &end.1);
    let source = Source::Constant(Tensor::zeros(DType::I32, &[])?);
    let start = View { source, layout: Layout::dense(&[]), dtype: DType::I32 };
    for step in &mut program.steps {
        let caches: Vec<_> =
            step.reads().enumerate().filter_map(|(index, view)| Some((index, end_of(view)?))).collect();
        match (&step.prim, &caches[..]) {
            (_, []) | (Prim::Attention { has_spans: true, .. }, [(1, _), (2, _)]) => {}
            (Prim::Attention { .. }, [(1, end), (2, _)]) => add_spans(step, [&start, end]),
            _ => return Ok(false),
        }
    }
    Ok(true)
}

fn add_spans(step: &mut Step, scalars: [&View; 2]) {
    let shape = [&step.output.shape()[..step.output.layout.rank() - 1], &[1]].concat();
    let everywhere = |view: &View| view.with_layout(view.layout.broadcast(&shape).expect("it is a scalar"));
    step.inputs.extend(scalars.map(everywhere));
    if let Prim::Attention { has_spans, .. } = &mut step.prim {
        *has_spans = true;
    }
}
