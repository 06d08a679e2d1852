//! The text of an answer, which grows a token at a time and shows only what can no longer change.

use engine::{Result, error};
use media::text::Tokenizer;

/// What transformers' `clean_up_tokenization_spaces` takes the spaces out of, in its order.
const SPACED: [&str; 10] = [" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"];

pub struct Answer {
    /// The tokens last decoded, and then those that are not yet. A token's text depends on the one before it.
    window: Vec<u32>,
    decoded: usize,
    /// The last word, whose spaces may yet be cleaned up. It is `None` for a tokenizer that does not.
    unclean: Option<String>,
    text: String,
    /// The bytes of `text` that are part of no stop string, and those of them that have been taken.
    settled: usize,
    taken: usize,
    is_done: bool,
}

impl Answer {
    /// `before` has the tokens of the text that it continues, which decide whether it starts with a space.
    pub fn new(before: &[u32], cleans_spaces: bool) -> Self {
        Self {
            window: before.to_vec(),
            decoded: before.len(),
            unclean: cleans_spaces.then(String::new),
            text: String::new(),
            settled: 0,
            taken: 0,
            is_done: false,
        }
    }

    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// The text that has settled since the last call.
    pub fn take(&mut self) -> &str {
        &self.text[std::mem::replace(&mut self.taken, self.settled)..self.settled]
    }

    pub fn push(&mut self, token: u32, tokenizer: &Tokenizer, stop: &[String]) -> Result<()> {
        self.window.push(token);
        self.advance(tokenizer, stop)
    }

    pub fn finish(&mut self, tokenizer: &Tokenizer, stop: &[String]) -> Result<()> {
        if std::mem::replace(&mut self.is_done, true) { Ok(()) } else { self.advance(tokenizer, stop) }
    }

    fn advance(&mut self, tokenizer: &Tokenizer, stop: &[String]) -> Result<()> {
        let decoded = self.decode(tokenizer)?;
        let cleaned = self.clean(decoded);
        self.text += &cleaned;
        let open = &self.text[self.settled..];
        if let Some(at) = stop.iter().filter_map(|stop| open.find(stop)).min() {
            self.is_done = true;
            self.settled += at;
        } else {
            let may_stop =
                |at: &usize| !self.is_done && stop.iter().any(|stop| stop.starts_with(&open[*at..]));
            self.settled += open.char_indices().map(|(at, _)| at).find(may_stop).unwrap_or(open.len());
        }
        Ok(())
    }

    /// The text of the new tokens, once it ends in a whole character.
    fn decode(&mut self, tokenizer: &Tokenizer) -> Result<String> {
        let text_of =
            |ids| tokenizer.decode_known(ids).map_err(|cause| error!(File, "the tokenizer failed: {cause}"));
        let old = text_of(&self.window[..self.decoded])?;
        let all = text_of(&self.window)?;
        let new = match all.strip_prefix(&old) {
            Some(new) => new.to_string(),
            // Bytes that are no character spoil the ones before them in some tokenizers.
            None => text_of(&self.window[self.decoded..])?,
        };
        if new.is_empty() || new.ends_with(char::REPLACEMENT_CHARACTER) && !self.is_done {
            return Ok(String::new());
        }
        self.window.drain(..self.decoded);
        self.decoded = self.window.len();
        Ok(new)
    }

    fn clean(&mut self, decoded: String) -> String {
        let Some(unclean) = &mut self.unclean else { return decoded };
        *unclean += &decoded;
        // Nothing that is cleaned up spans a letter and the space after it.
        let follows_letter = |at: &usize| unclean[..*at].ends_with(char::is_alphanumeric);
        let last_space = unclean.rmatch_indices(' ').map(|(at, _)| at).find(follows_letter);
        let end = if self.is_done { unclean.len() } else { last_space.unwrap_or(0) };
        let whole: String = unclean.drain(..end).collect();
        SPACED.iter().fold(whole, |text, spaced| text.replace(spaced, spaced.trim()))
    }
}
