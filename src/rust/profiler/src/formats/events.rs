//! The events of a file in Chrome's trace format, one at a time, so that a long or a cut file can be read.

use std::fmt;

use engine::{Error, Result, error};
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::scan::pause;

pub enum Item {
    OtherData(Value),
    Event(Value),
}

pub fn are_in(text: &str) -> bool {
    let text = text.trim_start();
    text.starts_with('{')
        || text.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['{', ']']))
}

/// The file is an array of events, or an object with one as `traceEvents`. Returns whether it ends early.
pub fn read(text: &str, take: &mut dyn FnMut(Item) -> Result<()>) -> Result<bool> {
    let mut json = serde_json::Deserializer::from_str(text);
    let mut sink = Sink { take, events: 0, refusal: None };
    match ((&mut sink).deserialize(&mut json).and_then(|()| json.end()), sink.refusal) {
        (_, Some(refusal)) => Err(refusal),
        (Ok(()), _) => Ok(false),
        (Err(cause), _) if cause.is_eof() && sink.events > 0 => Ok(true),
        (Err(cause), _) => Err(error!(File, "the JSON is damaged: {cause}")),
    }
}

struct Sink<'a> {
    take: &'a mut dyn FnMut(Item) -> Result<()>,
    events: usize,
    refusal: Option<Error>,
}

impl Sink<'_> {
    /// serde's errors cannot carry ours, which waits in `refusal`.
    fn keep<E: de::Error>(&mut self, outcome: Result<()>) -> std::result::Result<(), E> {
        outcome.map_err(|error| E::custom(self.refusal.insert(error)))
    }
}

impl<'de> DeserializeSeed<'de> for &mut Sink<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> std::result::Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Sink<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> std::result::Result<(), A::Error> {
        while let Some(event) = events.next_element()? {
            self.events += 1;
            let count = self.events;
            let taken =
                (self.take)(Item::Event(event)).map_err(|error| error.at(format_args!("event {count}")));
            self.keep(taken.and(pause(count)))?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> std::result::Result<(), A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            match key.as_str() {
                "traceEvents" => entries.next_value_seed(&mut *self)?,
                "otherData" => {
                    let taken = (self.take)(Item::OtherData(entries.next_value()?));
                    self.keep(taken)?;
                }
                _ => _ = entries.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}
