//! The log-mel spectrogram that Whisper is trained on.

use std::f64::consts::TAU;
use std::sync::Arc;

use realfft::{RealFftPlanner, RealToComplex};

use super::make_room;
use crate::Result;

/// Samples a second, in a frame, and from one frame to the next.
pub const RATE: usize = 16_000;
const FRAME: usize = 400;
pub const HOP: usize = 160;
/// The decades of power below the loudest that are told apart.
const DECADES: f32 = 8.0;
/// Slaney's mel scale is linear up to this frequency, which is this many mels, and logarithmic above.
const KNEE_HZ: f64 = 1000.0;
const KNEE_MELS: f64 = 15.0;

pub struct Spectrogram {
    /// Frames x bands.
    values: Vec<f32>,
    bands: usize,
}

impl Spectrogram {
    pub fn frames(&self) -> usize {
        self.values.len() / self.bands
    }

    /// Fills bands x frames from the frame `first` on, with zeros past the end.
    pub fn copy_window(&self, first: usize, window: &mut [f32]) {
        for (band, row) in window.chunks_mut(window.len() / self.bands).enumerate() {
            for (frame, value) in (first..).zip(row) {
                *value = self.values.get(frame * self.bands + band).copied().unwrap_or(0.0);
            }
        }
    }
}

/// A triangle over the frequencies of the transform, from `first` on.
struct Band {
    first: usize,
    weights: Vec<f64>,
}

/// It works a stretch at a time, so that the caller can stop between two.
pub struct SpectrogramBuilder {
    samples: Vec<f32>,
    transform: Arc<dyn RealToComplex<f64>>,
    hann: Vec<f64>,
    bands: Vec<Band>,
    values: Vec<f32>,
}

impl SpectrogramBuilder {
    /// Silence fills the samples up to `least_frames`.
    pub fn new(mut samples: Vec<f32>, bands: usize, least_frames: usize) -> Result<Self> {
        samples.resize(samples.len().max(least_frames * HOP).max(FRAME), 0.0);
        let mut values = Vec::new();
        make_room(&mut values, samples.len() / HOP * bands)?;
        Ok(Self {
            samples,
            transform: RealFftPlanner::new().plan_fft_forward(FRAME),
            hann: (0..FRAME).map(|at| 0.5 - 0.5 * (TAU * at as f64 / FRAME as f64).cos()).collect(),
            bands: (0..bands).map(|band| Band::new(band, bands)).collect(),
            values,
        })
    }

    /// Adds up to `count` frames, and says whether any are left.
    pub fn advance(&mut self, count: usize) -> Result<bool> {
        let first = self.values.len() / self.bands.len();
        let all = self.samples.len() / HOP;
        let mut frame = self.transform.make_input_vec();
        let mut spectrum = self.transform.make_output_vec();
        let mut scratch = self.transform.make_scratch_vec();
        for index in first..all.min(first + count) {
            for (at, value) in frame.iter_mut().enumerate() {
                *value = self.hann[at] * f64::from(self.mirrored((index * HOP + at).abs_diff(FRAME / 2)));
            }
            self.transform.process_with_scratch(&mut frame, &mut spectrum, &mut scratch)?;
            for band in &self.bands {
                let parts = band.weights.iter().zip(&spectrum[band.first..]);
                let power: f64 = parts.map(|(weight, amplitude)| weight * amplitude.norm_sqr()).sum();
                self.values.push(power.max(1e-10).log10() as f32);
            }
        }
        Ok(first + count < all)
    }

    fn mirrored(&self, at: usize) -> f32 {
        self.samples[at.min(2 * (self.samples.len() - 1) - at)]
    }

    pub fn finish(mut self) -> Spectrogram {
        let floor = self.values.iter().copied().fold(f32::MIN, f32::max) - DECADES;
        for value in &mut self.values {
            *value = (value.max(floor) + 4.0) / 4.0;
        }
        Spectrogram { values: self.values, bands: self.bands.len() }
    }
}

impl Band {
    /// The bands are evenly spaced in mels, and have the same area.
    fn new(index: usize, count: usize) -> Self {
        let mels_a_log = 27.0 / 6.4f64.ln();
        let top = KNEE_MELS + (RATE as f64 / 2.0 / KNEE_HZ).ln() * mels_a_log;
        let hertz = |edge: usize| match top * edge as f64 / (count + 1) as f64 {
            mels @ ..KNEE_MELS => KNEE_HZ * mels / KNEE_MELS,
            mels => KNEE_HZ * ((mels - KNEE_MELS) / mels_a_log).exp(),
        };
        let [low, middle, high] = [index, index + 1, index + 2].map(hertz);
        let spacing = RATE as f64 / FRAME as f64;
        let weight = |bin: usize| {
            let frequency = bin as f64 * spacing;
            let height = ((frequency - low) / (middle - low)).min((high - frequency) / (high - middle));
            height.max(0.0) * 2.0 / (high - low)
        };
        let first = (low / spacing) as usize;
        Self { first, weights: (first..=(high / spacing) as usize).map(weight).collect() }
    }
}
