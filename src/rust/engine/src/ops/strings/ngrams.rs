//! TfIdfVectorizer: counts the n-grams of a pool in each row of tokens.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use crate::interrupt;
use crate::ops::learning::lookup::Positions;
use crate::ops::learning::scores::attribute_list;
use crate::ops::prelude::*;
use crate::tensor::{Tensor, filled, listed};

struct Pool {
    /// A token's number is its position here.
    tokens: Positions,
    /// The output column of each n-gram.
    columns: FxHashMap<Vec<usize>, usize>,
    lengths: RangeInclusive<usize>,
    longest_skip: usize,
    /// Of a row of the output.
    width: usize,
    /// By output column, or none if all are 1.
    weights: Vec<f32>,
    /// Whether an n-gram counts more than once.
    counts: bool,
}

/// The pool has its single tokens from the first of the `starts` on, its pairs from the second, and so on.
fn split_grams(pool: &[usize], starts: &[usize]) -> Result<Vec<Vec<usize>>> {
    let mut grams = Vec::new();
    for (length, &start) in (1..).zip(starts) {
        let end = starts.get(length).copied().unwrap_or(pool.len());
        let Some(part) = pool.get(start..end).filter(|part| part.len().is_multiple_of(length)) else {
            bail!(Model, "`ngram_counts` does not fit the pool");
        };
        grams.extend(part.chunks(length).map(<[usize]>::to_vec));
    }
    Ok(grams)
}

impl Pool {
    fn read(node: &Node) -> Result<Self> {
        let pool = attribute_list(node, &["pool_strings", "pool_int64s"])?;
        let tokens = Positions::of(&pool);
        let numbers: Vec<usize> = tokens.find(&pool).collect();
        let starts: Vec<usize> = node.attr("ngram_counts")?;
        let indexes: Vec<usize> = node.attr("ngram_indexes")?;
        let grams = split_grams(&numbers, &starts)?;
        let count = grams.len();
        ensure!(indexes.len() == count, Model, "it has {} indexes for {count} n-grams", indexes.len());

        let width = indexes.iter().max().map_or(0, |last| last + 1);
        let mode = node.attr("mode")?;
        let given = node.attr_or::<&[f32]>("weights", &[])?;
        ensure!(["TF", "IDF", "TFIDF"].contains(&mode), Model, "`{mode}` is not a known mode");
        let mut weights = Vec::new();
        if mode != "TF" && !given.is_empty() {
            ensure!(given.len() == count, Model, "it has {} weights for {count} n-grams", given.len());
            weights = filled(width, 1.0);
            indexes.iter().zip(given).for_each(|(&column, &weight)| weights[column] = weight);
        }
        let shortest: usize = node.attr("min_gram_length")?;
        let longest: usize = node.attr("max_gram_length")?;
        ensure!((1..=longest).contains(&shortest), Model, "it has no length from {shortest} to {longest}");
        Ok(Self {
            tokens,
            columns: grams.into_iter().zip(indexes).collect(),
            lengths: shortest..=longest.min(starts.len()),
            longest_skip: node.attr("max_skip_count")?,
            width,
            weights,
            counts: mode != "IDF",
        })
    }

    fn score(&self, row: &[usize], scores: &mut [f32]) -> Result<()> {
        let mut gram = Vec::new();
        for length in self.lengths.clone() {
            // A single token has nothing to skip.
            let widest = if length == 1 { 1 } else { row.len().min(self.longest_skip + 1) };
            for stride in 1..=widest {
                interrupt::check()?;
                for span in interrupt::heeding(row.windows((length - 1) * stride + 1)) {
                    gram.clear();
                    gram.extend(span.iter().step_by(stride));
                    if let Some(&column) = self.columns.get(&gram) {
                        scores[column] = if self.counts { scores[column] + 1.0 } else { 1.0 };
                    }
                }
            }
        }
        scores.iter_mut().zip(&self.weights).for_each(|(score, weight)| *score *= weight);
        Ok(())
    }
}

fn tf_idf_vectorizer(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = node.input(0)?;
    let pool = node.prepared(|| Pool::read(node))?;
    pool.tokens.require_fit(x.dtype())?;
    ensure!(x.rank() <= 2, Model, "its input has shape {}, not rows x tokens", show(x.shape()));
    let len = x.shape().last().copied().unwrap_or(1);
    let width = pool.width;
    let shape = [&x.shape()[..x.rank().saturating_sub(1)], &[width]].concat();
    let scores = b.host(&[x], move |inputs| {
        let tokens = listed(inputs[0].len(), pool.tokens.find(&inputs[0]));
        let fill = |scores: &mut [f32]| {
            let mut rows = tokens.chunks(len.max(1)).zip(scores.chunks_mut(width.max(1)));
            rows.try_for_each(|(row, scores)| pool.score(row, scores))
        };
        Ok(vec![Tensor::build(DType::F32, &shape, fill)?])
    });
    Ok(scores?.remove(0))
}

pub const OPERATORS: &[Operator] = &[one("TfIdfVectorizer", 9, tf_idf_vectorizer).host()];
