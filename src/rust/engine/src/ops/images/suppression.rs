//! NonMaxSuppression: of boxes that overlap, only the one with the best score is kept.

use crate::interrupt::{heed, heeding};
use crate::ops::arrays::sorting::interruptible;
use crate::ops::prelude::*;
use crate::tensor::{Tensor, listed, reserved};

/// The least and the greatest coordinate along each of two axes.
struct Bounds([(f32, f32); 2]);

impl Bounds {
    fn new(numbers: &[f32], is_centered: bool) -> Self {
        Self([0, 1].map(|axis| match (numbers[axis], numbers[axis + 2]) {
            (center, size) if is_centered => (center - size / 2.0, center + size / 2.0),
            (a, b) => (a.min(b), a.max(b)),
        }))
    }

    fn area(&self) -> f32 {
        self.0.iter().map(|(low, high)| (high - low).max(0.0)).product()
    }

    /// Intersection over union, which is NaN for two boxes with no area.
    fn overlap(&self, other: &Self) -> f32 {
        let shared = |axis: usize| (self.0[axis].0.max(other.0[axis].0), self.0[axis].1.min(other.0[axis].1));
        let shared = Self([0, 1].map(shared)).area();
        shared / (self.area() + other.area() - shared)
    }
}

/// The boxes that exceed any least score, from the best. One whose score is NaN comes last, so that it hides no other.
fn ranked(scores: &[f32], least: Option<f32>) -> Vec<usize> {
    let candidates = (0..scores.len()).filter(|&at| least.is_none_or(|least| scores[at] > least));
    let mut ranked = listed(scores.len(), candidates);
    let order = |a: f32, b: f32| b.partial_cmp(&a).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
    ranked.sort_unstable_by(interruptible(|&a: &usize, &b| order(scores[a], scores[b]).then(a.cmp(&b))));
    ranked
}

/// Takes boxes, scores, the most to keep of a class, the greatest overlap and, if any, the score to exceed.
fn suppress(inputs: &[Tensor], is_centered: bool) -> Result<Vec<Tensor>> {
    let classes = inputs[1].shape()[1];
    let count = inputs[1].shape()[2];
    let most = inputs[2].get(0).to_i64();
    let overlap = inputs[3].as_slice::<f32>()[0];
    let least_score = inputs.get(4).map(|score| score.as_slice::<f32>()[0]);
    let bounds = inputs[0].as_slice().chunks(4).map(|numbers| Bounds::new(numbers, is_centered));
    let boxes = listed(bounds.len(), bounds);
    let most = most.clamp(0, count as i64) as usize;
    let rows = inputs[1].as_slice::<f32>().chunks(count.max(1));
    let mut chosen: Vec<(usize, usize)> = reserved(rows.len() * most);
    for (row, scores) in rows.enumerate() {
        heed();
        let boxes = &boxes[row / classes * count..];
        let first = chosen.len();
        for candidate in heeding(ranked(scores, least_score).into_iter()) {
            let kept = &chosen[first..];
            if kept.len() == most {
                break;
            }
            if !heeding(kept.iter()).any(|&(_, better)| boxes[better].overlap(&boxes[candidate]) > overlap) {
                chosen.push((row, candidate));
            }
        }
    }
    let triples = chosen.iter().flat_map(|&(row, at)| [row / classes, row % classes, at]);
    Ok(vec![Tensor::from_values(DType::I64, &[chosen.len(), 3], triples)?])
}

fn non_max_suppression(node: &Node, b: &mut Builder) -> Result<Value> {
    let boxes = node.input(0)?;
    let scores = node.input(1)?;
    let fits = matches!(*scores.shape(), [batch, _, count] if boxes.shape() == [batch, count, 4]);
    ensure!(
        fits,
        Model,
        "boxes of shape {} do not fit scores of {}",
        show(boxes.shape()),
        show(scores.shape())
    );
    let mut inputs = vec![b.cast(boxes, DType::F32)?, b.cast(scores, DType::F32)?];
    for (index, dtype) in [(2, DType::I64), (3, DType::F32), (4, DType::F32)] {
        match node.optional(index)?.filter(|value| !value.is_empty()) {
            Some(value) => inputs.push(b.cast(value, dtype).and_then(|value| b.reshape(&value, &[]))?),
            None if index < 4 => inputs.push(Value::filled(dtype, &[], 0)?),
            None => {}
        }
    }
    let is_centered = node.attr_or("center_point_box", false)?;
    Ok(b.host(&inputs.iter().collect::<Vec<_>>(), move |inputs| suppress(inputs, is_centered))?.remove(0))
}

pub const OPERATORS: &[Operator] = &[one("NonMaxSuppression", 10, non_max_suppression).host()];
