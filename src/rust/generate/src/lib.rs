//! Text generation with a decoder that has a cache, or with an encoder and such a decoder. It knows no R.
//!
//! ```text
//! prompt, template ─▶ tokens ─ batches ─▶ decoder ─▶ logits ─ sample ─▶ token ─ answer ─▶ text
//! ```
//!
//! `generation` is the loop over tokens, and `choices` scores given answers in its place. `speech` is Whisper's loop.

mod answer;
mod batches;
mod choices;
mod decoder;
mod encoder;
pub mod folder;
mod generation;
mod ports;
mod prompt;
mod sample;
mod settings;
mod speech;
mod template;
mod timestamps;

pub use choices::Choices;
use engine::graph::Graph;
use engine::session::{Answer, Request, Session};
use engine::tensor::Nested;
use engine::{Result, error};
pub use generation::{Generation, Options};
use media::text::Tokenizer;
use ports::Ports;
pub use prompt::Prompt;
pub use sample::Sampling;
pub use settings::Settings;
pub use speech::{Recording, Transcriber};
pub use template::Message;

/// A session, or one that its owner watches.
pub trait Runner {
    fn run(&mut self, inputs: Vec<(String, Nested)>, request: &Request) -> Result<Answer>;
}

impl Runner for Session {
    fn run(&mut self, inputs: Vec<(String, Nested)>, request: &Request) -> Result<Answer> {
        Session::run(self, inputs, request)
    }
}

/// What the caller lends for each step. Between two steps it may use them for other work.
pub struct Parts<'a> {
    pub encoder: Option<&'a mut dyn Runner>,
    pub decoder: &'a mut dyn Runner,
    pub tokenizer: &'a mut Tokenizer,
}

/// What a model's graphs and files say about how to generate with it.
pub struct Generator {
    ports: Ports,
    settings: Settings,
}

impl Generator {
    /// An error says why the model cannot generate.
    pub fn new(encoder: Option<&Graph>, decoder: &Graph, settings: Settings) -> Result<Self> {
        if encoder.is_some_and(ports::takes_sound) {
            return Err(
                error!(Input, "the model's encoder takes sound, not text").hint("Use `onnx_transcribe()`.")
            );
        }
        Ok(Self { ports: Ports::new(encoder, decoder, &settings)?, settings })
    }

    pub fn has_chat_template(&self) -> bool {
        self.settings.chat_template.is_some()
    }

    fn has_encoder(&self) -> bool {
        self.ports.encoder.is_some()
    }

    /// Where the files name none, any special token ends a text.
    fn end_tokens(&self, tokenizer: &Tokenizer) -> Vec<u32> {
        if !self.settings.end_tokens.is_empty() {
            return self.settings.end_tokens.clone();
        }
        let named = self.settings.special_tokens.get("eos_token").and_then(|token| tokenizer.id_of(token));
        named.map_or_else(|| tokenizer.special_ids(), |id| vec![id])
    }
}
