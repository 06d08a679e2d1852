//! Runs the commands that `ARCHITECTURE.md` shows, and holds their output to the page's.

use std::process::Command;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../..");

/// Words are equal, or numbers that differ by a kernel's rounding.
fn is_same_word(shown: &str, printed: &str) -> bool {
    match (shown.parse::<f64>(), printed.parse::<f64>()) {
        (Ok(a), Ok(b)) if shown.contains('e') => (a - b).abs() < 1e-4,
        _ => shown == printed,
    }
}

/// A last word `...` stands for the rest of the line.
fn is_same_line(shown: &str, printed: &str) -> bool {
    let mut printed = printed.split_whitespace();
    for word in shown.split_whitespace() {
        if word == "..." {
            return true;
        }
        if !printed.next().is_some_and(|other| is_same_word(word, other)) {
            return false;
        }
    }
    printed.next().is_none()
}

/// A line `...` stands for any number of lines.
fn is_same_output(shown: &[&str], printed: &[&str]) -> bool {
    match (shown, printed) {
        ([], _) => printed.is_empty(),
        (["...", rest @ ..], _) => {
            (0..=printed.len()).any(|skipped| is_same_output(rest, &printed[skipped..]))
        }
        ([line, rest @ ..], [other, others @ ..]) => {
            is_same_line(line, other) && is_same_output(rest, others)
        }
        (_, []) => false,
    }
}

#[test]
fn each_stage_prints_what_the_page_shows() {
    let page = std::fs::read_to_string(format!("{ROOT}/ARCHITECTURE.md")).unwrap();
    let blocks = Vec::from_iter(page.split("```").filter_map(|block| block.strip_prefix("console")));
    assert!(!blocks.is_empty());
    for block in blocks {
        let lines = Vec::from_iter(block.trim().lines());
        let arguments = lines[0].strip_prefix("$ vulkonnx ").unwrap().split(' ');
        let output = Command::new(env!("CARGO_BIN_EXE_vulkonnx"))
            .args(arguments)
            .current_dir(format!("{ROOT}/inst/extdata"))
            .output()
            .unwrap();
        assert!(output.status.success(), "{}\n{}", lines[0], String::from_utf8_lossy(&output.stderr));
        let printed = String::from_utf8(output.stdout).unwrap();
        assert!(is_same_output(&lines[1..], &Vec::from_iter(printed.lines())), "{}\n{printed}", lines[0]);
    }
}
