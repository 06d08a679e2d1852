//! Going through a long text: its lines, the numbers in them, and pauses for an interrupt.

use engine::{Error, Result, error, interrupt};

use crate::analysis::shown;

/// Trimmed. A carriage return alone ends a line too, as a progress bar's does.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    let without_end = text.split_inclusive('\n').map(|line| match line.strip_suffix('\n') {
        Some(line) => line.trim_end_matches('\r'),
        None => line.strip_suffix('\r').unwrap_or(line),
    });
    without_end.flat_map(|line| line.split('\r')).map(str::trim)
}

/// Lets the user interrupt, at some of the counts of a long loop.
pub fn pause(count: usize) -> Result<()> {
    if count.is_multiple_of(4096) { interrupt::check() } else { Ok(()) }
}

/// A finite number that is not negative, such as a duration.
pub fn amount(text: &str) -> Result<f64> {
    let value = text.parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0);
    value.ok_or_else(|| not_a_number(text))
}

pub fn not_a_number(text: &str) -> Error {
    error!(File, "`{}` is not a valid number here", shown(text, 40))
        .hint("Numbers have a decimal point, and no separators or units.")
}
