//! TIFF with a palette, which the decoder refuses. It can read the same file as grey, and the greys are the indices.

use std::io::Cursor;

use image::{DynamicImage, ImageBuffer, Rgb};
use tiff::decoder::Decoder;
use tiff::tags::{PhotometricInterpretation, Tag};

use crate::Result;

/// All reds, then all greens, then all blues.
pub struct Palette(Vec<u16>);

impl Palette {
    /// If the file has a palette, returns it and marks the file as grey.
    pub fn take(file: &mut [u8]) -> Result<Option<Self>> {
        let mut decoder = Decoder::new(Cursor::new(&*file))?;
        let kind: Option<u16> = decoder.find_tag_unsigned(Tag::PhotometricInterpretation)?;
        if kind != Some(PhotometricInterpretation::RGBPalette.to_u16()) {
            return Ok(None);
        }
        let colours = decoder.get_tag_u16_vec(Tag::ColorMap)?;

        if ![3 * 2, 3 * 256].contains(&colours.len()) {
            return Err(format!("its palette has {} colours, not 2 or 256", colours.len() / 3).into());
        }

        let kinds = [PhotometricInterpretation::RGBPalette, PhotometricInterpretation::BlackIsZero];
        super::tiff::replace_value(file, Tag::PhotometricInterpretation, kinds.map(|kind| kind.to_u16()))?;
        Ok(Some(Self(colours)))
    }

    pub fn paint(&self, greys: DynamicImage) -> DynamicImage {
        let greys = greys.into_luma8();
        let count = self.0.len() / 3;
        let colour = |x, y| {
            let index = usize::from(greys[(x, y)][0]) * (count - 1) / 255;
            Rgb([0, 1, 2].map(|channel| (self.0[channel * count + index] >> 8) as u8))
        };
        ImageBuffer::from_fn(greys.width(), greys.height(), colour).into()
    }
}
