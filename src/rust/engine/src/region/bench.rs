//! Times each pass of a depthwise convolution, masked and plain, by the device's own timers.

use super::{INPUTS, OUTPUT, Pass, RegionConv, one_node};
use crate::onnx::proto::NodeProto;
use crate::plan::{Stopwatch, Timing};
use crate::session::{Device, Options, Request};
use crate::tensor::{DType, Tensor, show};
use crate::{Result, ensure};

/// Batch, channels, rows and columns.
const FULL_SHAPE: [usize; 4] = [64, 384, 32, 32];
const SOFTWARE_SHAPE: [usize; 4] = [4, 32, 32, 32];
/// Of the labels. The first is no mask.
const LABEL_TYPES: [Option<DType>; 3] = [None, Some(DType::I32), Some(DType::U8)];

pub struct Benchmark {
    options: Options,
    pub device: String,
    pub shape: [usize; 4],
    /// Whether the shape is smaller than the usual one because the driver is a software one.
    pub is_reduced: bool,
    /// An input and a gradient, which stay on the device.
    images: [Tensor; 2],
    labels: [Vec<i32>; 2],
}

pub struct Measurement {
    pub filter: usize,
    pub pass: Pass,
    /// `None` for plain convolution.
    pub labels: Option<DType>,
    /// The median over the runs.
    pub millis: f64,
    /// Every tap counts, whether it is masked, in the padding or neither.
    pub tflops: f64,
    /// Each operand and result once.
    pub gigabytes_a_second: f64,
    /// Its time over the plain one's.
    pub ratio: f64,
    pub variant: String,
    /// The relative L2 distance from the CPU's answer, where that was asked for.
    pub error: Option<f64>,
}

impl Measurement {
    pub fn label_type(&self) -> String {
        self.labels.map_or("none".into(), |dtype| dtype.to_string())
    }
}

impl Benchmark {
    pub fn new(options: Options, shape: Option<[usize; 4]>) -> Result<Self> {
        let negation =
            NodeProto { op_type: Some("Neg".into()), input: vec![INPUTS[0].into()], ..Default::default() };
        let mut session = one_node(negation, options.clone())?;
        let is_software =
            |name| crate::gpu::devices().map(|all| all.iter().any(|d| d.name == name && d.is_software()));
        let is_reduced = shape.is_none() && session.gpu_name().map_or(Ok(false), is_software)?;
        let shape = shape.unwrap_or(if is_reduced { SOFTWARE_SHAPE } else { FULL_SHAPE });
        ensure!(!shape.contains(&0), Input, "the shape {} is empty", show(&shape));

        // The result of a step can stay on the device, which spares each run an upload.
        let mut image = |seed| -> Result<Tensor> {
            let answer = session.run(vec![(INPUTS[0].into(), noise(&shape, seed)?.into())], &keeping())?;
            Ok(answer.outputs[0].1.leaves()[0].clone())
        };
        let images = [image(1)?, image(2)?];
        let mut random = fastrand::Rng::with_seed(3);
        let labels =
            [(); 2].map(|()| (0..shape[0] * shape[2] * shape[3]).map(|_| random.i32(0..3)).collect());
        let device = session.gpu_name().map_or(format!("CPU, {} thread(s)", options.threads), String::from);
        Ok(Self { options, device, shape, is_reduced, images, labels })
    }

    /// Plain, then with each type of labels. Their runs take turns, so that a drift in speed touches all alike.
    pub fn measure(&self, filter: usize, pass: Pass, runs: usize, checks: bool) -> Result<Vec<Measurement>> {
        let [batch, groups, rows, columns] = self.shape;
        let conv = RegionConv { groups, kernel: [filter; 2], pads: None, strides: [1; 2], dilations: [1; 2] };
        let [x, grad] = &self.images;
        let w = noise(&[groups, 1, filter, filter], 4)?;
        let [first, second] = match pass {
            Pass::Forward => [x, &w],
            Pass::Input => [grad, &w],
            Pass::Filter => [x, grad],
        };
        let prepare = |dtype: Option<DType>, options: Options| {
            let labels = |side: usize| {
                let values = self.labels[side].iter().copied();
                dtype.map(|dtype| Tensor::from_values(dtype, &[batch, rows, columns], values)).transpose()
            };
            conv.prepare(
                pass,
                [Some(first.clone()), Some(second.clone()), labels(0)?, labels(1)?, None],
                options,
            )
        };
        let sessions = LABEL_TYPES.into_iter().map(|dtype| prepare(dtype, self.options.clone()));
        let mut sessions: Vec<_> = sessions.collect::<Result<_>>()?;

        // A driver may compile at the first run, and a GPU's clock rises with its load.
        for (session, inputs) in sessions.iter_mut().filter(|entry| entry.0.gpu_name().is_some()) {
            session.run(inputs.clone(), &keeping())?;
        }
        let mut times = LABEL_TYPES.map(|_| Vec::new());
        for _ in 0..runs.max(1) {
            for ((session, inputs), times) in sessions.iter_mut().zip(&mut times) {
                let mut watch = Stopwatch::start(Timing::Steps);
                session.run_timed(inputs.clone(), &keeping(), &mut watch)?;
                watch.stop();
                times.push(
                    watch.steps().filter(|timed| timed.0.flops > 0.0).map(|timed| timed.1).sum::<f64>(),
                );
            }
        }
        let micros = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[(times.len() - 1) / 2]
        });

        let mut measurements = Vec::new();
        for (((mut session, inputs), labels), own) in sessions.into_iter().zip(LABEL_TYPES).zip(micros) {
            let steps = session.plan(None)?;
            let step = steps.iter().find(|step| step.flops > 0.0).expect("the convolution is a step");
            let mut error = None;
            if checks {
                let (mut on_cpu, _) =
                    prepare(labels, Options { device: Device::Cpu, ..self.options.clone() })?;
                let [got, expected] =
                    [&mut session, &mut on_cpu].map(|s| s.run(inputs.clone(), &Request::default()));
                error = Some(distance(got?.outputs[0].1.leaves()[0], expected?.outputs[0].1.leaves()[0]));
            }
            measurements.push(Measurement {
                filter,
                pass,
                labels,
                millis: own / 1e3,
                tflops: 2.0 * x.len() as f64 * (filter * filter) as f64 / own / 1e6,
                gigabytes_a_second: step.bytes / own / 1e3,
                ratio: own / micros[0],
                variant: step.variant.clone(),
                error,
            });
        }
        Ok(measurements)
    }
}

fn keeping() -> Request {
    Request { keep: vec![OUTPUT.into()], ..Request::default() }
}

/// From -1 to 1.
fn noise(shape: &[usize], seed: u64) -> Result<Tensor> {
    let mut random = fastrand::Rng::with_seed(seed);
    Tensor::build(DType::F32, shape, |values: &mut [f32]| {
        values.fill_with(|| 2.0 * random.f32() - 1.0);
        Ok(())
    })
}

fn distance(got: &Tensor, expected: &Tensor) -> f64 {
    let mut difference = 0.0;
    let mut norm = f64::MIN_POSITIVE;
    for (&a, &b) in got.as_slice::<f32>().iter().zip(expected.as_slice::<f32>()) {
        difference += f64::from(a - b).powi(2);
        norm += f64::from(b).powi(2);
    }
    (difference / norm).sqrt()
}
