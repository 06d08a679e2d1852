//! Operators on strings, which run on the host.

use regex::Regex;
use rustc_hash::FxHashSet;

use super::prelude::*;
use crate::error;
use crate::lower::broadcast_shapes;
use crate::tensor::{Tensor, checked_len};

fn strings<'a>(node: &Node<'a>, index: usize) -> Result<&'a Value> {
    let x = node.input(index)?;
    ensure!(x.dtype() == DType::Str, Model, "input {index} is {}, not strings", x.dtype());
    Ok(x)
}

fn concat(node: &Node, b: &mut Builder) -> Result<Value> {
    let (x, y) = (strings(node, 0)?, strings(node, 1)?);
    let shape = broadcast_shapes([x.shape(), y.shape()].into_iter())?;
    let joined = b.host(&[&x.broadcast_to(&shape)?, &y.broadcast_to(&shape)?], |inputs| {
        let joined = inputs[0].strings().iter().zip(inputs[1].strings()).map(|(x, y)| format!("{x}{y}"));
        Ok(vec![Tensor::from_strings(inputs[0].shape(), joined.collect())])
    });
    Ok(joined?.remove(0))
}

/// At most `limit` parts. With no delimiter, runs of white space part the words, and none is left at the ends.
fn parts<'a>(text: &'a str, delimiter: &str, limit: usize) -> Vec<&'a str> {
    if !delimiter.is_empty() {
        return text.splitn(limit, delimiter).collect();
    }
    let (mut words, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        let cut = rest.split_once(char::is_whitespace).filter(|_| words.len() + 1 < limit);
        let (word, after) = cut.unwrap_or((rest, ""));
        words.push(word);
        rest = after.trim_start();
    }
    words
}

fn split(node: &Node, b: &mut Builder) -> Result<Vec<Item>> {
    let delimiter = node.attr_or("delimiter", "")?.to_owned();
    let limit = usize::try_from(node.attr_or("maxsplit", -1i64)?).map_or(usize::MAX, |cuts| cuts + 1);
    let outputs = b.host(&[strings(node, 0)?], move |inputs| {
        let rows: Vec<_> = inputs[0].strings().iter().map(|text| parts(text, &delimiter, limit)).collect();
        let width = rows.iter().map(Vec::len).max().unwrap_or(0);
        let shape = [inputs[0].shape(), &[width]].concat();
        checked_len(&shape)?;
        let padded = rows.iter().flat_map(|row| (0..width).map(|i| row.get(i).copied().unwrap_or("").into()));
        let counts = Tensor::from_values(DType::I64, inputs[0].shape(), rows.iter().map(Vec::len))?;
        Ok(vec![Tensor::from_strings(&shape, padded.collect()), counts])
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
        let kept = inputs[0].strings().iter().filter(|word| !stop_words.contains(&fold(word)));
        let mut kept: Vec<String> = kept.map(|word| change(word)).collect();
        kept.resize(kept.len().max(1), String::new());
        Ok(vec![Tensor::from_strings(&[1, kept.len()][2 - inputs[0].shape().len()..], kept)])
    });
    Ok(kept?.remove(0))
}

/// RE2's syntax in that of the `regex` crate. In RE2 the short classes are ASCII, `\Q` quotes, and a class has
/// neither classes nor set operations inside it.
fn from_re2(pattern: &str) -> String {
    let (mut out, mut rest) = (String::new(), pattern);
    // Where the open class's first member is, which may be `]`.
    let mut class: Option<usize> = None;
    while let Some(first) = rest.chars().next() {
        let escaped = rest.strip_prefix('\\').and_then(|after| after.chars().next());
        let mut len = first.len_utf8() + escaped.map_or(0, char::len_utf8);
        match (first, escaped) {
            (_, Some('Q')) => {
                let quoted = rest[2..].split("\\E").next().unwrap_or_default();
                out += &regex::escape(quoted);
                len = rest.len().min(quoted.len() + 4);
            }
            (_, Some(short @ ('d' | 'w' | 's' | 'D' | 'W' | 'S'))) => {
                let members = match short.to_ascii_lowercase() {
                    'd' => "0-9",
                    'w' => "0-9A-Za-z_",
                    _ => r"\t\n\f\r ",
                };
                out += &format!("[{}{members}]", if short.is_uppercase() { "^" } else { "" });
            }
            (_, Some('b' | 'B')) => out += &format!("(?-u:{})", &rest[..len]),
            (_, Some(angle @ ('<' | '>'))) => out.push(angle),
            ('[', _) if class.is_none() => {
                len += usize::from(rest[1..].starts_with('^'));
                out += &rest[..len];
                class = Some(out.len());
            }
            ('[', _) if rest.starts_with("[:") && rest.contains(":]") => {
                len = rest.find(":]").map_or(len, |end| end + 2);
                out += &rest[..len];
            }
            ('[' | '&' | '~', _) if class.is_some() => out.extend(['\\', first]),
            _ => {
                class = class.filter(|&start| first != ']' || start == out.len());
                out += &rest[..len];
            }
        }
        rest = &rest[len..];
    }
    out
}

fn regex_full_match(node: &Node, b: &mut Builder) -> Result<Value> {
    let regex = node.prepared(|| {
        let pattern: &str = node.attr("pattern")?;
        let translated = from_re2(pattern);
        // The pattern is checked alone, since the group around it could balance stray brackets.
        let whole = Regex::new(&translated).and_then(|_| Regex::new(&format!(r"\A(?:{translated})\z")));
        whole.map_err(|cause| {
            let cause = cause.to_string();
            error!(
                Model,
                "its pattern `{pattern}` is not valid ({})",
                cause.lines().last().unwrap_or_default()
            )
        })
    })?;
    let matches = b.host(&[strings(node, 0)?], move |inputs| {
        let matches = inputs[0].strings().iter().map(|text| regex.is_match(text));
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
