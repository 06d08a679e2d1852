//! The text of StarPU's files: `Key: value` lines, with a blank line after each record.

use std::borrow::Cow;
use std::fmt::Write;
use std::str::FromStr;

use engine::{Error, Result, error};

use super::scan::{amount, lines, not_a_number, pause};

/// StarPU leaves out the blank line after `EndDependencies`. The next record starts with one of these.
const OPENING_KEYS: [&str; 5] = ["Name", "Model", "File", "JobId", "Control"];
/// StarPU writes about thirty. The bound keeps look-ups short in a file that is no list of records.
const MAX_FIELDS: usize = 256;

pub struct Field<'a> {
    key: &'a str,
    pub value: &'a str,
    line: usize,
}

#[derive(Default)]
pub struct Record<'a> {
    fields: Vec<Field<'a>>,
    /// Whether the file ends in it, before its blank line.
    pub is_open: bool,
}

/// Calls `take` with each record, and returns the first line that is neither a field nor a comment.
pub fn read<'a>(text: &'a str, take: &mut dyn FnMut(&Record<'a>) -> Result<()>) -> Result<Option<usize>> {
    let mut record = Record::default();
    let mut stray = None;
    let mut end = |record: &mut Record<'a>| {
        let taken = if record.fields.is_empty() { Ok(()) } else { take(record) };
        record.fields.clear();
        taken
    };
    for (number, line) in (1..).zip(lines(text)) {
        pause(number)?;
        match line.split_once(':').map(|(key, value)| (key.trim_end(), value.trim_start())) {
            Some((key, value)) if is_key(key) => {
                if record.ends_before(key) {
                    end(&mut record)?;
                }
                engine::ensure!(
                    record.fields.len() < MAX_FIELDS,
                    File,
                    "line {number}: the record has no end"
                );
                record.fields.push(Field { key, value, line: number });
            }
            _ if line.is_empty() => end(&mut record)?,
            _ if line.starts_with(['#', '%']) => {}
            _ => stray = stray.or(Some(number)),
        }
    }
    record.is_open = true;
    end(&mut record).map(|()| stray)
}

fn is_key(key: &str) -> bool {
    !key.is_empty() && key.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
}

impl<'a> Record<'a> {
    /// Whether this key starts another record, though no blank line came first.
    fn ends_before(&self, key: &str) -> bool {
        let ran_on = self.fields.last().is_some_and(|last| last.key == "EndDependencies");
        (ran_on && OPENING_KEYS.contains(&key)) || self.get(key).is_some()
    }

    /// As for StarPU's own tools, the case of a key makes no difference.
    pub fn get(&self, key: &str) -> Option<&Field<'a>> {
        self.fields.iter().find(|field| field.key.eq_ignore_ascii_case(key))
    }

    pub fn need(&self, key: &str) -> Result<&Field<'a>> {
        self.get(key).ok_or_else(|| error!(File, "line {}: the record has no `{key}`", self.fields[0].line))
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.get(key).map(|field| decode(field.value).into_owned())
    }

    pub fn words(&self, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.get(key).map_or("", |field| field.value).split_ascii_whitespace()
    }

    pub fn integer<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        self.get(key).map(Field::integer).transpose()
    }

    pub fn amount(&self, key: &str) -> Result<Option<f64>> {
        self.get(key).map(|field| amount(field.value).map_err(|error| field.blame(error))).transpose()
    }
}

impl Field<'_> {
    pub fn integer<T: FromStr>(&self) -> Result<T> {
        self.value.parse().map_err(|_| self.blame(not_a_number(self.value)))
    }

    /// Of a time in milliseconds. StarPU prints nine decimals at most, and rounding to them undoes the change of unit.
    pub fn micros(&self) -> Result<f64> {
        let millis = self.value.parse().ok().filter(|millis: &f64| millis.is_finite());
        millis.map(|millis| (millis * 1e9).round() / 1e6).ok_or_else(|| self.blame(not_a_number(self.value)))
    }

    pub fn blame(&self, error: Error) -> Error {
        error.at(format_args!("line {}, `{}`", self.line, self.key))
    }
}

/// For a whole value. Blanks at its ends would be trimmed, so they are encoded too.
pub fn encode(text: &str) -> String {
    let is_inside = |at: usize| at > 0 && at + 1 < text.len();
    encode_unless(text, &is_inside)
}

/// For an item of a list.
pub fn encode_word(text: &str) -> String {
    encode_unless(text, &|_| false)
}

fn encode_unless(text: &str, keeps_space_at: &dyn Fn(usize) -> bool) -> String {
    let mut encoded = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let is_special = matches!(c, '%' | ':') || c.is_control() || c.is_whitespace();
        if is_special && !(c == ' ' && keeps_space_at(at)) {
            c.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| _ = write!(encoded, "%{byte:02X}"));
        } else {
            encoded.push(c);
        }
    }
    encoded
}

/// Text that is not validly encoded stays as it is.
pub fn decode(text: &str) -> Cow<'_, str> {
    let decoded = |(first, rest): (&str, &str)| {
        let mut bytes = first.as_bytes().to_vec();
        for part in rest.split('%') {
            let (code, plain) = part.split_at_checked(2)?;
            bytes.push(u8::from_str_radix(code, 16).ok().filter(|_| !code.starts_with('+'))?);
            bytes.extend(plain.bytes());
        }
        String::from_utf8(bytes).ok()
    };
    text.split_once('%').and_then(decoded).map_or(text.into(), Cow::Owned)
}
