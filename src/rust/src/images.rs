//! Image files as one R array. The R code has checked the arguments.

use std::path::{Path, PathBuf};

use engine::{Result, error};
use extendr_api::prelude::*;
use media::image::{self, Filter, Fit, Frame, Picture};

use crate::{answer, interrupt, path_from, pool_of, vectors};

/// Places in the frame that one task fills, for all images.
const TASK: usize = 4096;

/// A list of `pixels`, in the order of an N x 3 x H x W array, and of the `scale`, `left` and `top` of each image.
/// `paths` has the bytes of each path.
#[extendr]
fn engine_images(paths: List, frame: List, mean: &[f64], sd: &[f64], threads: Robj) -> Robj {
    answer(|| {
        let frame = frame_from(&frame).ok_or_else(|| error!(Input, "the frame is not complete"))?;
        let paths: Vec<PathBuf> =
            paths.values().map(|path| path_from(path.as_raw_slice().unwrap_or_default())).collect();
        let pool = pool_of(&threads);
        let read = |index: usize| read_picture(&paths[index], &frame);
        let pictures: Vec<Picture> =
            interrupt::map(&pool, paths.len(), read)?.into_iter().collect::<Result<_>>()?;

        let [height, width] = frame.size;
        let place_len = 3 * pictures.len();
        let mut pixels = vectors::allocate(Rtype::Doubles, place_len * height * width)?;
        let doubles = pixels.as_real_slice_mut().unwrap_or_default();
        pool.for_chunks(doubles, TASK * place_len.max(1), |task, chunk| {
            for (place, values) in (task * TASK..).zip(chunk.chunks_mut(place_len)) {
                // R's arrays have their columns one after another, and a picture has its rows so.
                let pixel = place % height * width + place / height;
                write_pixel(&pictures, pixel, mean, sd, values);
            }
        });
        let each = |f: fn(&Picture) -> f64| pictures.iter().map(f).collect::<Vec<_>>();
        let result = list!(
            pixels = pixels,
            scale = each(|picture| picture.scale),
            left = each(|picture| picture.axes[1].offset as f64),
            top = each(|picture| picture.axes[0].offset as f64)
        );
        Ok(result.into())
    })
}

fn read_picture(path: &Path, frame: &Frame) -> Result<Picture> {
    // A decoder's panic is about one file, which the user needs to know.
    let picture = std::panic::catch_unwind(|| image::read(path, frame));
    picture.unwrap_or_else(|_| Err("it is damaged".into())).map_err(|cause| {
        let cause = cause.to_string();
        error!(File, "cannot read the image `{}`: {}", path.display(), cause.trim_end_matches('.'))
    })
}

/// One pixel of all pictures, normalised, a channel after another.
#[inline]
fn write_pixel(pictures: &[Picture], pixel: usize, mean: &[f64], sd: &[f64], to: &mut [f64]) {
    for (channel, values) in to.chunks_mut(pictures.len()).enumerate() {
        for (value, picture) in values.iter_mut().zip(pictures) {
            *value = (f64::from(picture.pixels[3 * pixel + channel]) - mean[channel]) / sd[channel];
        }
    }
}

fn frame_from(list: &List) -> Option<Frame> {
    let get = |name: &str| list.iter().find(|entry| entry.0 == name).map(|entry| entry.1);
    let &[height, width] = get("size")?.as_integer_slice()? else { return None };
    Some(Frame {
        size: [height as usize, width as usize],
        fit: match get("resize")?.as_str()? {
            "crop" => Fit::Crop(get("crop_fraction")?.as_real()?),
            "stretch" => Fit::Stretch,
            _ => Fit::Letterbox,
        },
        filter: if get("interpolation")?.as_str()? == "bicubic" { Filter::Bicubic } else { Filter::Bilinear },
        fill: get("fill")?.as_real()? as f32,
    })
}

extendr_module! {
    mod images;
    fn engine_images;
}
