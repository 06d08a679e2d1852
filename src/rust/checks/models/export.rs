//! Writes each case that a test expects an answer of, for `tools/fixtures/operator_answers.py` to work out again.

use std::panic::Location;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use prost::Message;
use vulkonnx_engine::onnx::encode_tensor;

use super::{Nested, Sketch, Tensor};

/// Where `VULKONNX_CASE_DIR` is set, `Sketch::expect` writes its case there in place of running it.
pub fn case_folder() -> Option<PathBuf> {
    std::env::var_os("VULKONNX_CASE_DIR").map(PathBuf::from)
}

/// In the layout of ONNX's tests, and named by the caller's file and line. Only inputs that are tensors are written.
#[track_caller]
pub fn write_case(parent: PathBuf, sketch: &Sketch, expected: &[Tensor]) {
    static WRITTEN: AtomicUsize = AtomicUsize::new(0);
    let caller = Location::caller();
    let file = PathBuf::from(caller.file());
    let number = WRITTEN.fetch_add(1, Ordering::Relaxed);
    let name = format!("{}-{}-{number}", file.file_stem().unwrap().display(), caller.line());
    let data = parent.join(&name).join("test_data_set_0");
    std::fs::create_dir_all(&data).unwrap();
    std::fs::write(parent.join(name).join("model.onnx"), sketch.bytes()).unwrap();
    for (index, (name, value)) in sketch.inputs.iter().enumerate() {
        if let Nested::Tensor(tensor) = value {
            let bytes = encode_tensor(name, tensor).encode_to_vec();
            std::fs::write(data.join(format!("input_{index}.pb")), bytes).unwrap();
        }
    }
    for (index, tensor) in expected.iter().enumerate() {
        let bytes = encode_tensor("", tensor).encode_to_vec();
        std::fs::write(data.join(format!("output_{index}.pb")), bytes).unwrap();
    }
}
