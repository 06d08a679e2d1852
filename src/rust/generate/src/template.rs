//! A conversation as one text, by a model's Jinja template in the environment that transformers gives it.

use std::collections::BTreeMap;
use std::fmt::Write;

use engine::{Result, error};
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Value, context};

/// The instructions that a template may run: a few tenths of a second.
const FUEL: u64 = 20_000_000;

#[derive(Clone, serde::Serialize)]
pub struct Message {
    pub role: String,
    pub content: String,
}

/// The messages are values, and are never read as a template. The text ends where the assistant is to speak.
pub fn render(
    template: &str,
    messages: &[Message],
    special_tokens: &BTreeMap<String, String>,
) -> Result<String> {
    let variables = context! {
        messages,
        add_generation_prompt => true,
        tools => (),
        documents => (),
        ..Value::from_serialize(special_tokens)
    };
    environment().render_named_str("chat template", &plain_jinja(template), variables).map_err(|cause| {
        let way_out = "Change the conversation, or write out the prompt and turn `chat` off.";
        match cause.kind() {
            ErrorKind::SyntaxError | ErrorKind::OutOfFuel => {
                error!(File, "the model's chat template is faulty: {cause}")
            }
            _ => error!(Input, "the model's chat template failed: {cause}"),
        }
        .hint(way_out)
    })
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_fuel(Some(FUEL));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_formatter(|output, _, value| Ok(output.write_str(&as_python_prints(value))?));
    environment.add_filter("tojson", to_json);
    environment.add_function("raise_exception", |message: String| Err::<(), _>(failure(message)));
    environment.add_function("strftime_now", strftime_now);
    environment
}

/// Jinja reads every line ending as `\n`. transformers' tag `generation` marks text for training, and shows it.
fn plain_jinja(template: &str) -> String {
    let source = template.replace("\r\n", "\n").replace('\r', "\n");
    let plain_tag = |rest: &str| {
        let tag = rest.split_once("%}").map_or("", |(tag, _)| tag.trim_matches(['-', '+']).trim());
        match tag {
            "generation" => rest.replacen(tag, "if true", 1),
            "endgeneration" => rest.replacen(tag, "endif", 1),
            _ => rest.into(),
        }
    };
    source.split("{%").map(plain_tag).collect::<Vec<_>>().join("{%")
}

fn failure(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

fn as_python_prints(value: &Value) -> String {
    match value.kind() {
        ValueKind::None => "None".into(),
        ValueKind::Bool if value.is_true() => "True".into(),
        ValueKind::Bool => "False".into(),
        _ => value.to_string(),
    }
}

fn strftime_now(format: &str) -> std::result::Result<String, Error> {
    let mut text = String::new();
    write!(text, "{}", chrono::Utc::now().format(format))
        .map_err(|_| failure(format!("`{format}` is no date format")))?;
    Ok(text)
}

/// As Python's `json.dumps`, which puts a space after each comma and colon, and escapes no HTML.
fn to_json(value: &Value, options: Kwargs) -> std::result::Result<String, Error> {
    let indent: Option<u8> = options.get("indent")?;
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(failure("`ensure_ascii` is not supported"));
    }
    options.assert_all_used()?;
    // A string in JSON holds no line break, so the lines are the layout alone.
    let pretty = serde_json::to_string_pretty(value).map_err(failure)?;
    let Some(indent) = indent else {
        let unbroken =
            |line: &str| format!("{}{}", line.trim_start(), if line.ends_with(',') { " " } else { "" });
        return Ok(pretty.lines().map(unbroken).collect());
    };
    let indented = |line: &str| {
        let depth = (line.len() - line.trim_start().len()) / 2;
        " ".repeat(depth * usize::from(indent)) + line.trim_start()
    };
    Ok(pretty.lines().map(indented).collect::<Vec<_>>().join("\n"))
}
