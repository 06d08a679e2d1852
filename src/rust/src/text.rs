//! R's texts to token ids and back. The R code has already made the texts UTF-8, and taken out `NA`.

use engine::{Result, ensure, error};
use extendr_api::prelude::*;
use media::text::{Encoding, Tokenizer};

use crate::generation::entry;
use crate::tables::column;
use crate::{answer, interrupt, pool_of, to_r};

fn with_tokenizer(handle: Robj, body: impl FnOnce(&mut Tokenizer) -> Result<Robj>) -> Robj {
    answer(|| {
        let refusal = |_| error!(Input, "this is not a tokenizer");
        let mut handle = ExternalPtr::<Tokenizer>::try_from(handle).map_err(refusal)?;
        body(handle.try_addr_mut().map_err(refusal)?)
    })
}

fn set_cut(
    tokenizer: &mut Tokenizer,
    max_length: &Robj,
    cuts_left: &Robj,
    special: bool,
    is_pair: bool,
) -> Result<()> {
    let max_length = max_length.as_integer().map(|length| length as usize);
    let added = if special { tokenizer.special_count(is_pair) } else { 0 };
    let has_room = max_length.is_none_or(|length| length > added);
    ensure!(has_room, Input, "`max_length` leaves no room beside the {added} special token(s)");
    tokenizer
        .cut_at(max_length, cuts_left.as_bool())
        .map_err(|cause| error!(Input, "`max_length` does not suit: {cause}"))
}

/// `name` stands for the file in errors.
#[extendr]
fn engine_tokenizer(json: &[u8], name: &str) -> Robj {
    answer(|| {
        let tokenizer = Tokenizer::new(json).map_err(|cause| {
            error!(File, "`{name}` is not a tokenizer: {cause}")
                .hint("It must be a whole `tokenizer.json` of Hugging Face, in UTF-8.")
        })?;
        let max_length = tokenizer.own_max_length.map_or(().into(), |length| Robj::from(length as f64));
        let pad_id = tokenizer.own_pad_id.map_or(().into(), |id| Robj::from(f64::from(id)));
        Ok(list!(handle = ExternalPtr::new(tokenizer), max_length = max_length, pad_id = pad_id).into())
    })
}

/// `max_length`, `threads` and `cuts_left` may be `NULL`. `numbers` are the texts' places among the user's, for errors.
#[extendr]
fn engine_encode(
    handle: Robj,
    texts: Strings,
    numbers: &[i32],
    max_length: Robj,
    special: bool,
    threads: Robj,
    cuts_left: Robj,
) -> Robj {
    with_tokenizer(handle, |tokenizer| {
        set_cut(tokenizer, &max_length, &cuts_left, special, false)?;
        let texts: Vec<&str> = texts.iter().map(AsRef::as_ref).collect();
        let tokenizer = &*tokenizer;
        let all = interrupt::map(&pool_of(&threads), texts.len(), |at| tokenizer.encode(texts[at], special))?;
        let to_r = |(ids, number): (media::Result<Vec<u32>>, &i32)| {
            let ids = ids.map_err(|cause| error!(Input, "text {number} cannot be tokenized: {cause}"))?;
            Ok(Robj::from(ids.into_iter().map(|id| id as i32).collect::<Vec<_>>()))
        };
        Ok(List::from_values(all.into_iter().zip(numbers).map(to_r).collect::<Result<Vec<_>>>()?).into())
    })
}

/// For each text or pair, the columns of its tokens. `how` has the rest of what `engine_encode` takes. `pairs` may be
/// `NULL`.
#[extendr]
fn engine_encode_tokens(handle: Robj, texts: Strings, pairs: Robj, numbers: &[i32], how: List) -> Robj {
    with_tokenizer(handle, |tokenizer| {
        let texts: Vec<&str> = texts.iter().map(AsRef::as_ref).collect();
        let pairs: Option<Vec<&str>> =
            pairs.as_str_iter().filter(|_| !pairs.is_null()).map(Iterator::collect);
        let special = entry(&how, "special").as_bool().unwrap_or(true);
        set_cut(tokenizer, &entry(&how, "max_length"), &entry(&how, "cuts_left"), special, pairs.is_some())?;

        let tokenizer = &*tokenizer;
        let encode =
            |at: usize| tokenizer.encode_with_offsets(texts[at], pairs.as_ref().map(|all| all[at]), special);
        let all = interrupt::map(&pool_of(&entry(&how, "threads")), texts.len(), encode)?;
        let to_r = |(tokens, number): (media::Result<Encoding>, &i32)| {
            let tokens =
                tokens.map_err(|cause| error!(Input, "text {number} cannot be tokenized: {cause}"))?;
            Ok(token_columns(&tokens))
        };
        Ok(List::from_values(all.into_iter().zip(numbers).map(to_r).collect::<Result<Vec<_>>>()?).into())
    })
}

/// Texts, words and characters count from 1, and are `NA` for a token that the tokenizer added.
fn token_columns(tokens: &Encoding) -> Robj {
    let sequences = tokens.get_sequence_ids();
    let own = |value: &dyn Fn(usize) -> Option<usize>| {
        let is_own = |&at: &usize| tokens.get_special_tokens_mask()[at] == 0;
        (0..tokens.len())
            .map(|at| Some(at).filter(is_own).and_then(value).map(|it| it as i32))
            .collect::<Vec<_>>()
    };
    let columns = list!(
        id = column(tokens.get_ids(), |&id| id as i32),
        type_id = column(tokens.get_type_ids(), |&id| id as i32),
        text = own(&|at| sequences[at].map(|text| text + 1)),
        word = own(&|at| tokens.get_word_ids()[at].map(|word| word as usize + 1)),
        start = own(&|at| Some(tokens.get_offsets()[at].0 + 1)),
        end = own(&|at| Some(tokens.get_offsets()[at].1))
    );
    columns.into()
}

/// `ids` is a list of integer vectors with nothing negative.
#[extendr]
fn engine_decode(handle: Robj, ids: List, special: bool) -> Robj {
    with_tokenizer(handle, |tokenizer| {
        let decode = |ids: Robj| {
            engine::interrupt::check()?;
            let ids = bytemuck::cast_slice(ids.as_integer_slice().unwrap_or_default());
            tokenizer.decode(ids, special).map_err(|cause| error!(Input, "{cause}"))
        };
        let texts: Vec<String> = ids.values().map(decode).collect::<Result<_>>()?;
        Ok(to_r::texts(texts.iter().map(String::as_str)).into())
    })
}

extendr_module! {
    mod text;
    fn engine_tokenizer;
    fn engine_encode;
    fn engine_encode_tokens;
    fn engine_decode;
}
