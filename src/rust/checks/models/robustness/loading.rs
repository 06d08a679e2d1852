//! Files and graphs that are not as they should be, and runs whose shapes change.

use std::path::Path;

use vulkonnx_engine::onnx::proto::StringStringEntryProto;
use vulkonnx_engine::onnx::{load_bytes, load_file};
use vulkonnx_engine::session::{Device, Request, Session};

use crate::sketch::*;

fn scaling() -> Sketch {
    let sketch = Sketch::new(18).input("x", floats(&[2], [1, 2])).weight("w", floats(&[2], [3, 5]));
    sketch.node("Mul", &["x", "w"], &["y"], &[]).output("y")
}

#[test]
fn files_that_are_no_model_are_named_for_what_they_are() {
    let cases: [(&[u8], &str); 5] = [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"PK\x03\x04....", "zip archive"),
        (b"a,b\n1,2\n", "is not an ONNX model"),
    ];
    for (bytes, words) in cases {
        let error = load_bytes(bytes.to_vec()).unwrap_err();
        assert!(error.kind == ErrorKind::File && error.message.contains(words), "{error}");
    }
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let mut sketch = scaling();
    sketch.proto.opset_import.truncate(1);
    let bytes = sketch.bytes();
    for len in 0..bytes.len() {
        assert_eq!(load_bytes(bytes[..len].to_vec()).unwrap_err().kind, ErrorKind::File, "{len} bytes");
    }
}

#[test]
fn broken_graphs_say_what_is_wrong() {
    let x = || Sketch::new(18).input("x", floats(&[2], [1, 2]));
    let cycle = x().node("Add", &["x", "b"], &["a"], &[]).node("Relu", &["a"], &["b"], &[]).output("b");
    cycle.expect_error(ErrorKind::Model, "cycle");
    x().node("Relu", &["nowhere"], &["y"], &[])
        .output("y")
        .expect_error(ErrorKind::Model, "`nowhere` is used but never defined");
    x().node("Relu", &["x"], &["x"], &[]).output("x").expect_error(ErrorKind::Model, "`x` is defined twice");
    let unknown = x().node("Frob", &["x"], &["a"], &[]).node("Twiddle", &["a"], &["y"], &[]).output("y");
    unknown.expect_error(ErrorKind::Unsupported, "operator `Frob` of ai.onnx, operator `Twiddle`");
    let mut short = scaling();
    short.graph().initializer[0].dims = vec![3];
    short.expect_error(ErrorKind::Model, "weight `w`: it has 8 bytes of data");
    short.graph().initializer[0].dims = vec![1 << 40, 1 << 40];
    short.expect_error(ErrorKind::Limit, "more than 2147483647 elements");
}

#[test]
fn nodes_may_come_in_any_order() {
    let mut sketch = scaling().node("Neg", &["y"], &["z"], &[]).output("z");
    sketch.graph().node.reverse();
    sketch.expect(&[floats(&[2], [3, 10]), floats(&[2], [-3, -10])]);
}

/// Saves the model in `folder`, with its weight at offset 4 of `location`.
fn load_with_external_data(folder: &Path, location: &str) -> vulkonnx_engine::Result<Session> {
    let mut sketch = scaling();
    let weight = &mut sketch.graph().initializer[0];
    let entry = |(key, value): (&str, &str)| StringStringEntryProto {
        key: Some(key.into()),
        value: Some(value.into()),
    };
    weight.raw_data = None;
    weight.data_location = Some(1);
    weight.external_data = [("location", location), ("offset", "4")].map(entry).into();
    std::fs::write(folder.join("model.onnx"), sketch.bytes()).unwrap();
    Session::new(load_file(&folder.join("model.onnx"))?, on(Device::Cpu))
}

#[test]
fn external_data_is_read_once_and_only_from_beside_the_model() {
    let folder = tempfile::tempdir().unwrap();
    let data = folder.path().join("weights");
    std::fs::write(&data, [0f32, 7.0, 11.0].map(f32::to_le_bytes).concat()).unwrap();
    let mut session = load_with_external_data(folder.path(), "weights").unwrap();
    std::fs::write(&data, [0; 8]).unwrap();
    let answer = session.run(scaling().inputs, &Request::default()).unwrap();
    assert_eq!(answer.outputs[0].1, floats(&[2], [7, 22]).into());

    let refusals = [
        ("weights", "cut short"),
        ("absent", "cannot read"),
        ("../weights", "outside"),
        (data.to_str().unwrap(), "outside"),
    ];
    for (location, words) in refusals {
        let error = load_with_external_data(folder.path(), location).err().unwrap();
        assert!(error.kind == ErrorKind::File && error.message.contains(words), "{error}");
    }
}

/// A name of one or two letters moves the weights off any alignment.
#[test]
fn weights_that_stay_in_their_file_give_the_same_answers() {
    let random = &mut fastrand::Rng::with_seed(1);
    let bytes = tensor(DType::I8, &[130, 130], (0..130 * 130).map(|_| random.i32(-128..128)));
    let sketch =
        (Sketch::new(18).input("i", ints(&[69, 0, 3])).input("u", tensor(DType::U8, &[130], 0..130)))
            .weight("w", noise(&[70, 70], random))
            .weight("wt", noise(&[70, 70], random))
            .weight("b", bytes)
            .node("Gather", &["w", "i"], &["rows"], &[])
            .node("Gemm", &["rows", "wt"], &["y"], &[("transB", Attr::Int(1))])
            .node("Neg", &["w"], &["folded"], &[])
            .node("MatMulInteger", &["u", "b"], &["sums"], &[])
            .node("Gather", &["b", "i"], &["codes"], &[]);
    let sketch = ["y", "folded", "sums", "codes"].into_iter().fold(sketch, Sketch::output);
    let mut file = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut file, &sketch.bytes()).unwrap();
    for options in back_ends() {
        // SAFETY: the file has no name, and is not written again.
        let bytes = vulkonnx_engine::tensor::lasting_bytes(unsafe { memmap2::Mmap::map(&file) }.unwrap());
        let model = vulkonnx_engine::onnx::load(bytes, None, "the map").unwrap();
        assert!(model.graph.weights.iter().all(|weight| weight.1.stored().is_some()));
        let outputs = Session::new(model, options)
            .unwrap()
            .run(sketch.inputs.clone(), &Request::default())
            .unwrap()
            .outputs;
        for (got, expected) in outputs.iter().zip(sketch.reference().unwrap()) {
            assert_close(got.1.leaves()[0], &expected, &got.0);
        }
    }
}

#[test]
fn one_session_follows_shapes_and_values_that_change() {
    let sketch =
        (Sketch::new(18).parameter("x").parameter("half").node("Add", &["half", "half"], &["shape"], &[]))
            .node("Neg", &["x"], &["minus"], &[])
            .node("Reshape", &["minus", "shape"], &["y"], &[])
            .output("y");
    for options in back_ends() {
        let mut session = sketch.session(options).unwrap();
        for (len, rows) in [(16, 2), (16, 4), (16, 4), (4000, 2), (16, 6), (16, 2)] {
            let inputs = vec![
                ("x".into(), floats(&[len], 0..len).into()),
                ("half".into(), ints(&[rows / 2, len as i64 / rows / 2]).into()),
            ];
            match session.run(inputs, &Request::default()) {
                Ok(answer) => assert_eq!(
                    answer.outputs[0].1,
                    floats(&[rows as usize, len / rows as usize], (0..len).map(|x| -(x as f32))).into()
                ),
                Err(error) => assert!(rows == 6 && error.message.contains("cannot reshape"), "{error}"),
            }
        }
    }
}

#[test]
fn an_index_out_of_range_is_an_error_on_every_back_end() {
    let gather = Sketch::single("Gather", 13, &[], &[floats(&[3], [1, 2, 3]), ints(&[0, 1 << 33])]);
    gather.expect_error(ErrorKind::Input, "index 8589934592 is out of range for an axis of size 3");
}

#[test]
fn an_attribute_that_would_be_ignored_is_refused() {
    let x = [floats(&[2], [0, 0])];
    let with = |op, name| Sketch::single(op, 21, &[(name, Attr::Int(0))], &x);
    let cases = [("Softmax", "temperature"), ("Relu", "axis"), ("com.microsoft:Gelu", "approximate")];
    for (op, name) in cases {
        with(op, name).expect_error(ErrorKind::Unsupported, &format!("attribute `{name}`"));
    }
    for name in ["axis", "consumed_inputs", "__note"] {
        with("Softmax", name).expect(&[floats(&[2], [0.5, 0.5])]);
    }
}
