//! Speech to text with Whisper. A recording that outlasts one window is decoded with timestamps, and each window
//! starts where the last whole segment of the one before it ended.

use std::collections::BTreeMap;

use engine::graph::Graph;
use engine::tensor::{DType, Tensor};
use engine::{Result, error, interrupt};
use media::audio::{HOP, RATE, Spectrogram, SpectrogramBuilder};
use media::text::Tokenizer;

use crate::answer::Answer;
use crate::decoder::Sequences;
use crate::encoder::Encoded;
use crate::ports::Ports;
use crate::sample::{forbid, likeliest};
use crate::timestamps::{FRAMES_A_TIMESTAMP, Timestamps};
use crate::{Generator, Parts, Settings};

/// The frames of a spectrogram between two chances to interrupt.
const STRETCH: usize = 3000;

/// What a speech model's files add to its `Settings`.
#[derive(Clone)]
pub(crate) struct SpeechSettings {
    pub bands: usize,
    /// The encoder's positions, each of which has a timestamp.
    pub positions: usize,
    /// The most tokens of a window, with its prompt.
    pub context: usize,
    /// By their spelling, such as `<|en|>`. A model that knows only English has none.
    pub languages: BTreeMap<String, u32>,
    pub transcribe_token: Option<u32>,
    pub suppressed_first_tokens: Vec<u32>,
    pub timestamps: Timestamps,
}

pub struct Transcriber {
    generator: Generator,
    speech: SpeechSettings,
    /// `None` finds that of each recording.
    language: Option<u32>,
}

pub struct Recording {
    spectrogram: Spectrogram,
    /// The first frame that has not been transcribed.
    next_frame: usize,
    language: Option<u32>,
    words: Vec<u32>,
}

impl Recording {
    pub fn is_done(&self) -> bool {
        self.next_frame >= self.spectrogram.frames()
    }

    pub fn share_done(&self) -> f64 {
        (self.next_frame as f64 / self.spectrogram.frames() as f64).min(1.0)
    }
}

impl Transcriber {
    pub const RATE: usize = RATE;

    /// An error says why the model cannot transcribe. `language` is a code such as `en`.
    pub fn new(
        encoder: Option<&Graph>,
        decoder: &Graph,
        settings: Settings,
        language: Option<&str>,
    ) -> Result<Self> {
        if !encoder.is_some_and(crate::ports::takes_sound) {
            return Err(error!(
                Input,
                "the model is not Whisper: it has no encoder with the input `input_features`"
            )
            .hint("Load the folder with its `encoder_model.onnx` and `decoder_model_merged.onnx`."));
        }
        let speech = settings.speech.clone().ok_or_else(|| {
            error!(File, "no file beside the model gives Whisper's sizes and its `no_timestamps_token_id`")
                .hint("Put its `config.json` and `generation_config.json` there, and load it again.")
        })?;
        let language = language.map(|code| speech.language_token(code)).transpose()?.flatten();
        let generator = Generator { ports: Ports::new(encoder, decoder, &settings)?, settings };
        Ok(Self { generator, speech, language })
    }

    fn window_frames(&self) -> usize {
        self.speech.positions * FRAMES_A_TIMESTAMP
    }

    fn is_long(&self, recording: &Recording) -> bool {
        recording.spectrogram.frames() > self.window_frames()
    }

    /// The samples are of one channel, at `RATE`.
    pub fn recording(&self, samples: Vec<f32>) -> Result<Recording> {
        let failed = |cause| error!(Limit, "{cause}");
        let is_empty = samples.len() < HOP;
        let mut builder =
            SpectrogramBuilder::new(samples, self.speech.bands, self.window_frames()).map_err(failed)?;
        while builder.advance(STRETCH).map_err(failed)? {
            interrupt::check()?;
        }
        let spectrogram = builder.finish();
        let next_frame = if is_empty { spectrogram.frames() } else { 0 };
        Ok(Recording { spectrogram, next_frame, language: self.language, words: Vec::new() })
    }

    /// Transcribes the next window of those recordings that can share a batch with the first that has one.
    pub fn advance(&self, parts: &mut Parts, recordings: &mut [Recording]) -> Result<()> {
        let mut batch: Vec<&mut Recording> = recordings.iter_mut().filter(|it| !it.is_done()).collect();
        let Some(is_long) = batch.first().map(|first| self.is_long(first)) else { return Ok(()) };
        batch.retain(|recording| self.is_long(recording) == is_long);
        if self.generator.ports.runs_alone {
            batch.truncate(1);
        }
        let encoded = self.encode(parts, &batch)?;
        if !self.speech.languages.is_empty() && batch.iter().any(|recording| recording.language.is_none()) {
            self.find_languages(parts, &encoded, &mut batch)?;
        }
        let prompts: Vec<Vec<u32>> = batch.iter().map(|recording| self.prompt(recording)).collect();
        for (recording, tokens) in batch.iter_mut().zip(self.decode(parts, encoded, &prompts, is_long)?) {
            let (whole, frames) = self.speech.timestamps.whole_segments(&tokens);
            recording.words.extend(whole.iter().filter(|&&token| token < self.speech.timestamps.end_token));
            recording.next_frame += frames.filter(|_| is_long).unwrap_or(self.window_frames());
        }
        Ok(())
    }

    pub fn text(&self, recording: &Recording, tokenizer: &Tokenizer) -> Result<String> {
        let mut answer = Answer::new(&[], self.generator.settings.cleans_spaces);
        for &token in &recording.words {
            answer.push(token, tokenizer, &[])?;
        }
        answer.finish(tokenizer, &[])?;
        Ok(answer.take().trim().into())
    }

    fn encode(&self, parts: &mut Parts, batch: &[&mut Recording]) -> Result<Encoded> {
        let shape = [batch.len(), self.speech.bands, self.window_frames()];
        let features = Tensor::build(DType::F32, &shape, |values: &mut [f32]| {
            for (window, recording) in values.chunks_mut(shape[1] * shape[2]).zip(batch) {
                recording.spectrogram.copy_window(recording.next_frame, window);
            }
            Ok(())
        })?;
        let encoder = parts.encoder.as_deref_mut().zip(self.generator.ports.encoder.as_ref());
        let (encoder, ports) = encoder.ok_or_else(|| error!(Input, "the decoder needs its encoder"))?;
        Encoded::of_sound(encoder, ports, &features, self.speech.positions)
    }

    fn find_languages(
        &self,
        parts: &mut Parts,
        encoded: &Encoded,
        batch: &mut [&mut Recording],
    ) -> Result<()> {
        let rows = vec![&self.generator.settings.decoder_prompt[..1]; batch.len()];
        let (_, logits) =
            Sequences::after(&self.generator.ports, parts.decoder, Some(encoded.clone()), &rows)?;
        let languages: Vec<_> = self.speech.languages.values().copied().collect();
        for (recording, logits) in batch.iter_mut().zip(logits) {
            let logit = |&token: &u32| logits.get(token as usize).copied().unwrap_or(f32::NEG_INFINITY);
            let best = likeliest(&languages.iter().map(logit).collect::<Vec<_>>())?;
            recording.language.get_or_insert(languages[best as usize]);
        }
        Ok(())
    }

    fn prompt(&self, recording: &Recording) -> Vec<u32> {
        let mut prompt = vec![self.generator.settings.decoder_prompt[0]];
        if let Some(language) = recording.language {
            prompt.push(language);
            prompt.extend(self.speech.transcribe_token);
        }
        if !self.is_long(recording) {
            prompt.push(self.speech.timestamps.none_token);
        }
        prompt
    }

    /// The likeliest tokens after each prompt, up to its end token. The prompts have one length.
    fn decode(
        &self,
        parts: &mut Parts,
        encoded: Encoded,
        prompts: &[Vec<u32>],
        is_timed: bool,
    ) -> Result<Vec<Vec<u32>>> {
        let end = self.speech.timestamps.end_token;
        let rows: Vec<_> = prompts.iter().map(Vec::as_slice).collect();
        let (mut sequences, mut logits) =
            Sequences::after(&self.generator.ports, parts.decoder, Some(encoded), &rows)?;
        let mut written = vec![Vec::new(); prompts.len()];
        let mut latest = vec![None; prompts.len()];
        for length in prompts[0].len() + 1.. {
            for (row, logits) in logits.iter_mut().enumerate() {
                if latest[row] != Some(end) {
                    let token = self.next_token(logits, &written[row], is_timed)?;
                    latest[row] = Some(token);
                    if token != end {
                        written[row].push(token);
                    }
                }
            }
            if length >= self.speech.context || latest.iter().all(|&token| token == Some(end)) {
                break;
            }
            logits = sequences.push(
                &self.generator,
                parts,
                &latest.iter().flatten().copied().collect::<Vec<_>>(),
            )?;
        }
        Ok(written)
    }

    fn next_token(&self, logits: &mut [f32], written: &[u32], is_timed: bool) -> Result<u32> {
        forbid(logits, &self.generator.settings.suppressed_tokens);
        if written.is_empty() {
            forbid(logits, &self.speech.suppressed_first_tokens);
        }
        if is_timed {
            self.speech.timestamps.constrain(logits, written);
        }
        likeliest(logits)
    }
}

impl SpeechSettings {
    /// `None` for English, where the model knows nothing else.
    fn language_token(&self, code: &str) -> Result<Option<u32>> {
        let token = self.languages.get(&format!("<|{}|>", code.to_lowercase())).copied();
        if token.is_some() || self.languages.is_empty() && code.eq_ignore_ascii_case("en") {
            return Ok(token);
        }
        let codes: Vec<_> = self.languages.keys().map(|name| name.trim_matches(['<', '|', '>'])).collect();
        let codes = if codes.is_empty() { "en".into() } else { codes.join(", ") };
        Err(error!(Input, "the model has no language `{code}`").hint(format!("Its codes are: {codes}.")))
    }
}
