//! Attention: what its kernels share. `blocks` and `bf16` are for many queries, and `chunks` for a decoder's few.

mod bf16;
mod blocks;
mod chunks;
mod matrices;

use std::ops::Range;

pub use bf16::Bf16Attention;
use matrices::Matrices;

use crate::cpu::epilogue::{Epilogue, Rect};
use crate::cpu::kernel::{Context, Kernel};
use crate::cpu::simd::softmax::{exponentiate, greatest};
use crate::cpu::simd::{Routine, Simd, Vector};
use crate::program::{Binary, Blind, Expr, Op, Prim, Step};
use crate::tensor::{ComputeType, Layout};

pub fn kernel(step: &Step, simd: Simd) -> Box<dyn Kernel> {
    let attention = Attention::new(step, simd);
    if chunks::suits(&attention) {
        Box::new(chunks::Chunks(attention))
    } else {
        Box::new(blocks::Blocks(attention))
    }
}

struct Attention {
    /// The formula of a score, unless that is the product times `scale`.
    score: Option<Epilogue>,
    scale: f32,
    epilogue: Epilogue,
    blind: Blind,
    queries: Matrices,
    /// Transposed.
    keys: Matrices,
    values: Matrices,
    /// The place among the views, and the layout, of the starts and of the ends.
    spans: Option<[(usize, Layout); 2]>,
}

/// What a softmax knows of one query's scores, or of some of them.
#[derive(Clone, Copy)]
struct Weighed {
    greatest: f32,
    /// Of `exp(score - greatest)`. It is 0 if all scores are minus infinity.
    total: f32,
}

impl Weighed {
    const NOTHING: Self = Self { greatest: f32::NEG_INFINITY, total: 0.0 };
}

impl Attention {
    fn new(step: &Step, simd: Simd) -> Self {
        let Prim::Attention { score, blind, has_spans } = &step.prim else {
            unreachable!("the step is attention")
        };
        let sides = &step.inputs[..3];
        let (masks, spans) = step.masks_and_spans();
        let mut shape = step.output.shape().to_vec();
        let last = shape.len() - 1;
        shape[last] = sides[1].shape()[last];
        let scoring = Step {
            inputs: sides.to_vec(),
            operands: masks.to_vec(),
            expr: with_products(score),
            output: step.output.with_layout(Layout::dense(&shape)),
            ..step.clone()
        };
        let scale = scale_of(&scoring.expr);
        let bound = |index: usize| (3 + masks.len() + index, spans[index].layout.clone());
        Self {
            score: scale.is_none().then(|| Epilogue::new(&scoring, simd)),
            scale: scale.unwrap_or(1.0),
            epilogue: Epilogue::new(step, simd),
            blind: *blind,
            queries: Matrices::new(&sides[0].layout, simd),
            keys: Matrices::new(&sides[1].layout, simd),
            values: Matrices::new(&sides[2].layout, simd),
            spans: has_spans.then(|| [bound(0), bound(1)]),
        }
    }

    /// Calls `run_band` on all threads with a batch and some of its queries, in blocks of `block`.
    fn for_bands(&self, context: &Context, block: usize, run_band: &(dyn Fn(usize, Range<usize>) + Sync)) {
        let queries = self.queries.rows;
        let batches = self.queries.batches.len();
        let threads = context.pool.threads();
        // Each band packs the keys and the values again, so there are only as many as keep the threads even.
        let blocks = queries.div_ceil(block);
        let are_alike = self.spans.is_none();
        let is_even = |&bands: &usize| {
            let tasks = batches * bands;
            (tasks.is_multiple_of(threads) && (are_alike || bands == 1)) || tasks >= 6 * threads
        };
        let bands = (queries.div_ceil(16 * block)..blocks).find(is_even).unwrap_or(blocks);
        let start = |band: usize| queries.min(band * blocks / bands * block);
        context.pool.run(batches * bands, &|task| {
            // Later queries see more keys, and the longest tasks should not come last.
            let band = bands - 1 - task % bands;
            run_band(task / bands, start(band)..start(band + 1));
        });
    }

    /// The keys that any of these rows of the output sees. They are within one batch.
    fn span(&self, context: &Context, rows: Range<usize>) -> Range<usize> {
        let keys = self.keys.columns;
        let Some([starts, ends]) = &self.spans else { return 0..keys };
        let bound = |(view, layout): &(usize, Layout), row: usize| {
            // SAFETY: the view has an int32 for each row of the output.
            let key = unsafe { *context.pointer::<i32>(*view).offset(layout.offset_of(row)) };
            (key.max(0) as usize).min(keys)
        };
        let start = bound(starts, rows.start);
        start..bound(ends, rows.end - 1).max(start)
    }

    /// Turns the products of a rectangle of rows and keys into weights, which have yet to be divided by their totals.
    fn weigh(&self, context: &Context, rect: Rect, products: &mut [f32], weighed: &mut [Weighed]) {
        if let Some(score) = &self.score {
            score.evaluate(context, rect, products);
        }
        let rows = (rect.row..).zip(products[..rect.len()].chunks_mut(rect.columns));
        for ((row, scores), weighed) in rows.zip(weighed) {
            let span = self.span(context, row..row + 1);
            let within = |key: usize| key.saturating_sub(rect.column).min(rect.columns);
            let seen = within(span.start)..within(span.end);
            scores[..seen.start].fill(0.0);
            scores[seen.end..].fill(0.0);
            // SAFETY: the routine checks all its accesses.
            unsafe {
                self.epilogue.simd.run(Weigh { scores: &mut scores[seen], scale: self.scale, weighed })
            };
        }
    }

    /// Divides one query's sum of weighted values by the total of its weights.
    fn divide(&self, sums: &mut [f32], total: f32) {
        let gives_zero = match self.blind {
            Blind::Nan => false,
            Blind::Zero => total == 0.0,
            Blind::ZeroLikeNan => total == 0.0 || total.is_nan(),
        };
        if gives_zero {
            return sums.fill(0.0);
        }
        let scale = total.recip();
        sums.iter_mut().for_each(|sum| *sum *= scale);
    }
}

/// The number that a formula multiplies the product by, if that is all it does and the number keeps their order.
fn scale_of(score: &Expr) -> Option<f32> {
    let op = |reg: usize| score.code[reg].op;
    match op(score.code.len() - 1) {
        Op::Result => Some(1.0),
        Op::Binary(Binary::Mul, a, b) => match (op(a), op(b)) {
            (Op::Result, Op::Literal(scale)) | (Op::Literal(scale), Op::Result) => {
                Some(scale.to_f64() as f32).filter(|scale| (1e-6..=1.0).contains(scale))
            }
            _ => None,
        },
        _ => None,
    }
}

/// The formula with a product in the place of each division by a number. Scores need not keep their last bit.
fn with_products(score: &Expr) -> Expr {
    let mut changed = Expr::default();
    let mut moved = Vec::new();
    for instr in &score.code {
        let mut op = instr.op.map_args(|reg| moved[reg]);
        if let Op::Binary(Binary::Div, x, divisor) = op
            && let Op::Literal(divisor) = changed.code[divisor].op
            && instr.compute_type == ComputeType::F32
            && (divisor.to_f64() as f32).recip().is_normal()
        {
            let factor = f64::from((divisor.to_f64() as f32).recip());
            op = Op::Binary(Binary::Mul, x, changed.push(Op::Literal(factor.into()), ComputeType::F32));
        }
        moved.push(changed.push(op, instr.compute_type));
    }
    changed.finish(moved[moved.len() - 1])
}

/// Replaces scores, which have yet to be scaled, with their exponentials, counted from the greatest.
struct Weigh<'a> {
    scores: &'a mut [f32],
    scale: f32,
    weighed: &'a mut Weighed,
}

impl Routine for Weigh<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        // SAFETY: the routine runs with `V`'s instructions.
        let greatest = unsafe { greatest::<V>(self.scores) };
        if greatest == f32::NEG_INFINITY && !self.scores.iter().any(|score| score.is_nan()) {
            self.scores.fill(0.0);
            *self.weighed = Weighed::NOTHING;
        } else {
            *self.weighed = Weighed {
                greatest: greatest * self.scale,
                // SAFETY: the routine runs with `V`'s instructions.
                total: unsafe { exponentiate::<V>(self.scores, greatest, self.scale) },
            };
        }
    }
}
