//! The commands, run as a user would run them on the bundled model.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use engine::onnx::write_value;
use engine::tensor::{DType, Tensor};

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../inst/extdata/bat_tiny.onnx");

/// From onnxruntime, as tools/fixtures/bat_tiny.py prints them.
const LOGITS: [f64; 10] = [
    -0.6732283, 0.3483829, 0.137018, 1.0927024, -0.6418343, -0.1496309, 0.7439457, 1.0205399, -0.4851803,
    -1.4026574,
];

#[track_caller]
fn expect(arguments: &[&str], status: i32, words: &str) {
    let output = Command::new(env!("CARGO_BIN_EXE_vulkonnx")).args(arguments).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.code() == Some(status) && text.contains(words), "{}: {text}", output.status);
}

fn write_floats(path: &Path, shape: &[usize], values: impl IntoIterator<Item = f64>) {
    write_value(path, "", &Tensor::from_values(DType::F32, shape, values).unwrap().into()).unwrap();
}

#[test]
fn check_tells_right_from_wrong_and_run_writes_what_it_reads() {
    let case = tempfile::tempdir().unwrap();
    let data = case.path().join("test_data_set_0");
    std::fs::create_dir(&data).unwrap();
    std::fs::copy(MODEL, case.path().join("model.onnx")).unwrap();
    write_floats(&data.join("input_0.pb"), &[1, 3, 64, 64], (1..=3 * 64 * 64).map(|i| f64::from(i).sin()));
    write_floats(&data.join("output_0.pb"), &[1, 10], LOGITS);
    let case = case.path().to_str().unwrap();
    let folder = data.to_str().unwrap();
    expect(&["check", case, "--device", "cpu"], 0, "1/1 right");
    expect(&["check", case, "--device", "vulkan"], 0, "1/1 right (1 with no node on the CPU)");

    write_floats(&data.join("output_0.pb"), &[1, 10], LOGITS.map(|logit| logit * 1.01));
    expect(&["check", case, "--device", "cpu"], 1, "1 wrong");
    expect(&["check", case, "--device", "cpu", "--rel", "1e-3", "--min", "0"], 1, "relative error");
    expect(&["run", MODEL, "--data", folder, "--output", folder], 0, "logits: float32 [1 x 10] -6.732");
    expect(&["check", case, "--device", "cpu"], 0, "1/1 right");
}

#[test]
fn the_other_commands_report() {
    expect(&["devices"], 0, "vulkan:1");
    expect(&["inspect", MODEL], 0, "input x: float32 [1 x 3 x 64 x 64]");
    expect(&["inspect", MODEL, "--plan", "--device", "cpu"], 0, "+bias+silu");
    expect(&["bench", MODEL, "--seconds", "0", "--steps", "--device", "cpu"], 0, "(median of 3;");
}

#[test]
fn a_profile_is_written_and_read_back() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("trace.json");
    let folder = folder.path().to_str().unwrap();
    let file = file.to_str().unwrap();
    let arguments =
        ["profile", MODEL, "--device", "cpu", "--runs", "3", "--chrome", file, "--starpu", folder];
    expect(&arguments, 0, "Dearest steps");
    expect(&["profile", "--read", file], 0, "(median of 3;");
    expect(&["profile", "--read", folder], 0, "(median of 3;");
    expect(&["profile", "--read", MODEL], 1, "is not a trace");
}

#[test]
fn a_damaged_or_unwritable_cache_does_no_harm() {
    let folder = tempfile::tempdir().unwrap();
    let model = MODEL.replace("bat_tiny", "shapes_tiny/model");
    let start = |cache: &Path, verb: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_vulkonnx"));
        command.args(verb).args([&model, "--device", "vulkan"]).env("VULKONNX_CACHE_DIR", cache);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let finish = |child: std::process::Child| {
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let tune = ["tune", "--trials", "1"];
    // Two processes share the folder.
    for report in [start(folder.path(), &tune), start(folder.path(), &tune)].map(finish) {
        assert!(report.contains("ms tuned") && !report.contains("could not be stored"), "{report}");
    }
    let answer = finish(start(folder.path(), &["run"]));
    let files: Vec<_> = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.iter().for_each(|file| std::fs::write(file, b"four damaged").unwrap());
    assert_eq!(finish(start(folder.path(), &["run"])), answer);
    assert!(finish(start(&files[0].join("inside-a-file"), &tune)).contains("could not be stored"));
}

#[test]
fn outdated_cache_files_go_and_the_users_own_stay() {
    let folder = tempfile::tempdir().unwrap();
    let run = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_vulkonnx"));
        command.args(["tune", &MODEL.replace("bat_tiny", "shapes_tiny/model"), "--trials", "1"]);
        let output = command.args(["--device", "vulkan"]).env("VULKONNX_CACHE_DIR", folder.path()).output();
        assert!(output.unwrap().status.success());
    };
    run();
    let mut names = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let current =
        names.find_map(|name| name.into_string().ok().filter(|name| name.starts_with("tuned"))).unwrap();
    let version = current.rsplit_once('-').unwrap().0;
    // A name, its age in days, and whether it stays.
    let cases = [
        (format!("pipelines-1-{:032x}", 1), 0, false),
        (format!("{version}-{:032x}", 2), 100, false),
        (format!("{version}-{:032x}", 3), 80, true),
        (format!("photos-1-{:032x}", 4), 100, true),
        ("tuned-by-hand".into(), 100, true),
    ];
    for (name, days, _) in &cases {
        let file = std::fs::File::create(folder.path().join(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(days * 24 * 3600)).unwrap();
    }
    run();
    for (name, _, stays) in cases {
        assert_eq!(folder.path().join(&name).exists(), stays, "{name}");
    }
}

#[test]
fn a_missing_loader_is_named_with_the_way_out() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_vulkonnx"));
    let output = command.arg("devices").env("VULKONNX_VULKAN_LIBRARY", "absent-library").output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let (_, advice) = text.split_once("its loader library is not installed. ").expect(&text);
    assert!(advice.to_lowercase().contains("install") || advice.contains("GPU"), "{text}");
}

#[test]
fn the_region_benchmark_checks_its_answers() {
    let arguments = ["bench", "region", "--device", "vulkan", "--filters", "5", "--runs", "1", "--check"];
    expect(&[&arguments[..], &["--shape", "4x8x32x32"]].concat(), 0, "5  grad_filter  uint8");
    expect(&["bench", "region", "--shape", "4x8"], 2, "write it as 64x384x32x32");
}

#[test]
fn mistakes_are_named() {
    expect(&["run", "absent.onnx"], 1, "file error: cannot read `absent.onnx`");
    expect(&["run", MODEL, "--shape", "x=1x3"], 1, "has shape 1 x 3, but the model expects 1 x 3 x 64 x 64");
    expect(&["check", ".", "--rel", "nan"], 2, "a number from 0 up");
    expect(&["run", MODEL, "--device", "cuda"], 2, "`cuda` is not a device");
}

/// The answers are transformers', from tools/fixtures/language_models.py.
#[test]
fn generate_answers_as_transformers_does() {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../../..");
    let chat = format!("{root}/inst/extdata/chat_tiny");
    let pair = format!("{root}/tests/testthat/fixtures/language/t5");
    for model in [&chat, &pair] {
        let ask = ["generate", model, "--device", "cpu", "Is a comet alive?"];
        expect(
            &[&ask[..], &["Tell me of bread.", "--stop", ","]].concat(),
            0,
            "No.\nBread needs a hot oven\n",
        );
        expect(&[&ask[..], &["--choice", "Yes.", "--choice", "No."]].concat(), 0, "No.\n");
    }
    expect(&["generate", &chat, "Tell me of bread.", "--system", "Be brief."], 0, "Bread needs a\n");
    expect(&["generate", &chat, "The river", "--no-chat", "--time"], 0, " rose at night");
    expect(&["generate", &pair, "Hello", "--system", "Be brief."], 1, "no chat template");
    expect(&["generate", MODEL, "Hello"], 1, "not a text decoder");
}
