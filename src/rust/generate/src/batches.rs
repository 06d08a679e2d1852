//! Which prompts run together, and their tokens as one rectangle.

use std::cmp::Reverse;
use std::ops::Range;

use engine::Result;
use engine::tensor::{DType, Tensor};

use crate::Generator;
use crate::ports::Padding;

/// Without a size from the caller, a batch has at most this many prompts, and this many of their tokens.
const USUAL_PROMPTS: usize = 16;
const USUAL_TOKENS: usize = 4096;

/// Any token would do, since nothing sees it, and every vocabulary has this one.
pub const FILLER: u32 = 0;

impl Generator {
    /// The places of the prompts of each batch, from the prompts' lengths. Those of like length go together.
    pub fn batches(&self, lengths: &[usize], max_tokens: usize, size: Option<usize>) -> Vec<Vec<usize>> {
        let mut order: Vec<usize> = (0..lengths.len()).collect();
        order.sort_by_key(|&place| Reverse(lengths[place]));
        let mut batches: Vec<Vec<usize>> = Vec::new();
        for place in order {
            let has_room = |batch: &&mut Vec<usize>| {
                let longest = lengths[batch[0]];
                let usual = (USUAL_TOKENS / longest.max(1)).min(USUAL_PROMPTS);
                batch.len() < size.unwrap_or(usual) && self.may_share(longest, lengths[place], max_tokens)
            };
            match batches.last_mut().filter(has_room) {
                Some(batch) => batch.push(place),
                None => batches.push(vec![place]),
            }
        }
        batches
    }

    /// A batch goes on until its last answer ends, so its longest prompt needs room for the answer to any other.
    fn may_share(&self, longest: usize, other: usize, max_tokens: usize) -> bool {
        let has_room = self.room_after(longest) >= self.room_after(other).min(max_tokens);
        !self.ports.runs_alone && has_room && (other == longest || self.ports.padding != Padding::None)
    }
}

/// The columns that a sequence of `length` takes in a row of `width`.
pub fn span(length: usize, width: usize, padding: Padding) -> Range<usize> {
    if padding == Padding::Left { width - length..width } else { 0..length }
}

/// A tensor of rows x width, whose element at a row and a column is `value`.
pub fn grid(
    dtype: DType,
    rows: usize,
    width: usize,
    value: impl Fn(usize, usize) -> usize,
) -> Result<Tensor> {
    let value = &value;
    let values = (0..rows).flat_map(|row| (0..width).map(move |column| value(row, column) as i64));
    Tensor::from_values(dtype, &[rows, width], values)
}

pub fn token_grid(dtype: DType, rows: &[&[u32]], width: usize, padding: Padding) -> Result<Tensor> {
    grid(dtype, rows.len(), width, |row, column| {
        let span = span(rows[row].len(), width, padding);
        (if span.contains(&column) { rows[row][column - span.start] } else { FILLER }) as usize
    })
}

pub fn mask_grid(dtype: DType, lengths: &[usize], width: usize, padding: Padding) -> Result<Tensor> {
    grid(dtype, lengths.len(), width, |row, column| {
        span(lengths[row], width, padding).contains(&column).into()
    })
}
