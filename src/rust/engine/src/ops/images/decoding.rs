//! ImageDecoder: the bytes of an image file as rows, columns and channels.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageError, ImageReader, ImageResult, Limits};

use crate::ops::prelude::*;
use crate::tensor::{Tensor, listed};

/// How a JP2 file and a bare JPEG 2000 stream start.
const JPEG_2000_MARKS: [&[u8]; 2] = [b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"];

fn within_limits(decoder: impl ImageDecoder) -> ImageResult<DynamicImage> {
    Limits::default().reserve(decoder.total_bytes())?;
    DynamicImage::from_decoder(decoder)
}

fn read(file: &[u8]) -> ImageResult<DynamicImage> {
    if JPEG_2000_MARKS.iter().any(|mark| file.starts_with(mark)) {
        return within_limits(hayro_jpeg2000::Image::new(file, &Default::default())?);
    }
    ImageReader::new(Cursor::new(file)).with_guessed_format()?.decode()
}

/// By ITU-R BT.601, in 16 bits of fixed point.
fn luma([red, green, blue]: [u8; 3]) -> i64 {
    (19595 * i64::from(red) + 38470 * i64::from(green) + 7471 * i64::from(blue) + 32768) >> 16
}

/// Gives one channel of a pixel.
type Channel = fn([u8; 3], usize) -> i64;

/// A file that cannot be read gives an image with no pixels, as the specification asks.
fn decode(file: &Tensor, channels: usize, channel: Channel) -> Result<Tensor> {
    let image = match read(&listed(file.len(), file.as_slice::<i32>().iter().map(|&byte| byte as u8))) {
        Ok(image) => image.into_rgb8(),
        Err(ImageError::Limits(_)) => bail!(Limit, "its image takes more than 512 MiB"),
        Err(_) => return Tensor::zeros(DType::U8, &[0, 0, channels]),
    };
    let values = image.pixels().flat_map(|pixel| (0..channels).map(move |index| channel(pixel.0, index)));
    Tensor::from_values(DType::U8, &[image.height() as usize, image.width() as usize, channels], values)
}

fn image_decoder(node: &Node, b: &mut Builder) -> Result<Value> {
    let file = node.input(0)?;
    ensure!(file.dtype() == DType::U8, Model, "its input is {}, not bytes", file.dtype());
    let (channels, channel): (usize, Channel) = match node.attr_or("pixel_format", "RGB")? {
        "RGB" => (3, |pixel, index| pixel[index].into()),
        "BGR" => (3, |pixel, index| pixel[2 - index].into()),
        "Grayscale" => (1, |pixel, _| luma(pixel)),
        other => bail!(Model, "`{other}` is not a known pixel format"),
    };
    Ok(b.host(&[file], move |inputs| Ok(vec![decode(&inputs[0], channels, channel)?]))?.remove(0))
}

pub const OPERATORS: &[Operator] = &[one("ImageDecoder", 20, image_decoder).host()];
