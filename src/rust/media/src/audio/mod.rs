//! Sound as a speech model hears it: `file` ─▶ `resample` ─▶ `spectrogram`.

mod file;
mod resample;
mod spectrogram;

pub use file::AudioFile;
pub use resample::Resampler;
pub use spectrogram::{HOP, RATE, Spectrogram, SpectrogramBuilder};

/// A failed allocation would otherwise abort the process.
fn make_room(values: &mut Vec<f32>, more: usize) -> crate::Result<()> {
    Ok(values.try_reserve(more).map_err(|_| "there is no memory for so long a recording")?)
}
