//! R's texts to token ids and back. The R code has already made the texts UTF-8, and taken out `NA`.

use engine::{Result, ensure, error};
use extendr_api::prelude::*;
use media::text::Tokenizer;

use crate::{answer, interrupt, pool_of, to_r};

fn with_tokenizer(handle: Robj, body: impl FnOnce(&mut Tokenizer) -> Result<Robj>) -> Robj {
    answer(|| {
        let refusal = |_| error!(Input, "this is not a tokenizer");
        let mut handle = ExternalPtr::<Tokenizer>::try_from(handle).map_err(refusal)?;
        body(handle.try_addr_mut().map_err(refusal)?)
    })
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
        let max_length = max_length.as_integer().map(|length| length as usize);
        let added = if special { tokenizer.special_count() } else { 0 };
        let has_room = max_length.is_none_or(|length| length > added);
        ensure!(has_room, Input, "`max_length` leaves no room beside the {added} special token(s)");
        tokenizer
            .cut_at(max_length, cuts_left.as_bool())
            .map_err(|cause| error!(Input, "`max_length` does not suit: {cause}"))?;

        let (texts, tokenizer): (Vec<&str>, _) = (texts.iter().map(AsRef::as_ref).collect(), &*tokenizer);
        let all = interrupt::map(&pool_of(&threads), texts.len(), |at| tokenizer.encode(texts[at], special))?;
        let to_r = |(ids, number): (media::Result<Vec<u32>>, &i32)| {
            let ids = ids.map_err(|cause| error!(Input, "text {number} cannot be tokenized: {cause}"))?;
            Ok(Robj::from(Vec::from_iter(ids.into_iter().map(|id| id as i32))))
        };
        Ok(List::from_values(all.into_iter().zip(numbers).map(to_r).collect::<Result<Vec<_>>>()?).into())
    })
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
    fn engine_decode;
}
