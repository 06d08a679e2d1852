//! Builds an ONNX model in a few lines, together with its inputs, and checks its answers.

use prost::Message;
pub use vulkonnx_engine::ErrorKind;
use vulkonnx_engine::Result;
use vulkonnx_engine::gpu::GpuOptions;
use vulkonnx_engine::onnx::proto::attribute_proto::AttributeType;
use vulkonnx_engine::onnx::proto::*;
use vulkonnx_engine::onnx::{encode_tensor, load_bytes};
use vulkonnx_engine::session::{Device, Options, Request, Session};
use vulkonnx_engine::tensor::Scalar;
pub use vulkonnx_engine::tensor::{DType, Nested, Tensor};

#[path = "export.rs"]
mod export;

pub fn tensor<T: Into<Scalar>>(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = T>) -> Tensor {
    let values: Vec<Scalar> = values.into_iter().map(Into::into).collect();
    assert_eq!(values.len(), shape.iter().product::<usize>(), "the values do not fill {shape:?}");
    Tensor::from_values(dtype, shape, values).unwrap()
}

pub fn floats<T: Into<Scalar>>(shape: &[usize], values: impl IntoIterator<Item = T>) -> Tensor {
    tensor(DType::F32, shape, values)
}

/// An int64 vector.
pub fn ints(values: &[i64]) -> Tensor {
    tensor(DType::I64, &[values.len()], values.iter().copied())
}

/// Floats from -1 to 1.
pub fn noise(shape: &[usize], random: &mut fastrand::Rng) -> Tensor {
    floats(shape, (0..shape.iter().product()).map(|_| random.f32() * 2.0 - 1.0))
}

/// An attribute's value.
#[allow(clippy::large_enum_variant)]
pub enum Attr<'a> {
    Int(i64),
    Float(f32),
    Text(&'a str),
    Ints(&'a [i64]),
    Floats(&'a [f32]),
    Texts(&'a [&'a str]),
    Tensor(Tensor),
    Graph(Sketch),
}

impl Attr<'_> {
    pub fn proto(&self, name: &str) -> AttributeProto {
        let mut proto = AttributeProto { name: Some(name.into()), ..Default::default() };
        let (kind, ()) = match self {
            Self::Int(x) => (AttributeType::Int, proto.i = Some(*x)),
            Self::Float(x) => (AttributeType::Float, proto.f = Some(*x)),
            Self::Text(x) => (AttributeType::String, proto.s = Some(x.as_bytes().into())),
            Self::Ints(x) => (AttributeType::Ints, proto.ints = x.to_vec()),
            Self::Floats(x) => (AttributeType::Floats, proto.floats = x.to_vec()),
            Self::Texts(x) => {
                (AttributeType::Strings, proto.strings.extend(x.iter().map(|x| x.as_bytes().into())))
            }
            Self::Tensor(x) => (AttributeType::Tensor, proto.t = Some(encode_tensor("", x))),
            Self::Graph(x) => (AttributeType::Graph, proto.g = x.proto.graph.clone()),
        };
        proto.set_type(kind);
        proto
    }
}

/// Inputs and outputs declare no types, so that one sketch takes any shapes.
#[derive(Clone)]
pub struct Sketch {
    pub proto: ModelProto,
    pub inputs: Vec<(String, Nested)>,
}

impl Sketch {
    pub fn new(opset: i64) -> Self {
        let import = |(domain, version): (&str, i64)| OperatorSetIdProto {
            domain: Some(domain.into()),
            version: Some(version),
        };
        let opset_import =
            [("", opset), ("ai.onnx.ml", 5), ("com.microsoft", 1), ("vulkonnx", 1)].map(import).into();
        let proto = ModelProto {
            ir_version: Some(10),
            opset_import,
            graph: Some(GraphProto::default()),
            ..Default::default()
        };
        Self { proto, inputs: Vec::new() }
    }

    /// One node, whose inputs are the graph's, with one output.
    pub fn single(op: &str, opset: i64, attributes: &[(&str, Attr)], inputs: &[Tensor]) -> Self {
        let names: Vec<String> = (0..inputs.len()).map(|index| format!("x{index}")).collect();
        let sketch = names
            .iter()
            .zip(inputs)
            .fold(Self::new(opset), |sketch, (name, x)| sketch.input(name, x.clone()));
        sketch.node(op, &names.iter().map(String::as_str).collect::<Vec<_>>(), &["y"], attributes).output("y")
    }

    pub fn graph(&mut self) -> &mut GraphProto {
        self.proto.graph.as_mut().unwrap()
    }

    pub fn input(mut self, name: &str, value: impl Into<Nested>) -> Self {
        self.inputs.push((name.into(), value.into()));
        self.parameter(name)
    }

    /// An input with no value, as a subgraph has.
    pub fn parameter(mut self, name: &str) -> Self {
        self.graph().input.push(ValueInfoProto { name: Some(name.into()), ..Default::default() });
        self
    }

    pub fn weight(mut self, name: &str, value: Tensor) -> Self {
        self.graph().initializer.push(encode_tensor(name, &value));
        self
    }

    /// `op` may start with a domain, as in `com.microsoft:Gelu`.
    pub fn node(mut self, op: &str, inputs: &[&str], outputs: &[&str], attributes: &[(&str, Attr)]) -> Self {
        let (domain, op) = op.split_once(':').unwrap_or(("", op));
        self.graph().node.push(NodeProto {
            op_type: Some(op.into()),
            domain: Some(domain.into()),
            input: inputs.iter().map(|&name| name.into()).collect(),
            output: outputs.iter().map(|&name| name.into()).collect(),
            attribute: attributes.iter().map(|(name, value)| value.proto(name)).collect(),
            ..Default::default()
        });
        self
    }

    pub fn output(mut self, name: &str) -> Self {
        self.graph().output.push(ValueInfoProto { name: Some(name.into()), ..Default::default() });
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.proto.encode_to_vec()
    }

    pub fn session(&self, options: Options) -> Result<Session> {
        Session::new(load_bytes(self.bytes())?, options)
    }

    /// The outputs of a second run, which must equal those of the first.
    pub fn run(&self, options: Options) -> Result<Vec<Nested>> {
        let mut session = self.session(options)?;
        let first = session.run(self.inputs.clone(), &Request::default())?.outputs;
        let second = session.run(self.inputs.clone(), &Request::default())?.outputs;
        assert!(first == second, "two runs differ");
        Ok(second.into_iter().map(|output| output.1).collect())
    }

    /// What the plain double-precision primitives give, with no pass applied.
    pub fn reference(&self) -> Result<Vec<Tensor>> {
        let outputs = self.run(Options { optimize: false, ..on(Device::Reference) })?;
        Ok(outputs.iter().flat_map(Nested::leaves).cloned().collect())
    }

    /// Checks all tensors of all outputs, on every back end.
    #[track_caller]
    pub fn expect(&self, expected: &[Tensor]) {
        if let Some(folder) = export::case_folder() {
            return export::write_case(folder, self, expected);
        }
        for options in back_ends() {
            self.expect_with(options, expected);
        }
    }

    #[track_caller]
    pub fn expect_with(&self, options: Options, expected: &[Tensor]) {
        if is_left_out(&options) {
            return;
        }
        let place = format!("{options:?}");
        let outputs = self.run(options).unwrap_or_else(|error| panic!("{error}\n{place}"));
        let got: Vec<&Tensor> = outputs.iter().flat_map(Nested::leaves).collect();
        assert_eq!(got.len(), expected.len(), "{place}");
        for (got, expected) in got.into_iter().zip(expected) {
            assert_close(got, expected, &place);
        }
    }

    #[track_caller]
    pub fn expect_error(&self, kind: ErrorKind, words: &str) {
        for options in back_ends() {
            let Err(error) = self.run(options) else { panic!("it ran, though it should say: {words}") };
            assert!(error.kind == kind && error.to_string().contains(words), "{error:?}");
        }
    }
}

pub fn on(device: Device) -> Options {
    Options { device, threads: 2, ..Options::default() }
}

pub fn back_ends() -> Vec<Options> {
    [
        on(Device::Reference),
        on(Device::Cpu),
        Options { optimize: false, ..on(Device::Cpu) },
        on(Device::Vulkan(None)),
    ]
    .into_iter()
    .filter(|options| !is_left_out(options))
    .collect()
}

/// An emulator has no Vulkan, and there `VULKONNX_TEST_CPU_ONLY` lets a test of all back ends check the others.
pub fn tests_vulkan() -> bool {
    std::env::var_os("VULKONNX_TEST_CPU_ONLY").is_none()
}

fn is_left_out(options: &Options) -> bool {
    matches!(options.device, Device::Vulkan(_)) && !tests_vulkan()
}

/// Vulkan, made to act as another device. A machine without Vulkan fails these tests, and skips none.
pub fn on_vulkan(gpu: GpuOptions) -> Options {
    Options { gpu: Some(gpu), ..on(Device::Vulkan(None)) }
}

/// Floats agree within 1e-4, relative to the value or else to 1. All else is exact.
#[track_caller]
pub fn assert_close(got: &Tensor, expected: &Tensor, place: &str) {
    assert_eq!(
        (got.dtype(), got.shape(), got.strings()),
        (expected.dtype(), expected.shape(), expected.strings()),
        "{place}"
    );
    for (position, (a, b)) in got.values().zip(expected.values()).enumerate() {
        let x = a.to_f64();
        let y = b.to_f64();
        let is_near =
            (x.is_nan() && y.is_nan()) || (y.is_finite() && (x - y).abs() <= 1e-4 * y.abs().max(1.0));
        assert!(a == b || (got.dtype().is_float() && is_near), "{a} for {b} at position {position}\n{place}");
    }
}
