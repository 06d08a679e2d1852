//! Texts to token ids and back, as a `tokenizer.json` of Hugging Face defines them.

use tokenizers::{PostProcessor, TruncationDirection, TruncationParams};

use crate::Result;

/// It never pads, and cuts only when it is told to: the file's own settings are there for the caller to read.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    pub own_max_length: Option<usize>,
    pub own_pad_id: Option<u32>,
    cut_side: TruncationDirection,
}

impl Tokenizer {
    pub fn new(json: &[u8]) -> Result<Self> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let mut inner = tokenizers::Tokenizer::from_bytes(json)?;
        let own_pad_id = inner.get_padding().map(|padding| padding.pad_id);
        let own = inner.get_truncation().cloned();
        inner.with_padding(None).with_truncation(None)?;
        Ok(Self {
            inner,
            own_pad_id,
            own_max_length: own.as_ref().map(|own| own.max_length),
            cut_side: own.map_or(TruncationDirection::Right, |own| own.direction),
        })
    }

    /// How many special tokens go round each text.
    pub fn special_count(&self) -> usize {
        self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(false))
    }

    /// The length counts special tokens, which are never cut, so it must be above their count where they are added.
    pub fn cut_at(&mut self, max_length: Option<usize>) -> Result<()> {
        let cut = TruncationParams { direction: self.cut_side, ..Default::default() };
        self.inner.with_truncation(max_length.and(Some(cut)))?;
        // That call takes the special tokens off the length, even for texts that get none.
        if let Some((cut, max_length)) = self.inner.get_truncation_mut().zip(max_length) {
            cut.max_length = max_length;
        }
        Ok(())
    }

    pub fn encode(&self, text: &str, special: bool) -> Result<Vec<u32>> {
        Ok(self.inner.encode_fast(text, special)?.get_ids().to_vec())
    }

    pub fn decode(&self, ids: &[u32], special: bool) -> Result<String> {
        // The library would leave such a token out without a word.
        match ids.iter().find(|&&id| self.inner.id_to_token(id).is_none()) {
            Some(id) => Err(format!("the tokenizer has no token {id}").into()),
            None => self.inner.decode(ids, !special),
        }
    }
}
