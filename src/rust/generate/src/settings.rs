//! What the files beside a model say about generating, in the layouts of transformers and onnxruntime-genai.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::Path;

use engine::{Result, error};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::folder;
use crate::speech::SpeechSettings;
use crate::timestamps::Timestamps;

const CONFIG: &str = "config.json";
const GENERATION: &str = "generation_config.json";
const GENAI: &str = "genai_config.json";
const TOKENIZER: &str = "tokenizer_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const TEMPLATE: &str = "chat_template.jinja";

const SPECIAL_NAMES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

pub struct Settings {
    pub(crate) end_tokens: Vec<u32>,
    /// What an empty prompt becomes.
    pub(crate) first_token: Option<u32>,
    /// What a decoder behind an encoder reads before it writes. It is empty if the files do not say.
    pub(crate) decoder_prompt: Vec<u32>,
    /// Tokens that are never written.
    pub(crate) suppressed_tokens: Vec<u32>,
    /// The most tokens that a graph can see.
    pub(crate) context: Option<usize>,
    pub(crate) cache_heads: Option<usize>,
    pub(crate) head_size: Option<usize>,
    pub(crate) chat_template: Option<String>,
    /// By the names that templates use, such as `bos_token`.
    pub(crate) special_tokens: BTreeMap<String, String>,
    /// Whether the space before punctuation is taken out of decoded text.
    pub(crate) cleans_spaces: bool,
    pub(crate) speech: Option<SpeechSettings>,
}

impl Settings {
    /// From the files beside a model's file, or one folder up.
    pub fn read(model: &Path) -> Result<Self> {
        let mut files = Map::new();
        for name in [CONFIG, GENERATION, GENAI, TOKENIZER, SPECIAL_TOKENS, TEMPLATE] {
            let Some(path) = folder::nearby(model, name) else { continue };
            let unreadable = |cause: String| error!(File, "cannot read `{}`: {cause}", path.display());
            let text = std::fs::read_to_string(&path).map_err(|cause| unreadable(cause.to_string()))?;
            let content = match name {
                TEMPLATE => json!({ "text": text }),
                _ => serde_json::from_str(without_mark(&text))
                    .map_err(|cause| unreadable(cause.to_string()))?,
            };
            files.insert(name.into(), content);
        }
        Self::from_files(&Files(files.into()))
    }

    /// From an object with the content of each file under its name. That of the template is `{"text": ...}`.
    pub fn from_json(json: &str) -> Result<Self> {
        let files =
            serde_json::from_str(json).map_err(|cause| error!(File, "the settings are damaged: {cause}"))?;
        Self::from_files(&Files(files))
    }

    fn from_files(files: &Files) -> Result<Self> {
        let start = files.generation::<u32>("decoder_start_token_id")?;
        let forced = files.generation::<u32>("forced_bos_token_id")?;
        Ok(Self {
            end_tokens: files.generation::<Tokens>("eos_token_id")?.map(Tokens::all).unwrap_or_default(),
            first_token: files.generation::<u32>("bos_token_id")?,
            decoder_prompt: start
                .map(|start| [start].into_iter().chain(forced).collect())
                .unwrap_or_default(),
            suppressed_tokens: files.suppressed_tokens()?,
            context: files.first(&[
                (GENAI, "model/context_length"),
                (CONFIG, "max_position_embeddings"),
                (CONFIG, "n_positions"),
            ])?,
            cache_heads: files
                .first(&[(GENAI, "model/decoder/num_key_value_heads"), (CONFIG, "num_key_value_heads")])?,
            head_size: files.first(&[(GENAI, "model/decoder/head_size"), (CONFIG, "head_dim")])?,
            chat_template: files.chat_template()?,
            special_tokens: files.special_tokens()?,
            cleans_spaces: files.first(&[(TOKENIZER, "clean_up_tokenization_spaces")])?.unwrap_or(false),
            speech: files.speech()?,
        })
    }
}

fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

#[derive(serde::Deserialize)]
#[serde(untagged)]
enum Tokens {
    One(u32),
    Several(Vec<u32>),
}

impl Tokens {
    fn all(self) -> Vec<u32> {
        match self {
            Self::One(token) => vec![token],
            Self::Several(tokens) => tokens,
        }
    }
}

#[derive(serde::Deserialize)]
#[serde(untagged)]
enum SpecialToken {
    Plain(String),
    WithOptions { content: String },
}

#[derive(serde::Deserialize)]
#[serde(untagged)]
enum Templates {
    One(String),
    Named(Vec<NamedTemplate>),
}

#[derive(serde::Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

struct Files(Value);

impl Files {
    /// The first of these entries that is set. The files say "none" with `null` or -1.
    fn first<T: DeserializeOwned>(&self, places: &[(&str, &str)]) -> Result<Option<T>> {
        for (file, entry) in places {
            let found = self.0.pointer(&format!("/{file}/{entry}"));
            if let Some(value) = found.filter(|value| !value.is_null() && **value != -1) {
                return T::deserialize(value).map(Some).map_err(|_| {
                    error!(File, "`{entry}` in `{file}` cannot be {:.80}", value.to_string())
                        .hint("Mend the file, and load the model again.")
                });
            }
        }
        Ok(None)
    }

    fn generation<T: DeserializeOwned>(&self, entry: &str) -> Result<Option<T>> {
        self.first(&[(GENERATION, entry), (GENAI, &format!("model/{entry}")), (CONFIG, entry)])
    }

    fn suppressed_tokens(&self) -> Result<Vec<u32>> {
        let mut tokens: Vec<u32> = self.generation("suppress_tokens")?.unwrap_or_default();
        let words: Vec<Vec<u32>> = self.generation("bad_words_ids")?.unwrap_or_default();
        tokens.extend(words.into_iter().filter(|word| word.len() == 1).flatten());
        Ok(tokens)
    }

    /// `None` unless they are Whisper's.
    fn speech(&self) -> Result<Option<SpeechSettings>> {
        let Some(none_token) = self.generation("no_timestamps_token_id")? else { return Ok(None) };
        let Some(end_token) = self.generation("eos_token_id")? else { return Ok(None) };
        let size = |entry| self.first::<NonZeroU16>(&[(CONFIG, entry)]);
        let Some(bands) = size("num_mel_bins")? else { return Ok(None) };
        let Some(positions) = size("max_source_positions")? else { return Ok(None) };
        let Some(context) = size("max_target_positions")? else { return Ok(None) };
        let is_multilingual = self.generation("is_multilingual")?.unwrap_or(true);
        Ok(Some(SpeechSettings {
            bands: bands.get().into(),
            positions: positions.get().into(),
            context: context.get().into(),
            languages: self.generation("lang_to_id")?.filter(|_| is_multilingual).unwrap_or_default(),
            transcribe_token: self.generation("task_to_id/transcribe")?,
            suppressed_first_tokens: self.generation("begin_suppress_tokens")?.unwrap_or_default(),
            timestamps: Timestamps {
                end_token,
                none_token,
                latest_start: self.generation("max_initial_timestamp_index")?,
            },
        }))
    }

    fn chat_template(&self) -> Result<Option<String>> {
        Ok(match self.first(&[(TEMPLATE, "text"), (TOKENIZER, "chat_template")])? {
            None => None,
            Some(Templates::One(template)) => Some(without_mark(&template).into()),
            Some(Templates::Named(all)) => {
                let default = all.into_iter().find(|named| named.name == "default");
                let none = || error!(File, "none of the chat templates in `{TOKENIZER}` is named `default`");
                Some(default.ok_or_else(none)?.template)
            }
        })
    }

    fn special_tokens(&self) -> Result<BTreeMap<String, String>> {
        let mut tokens = BTreeMap::new();
        for name in SPECIAL_NAMES {
            if let Some(SpecialToken::Plain(content) | SpecialToken::WithOptions { content }) =
                self.first(&[(TOKENIZER, name), (SPECIAL_TOKENS, name)])?
            {
                tokens.insert(name.into(), content);
            }
        }
        Ok(tokens)
    }
}
