//! onnxruntime's Tokenizer, with which scikit-learn's vectorisers are exported.

use std::ops::Range;

use regex::Regex;
use regex_automata::{Anchored, Input, MatchKind, meta};

use super::text::{bad_pattern, from_re2, new_strings, strings, text_len};
use crate::interrupt::{heed, heeding};
use crate::ops::prelude::*;
use crate::tensor::{Tensor, listed};

const START_OF_TEXT: &str = "\u{2}";
const END_OF_TEXT: &str = "\u{3}";

/// Of the matches that start first, it finds the longest, whatever the order of its alternatives.
struct Pattern {
    first: Regex,
    longest: meta::Regex,
}

impl Pattern {
    fn new(pattern: &str) -> Result<Self> {
        let translated = from_re2(pattern);
        let first = Regex::new(&translated).map_err(|cause| bad_pattern(pattern, cause))?;
        let longest = meta::Regex::builder()
            .configure(meta::Config::new().match_kind(MatchKind::All))
            .build(&translated);
        Ok(Self { first, longest: longest.map_err(|cause| bad_pattern(pattern, cause))? })
    }

    fn find(&self, text: &str, from: usize) -> Option<Range<usize>> {
        heed();
        let start = (from <= text.len()).then(|| self.first.find_at(text, from))??.start();
        self.longest.find(Input::new(text).range(start..).anchored(Anchored::Yes)).map(|found| found.range())
    }
}

/// The place after the character at `at`.
fn after_character(text: &str, at: usize) -> usize {
    at + text[at..].chars().next().map_or(1, char::len_utf8)
}

enum Rule {
    Characters,
    Matches(Pattern),
    /// Each cuts the parts that the one before it left.
    Separators(Vec<Pattern>),
}

struct Tokenizer {
    rule: Rule,
    /// Shorter tokens are dropped.
    least_characters: usize,
    has_marks: bool,
    padding: String,
}

impl Tokenizer {
    fn read(node: &Node) -> Result<Self> {
        let separators: &[String] = node.attr_or("separators", &[][..])?;
        let rule = match (separators, node.attr_or("tokenexp", "")?) {
            ([], "") => bail!(Model, "it needs `tokenexp` or `separators`"),
            ([], ".") => Rule::Characters,
            ([], pattern) => Rule::Matches(Pattern::new(pattern)?),
            ([only], _) if only.is_empty() => Rule::Characters,
            _ => Rule::Separators(
                separators.iter().map(|pattern| Pattern::new(pattern)).collect::<Result<_>>()?,
            ),
        };
        let least_characters = node.attr("mincharnum")?;
        let fits = least_characters == 1 || (least_characters > 1 && !matches!(rule, Rule::Characters));
        ensure!(fits, Model, "its `mincharnum` cannot be {least_characters}");
        let padding = node.attr::<&str>("pad_value")?.into();
        Ok(Self { rule, least_characters, has_marks: node.attr("mark")?, padding })
    }

    fn is_long_enough(&self, token: &str) -> bool {
        token.chars().nth(self.least_characters - 1).is_some()
    }

    fn matches<'t>(&self, pattern: &Pattern, text: &'t str) -> impl Iterator<Item = &'t str> {
        let mut from = 0;
        std::iter::from_fn(move || {
            loop {
                let found = pattern.find(text, from)?;
                if self.is_long_enough(&text[found.clone()]) {
                    from = found.end;
                    return Some(&text[found]);
                }
                from = after_character(text, found.start);
            }
        })
    }

    fn between<'t>(&self, separator: &Pattern, text: &'t str) -> impl Iterator<Item = &'t str> {
        let mut from = 0;
        let parts = std::iter::from_fn(move || {
            let rest = text.get(from..)?;
            let Some(found) = separator.find(text, from) else {
                from = usize::MAX;
                return Some(rest);
            };
            let part = &text[from..found.start];
            from = if found.is_empty() { after_character(text, found.start) } else { found.end };
            Some(part)
        });
        parts.filter(|part| self.is_long_enough(part))
    }

    /// No token is empty, so a text has no more of them than bytes.
    fn tokens<'t>(&self, text: &'t str) -> Vec<&'t str> {
        let most = text.len();
        let mut tokens = match &self.rule {
            Rule::Characters => listed(most, text.split_inclusive(|_| true)),
            Rule::Matches(pattern) => listed(most, self.matches(pattern, text)),
            Rule::Separators(separators) => separators.iter().fold(vec![text], |parts, separator| {
                listed(most, parts.into_iter().flat_map(|part| self.between(separator, part)))
            }),
        };
        tokens.shrink_to_fit();
        tokens
    }

    /// The tokens of each text along a new last axis, padded to the most that any has.
    fn apply(&self, x: &Tensor) -> Result<Tensor> {
        if x.is_empty() {
            return Tensor::zeros(DType::Str, x.shape());
        }
        let rows = listed(x.len(), heeding(x.strings().iter()).map(|text| self.tokens(text)));
        let most = rows.iter().map(Vec::len).max().unwrap_or(0);
        let width = most + if self.has_marks && most > 0 { 2 } else { 0 };
        let padded = rows.iter().flat_map(|row| {
            let [start, end] = [START_OF_TEXT, END_OF_TEXT].map(|mark| self.has_marks.then_some(mark));
            let marked = start.into_iter().chain(row.iter().copied()).chain(end);
            marked.chain(std::iter::repeat(&self.padding[..])).take(width).map(String::from)
        });
        let bytes = (x.len() * width).saturating_mul(self.padding.len()).saturating_add(text_len(x));
        new_strings(&[x.shape(), &[width]].concat(), bytes, padded)
    }
}

fn tokenizer(node: &Node, b: &mut Builder) -> Result<Value> {
    let x = strings(node, 0)?;
    ensure!(matches!(x.rank(), 1 | 2), Model, "its input has rank {}, not 1 or 2", x.rank());
    let tokenizer = node.prepared(|| Tokenizer::read(node))?;
    Ok(b.host(&[x], move |inputs| Ok(vec![tokenizer.apply(&inputs[0])?]))?.remove(0))
}

pub const OPERATORS: &[Operator] = &[one("Tokenizer", 1, tokenizer).host().domain("com.microsoft")];
