//! Texts to token ids and back, as a `tokenizer.json` of Hugging Face defines them.

pub use tokenizers::Encoding;
use tokenizers::{EncodeInput, PostProcessor, TruncationDirection, TruncationParams};

use crate::Result;

/// The first window of a text that is to be cut: few tokens are longer than this many bytes.
const BYTES_PER_TOKEN: usize = 16;
/// Above the longest word that a tokenizer takes as a whole.
const LEAST_WINDOW: usize = 4096;
/// The library's memory for each byte of a text, at most. It aborts the process if it gets none.
const MEMORY_PER_BYTE: usize = 256;

/// It never pads, and cuts only when it is told to: the file's own settings are there for the caller to read.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    pub own_max_length: Option<usize>,
    pub own_pad_id: Option<u32>,
    own_cut_side: TruncationDirection,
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
            own_cut_side: own.map_or(TruncationDirection::Right, |own| own.direction),
        })
    }

    /// How many special tokens go round each text, or each pair.
    pub fn special_count(&self, is_pair: bool) -> usize {
        self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(is_pair))
    }

    /// The length counts special tokens, which are never cut, so it must be above their count where they are added.
    /// Without `cuts_left`, the tokenizer's file says which end of a text goes.
    pub fn cut_at(&mut self, max_length: Option<usize>, cuts_left: Option<bool>) -> Result<()> {
        let direction = match cuts_left {
            Some(true) => TruncationDirection::Left,
            Some(false) => TruncationDirection::Right,
            None => self.own_cut_side,
        };
        let cut = TruncationParams { direction, ..Default::default() };
        self.inner.with_truncation(max_length.and(Some(cut)))?;
        // That call takes the special tokens off the length, even for texts that get none.
        if let Some((cut, max_length)) = self.inner.get_truncation_mut().zip(max_length) {
            cut.max_length = max_length;
        }
        Ok(())
    }

    /// A text or a pair, with offsets in characters. The longer text of a pair is cut first.
    pub fn encode_with_offsets(&self, text: &str, pair: Option<&str>, special: bool) -> Result<Encoding> {
        check_memory(text.len() + pair.map_or(0, str::len))?;
        let input: EncodeInput = pair.map_or(text.into(), |pair| (text, pair).into());
        let mut tokens = self.inner.encode_char_offsets(input, special)?;
        tokens.take_overflowing();
        Ok(tokens)
    }

    /// Of a text that is cut, it reads only the end that stays: a window, which grows until it has enough tokens and
    /// a wider one gives the same.
    pub fn encode(&self, text: &str, special: bool) -> Result<Vec<u32>> {
        let Some(cut) = self.inner.get_truncation() else { return self.encode_whole(text, special) };
        let mut size = cut.max_length.saturating_mul(BYTES_PER_TOKEN).max(LEAST_WINDOW);
        let mut narrower = Vec::new();
        // Two windows cost more than a text that is not much longer than they are.
        while size < text.len() / 4 {
            let ids = self.encode_whole(window(text, size, cut.direction), special)?;
            if ids.len() == cut.max_length && ids == narrower {
                return Ok(ids);
            }
            narrower = ids;
            // By an odd step, so that a long run of one character does not split alike in both.
            size = 2 * size + 1;
        }
        self.encode_whole(text, special)
    }

    fn encode_whole(&self, text: &str, special: bool) -> Result<Vec<u32>> {
        check_memory(text.len())?;
        Ok(self.inner.encode_fast(text, special)?.get_ids().to_vec())
    }

    pub fn id_of(&self, token: &str) -> Option<u32> {
        self.inner.token_to_id(token)
    }

    pub fn special_ids(&self) -> Vec<u32> {
        let added = self.inner.get_added_tokens_decoder();
        added.iter().filter(|(_, token)| token.special).map(|(&id, _)| id).collect()
    }

    /// It leaves out special tokens, and the ids that a model's vocabulary is padded with.
    pub fn decode_known(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, true)
    }

    pub fn decode(&self, ids: &[u32], special: bool) -> Result<String> {
        // The library would leave such a token out without a word.
        match ids.iter().find(|&&id| self.inner.id_to_token(id).is_none()) {
            Some(id) => Err(format!("the tokenizer has no token {id}").into()),
            None => self.inner.decode(ids, !special),
        }
    }
}

fn check_memory(bytes: usize) -> Result<()> {
    if bytes > LEAST_WINDOW {
        let mut room = Vec::<u8>::new();
        room.try_reserve_exact(bytes.saturating_mul(MEMORY_PER_BYTE))
            .map_err(|_| format!("there is no memory to read {bytes} bytes of it at once"))?;
        std::hint::black_box(room);
    }
    Ok(())
}

/// At most `size` bytes from the end of `text` that a cut leaves.
fn window(text: &str, size: usize, cut_side: TruncationDirection) -> &str {
    let is_boundary = |at: &usize| text.is_char_boundary(*at);
    match cut_side {
        TruncationDirection::Right => &text[..(0..=size).rfind(is_boundary).unwrap_or(0)],
        TruncationDirection::Left => &text[(text.len() - size..).find(is_boundary).unwrap_or(text.len())..],
    }
}
