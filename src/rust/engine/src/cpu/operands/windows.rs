//! Walks the windows of a convolution or a pool, one output pixel after another.

use std::ops::Range;

use crate::program::{Step, WindowAxis};
use crate::tensor::listed;

/// Spatial axes. A step with fewer has leading ones of size 1.
pub const AXES: usize = 3;

pub struct Windows {
    axes: [Axis; AXES],
    image_stride: isize,
    /// Of the first window's first tap, which may be padding.
    origin: isize,
}

struct Axis {
    taps: usize,
    tap_stride: isize,
    pixel_stride: isize,
    /// For each output position, the taps that are not padding.
    inside: Vec<Range<usize>>,
    /// The positions whose taps are all inside.
    whole: Range<usize>,
}

/// An output pixel.
#[derive(Clone, Copy)]
pub struct Cursor {
    image: usize,
    at: [usize; AXES],
}

/// One pixel's window: the offset of its first tap, and its taps that are not padding.
pub struct Window {
    pub offset: isize,
    pub inside: [Range<usize>; AXES],
}

impl Window {
    /// Calls `f` with the position among `taps`, and the offset, of each of those that is not padding.
    #[inline(always)]
    pub fn for_each_tap(&self, taps: [usize; AXES], strides: [isize; AXES], mut f: impl FnMut(usize, isize)) {
        let [planes, lines, points] = self.inside.clone();
        for plane in planes {
            for line in lines.clone() {
                let start = self.offset + plane as isize * strides[0] + line as isize * strides[1];
                for point in points.start..points.end.min(taps[2]) {
                    f((plane * taps[1] + line) * taps[2] + point, start + point as isize * strides[2]);
                }
            }
        }
    }
}

impl Windows {
    pub fn new(step: &Step, window: &[WindowAxis]) -> Self {
        let input = &step.inputs[0].layout;
        let mut origin = 0;
        let axes = std::array::from_fn(|padded| {
            let Some(index) = (padded + window.len()).checked_sub(AXES) else {
                return Axis {
                    taps: 1,
                    tap_stride: 0,
                    pixel_stride: 0,
                    inside: std::iter::once(0..1).collect(),
                    whole: 0..1,
                };
            };
            let axis = window[index];
            let size = input.shape[index + 1] as isize;
            let stride = input.strides[index + 1];
            origin -= axis.before * stride;
            let first_from = |output, bound: isize| {
                ((bound - axis.position(output, 0)).max(0) as usize).div_ceil(axis.dilation).min(axis.taps)
            };
            let outputs = step.output.shape()[index + 1];
            let inside = listed(outputs, (0..outputs).map(|at| first_from(at, 0)..first_from(at, size)));
            let whole = inside.partition_point(|taps| taps.start > 0)
                ..inside.partition_point(|taps| taps.end == axis.taps);
            Axis {
                taps: axis.taps,
                tap_stride: axis.dilation as isize * stride,
                pixel_stride: axis.stride as isize * stride,
                inside,
                whole,
            }
        });
        Self { axes, image_stride: input.strides[0], origin: input.offset + origin }
    }

    pub fn taps(&self) -> [usize; AXES] {
        [self.axes[0].taps, self.axes[1].taps, self.axes[2].taps]
    }

    #[inline(always)]
    pub fn tap_strides(&self) -> [isize; AXES] {
        [self.axes[0].tap_stride, self.axes[1].tap_stride, self.axes[2].tap_stride]
    }

    pub fn cursor(&self, mut pixel: usize) -> Cursor {
        let mut at = [0; AXES];
        for (at, axis) in at.iter_mut().zip(&self.axes).rev() {
            *at = pixel % axis.inside.len();
            pixel /= axis.inside.len();
        }
        Cursor { image: pixel, at }
    }

    /// Between neighbouring windows of a line.
    pub fn pixel_stride(&self) -> isize {
        self.axes[AXES - 1].pixel_stride
    }

    /// How many pixels of the line, from the cursor on, have no padding along it in their windows.
    pub fn whole_along_line(&self, cursor: &Cursor) -> usize {
        let whole = &self.axes[AXES - 1].whole;
        let at = cursor.at[AXES - 1];
        if whole.contains(&at) { whole.end - at } else { 0 }
    }

    /// How many pixels of the line, from the cursor on and up to `most`, have the same taps in the padding.
    pub fn alike_along_line(&self, cursor: &Cursor, most: usize) -> usize {
        let rest = &self.axes[AXES - 1].inside[cursor.at[AXES - 1]..];
        rest.iter().take(most).take_while(|&inside| *inside == rest[0]).count()
    }

    /// How many pixels of the line, from the cursor on, have no padding at all.
    pub fn whole_windows(&self, cursor: &Cursor) -> usize {
        let is_whole = self.axes.iter().zip(cursor.at).all(|(axis, at)| axis.whole.contains(&at));
        if is_whole { self.whole_along_line(cursor) } else { 0 }
    }

    /// Moves on by one pixel or more, but not past the end of the line.
    pub fn skip(&self, cursor: &mut Cursor, pixels: usize) {
        cursor.at[AXES - 1] += pixels - 1;
        self.next(cursor);
    }

    /// The window at the cursor, which moves on to the next pixel.
    #[inline(always)]
    pub fn next(&self, cursor: &mut Cursor) -> Window {
        let Cursor { image, at } = *cursor;
        let [a, b, c] = &self.axes;
        let within = at[0] as isize * a.pixel_stride
            + at[1] as isize * b.pixel_stride
            + at[2] as isize * c.pixel_stride;
        let inside = [a.inside[at[0]].clone(), b.inside[at[1]].clone(), c.inside[at[2]].clone()];
        *cursor = match at {
            [i, j, k] if k + 1 < c.inside.len() => Cursor { image, at: [i, j, k + 1] },
            [i, j, _] if j + 1 < b.inside.len() => Cursor { image, at: [i, j + 1, 0] },
            [i, ..] if i + 1 < a.inside.len() => Cursor { image, at: [i + 1, 0, 0] },
            _ => Cursor { image: image + 1, at: [0; AXES] },
        };
        Window { offset: self.origin + image as isize * self.image_stride + within, inside }
    }
}
