//! What the TIFF decoder needs done first: bits put in their usual order, and a reason for each file that it refuses.

use std::collections::BTreeSet;
use std::io::Cursor;

use tiff::decoder::Decoder;
use tiff::tags::Tag;

use crate::Result;

const JPEG: u16 = 7;

/// BigTIFF, which the decoder reads but does not recognise.
pub fn is_big(file: &[u8]) -> bool {
    file.starts_with(b"II+\0") || file.starts_with(b"MM\0+")
}

/// Changes the one 16-bit value of a tag of the first image.
pub fn replace_value(file: &mut [u8], tag: Tag, [old, new]: [u16; 2]) -> Result<()> {
    let directory = Decoder::new(Cursor::new(&*file))?.ifd_pointer().map_or(0, |pointer| pointer.0 as usize);
    let count_bytes = if is_big(file) { 8 } else { 4 };
    let is_little_endian = file.starts_with(b"II");
    let encode = |(number, size): (u16, usize)| match is_little_endian {
        true => u64::from(number).to_le_bytes()[..size].to_vec(),
        false => u64::from(number).to_be_bytes()[8 - size..].to_vec(),
    };
    // The tag, the type of 16 bits, a count of 1, and the value.
    let entry = |value| [(tag.to_u16(), 2), (3, 2), (1, count_bytes), (value, 2)].map(encode).concat();
    let old = entry(old);
    let found = file[directory..].windows(old.len()).position(|bytes| bytes == old);
    let found = found.ok_or_else(|| format!("its tag {tag:?} is not one 16-bit number"))?;
    file[directory + found..][..old.len()].copy_from_slice(&entry(new));
    Ok(())
}

/// The tags that say how the first image is stored.
pub struct Storage {
    compression: u16,
    photometric: u16,
    samples: u16,
    bits: u16,
    sample_format: u16,
    has_unnamed_band: bool,
    has_predictor: bool,
    is_planar: bool,
    /// Whether it has tiles that reach past its edges.
    has_partial_tiles: bool,
    /// The offsets and lengths of the strips or tiles whose bytes have their lowest bit first.
    reversed: BTreeSet<(u64, u64)>,
}

impl Storage {
    pub fn read(file: &[u8]) -> Result<Self> {
        let mut decoder = Decoder::new(Cursor::new(file)).map_err(|cause| match cause {
            tiff::TiffError::IoError(_) => "it is cut short".into(),
            other => other.to_string(),
        })?;
        let (width, height) = decoder.dimensions()?;
        let mut first = |tag: Tag, default: u16| -> Result<u16> {
            let values: Option<Vec<u16>> = decoder.find_tag_unsigned_vec(tag)?;
            Ok(values.and_then(|values| values.first().copied()).unwrap_or(default))
        };
        let overhangs = |side: u32, tile: u16| !side.is_multiple_of(tile.into());
        let mut storage = Self {
            compression: first(Tag::Compression, 1)?,
            photometric: first(Tag::PhotometricInterpretation, 1)?,
            samples: first(Tag::SamplesPerPixel, 1)?,
            bits: first(Tag::BitsPerSample, 1)?,
            sample_format: first(Tag::SampleFormat, 1)?,
            has_unnamed_band: first(Tag::ExtraSamples, 2)? == 0,
            has_predictor: first(Tag::Predictor, 1)? != 1,
            is_planar: first(Tag::PlanarConfiguration, 1)? == 2,
            has_partial_tiles: overhangs(width, first(Tag::TileWidth, 1)?)
                || overhangs(height, first(Tag::TileLength, 1)?),
            reversed: BTreeSet::new(),
        };
        // JPEG has a bit order of its own.
        if first(Tag::FillOrder, 1)? == 2 && storage.compression != JPEG {
            let mut list = |strips: Tag, tiles: Tag| {
                decoder.get_tag_u64_vec(strips).or_else(|_| decoder.get_tag_u64_vec(tiles))
            };
            let offsets = list(Tag::StripOffsets, Tag::TileOffsets)?;
            let lengths = list(Tag::StripByteCounts, Tag::TileByteCounts)?;
            storage.reversed = offsets.into_iter().zip(lengths).collect();
        }
        Ok(storage)
    }

    /// The decoder ignores `FillOrder`. Strips may share their bytes, which must turn only once.
    pub fn restore_bit_order(&self, file: &mut [u8]) {
        let mut done = 0;
        for &(offset, length) in &self.reversed {
            let end = offset.saturating_add(length).min(file.len() as u64);
            for byte in file.get_mut(offset.max(done) as usize..end as usize).unwrap_or_default() {
                *byte = byte.reverse_bits();
            }
            done = done.max(end);
        }
    }

    /// The decoder scrambles the tiles of RGB with a band that has no stated meaning, such as infrared. As alpha, that
    /// band is read rightly, and dropped all the same.
    pub fn mark_fourth_band(&self, file: &mut [u8]) -> Result<()> {
        if self.photometric == 2 && self.samples == 4 && self.has_unnamed_band {
            replace_value(file, Tag::ExtraSamples, [0, 2])?;
        }
        Ok(())
    }

    /// An error that says what the decoder lacks for this file.
    pub fn check(&self) -> Result<()> {
        let oddities = [self.odd_compression(), self.odd_colours(), self.odd_samples(), self.odd_layout()];
        match oddities.into_iter().flatten().next() {
            Some(what) => Err(format!("it is a TIFF with {what}, which is not supported").into()),
            None => Ok(()),
        }
    }

    fn odd_compression(&self) -> Option<String> {
        let name = match self.compression {
            // None, CCITT Group 4, LZW, JPEG, Deflate under two numbers, and PackBits.
            1 | 4 | 5 | JPEG | 8 | 32946 | 32773 => return None,
            2 | 3 => "CCITT Group 3",
            6 => "old-style JPEG",
            33003 | 33005 | 34712 => "JPEG 2000",
            34887 => "LERC",
            34925 => "LZMA",
            50000 => "Zstandard",
            50001 => "WebP",
            other => return Some(format!("compression number {other}")),
        };
        Some(format!("{name} compression"))
    }

    fn odd_colours(&self) -> Option<String> {
        Some(match (self.photometric, self.samples) {
            // Grey of either polarity, a palette, RGB and CMYK.
            (0 | 1 | 3, 1) | (2, 3..) | (5, 4) => return None,
            (0 | 1, 2) => "grey and a second band".into(),
            (0..=3 | 5, samples) => format!("{samples} bands that are not plain grey, RGB or CMYK"),
            (6, _) => "YCbCr colours".into(),
            (8..=10, _) => "L*a*b* colours".into(),
            (other, _) => format!("photometric interpretation number {other}"),
        })
    }

    fn odd_layout(&self) -> Option<String> {
        if self.is_planar && self.samples > 1 && self.has_partial_tiles {
            return Some("a plane for each band, in tiles that reach past its edges".into());
        }
        let is_scrambled = self.samples > 4 && (self.has_partial_tiles || self.has_predictor);
        is_scrambled.then(|| format!("{} bands in tiles or behind a predictor", self.samples))
    }

    fn odd_samples(&self) -> Option<String> {
        let is_rgb = self.photometric == 2;
        let kind = match (self.sample_format, self.bits) {
            (1, 16) if self.photometric == 3 => "palette",
            (1, 8 | 16) => return None,
            (1, 1) if self.samples == 1 => return None,
            (3, 32) if is_rgb => return None,
            (1, _) => "unsigned",
            (2, _) => "signed",
            (3, _) => "floating-point",
            _ => "complex or undefined",
        };
        Some(format!("{}-bit {kind} samples", self.bits))
    }
}
