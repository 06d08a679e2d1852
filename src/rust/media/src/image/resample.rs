//! Antialiased resizing with Pillow's filters, which torchvision uses.
//!
//! Only what shows in the frame is computed. Resizing a long strip whole and then cropping it could take gigabytes.

use super::{Axis, Frame};

#[derive(Clone, Copy)]
pub enum Filter {
    Bilinear,
    Bicubic,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        match (self, distance.abs()) {
            (Self::Bilinear, x @ ..1.0) => 1.0 - x,
            // Keys' cubic with a = -0.5.
            (Self::Bicubic, x @ ..1.0) => (1.5 * x - 2.5) * x * x + 1.0,
            (Self::Bicubic, x @ ..2.0) => ((2.5 - 0.5 * x) * x - 4.0) * x + 2.0,
            _ => 0.0,
        }
    }
}

/// The source pixels, from `first` on, that make the one at `place` in the frame.
struct Taps {
    place: usize,
    first: usize,
    weights: Vec<f32>,
}

fn taps(axis: &Axis, frame_size: usize, filter: Filter) -> Vec<Taps> {
    let step = axis.source as f64 / axis.resized as f64;
    // Shrinking widens the filter, so that every source pixel counts.
    let width = step.max(1.0);
    let at = |place: usize| {
        let index = place.checked_add_signed(-axis.offset).filter(|&index| index < axis.resized)?;
        let centre = (index as f64 + 0.5) * step;
        let reach = filter.radius() * width;
        let span = (centre - reach + 0.5) as usize..((centre + reach + 0.5) as usize).min(axis.source);
        let weights = span.clone().map(|pixel| filter.weight((pixel as f64 + 0.5 - centre) / width));
        let total: f64 = weights.clone().sum();
        Some(Taps {
            place,
            first: span.start,
            weights: weights.map(|weight| (weight / total) as f32).collect(),
        })
    };
    (0..frame_size).filter_map(at).collect()
}

/// `source` and the result are rows of RGB pixels.
pub fn into_frame<T: Copy + Into<f32>>(source: &[T], white: T, axes: &[Axis; 2], frame: &Frame) -> Vec<f32> {
    let [rows, columns] = [0, 1].map(|axis| taps(&axes[axis], frame.size[axis], frame.filter));
    let left = columns.iter().map(|taps| taps.first).min().unwrap_or(0);
    let right = columns.iter().map(|taps| taps.first + taps.weights.len()).max().unwrap_or(0);

    let mut pixels = vec![frame.fill; frame.size[0] * frame.size[1] * 3];
    let mut blended = vec![0.0; (right - left) * 3];
    for row in rows {
        blended.fill(0.0);
        for (y, weight) in (row.first..).zip(row.weights) {
            let line = &source[(y * axes[1].source + left) * 3..];
            blended.iter_mut().zip(line).for_each(|(sum, &value)| *sum += weight * value.into());
        }
        for column in &columns {
            let mut sums = [0.0; 3];
            for (pixel, weight) in blended[(column.first - left) * 3..].chunks_exact(3).zip(&column.weights) {
                sums.iter_mut().zip(pixel).for_each(|(sum, value)| *sum += weight * value);
            }
            pixels[(row.place * frame.size[1] + column.place) * 3..][..3]
                .copy_from_slice(&sums.map(|sum| (sum / white.into()).clamp(0.0, 1.0)));
        }
    }
    pixels
}
