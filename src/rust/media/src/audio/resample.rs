//! Samples at another rate, a piece at a time, so that only the result is ever whole in memory.

use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Async, FixedAsync, Resampler as _, SincInterpolationParameters};

use super::make_room;
use crate::Result;

const CHUNK: usize = 4096;
const RATES: std::ops::RangeInclusive<f64> = 1e3..=1e6;

pub struct Resampler {
    /// `None` where the rates are the same.
    filter: Option<Async<f32>>,
    ratio: f64,
    given: usize,
    waiting: Vec<f32>,
    output: Vec<f32>,
}

impl Resampler {
    pub fn new(from: f64, to: f64) -> Result<Self> {
        if !RATES.contains(&from) {
            return Err(format!("its rate of {from} Hz is not from 1 kHz to 1 MHz").into());
        }
        let ratio = to / from;
        let sinc = || {
            Async::new_sinc(ratio, 1.0, &SincInterpolationParameters::default(), CHUNK, 1, FixedAsync::Input)
        };
        let filter = (from != to).then(sinc).transpose()?;
        Ok(Self { filter, ratio, given: 0, waiting: Vec::new(), output: Vec::new() })
    }

    pub fn push(&mut self, samples: &[f32]) -> Result<()> {
        self.given += samples.len();
        let Some(filter) = &mut self.filter else {
            make_room(&mut self.output, samples.len())?;
            self.output.extend_from_slice(samples);
            return Ok(());
        };
        self.waiting.extend_from_slice(samples);
        let mut result = vec![0.0; filter.output_frames_max()];
        let room = result.len();
        for chunk in self.waiting.chunks_exact(CHUNK) {
            let input = InterleavedSlice::new(chunk, 1, CHUNK)?;
            let (_, count) = filter.process_into_buffer(
                &input,
                &mut InterleavedSlice::new_mut(&mut result, 1, room)?,
                None,
            )?;
            make_room(&mut self.output, count)?;
            self.output.extend_from_slice(&result[..count]);
        }
        self.waiting.drain(..self.waiting.len() / CHUNK * CHUNK);
        Ok(())
    }

    /// It lasts as long as what was given, without the filter's delay.
    pub fn finish(mut self) -> Result<Vec<f32>> {
        let delay = self.filter.as_ref().map_or(0, Async::output_delay);
        let length = (self.given as f64 * self.ratio).round() as usize;
        while self.output.len() < delay + length {
            self.push(&[0.0; CHUNK])?;
        }
        self.output.drain(..delay);
        self.output.truncate(length);
        Ok(self.output)
    }
}
