//! WAV, FLAC, MP3 and Ogg Vorbis files as one channel of samples, a packet at a time.

use std::path::Path;

use symphonia::core::codecs::audio::well_known::{CODEC_ID_MP3, CODEC_ID_OPUS};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder, AudioDecoderOptions};
use symphonia::core::errors::Error;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::{FormatReader, TrackType};
use symphonia::core::io::MediaSourceStream;

use crate::Result;

/// A program that writes a WAV file to a pipe cannot know its size, and states at least this many bytes.
const UNKNOWN_SIZE: u64 = 0x7fff_0000;
/// Codecs pad and trim a little, so a recording may differ from its stated length by this many seconds.
const LENGTH_SLACK: f64 = 0.2;

pub struct AudioFile {
    reader: Box<dyn FormatReader>,
    decoder: Box<dyn AudioDecoder>,
    track: u32,
    /// Samples a second.
    pub rate: u32,
    stated_samples: Option<u64>,
    samples_read: u64,
    interleaved: Vec<f32>,
}

impl AudioFile {
    /// The content tells the format, whatever the name says.
    pub fn open(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Err("it is a folder".into());
        }
        let stream = MediaSourceStream::new(Box::new(std::fs::File::open(path)?), Default::default());
        let reader = symphonia::default::get_probe()
            .probe(&Hint::new(), stream, Default::default(), Default::default())
            .map_err(|cause| format!("it is not a whole WAV, FLAC, MP3 or Ogg Vorbis file ({cause})"))?;
        let track = reader.default_track(TrackType::Audio).ok_or("it has no sound")?;
        let codec =
            track.codec_params.as_ref().and_then(|codec| codec.audio()).ok_or("its codec is unknown")?;
        if codec.codec == CODEC_ID_OPUS {
            return Err("its codec is Opus, and of Ogg's only Vorbis and FLAC are read".into());
        }
        Ok(Self {
            decoder: symphonia::default::get_codecs()
                .make_audio_decoder(codec, &AudioDecoderOptions::default())?,
            track: track.id,
            rate: codec.sample_rate.filter(|&rate| rate > 0).ok_or("it states no sample rate")?,
            stated_samples: track.num_frames.filter(|&samples| is_exact(samples, codec)),
            samples_read: 0,
            interleaved: Vec::new(),
            reader,
        })
    }

    /// The mean of the channels of the next packet, or `None` at the end.
    pub fn read(&mut self) -> Result<Option<Vec<f32>>> {
        let packet = match self.reader.next_packet() {
            Ok(Some(packet)) if packet.track_id != self.track => return Ok(Some(Vec::new())),
            Ok(Some(packet)) => packet,
            Ok(None) => return self.check_length().map(|()| None),
            Err(Error::IoError(cause)) if cause.kind() == std::io::ErrorKind::UnexpectedEof => {
                return self.check_length().map(|()| None);
            }
            Err(Error::ResetRequired) => {
                return Err("it chains several recordings, which must be split".into());
            }
            Err(cause) => return Err(self.damaged(&cause).into()),
        };
        let sound = match self.decoder.decode(&packet) {
            Ok(sound) => sound,
            Err(cause) => return Err(self.damaged(&cause).into()),
        };
        if sound.spec().rate() != self.rate {
            return Err("its sample rate changes on the way".into());
        }
        let channels = sound.spec().channels().count().max(1);
        self.interleaved.resize(sound.samples_interleaved(), 0.0);
        sound.copy_to_slice_interleaved(&mut self.interleaved);
        let mean = |moment: &[f32]| moment.iter().sum::<f32>() / channels as f32;
        let samples: Vec<f32> = self.interleaved.chunks(channels).map(mean).collect();
        if !samples.iter().all(|sample| sample.is_finite()) {
            return Err(self.damaged(&"a sample is not a finite number").into());
        }
        self.samples_read += samples.len() as u64;
        Ok(Some(samples))
    }

    fn seconds(&self, samples: u64) -> f64 {
        samples as f64 / f64::from(self.rate)
    }

    fn damaged(&self, cause: &dyn std::fmt::Display) -> String {
        format!("it is damaged after {:.1} s ({cause})", self.seconds(self.samples_read))
    }

    fn check_length(&self) -> Result<()> {
        let found = self.seconds(self.samples_read);
        match self.stated_samples.map(|samples| self.seconds(samples)) {
            Some(stated) if found + LENGTH_SLACK < stated => {
                Err(format!("it is damaged or cut short, with {found:.1} s of its {stated:.1} s").into())
            }
            _ => Ok(()),
        }
    }
}

/// Whether a stated length can be relied on. That of an MP3 file may be a guess from its size.
fn is_exact(samples: u64, codec: &AudioCodecParameters) -> bool {
    let channels = codec.channels.as_ref().map_or(1, |channels| channels.count()) as u64;
    let bytes = samples.saturating_mul(channels * u64::from(codec.bits_per_sample.unwrap_or(32))) / 8;
    codec.codec != CODEC_ID_MP3 && bytes < UNKNOWN_SIZE
}
