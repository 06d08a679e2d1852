//! Numbers and names as a report shows them.

/// Three significant digits, or all before the point.
pub fn figure(value: f64) -> String {
    if value > 0.0 && value < 0.005 {
        return "<0.01".into();
    }
    let decimals = [100.0, 10.0].iter().filter(|&&limit| value.abs() < limit * 0.9995).count();
    format!("{value:.decimals$}")
}

pub fn time(micros: f64) -> String {
    let units = [(1e6, "s"), (1e3, "ms")];
    let (size, unit) = units.into_iter().find(|(size, _)| micros >= size * 0.9995).unwrap_or((1.0, "us"));
    format!("{} {unit}", figure(micros / size))
}

pub fn size(bytes: f64) -> String {
    let units = [(1e9, "GB"), (1e6, "MB")];
    let (size, unit) = units.into_iter().find(|(size, _)| bytes >= size * 0.9995).unwrap_or((1e3, "kB"));
    format!("{} {unit}", figure(bytes / size))
}

pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.005 { "<1%".into() } else { format!("{:.0}%", share * 100.0) }
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// On one line, and within `width`. The end of a node's name tells most, so the start goes.
pub fn shown(text: &str, width: usize) -> String {
    let mut chars: Vec<char> = Vec::new();
    text.chars().for_each(|c| if c.is_control() { chars.extend(c.escape_default()) } else { chars.push(c) });
    if chars.len() > width {
        chars.splice(..chars.len() + 3 - width, "...".chars());
    }
    chars.into_iter().collect()
}

/// The same for an operator or a label, whose start tells most.
pub fn shown_from_start(text: &str, width: usize) -> String {
    let text = shown(text, usize::MAX);
    if text.chars().count() > width { text.chars().take(width - 1).chain(['~']).collect() } else { text }
}

/// `text` in lines of up to `width`, after `heading` on the first and under it on the rest.
pub fn paragraph(heading: &str, text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < width => *line += &format!(" {word}"),
            Some(_) => lines.push(format!("{:1$}{word}", "", heading.len())),
            None => lines.push(format!("{heading}{word}")),
        }
    }
    lines
}
