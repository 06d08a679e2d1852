//! The values in an event of Chrome's trace format. One that is there but malformed is an error, never a default.

use engine::{Error, Result, error};
use serde_json::Value;

use crate::analysis::shown;

/// The format's types of event.
const PHASES: &str = "BEXiICbneSTpFstfPNODMVvRc()=";

/// `ph`. Writers end their lists with all sorts of dummies, so it is checked only where there is a duration to lose.
pub fn phase(event: &Value) -> Result<&str> {
    match event["ph"].as_str() {
        Some(phase) if phase.len() == 1 && PHASES.contains(phase) => Ok(phase),
        _ if event["dur"].is_null() => Ok(""),
        _ => Err(malformed(&event["ph"], "ph", "a type of event, such as \"X\"")),
    }
}

/// `ts`, which may be negative.
pub fn start(event: &Value) -> Result<f64> {
    number(&event["ts"]).ok_or_else(|| malformed(&event["ts"], "ts", "a number of microseconds"))
}

/// `dur`.
pub fn duration(event: &Value) -> Result<f64> {
    let duration = number(&event["dur"]).filter(|&duration| duration >= 0.0);
    duration.ok_or_else(|| malformed(&event["dur"], "dur", "a number of microseconds from 0"))
}

/// A size or a count, and NaN where there is none. `key` names it in errors, here and below.
pub fn amount(value: &Value, key: &str) -> Result<f64> {
    let amount = number(value).filter(|&amount| amount >= 0.0).or(value.is_null().then_some(f64::NAN));
    amount.ok_or_else(|| malformed(value, key, "a number from 0"))
}

/// The row that a count from 1 stands for.
pub fn row(value: &Value, key: &str) -> Result<usize> {
    let count = number(value).filter(|count| *count >= 1.0 && count.fract() == 0.0);
    count.map(|count| count as usize - 1).ok_or_else(|| malformed(value, key, "a count from 1"))
}

pub fn rank(value: &Value) -> Result<i32> {
    let rank = number(value).filter(|&rank| f64::from(rank as i32) == rank);
    rank.map(|rank| rank as i32).ok_or_else(|| malformed(value, "rank", "a whole number"))
}

pub fn text<'a>(value: &'a Value, key: &str) -> Result<&'a str> {
    value.as_str().ok_or_else(|| malformed(value, key, "text"))
}

pub fn items<'a>(value: &'a Value, key: &str) -> Result<&'a [Value]> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| malformed(value, key, "a list"))
}

/// Some programs write their numbers as text.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|number| number.is_finite())
}

pub fn malformed(value: &Value, key: &str, expected: &str) -> Error {
    let given = if value.is_null() { "missing".into() } else { shown(&value.to_string(), 40) };
    error!(File, "`{key}` is {given}, but must be {expected}")
}
