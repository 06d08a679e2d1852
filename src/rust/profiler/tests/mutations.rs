//! A file that is damaged at random is refused, or gives a trace that every analysis and writer takes.
//!
//! `VULKONNX_MUTATIONS` sets the count for each sample, and `VULKONNX_SEED` the seed.

use std::path::Path;

use engine::ErrorKind;
use vulkonnx_profiler::analysis::{self, Direction};
use vulkonnx_profiler::{Trace, formats};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../tests/testthat/fixtures/traces");
const NUMBERS: [&str; 12] =
    ["0", "1", "2", "-1", "0.5", "1e308", "-1e308", "1e-320", "3e15", "18446744073709551615", "null", "NaN"];
const WORDS: [&str; 14] =
    ["\"", ":", ",", "\n", "\n\n", "\r", " ", "%", "%ff", "[", "{", "é", "\0", "\\ud800"];

fn mutate(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    let at = random.usize(..=bytes.len());
    let until =
        |from: usize, stops: fn(&u8) -> bool| from + bytes[from..].iter().take_while(|c| !stops(c)).count();
    let number = until(at, u8::is_ascii_digit);
    let number = number..until(number, |c| !c.is_ascii_digit() && *c != b'.');
    let line = until(at, |&c| c == b'\n');
    let line = line..until(bytes.len().min(line + 1), |&c| c == b'\n');
    let (range, new) = match random.u8(..10) {
        0 => (at..bytes.len(), Vec::new()),
        1 => (at..bytes.len().min(at + 1), vec![random.u8(..)]),
        2 => (at..at, WORDS[random.usize(..WORDS.len())].into()),
        3 => (line, Vec::new()),
        4 => (line.end..line.end, bytes[line].to_vec()),
        5 => (number, random.u8(..40).to_string().into()),
        _ => (number, NUMBERS[random.usize(..NUMBERS.len())].into()),
    };
    bytes.splice(range, new);
}

fn exercise(trace: &Trace, folder: &Path) {
    assert!(trace.is_sound());
    analysis::report(trace);
    analysis::compare(trace, trace);
    for direction in [Direction::Recv, Direction::Send] {
        let delays = analysis::delays(trace, direction);
        assert!(delays.iter().all(|delay| trace.spans[delay.span].start_us >= delay.side.time_us));
    }
    let file = folder.join("copy.json");
    let records = folder.join("copy");
    formats::write_chrome(trace, &file).unwrap();
    formats::write_starpu(trace, &records).unwrap();
    for copy in [file, records] {
        let names = |trace: &Trace| {
            let mut names: Vec<String> = trace.leaves().map(|span| trace.step(span).name.clone()).collect();
            names.sort();
            names
        };
        assert_eq!(names(&formats::read(&copy).unwrap()), names(trace));
    }
}

/// The first of `files` is the one to read, and any of them is damaged.
fn survives(files: &[&str]) {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let count = setting("VULKONNX_MUTATIONS", 200);
    let seed = setting("VULKONNX_SEED", 0);
    let folder = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(seed);
    let place = |file: &str| folder.path().join(Path::new(file).file_name().unwrap());
    let samples: Vec<Vec<u8>> =
        files.iter().map(|file| std::fs::read(Path::new(SAMPLES).join(file)).unwrap()).collect();
    let mut read = 0;
    for round in 0..count {
        let mut mutants = samples.clone();
        for _ in 0..random.usize(1..4) {
            mutate(&mut mutants[random.usize(..files.len())], &mut random);
        }
        files.iter().zip(mutants).for_each(|(file, bytes)| std::fs::write(place(file), bytes).unwrap());
        let outcome = std::panic::catch_unwind(|| {
            formats::read(&place(files[0])).map(|trace| exercise(&trace, folder.path()))
        });
        match outcome {
            Ok(Ok(())) => read += 1,
            Ok(Err(error)) => assert_eq!(error.kind, ErrorKind::File, "{error}"),
            Err(_) => panic!("mutant {round} of seed {seed} is kept in {}", folder.keep().display()),
        }
    }
    assert!(read > count / 10 && read < count, "{read} of {count} mutants were read, which tests too little");
}

#[test]
fn our_json() {
    survives(&["version-1/trace.json"]);
}

#[test]
fn our_records() {
    survives(&["version-1/tasks.rec", "version-1/comms.rec"]);
}

#[test]
fn starpu_records() {
    survives(&["starpu/tasks.rec", "starpu/comms.rec"]);
}

#[test]
fn onnxruntime_profile() {
    survives(&["onnxruntime.json"]);
}

#[test]
fn other_json() {
    survives(&["chrome.json"]);
}

#[test]
fn perf_log() {
    survives(&["perf-log.txt"]);
}
