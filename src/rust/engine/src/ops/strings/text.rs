//! Operators on strings, which run on the host.

use regex::Regex;
use rustc_hash::FxHashSet;

use crate::error;
use crate::interrupt::{heed, heeding};
use crate::lower::broadcast_shapes;
use crate::ops::prelude::*;
use crate::tensor::{Block, Tensor, checked_len, listed};

/// The bytes in one result. Each StringConcat may double them, so a few nodes could else fill the memory.
const MAX_TEXT: usize = i32::MAX as usize;
/// What a string takes besides its text: its place in a list, and what the allocator adds.
const BYTES_A_STRING: usize = size_of::<String>() + 32;

pub fn strings<'a>(node: &Node<'a>, index: usize) -> Result<&'a Value> {
    let x = node.input(index)?;
    ensure!(x.dtype() == DType::Str, Model, "input {index} is {}, not strings", x.dtype());
    Ok(x)
}

/// New strings, with about `bytes` of text in all. Making one cannot fail, so the memory is asked for first.
pub fn new_strings(shape: &[usize], bytes: usize, strings: impl Iterator<Item = String>) -> Result<Tensor> {
    let len = checked_len(shape)?;
    ensure!(bytes <= MAX_TEXT, Limit, "it would make more than {MAX_TEXT} bytes of text");
    Block::zeroed(bytes + len * BYTES_A_STRING)?;
    Ok(Tensor::from_strings(shape, listed(len, strings)))
}

pub fn text_len(x: &Tensor) -> usize {
    x.strings().iter().map(String::len).sum()
}

fn concat(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = strings(node, 0)?;
    let y = strings(node, 1)?;
    let shape = broadcast_shapes([x.shape(), y.shape()].into_iter())?;
    let joined = b.host(&[&x.broadcast_to(&shape)?, &y.broadcast_to(&shape)?], move |inputs| {
        let joined = inputs[0].strings().iter().zip(inputs[1].strings()).map(|(x, y)| [&x[..], y].concat());
        Ok(vec![new_strings(&shape, inputs.iter().map(text_len).sum(), joined)?])
    });
    Ok(joined?.remove(0))
}

/// At most `limit` parts. With no delimiter, runs of white space part the words, and none is left at the ends.
fn parts<'a>(text: &'a str, delimiter: &'a str, limit: usize) -> Box<dyn Iterator<Item = &'a str> + 'a> {
    if !delimiter.is_empty() {
        return Box::new(text.splitn(limit, delimiter));
    }
    let mut rest = text.trim();
    Box::new((1..).map_while(move |count| {
        let cut = rest.split_once(char::is_whitespace).filter(|_| count < limit);
        let (word, after) = cut.unwrap_or((rest, ""));
        rest = after.trim_start();
        Some(word).filter(|word| !word.is_empty())
    }))
}

fn split(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let delimiter = node.attr_or("delimiter", "")?.to_owned();
    let limit = usize::try_from(node.attr_or("maxsplit", -1i64)?).map_or(usize::MAX, |cuts| cuts + 1);
    let outputs = b.host(&[strings(node, 0)?], move |inputs| {
        let x = &inputs[0];
        let rows = inputs[0].strings().iter().map(|text| parts(text, &delimiter, limit));
        let counts =
            Tensor::from_values(DType::I64, x.shape(), rows.clone().map(|row| heeding(row).count()))?;
        let width = counts.as_slice::<i64>().iter().max().map_or(0, |&most| most as usize);
        let padded = rows.flat_map(|row| row.chain(std::iter::repeat("")).take(width).map(String::from));
        Ok(vec![new_strings(&[x.shape(), &[width]].concat(), text_len(x), padded)?, counts])
    });
    Ok(outputs?.into_iter().map(Item::from).collect())
}

/// One letter for each, whatever its neighbours, as C's `towlower` gives in the runtimes that models are made for.
fn lower(text: &str) -> String {
    text.chars().filter_map(|letter| letter.to_lowercase().next()).collect()
}

fn upper(text: &str) -> String {
    let single = |letter: char| Some(letter.to_uppercase()).filter(|upper| upper.len() == 1)?.next();
    text.chars().map(|letter| single(letter).unwrap_or(letter)).collect()
}

/// Drops stop words, then changes the case. If no word is left, one empty string is.
fn normalizer(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = strings(node, 0)?;
    ensure!(matches!(x.shape(), [_] | [1, _]), Model, "its input has shape {}, not one row", show(x.shape()));
    let language = node.attr_or("locale", "")?.split(['_', '-', '.']).next().unwrap_or_default();
    ensure!(
        !["tr", "az"].contains(&language),
        Unsupported,
        "the letter cases of locale `{language}` are not supported"
    );
    let change: fn(&str) -> String = match node.attr_or("case_change_action", "NONE")? {
        "LOWER" => lower,
        "UPPER" => upper,
        "NONE" => str::to_owned,
        other => bail!(Model, "`{other}` is not a change of case"),
    };
    let fold: fn(&str) -> String =
        if node.attr_or("is_case_sensitive", false)? { str::to_owned } else { lower };
    let stop_words: FxHashSet<String> =
        node.attr_or::<&[String]>("stopwords", &[])?.iter().map(|word| fold(word)).collect();
    let kept = b.host(&[x], move |inputs| {
        let x = &inputs[0];
        let mut kept =
            listed(x.len(), heeding(x.strings().iter()).filter(|word| !stop_words.contains(&fold(word))));
        let blank = String::new();
        kept.resize(kept.len().max(1), &blank);
        let shape = &[1, kept.len()][2 - x.shape().len()..];
        Ok(vec![new_strings(shape, text_len(x), kept.into_iter().map(|word| change(word)))?])
    });
    Ok(kept?.remove(0))
}

/// RE2's syntax in that of the `regex` crate. In RE2 the short classes are ASCII, `\Q` quotes, and a class has
/// neither classes nor set operations inside it.
pub fn from_re2(pattern: &str) -> String {
    let mut out = String::new();
    let mut rest = pattern;
    // Where the open class's first member is, which may be `]`.
    let mut class: Option<usize> = None;
    while let Some(first) = rest.chars().next() {
        let escaped = rest.strip_prefix('\\').and_then(|after| after.chars().next());
        let len = match escaped {
            Some(escaped) => translate_escape(rest, escaped, &mut out),
            None => translate_plain(rest, first, &mut class, &mut out),
        };
        rest = &rest[len..];
    }
    out
}

/// For a `pattern` that starts with a backslash and `escaped`. Returns the bytes of it that are done.
fn translate_escape(pattern: &str, escaped: char, out: &mut String) -> usize {
    let len = 1 + escaped.len_utf8();
    match escaped {
        'Q' => {
            let quoted = pattern[len..].split("\\E").next().unwrap_or_default();
            *out += &regex::escape(quoted);
            return pattern.len().min(len + quoted.len() + "\\E".len());
        }
        'd' => *out += "[0-9]",
        'D' => *out += "[^0-9]",
        'w' => *out += "[0-9A-Za-z_]",
        'W' => *out += "[^0-9A-Za-z_]",
        's' => *out += r"[\t\n\f\r ]",
        'S' => *out += r"[^\t\n\f\r ]",
        'b' | 'B' => *out += &format!("(?-u:\\{escaped})"),
        '<' | '>' => out.push(escaped),
        _ => *out += &pattern[..len],
    }
    len
}

/// The same for one that starts with `first`, which may open or close a class.
fn translate_plain(pattern: &str, first: char, class: &mut Option<usize>, out: &mut String) -> usize {
    let mut len = first.len_utf8();
    match first {
        '[' if class.is_none() => {
            len += usize::from(pattern[1..].starts_with('^'));
            *class = Some(out.len() + len);
        }
        '[' if pattern.starts_with("[:") && pattern.contains(":]") => {
            len = pattern.find(":]").map_or(len, |end| end + 2);
        }
        '[' | '&' | '~' if class.is_some() => out.push('\\'),
        ']' if *class != Some(out.len()) => *class = None,
        _ => {}
    }
    *out += &pattern[..len];
    len
}

pub fn bad_pattern(pattern: &str, cause: impl ToString) -> crate::Error {
    let cause = cause.to_string();
    error!(Model, "its pattern `{pattern}` is not valid ({})", cause.lines().last().unwrap_or_default())
}

fn regex_full_match(node: &Node, b: &mut Builder) -> Result<Value> {
    let regex = node.prepared(|| {
        let pattern: &str = node.attr("pattern")?;
        let translated = from_re2(pattern);
        // The pattern is checked alone, since the group around it could balance stray brackets.
        let whole = Regex::new(&translated).and_then(|_| Regex::new(&format!(r"\A(?:{translated})\z")));
        whole.map_err(|cause| bad_pattern(pattern, cause))
    })?;
    let matches = b.host(&[strings(node, 0)?], move |inputs| {
        let matches = inputs[0].strings().iter().inspect(|_| heed()).map(|text| regex.is_match(text));
        Ok(vec![Tensor::from_values(DType::Bool, inputs[0].shape(), matches)?])
    });
    Ok(matches?.remove(0))
}

pub const OPERATORS: &[Operator] = &[
    one("RegexFullMatch", 20, regex_full_match).host(),
    one("StringConcat", 20, concat).host(),
    one("StringNormalizer", 10, normalizer).host(),
    many("StringSplit", 20, split).host(),
];
