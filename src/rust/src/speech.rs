//! Speech to text. The R code has checked the arguments, and taken out `NA`. `parts` is as for text generation.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use engine::{Result, error, interrupt};
use extendr_api::prelude::*;
use generate::{Recording, Transcriber};
use media::audio::{AudioFile, Resampler};

use crate::generation::{Handles, pointer};
use crate::{answer, path_from, to_r, vectors};

/// The samples between two chances to interrupt.
const STRETCH: usize = 1 << 16;

/// `None` once it has been ended.
struct Transcription(Option<(Transcriber, Vec<Recording>)>);

fn read_file(path: &Path) -> Result<Vec<f32>> {
    let unreadable = |cause: Box<dyn std::error::Error + Send + Sync>| {
        error!(File, "cannot read the audio file `{}`: {cause}", path.display())
    };
    // A decoder's panic is about one file, which the user needs to know.
    let panicked = |_| unreadable("it is damaged".into());
    let mut file = catch_unwind(|| AudioFile::open(path)).map_err(panicked)?.map_err(unreadable)?;
    let mut resampler = Resampler::new(file.rate.into(), Transcriber::RATE as f64).map_err(unreadable)?;
    while let Some(samples) =
        catch_unwind(AssertUnwindSafe(|| file.read())).map_err(panicked)?.map_err(unreadable)?
    {
        interrupt::check()?;
        resampler.push(&samples).map_err(unreadable)?;
    }
    resampler.finish().map_err(unreadable)
}

fn read_vector(samples: &Robj, rate: f64) -> Result<Vec<f32>> {
    let failed = |cause| error!(Limit, "cannot resample `audio`: {cause}");
    vectors::expand(samples)?;
    let mut resampler = Resampler::new(rate, Transcriber::RATE as f64).map_err(failed)?;
    for stretch in samples.as_real_slice().unwrap_or_default().chunks(STRETCH) {
        interrupt::check()?;
        resampler.push(&stretch.iter().map(|&sample| sample as f32).collect::<Vec<_>>()).map_err(failed)?;
    }
    resampler.finish().map_err(failed)
}

/// Each of `sounds` has the bytes of a path, or samples at `rate`. `rate` and `language` may be `NULL`.
#[extendr]
fn engine_begin_transcription(parts: List, sounds: List, rate: Robj, language: Robj) -> Robj {
    answer(|| {
        let transcriber = Handles::new(&parts)?.transcriber(language.as_str())?;
        let record = |sound: Robj| {
            transcriber.recording(match sound.as_raw_slice() {
                Some(path) => read_file(&path_from(path))?,
                None => read_vector(&sound, rate.as_real().unwrap_or_default())?,
            })
        };
        let recordings = sounds.values().map(record).collect::<Result<_>>()?;
        Ok(ExternalPtr::new(Transcription(Some((transcriber, recordings)))).into())
    })
}

/// Does one more window. It gives the share of each recording that is done, or their texts once all are.
#[extendr]
fn engine_continue_transcription(parts: List, running: Robj) -> Robj {
    answer(|| {
        let mut handles = Handles::new(&parts)?;
        let mut parts = handles.parts();
        let mut running = pointer::<Transcription>(running)?;
        let (transcriber, recordings) = running.0.as_mut().ok_or_else(|| error!(Input, "it has ended"))?;
        transcriber.advance(&mut parts, recordings)?;
        if !recordings.iter().all(Recording::is_done) {
            return Ok(recordings.iter().map(Recording::share_done).collect::<Vec<_>>().into());
        }
        let text = |recording| transcriber.text(recording, parts.tokenizer);
        let texts: Vec<String> = recordings.iter().map(text).collect::<Result<_>>()?;
        Ok(to_r::texts(texts.iter().map(String::as_str)).into())
    })
}

/// Frees the spectrograms, which R's collector cannot see.
#[extendr]
fn engine_end_transcription(running: Robj) {
    if let Ok(mut running) = pointer::<Transcription>(running) {
        running.0 = None;
    }
}

extendr_module! {
    mod speech;
    fn engine_begin_transcription;
    fn engine_continue_transcription;
    fn engine_end_transcription;
}
