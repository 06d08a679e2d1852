//! The next token, from its logits.

use engine::{Result, error};
use fastrand::Rng;

#[derive(Clone, Copy)]
pub struct Sampling {
    /// 0 takes the likeliest token.
    pub temperature: f64,
    /// Only the fewest likeliest tokens whose probabilities reach this are drawn from.
    pub top_p: f64,
}

impl Sampling {
    pub(crate) fn pick(self, logits: &[f32], random: &mut Rng) -> Result<u32> {
        if self.temperature == 0.0 {
            return likeliest(logits);
        }
        let top = greatest(logits)?;
        let weight = |&logit: &f32| (f64::from(logit - top) / self.temperature).exp();
        let mut weights: Vec<(u32, f64)> = (0..).zip(logits.iter().map(weight)).collect();
        if self.top_p < 1.0 {
            keep_nucleus(&mut weights, self.top_p);
        }
        let drawn = random.f64() * total(&weights);
        Ok(weights[place_of_sum(&weights, |sum| sum > drawn)].0)
    }
}

pub fn likeliest(logits: &[f32]) -> Result<u32> {
    let top = greatest(logits)?;
    Ok(logits.iter().position(|&logit| logit == top).unwrap_or(0) as u32)
}

pub fn forbid(logits: &mut [f32], tokens: &[u32]) {
    for &token in tokens {
        if let Some(logit) = logits.get_mut(token as usize) {
            *logit = f32::NEG_INFINITY;
        }
    }
}

/// The logarithm of the sum of the exponentials: a logit less this is a log-probability.
pub fn log_sum(logits: &[f32]) -> Result<f64> {
    let top = greatest(logits)?;
    Ok(f64::from(top) + logits.iter().map(|&logit| f64::from((logit - top).exp())).sum::<f64>().ln())
}

/// An error if there is no sound one, since any token would then be as good as another.
fn greatest(logits: &[f32]) -> Result<f32> {
    // Sixteen running maxima become vector code.
    let mut tops = [f32::NEG_INFINITY; 16];
    let (chunks, rest) = logits.as_chunks::<16>();
    for chunk in chunks {
        tops = std::array::from_fn(|lane| if chunk[lane] > tops[lane] { chunk[lane] } else { tops[lane] });
    }
    let top = tops.iter().chain(rest).copied().fold(f32::NEG_INFINITY, f32::max);
    let has_nan = logits.iter().fold(false, |found, logit| found | logit.is_nan());
    if has_nan || !top.is_finite() {
        return Err(error!(Model, "the model's logits are NaN or infinite").hint("Try an export in float32."));
    }
    Ok(top)
}

fn total(weights: &[(u32, f64)]) -> f64 {
    weights.iter().map(|(_, weight)| weight).sum()
}

/// The first place where the running sum is enough, or else the last.
fn place_of_sum(weights: &[(u32, f64)], is_enough: impl Fn(f64) -> bool) -> usize {
    let mut sum = 0.0;
    let found = weights.iter().position(|(_, weight)| {
        sum += weight;
        is_enough(sum)
    });
    found.unwrap_or(weights.len() - 1)
}

fn keep_nucleus(weights: &mut Vec<(u32, f64)>, top_p: f64) {
    let all = total(weights);
    // Tokens below this cannot together fill what the nucleus leaves out, so they need no sorting.
    let least = (1.0 - top_p) * all / weights.len() as f64;
    weights.retain(|&(_, weight)| weight >= least.min(1.0));
    weights.sort_by(|a, b| b.1.total_cmp(&a.1));
    weights.truncate(place_of_sum(weights, |sum| sum >= top_p * all) + 1);
}
