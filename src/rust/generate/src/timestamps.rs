//! Whisper's timestamps. Words come in segments, each between the token of its start and that of its end.

use std::ops::Range;

use crate::sample::log_sum;

/// The frames of a spectrogram from one timestamp to the next.
pub const FRAMES_A_TIMESTAMP: usize = 2;

/// The vocabulary has words, the end token, controls, the token that asks for no timestamps, and the timestamps.
#[derive(Clone, Copy)]
pub struct Timestamps {
    pub end_token: u32,
    pub none_token: u32,
    /// The latest timestamp at which a window's first segment may start.
    pub latest_start: Option<u32>,
}

impl Timestamps {
    fn is_time(self, token: u32) -> bool {
        token > self.none_token
    }

    /// Rules out the tokens that cannot follow `written`.
    pub fn constrain(self, logits: &mut [f32], written: &[u32]) {
        let first_time = (self.none_token as usize + 1).min(logits.len());
        let latest = written.iter().rfind(|&&token| self.is_time(token)).map_or(0, |&token| token as usize);
        rule_out(logits, self.none_token as usize..first_time);
        match *written {
            [] => {
                rule_out(logits, 0..first_time);
                if let Some(latest_start) = self.latest_start {
                    rule_out(logits, first_time + latest_start as usize + 1..usize::MAX);
                }
            }
            // A segment has ended, and the next may start at the same time.
            [.., word, last] if self.is_time(last) && !self.is_time(word) => {
                rule_out(logits, 0..self.end_token as usize);
                rule_out(logits, first_time..latest);
            }
            [.., last] if self.is_time(last) => rule_out(logits, first_time..usize::MAX),
            _ => rule_out(logits, first_time..latest + 1),
        }
        // Neighbouring times share their probability, so they count together against the likeliest word.
        let best_other = logits[..first_time].iter().copied().fold(f32::NEG_INFINITY, f32::max);
        if log_sum(&logits[first_time..]).is_ok_and(|all_times| all_times > f64::from(best_other)) {
            rule_out(logits, 0..first_time);
        }
    }

    /// The tokens to keep of a window, and the frames that they cover, unless that is the whole window. A last
    /// segment that has started and not ended is left for the next window.
    pub fn whole_segments(self, tokens: &[u32]) -> (&[u32], Option<usize>) {
        let has_ended = matches!(*tokens, [.., word, last] if self.is_time(last) && !self.is_time(word));
        let last_end = tokens.windows(2).rposition(|pair| pair.iter().all(|&token| self.is_time(token)));
        match last_end.filter(|_| !has_ended) {
            Some(at) => {
                let time = (tokens[at] - self.none_token - 1) as usize;
                (&tokens[..at], Some(time.max(1) * FRAMES_A_TIMESTAMP))
            }
            None => (tokens, None),
        }
    }
}

fn rule_out(logits: &mut [f32], tokens: Range<usize>) {
    let end = tokens.end.min(logits.len());
    logits[tokens.start.min(end)..end].fill(f32::NEG_INFINITY);
}
