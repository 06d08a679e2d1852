//! A file's bytes to pixels. The content decides the format, never the file's name.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};

use super::palette::Palette;
use super::tiff::{self, Storage};
use crate::Result;

/// 16,384 x 16,384, which is above any camera. A small file can claim terabytes.
const MAX_PIXELS: u64 = 1 << 28;
/// For the pixels at 8 bytes each, and as much again for the decoder.
const MAX_BYTES: u64 = 16 * MAX_PIXELS;

/// The image, turned as its EXIF data says.
pub fn upright(mut bytes: Vec<u8>) -> Result<DynamicImage> {
    if bytes.is_empty() {
        return Err("it is empty".into());
    }
    let format = image::guess_format(&bytes).ok().filter(ImageFormat::reading_enabled);
    let format = format.or(tiff::is_big(&bytes).then_some(ImageFormat::Tiff));
    let format = format.ok_or("it is not JPEG, PNG, WebP or TIFF")?;
    if format == ImageFormat::Jpeg && !is_whole_jpeg(&bytes) {
        return Err("it is cut short".into());
    }
    let palette = if format == ImageFormat::Tiff { prepare_tiff(&mut bytes)? } else { None };
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    let mut limits = image::Limits::default();
    limits.max_alloc = Some(MAX_BYTES);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    if !(1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        return Err(format!("it has {width} x {height} pixels, and the limit is {MAX_PIXELS} in all").into());
    }
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    check_floats(&image)?;
    image.apply_orientation(orientation);
    Ok(match palette {
        Some(palette) => palette.paint(image),
        None => image,
    })
}

fn prepare_tiff(file: &mut [u8]) -> Result<Option<Palette>> {
    let storage = Storage::read(file)?;
    storage.check()?;
    storage.restore_bit_order(file);
    storage.mark_fourth_band(file)?;
    Palette::take(file)
}

/// Floats on another scale, such as 0 to 255, would all be cut to white.
fn check_floats(image: &DynamicImage) -> Result<()> {
    /// Resampling overshoots a little.
    const SLACK: f32 = 0.1;
    let samples = image.as_flat_samples_f32().map_or(&[][..], |flat| flat.samples);
    match samples.iter().find(|sample| !(-SLACK..=1.0 + SLACK).contains(*sample)) {
        Some(sample) => Err(format!("it has the floating-point sample {sample}, outside 0 to 1").into()),
        None => Ok(()),
    }
}

/// The decoder paints the rest of a cut file grey. So look for the end mark, past the headers: a thumbnail among
/// them has an end mark of its own.
fn is_whole_jpeg(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    let mut rest = &bytes[2..];
    loop {
        let skip = match *rest {
            [0xff, START_OF_SCAN, ..] => return rest.windows(2).rev().any(|pair| pair == [0xff, 0xd9]),
            [0xff, 0xc0..=0xfe, high, low, ..] => 2 + usize::from(u16::from_be_bytes([high, low])),
            [] => return false,
            // Padding between headers.
            _ => 1,
        };
        rest = rest.get(skip..).unwrap_or_default();
    }
}
