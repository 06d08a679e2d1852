//! A text or a conversation as the tokens that a model reads.

use engine::{Result, ensure, error};
use media::text::Tokenizer;

use crate::{Generator, Message, template};

/// A prompt that is too long is counted up to this many tokens past the context, for the error.
const COUNTED_EXCESS: usize = 100_000;

pub enum Prompt {
    /// It is read as it is.
    Text(String),
    /// It goes through the model's chat template.
    Chat(Vec<Message>),
}

impl Generator {
    /// The prompt's tokens, which leave room for an answer.
    pub fn tokens(&self, prompt: &Prompt, tokenizer: &mut Tokenizer) -> Result<Vec<u32>> {
        let limit = self.settings.context.map(|context| context.saturating_add(COUNTED_EXCESS));
        let mut tokens = match prompt {
            Prompt::Text(text) => encode(tokenizer, text, true, limit)?,
            // The template writes the special tokens itself.
            Prompt::Chat(messages) => encode(tokenizer, &self.render(messages)?, false, limit)?,
        };
        if tokens.is_empty() {
            tokens.extend(self.settings.first_token);
        }
        ensure!(!tokens.is_empty(), Input, "it is empty, and the model has no token to start with");
        match self.settings.context {
            Some(context) if tokens.len() > context || self.room_after(tokens.len()) == 0 => {
                let about = if Some(tokens.len()) == limit { "at least " } else { "" };
                let count = tokens.len();
                Err(error!(
                    Input,
                    "its {about}{count} tokens leave no room in the model's context of {context}"
                )
                .hint("Shorten it, or split it."))
            }
            _ => Ok(tokens),
        }
    }

    /// The most tokens that the answer to a prompt of this length can have.
    pub(crate) fn room_after(&self, prompt: usize) -> usize {
        let read = if self.has_encoder() { self.settings.decoder_prompt.len() } else { prompt };
        self.settings.context.map_or(usize::MAX, |context| context.saturating_sub(read))
    }

    fn render(&self, messages: &[Message]) -> Result<String> {
        let none = || {
            error!(Input, "the model has no chat template, which a chat, a conversation or `system` needs")
                .hint("Give the whole prompt as one text, or use a model that is trained for chat.")
        };
        let template = self.settings.chat_template.as_ref().ok_or_else(none)?;
        let text = template::render(template, messages, &self.settings.special_tokens)?;
        ensure!(!text.is_empty(), File, "the model's chat template gives no text");
        Ok(text)
    }
}

pub fn encode(
    tokenizer: &mut Tokenizer,
    text: &str,
    special: bool,
    limit: Option<usize>,
) -> Result<Vec<u32>> {
    let tokens = tokenizer.cut_at(limit, None).and_then(|()| tokenizer.encode(text, special));
    tokens.map_err(|cause| error!(Input, "it cannot be tokenized: {cause}"))
}
