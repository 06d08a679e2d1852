//! An image file as a model takes it: upright, RGB, and fitted to a frame.

mod decode;
mod fit;
mod palette;
mod resample;
mod tiff;

use std::path::Path;

pub use fit::{Axis, Fit};
use image::DynamicImage;
pub use resample::Filter;

use crate::Result;

#[derive(Clone, Copy)]
pub struct Frame {
    /// Height and width.
    pub size: [usize; 2],
    pub fit: Fit,
    pub filter: Filter,
    /// The grey, from 0 to 1, of what the picture does not cover.
    pub fill: f32,
}

pub struct Picture {
    /// Height x width x RGB, from 0 to 1.
    pub pixels: Vec<f32>,
    /// Where the upright image lies in the frame: its rows, then its columns.
    pub axes: [Axis; 2],
    /// By how much all of the image can be enlarged within the frame.
    pub scale: f64,
}

pub fn read(path: &Path, frame: &Frame) -> Result<Picture> {
    let image = decode::upright(std::fs::read(path)?)?;
    let axes = frame.fit.place([image.height() as usize, image.width() as usize], frame.size);
    let pixels = if has_bytes(&image) {
        resample::into_frame(&image.into_rgb8(), u8::MAX, &axes, frame)
    } else {
        resample::into_frame(&image.into_rgb16(), u16::MAX, &axes, frame)
    };
    let [tall, wide] = [0, 1].map(|axis| frame.size[axis] as f64 / axes[axis].source as f64);
    Ok(Picture { pixels, axes, scale: tall.min(wide) })
}

fn has_bytes(image: &DynamicImage) -> bool {
    image.color().bytes_per_pixel() == image.color().channel_count()
}
